"""The reference implementation, `transformers` on one sequence at a time, and small inputs for it."""

from itertools import pairwise

import numpy as np
import torch
from transformers import BertConfig

from legalturk.corpus.tokens import TokenizedDocuments, TokenStore, TokenWriter, lengths_to_offsets
from legalturk.models.batch import IGNORE_INDEX, PackedBatch


def build_small_bert(model_class, **config_overrides):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = model_class(
        BertConfig(**{"vocab_size": 50, "initializer_range": 0.2, **sizes, **no_dropout, **config_overrides})
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):  # zeros would hide a bias that is left out
                parameter.normal_(std=0.2)
    return model


def make_random_batch(lengths, pairs=False, probability=0.3, seed=0):
    rng, size = np.random.default_rng(seed), sum(lengths)
    labels = np.where(rng.random(size) < probability, rng.integers(1, 50, size), IGNORE_INDEX)
    pair_labels = rng.integers(0, 2, len(lengths)) if pairs else np.full(len(lengths), IGNORE_INDEX)
    counts = {"selected": int((labels != IGNORE_INDEX).sum()), "pairs": len(lengths) * pairs}
    input_ids, token_type_ids = rng.integers(1, 50, size), rng.integers(0, 2, size)
    return PackedBatch.pack(input_ids, token_type_ids, np.array(lengths, int), labels, pair_labels, counts)


def compute_reference_loss(model, batch):
    """Mean over selected tokens, plus mean over pairs."""
    labels = torch.full_like(batch.input_ids, IGNORE_INDEX).index_put((batch.output_indices,), batch.token_labels)
    outputs = [
        model(input_ids=batch.input_ids[None, start:end], token_type_ids=batch.token_type_ids[None, start:end])
        for start, end in pairwise(batch.cu_seqlens.tolist())
    ]
    loss = torch.nn.functional.cross_entropy(torch.cat([output[0][0] for output in outputs]), labels)
    if "seq_relationship_logits" in outputs[0]:
        pair_logits = torch.cat([output.seq_relationship_logits for output in outputs])
        loss = loss + torch.nn.functional.cross_entropy(pair_logits, batch.sequence_labels)
    return loss


def compute_packed_loss(loss_module, batch):
    return sum(
        total / batch.counts[key]
        for total, key in zip(loss_module(batch), loss_module.loss_normalizer_keys, strict=True)
    )


def compute_gradients(model, loss):
    names, parameters = zip(*model.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))


def build_numbered_store(directory, documents):
    """A store with these sentence lengths per document, whose tokens count up from 5."""
    file, next_token = directory / "tokens.arrow", 5
    file.unlink(missing_ok=True)
    with TokenWriter(file) as writer:
        for lengths in documents:
            tokens = np.arange(next_token, next_token + sum(lengths), dtype=np.int32)
            writer.write(TokenizedDocuments(tokens, lengths_to_offsets(lengths), lengths_to_offsets([len(tokens)])))
            next_token += len(tokens)
    return TokenStore(file)
