"""The optimizer and the weight initialization of `recipe=fast`."""

import numpy as np
import pytest
import torch
from reference import build_numbered_store
from runs import NARROW, read_weights
from transformers import BertConfig, BertForMaskedLM

from legalturk.pretraining import initialization
from legalturk.pretraining.initialization import init_local_attention, init_pmi_embeddings, sample_tokens
from legalturk.training.optimizer import MuonWithAdamW


def test_muon_with_adamw_matches_the_two_pytorch_optimizers():
    torch.manual_seed(0)
    initial_values = [torch.randn(shape) for shape in [(16, 16), (16, 16), (48, 16), (16, 48), (16,)]]
    parameters, references = ([torch.nn.Parameter(tensor.clone()) for tensor in initial_values] for _ in range(2))
    options = {"lr": 0.01, "weight_decay": 0.5}
    optimizers = [
        MuonWithAdamW([{"params": parameters[:4], "muon": True}, {"params": parameters[4:]}], torch.float32, **options),
        torch.optim.Muon(references[:4], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(references[4:], **options),
    ]
    for _ in range(5):
        for parameter, reference in zip(parameters, references, strict=True):
            reference.grad = torch.randn_like(parameter)
            parameter.grad = reference.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for parameter, reference, initial_value in zip(parameters, references, initial_values, strict=True):
        assert (parameter - reference).norm() < 0.03 * (reference - initial_value).norm()  # PyTorch's Muon uses bf16


def test_muon_skips_a_step_whose_scaled_gradient_overflowed():
    matrix = torch.nn.Parameter(torch.eye(4))
    optimizer = MuonWithAdamW([{"params": [matrix], "muon": True}], torch.float32)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(matrix.sum() * 1e38).backward()
    scaler.step(optimizer)
    assert torch.equal(matrix, torch.eye(4))


@pytest.mark.parametrize("use_pmi", [False, True])
@pytest.mark.parametrize("hidden_size", [128, 256, 768])
def test_the_first_heads_initially_attend_to_nearby_tokens(hidden_size, use_pmi):
    torch.manual_seed(0)
    sizes = {"hidden_size": hidden_size, "num_attention_heads": hidden_size // 64, "intermediate_size": 64}
    model = BertForMaskedLM(
        BertConfig(**sizes, num_hidden_layers=2, vocab_size=100, attn_implementation="eager")
    ).eval()
    init_local_attention(model, np.arange(100))
    if use_pmi:
        init_pmi_embeddings(model, np.arange(20_000) ** 2 % 97)
    attention = model(torch.randint(5, 100, (1, 512)), output_attentions=True).attentions[0][0]
    for head, offset in zip(attention, [-1, 1, -2, 2], strict=False):
        assert head.diagonal(offset).mean() > 0.5
    torch.testing.assert_close(model.cls.predictions.bias.softmax(0), torch.arange(1, 101) / 5050)


def test_tokens_with_similar_contexts_get_similar_embeddings():
    """Four classes of ten tokens repeat in a cycle, so a token's context depends only on its class."""
    torch.manual_seed(0)
    token_ids = 5 + 10 * (np.arange(20_000) % 4) + np.random.default_rng(0).integers(10, size=20_000)
    model = BertForMaskedLM(BertConfig(hidden_size=128, num_attention_heads=2, num_hidden_layers=1, vocab_size=60))
    init_local_attention(model, np.bincount(token_ids))
    init_pmi_embeddings(model, token_ids)
    embeddings = torch.nn.functional.normalize(model.get_input_embeddings().weight.detach())
    cosines, classes = embeddings[5:45] @ embeddings[5:45].T, torch.arange(40) // 10
    is_same_class = classes[:, None] == classes
    assert cosines[is_same_class].min() > 0.6 and cosines[~is_same_class].max() < 0
    assert (embeddings[45:] @ embeddings[5:45].T).abs().max() < 0.4  # unseen tokens stay random


def test_a_large_corpus_is_sampled_evenly_up_to_a_limit(tmp_path, monkeypatch):
    store = build_numbered_store(tmp_path, [[50_000], *[[1000]] * 50])
    assert sample_tokens(store).tolist() == list(range(5, 100_005))
    monkeypatch.setattr(initialization, "_MAX_PMI_TOKEN_COUNT", 25_000)
    sample = sample_tokens(store)
    assert len(sample) == pytest.approx(25_000, rel=0.2) and sample.mean() == pytest.approx(50_000, rel=0.2)


@pytest.mark.slow
def test_the_fast_initialization_leaves_the_unigram_plateau_before_the_default_one(pretrain, large_corpus):
    overrides = ["objective=mlm_tfidf20", f"data.path={large_corpus}", "model=tiny", "tokenizer=train"]
    overrides += ["tokens_per_step=1024", "trainer.max_steps=80"]
    fast, baseline = pretrain(*overrides), pretrain(*overrides, "recipe.initialisation=stock")
    entropy = fast["corpus"]["unigram_entropy"]
    assert fast["validation"]["mlm_loss"] < 0.75 * entropy < baseline["validation"]["mlm_loss"]


def test_embedding_rate_factor_multiplies_the_learning_rate_of_word_embeddings(pretrain):
    """Adam's first step changes a weight by exactly the learning rate."""
    overrides = [*NARROW, "trainer.max_steps=1", "trainer.warmup_steps=0", "trainer.weight_decay=0"]
    overrides += ["recipe.embedding_rate_factor=3"]
    pretrain(*overrides, "trainer.learning_rate=0", "output_dir=before")
    pretrain(*overrides, "trainer.learning_rate=0.01", "output_dir=after")
    for name, learning_rate in [("word", 0.03), ("position", 0.01)]:
        before, after = (read_weights(run)[f"bert.embeddings.{name}_embeddings.weight"] for run in ("before", "after"))
        assert (after - before).abs().max().item() == pytest.approx(learning_rate, rel=0.01)


def test_dense_masking_trains_at_its_rate_and_validates_on_the_masks_of_the_default_objective(pretrain, large_corpus):
    overrides = [*NARROW, f"data.path={large_corpus}", "tokenizer=train", "tokens_per_step=4096", "trainer.max_steps=3"]
    dense, default = pretrain(*overrides, "objective=mlm_dense"), pretrain(*overrides)
    assert dense["corruption"]["selected"] == pytest.approx(0.4, abs=0.02)
    assert dense["validation"]["mlm_loss_start"] == default["validation"]["mlm_loss_start"]
