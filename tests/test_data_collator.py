"""`DataCollatorForPretraining` and `build_sentence_pairs`, on data in memory and in `transformers.Trainer`."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from runs import NARROW
from torch.utils.data import DataLoader
from transformers import (
    BertConfig,
    BertForMaskedLM,
    BertForPreTraining,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

from legalturk.cli.configuration import pretraining_settings
from legalturk.errors import UserError
from legalturk.pretraining import objectives
from legalturk.pretraining.collators import DataCollatorForPretraining
from legalturk.pretraining.data import load_corpus
from legalturk.pretraining.keywords import compute_tfidf_keywords
from legalturk.pretraining.objectives import Objective, load_objective
from legalturk.pretraining.preparation import prepare_inputs
from legalturk.pretraining.sequences import build_sentence_pairs

# The selection rate, then the masked, replaced and unchanged fractions.
EXPECTED_FRACTIONS = {
    **dict.fromkeys(["nsp", "sop", "mlm_80_10_10", "mlm_tfidf10", "wwm_80_10_10"], (0.15, 0.8, 0.1, 0.1)),
    **dict.fromkeys(["mlm_tfidf20", "wwm_tfidf20"], (0.15, 0.8, 0.2, 0)),
    "mlm_80_0_20": (0.15, 0.8, 0, 0.2),
    "mlm_dense": (0.4, 0.8, 0.1, 0.1),
}
PAD_ID, CLS_ID, SEP_ID, MASK_ID = 0, 2, 3, 4
EXAMPLE = {"input_ids": [CLS_ID, *range(5, 105), SEP_ID]}  # long enough that two masks never coincide by chance
token_id_lists = st.lists(st.lists(st.integers(1, 599), min_size=1, max_size=20), min_size=1, max_size=5)


def make_trainer(model_class, collator, dataset, **arguments):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    defaults = {"output_dir": "run", "use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "report_to": []}
    model, args = model_class(BertConfig(vocab_size=600, **sizes)), TrainingArguments(**{**defaults, **arguments})
    return Trainer(model=model, args=args, train_dataset=dataset, eval_dataset=dataset, data_collator=collator)


def record_masks(tokenizer, checkpoint=None, is_iterable=False, **arguments):
    """Train for two epochs of five steps on identical examples. Return the labels of training and of validation."""
    arguments = {"num_train_epochs": 2, "per_device_train_batch_size": 2, "eval_strategy": "epoch", **arguments}
    dataset = Dataset.from_list([EXAMPLE] * 10)
    dataset = dataset.to_iterable_dataset() if is_iterable else dataset
    trainer = make_trainer(BertForMaskedLM, DataCollatorForPretraining(tokenizer), dataset, **arguments)
    labels = {True: [], False: []}
    trainer.model.register_forward_pre_hook(
        lambda model, _, inputs: labels[model.training].extend(map(tuple, inputs["labels"].tolist())), with_kwargs=True
    )
    trainer.train(resume_from_checkpoint=checkpoint)
    return labels[True], labels[False]


def test_every_objective_file_loads_as_hydra_composes_it():
    assert {path.stem for path in Path(__file__).parents[1].glob("conf/objective/*")} == set(EXPECTED_FRACTIONS)
    for name in EXPECTED_FRACTIONS:
        assert load_objective(name) == pretraining_settings(f"objective={name}").objective


def test_objectives_load_from_the_layout_of_a_wheel_without_hydra(tmp_path):
    shutil.copytree(Path(objectives.__file__).parents[1], "legalturk")
    shutil.copytree(objectives.CONF_DIRECTORY, "legalturk/conf", dirs_exist_ok=True)
    code = "import sys; from legalturk.pretraining.objectives import *; "
    code += "print(CONF_DIRECTORY, load_objective('mlm_dense').rate, 'hydra' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == [str(tmp_path / "legalturk/conf"), "0.4", "False"]


@pytest.mark.parametrize("name", EXPECTED_FRACTIONS)
def test_a_batch_has_the_fractions_of_its_objective(documents, tokenizer, name):
    keywords = compute_tfidf_keywords(documents, tokenizer, whole_words=name.startswith("wwm"))
    examples = [{**tokenizer(text), "next_sentence_label": 1} for text in documents] * 40
    batch = DataCollatorForPretraining(tokenizer, name, keywords)(examples)
    original_ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(example["input_ids"]) for example in examples], True)
    is_selected = batch["labels"] != -100
    assert torch.equal(torch.where(is_selected, batch["labels"], batch["input_ids"]), original_ids)

    input_ids, labels = batch["input_ids"][is_selected], batch["labels"][is_selected]
    replacement_ids = input_ids[(input_ids != MASK_ID) & (input_ids != labels)]
    counts = [int((input_ids == MASK_ID).sum()), len(replacement_ids), int((input_ids == labels).sum())]
    rate, *fractions = EXPECTED_FRACTIONS[name]
    assert len(labels) / int((original_ids > MASK_ID).sum()) == pytest.approx(rate, abs=0.005)
    assert [count / len(labels) for count in counts] == pytest.approx(fractions, abs=0.015)
    assert (labels > MASK_ID).all() and (replacement_ids > MASK_ID).all()
    if "tfidf" in name:
        keyword_ids = tokenizer(" ".join(keywords), add_special_tokens=False)["input_ids"]
        assert set(replacement_ids.tolist()) <= set(keyword_ids)


@pytest.mark.parametrize("padding_side", ["right", "left"])
@given(sequences=token_id_lists, multiple=st.sampled_from([None, 8]))
def test_padding_equals_that_of_the_transformers_collator(tokenizer, monkeypatch, padding_side, sequences, multiple):
    monkeypatch.setattr(tokenizer, "padding_side", padding_side)
    examples = [
        {
            "input_ids": token_ids,
            "token_type_ids": [token_id % 2 for token_id in token_ids],
            "special_tokens_mask": [int(token_id <= MASK_ID or token_id % 7 == 0) for token_id in token_ids],
            "next_sentence_label": len(token_ids) % 2,
        }
        for token_ids in sequences
    ]
    # If every token is selected and masked, the result is deterministic.
    objective = Objective(rate=1, masked=1, replaced=0, unchanged=0)
    options = {"mlm_probability": 1, "mask_replace_prob": 1, "random_replace_prob": 0, "pad_to_multiple_of": multiple}
    expected = dict(DataCollatorForLanguageModeling(tokenizer, **options)(examples))
    actual = DataCollatorForPretraining(tokenizer, objective, pad_to_multiple_of=multiple)(examples)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "convert",
    [
        lambda token_ids: token_ids,
        torch.tensor,
        lambda token_ids: {"input_ids": np.array(token_ids, np.int32)},
        lambda token_ids: {"input_ids": torch.tensor(token_ids), "labels": token_ids},
        lambda token_ids: {"input_ids": token_ids, "text": "karar", "word_ids": [None] * len(token_ids)},
        lambda token_ids: {"input_ids": token_ids + [PAD_ID] * (102 - len(token_ids))},
        lambda token_ids: {
            "input_ids": token_ids + [PAD_ID] * (102 - len(token_ids)),
            "attention_mask": [1] * len(token_ids) + [0] * (102 - len(token_ids)),
        },
    ],
)
def test_every_example_format_gives_the_same_batch(tokenizer, convert):
    sequences = [EXAMPLE["input_ids"], EXAMPLE["input_ids"][:40]]
    examples = [convert(token_ids) for token_ids in sequences]
    original_examples = repr(examples)
    expected = DataCollatorForPretraining(tokenizer)([{"input_ids": token_ids} for token_ids in sequences])
    torch.testing.assert_close(DataCollatorForPretraining(tokenizer)(examples), expected)
    assert repr(examples) == original_examples


def test_direct_calls_give_new_masks_that_are_reproducible_from_the_seed(tokenizer):
    def collect_masks(collator):
        return [tuple(labels) for _ in range(3) for labels in collator([EXAMPLE] * 2)["labels"].tolist()]

    rng_state, collator = torch.get_rng_state(), DataCollatorForPretraining(tokenizer, seed=1)
    masks = collect_masks(collator)
    assert masks == collect_masks(DataCollatorForPretraining(tokenizer, seed=1))
    assert len({*masks, *collect_masks(DataCollatorForPretraining(tokenizer, seed=2))}) == 12
    assert collect_masks(pickle.loads(pickle.dumps(collator))) == collect_masks(collator)
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_ranks_get_different_masks(tokenizer, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    labels = []
    for rank in (0, 1):
        monkeypatch.setattr(torch.distributed, "get_rank", lambda rank=rank: rank)
        labels.append(DataCollatorForPretraining(tokenizer)([EXAMPLE])["labels"])
    assert not torch.equal(*labels)


def test_workers_of_a_plain_data_loader_never_repeat_a_mask(tokenizer):
    collator = DataCollatorForPretraining(tokenizer)
    trainer = make_trainer(BertForMaskedLM, collator, [EXAMPLE] * 40, max_steps=1)
    trainer.train()  # stops in mid-epoch, which leaves its loader active in `accelerate`
    loader = DataLoader([EXAMPLE] * 4, collate_fn=collator, num_workers=2, multiprocessing_context="fork")

    def collect_masks():
        torch.manual_seed(0)
        return [tuple(batch["labels"][0].tolist()) for _ in range(2) for batch in loader]

    masks = collect_masks()
    assert len(set(masks)) == 8 and collect_masks() == masks


def test_a_new_collator_ignores_the_loader_of_an_earlier_trainer(tokenizer):
    expected = DataCollatorForPretraining(tokenizer)([EXAMPLE])
    trainer = make_trainer(BertForMaskedLM, DataCollatorForPretraining(tokenizer), [EXAMPLE] * 40)
    next(iter(trainer_loader := trainer.get_train_dataloader()))
    assert trainer.accelerator.gradient_state.active_dataloader is trainer_loader
    torch.testing.assert_close(DataCollatorForPretraining(tokenizer)([EXAMPLE]), expected)


@pytest.mark.parametrize("start_method", [None, "fork", pytest.param("forkserver", marks=pytest.mark.slow)], ids=str)
def test_trainer_masks_never_repeat_in_training_but_do_in_validation_and_after_resume(tokenizer, start_method):
    train_masks, validation_masks = record_masks(tokenizer, save_strategy="steps", save_steps=1)
    assert len(set(train_masks)) == 20
    assert validation_masks[:10] == validation_masks[10:] and len(set(validation_masks)) == 10

    workers = {"dataloader_num_workers": 2, "dataloader_multiprocessing_context": start_method} if start_method else {}
    for step in [7] if start_method else [3, 5, 7]:
        resumed_masks = record_masks(tokenizer, f"run/checkpoint-{step}", output_dir="resumed", **workers)
        assert resumed_masks[0] == train_masks[2 * step :]
        assert resumed_masks[1][-10:] == validation_masks[:10]


def test_an_iterable_dataset_resumes_with_the_same_masks_in_its_first_epoch(tokenizer):
    arguments = {"is_iterable": True, "max_steps": 10, "eval_strategy": "no"}
    train_masks, _ = record_masks(tokenizer, save_strategy="steps", save_steps=3, **arguments)
    assert len(set(train_masks)) == 20
    assert record_masks(tokenizer, "run/checkpoint-3", output_dir="resumed", **arguments)[0] == train_masks[6:]


def test_persistent_workers_never_repeat_a_training_mask(tokenizer):
    workers = {"dataloader_num_workers": 2, "dataloader_multiprocessing_context": "fork"}
    train_masks, _ = record_masks(tokenizer, eval_strategy="no", dataloader_persistent_workers=True, **workers)
    assert len(set(train_masks)) == 20


@pytest.mark.parametrize("name", ["mlm_tfidf20", "wwm_tfidf20", "nsp", "sop"])
def test_the_transformers_trainer_reduces_the_loss(documents, tokenizer, name):
    dataset, model_class = Dataset.from_dict({"text": documents}), BertForMaskedLM
    keywords = compute_tfidf_keywords(dataset, tokenizer, whole_words=name.startswith("wwm"))
    if name in ("nsp", "sop"):
        dataset, model_class = build_sentence_pairs(dataset, tokenizer, name, max_length=64), BertForPreTraining
    else:
        dataset = dataset.map(lambda batch: tokenizer(batch["text"]), batched=True)
    collator = DataCollatorForPretraining(tokenizer, objective=name, keywords=keywords)
    trainer = make_trainer(model_class, collator, dataset, max_steps=8, learning_rate=2e-2)
    initial_loss = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < initial_loss - 0.1


@pytest.mark.parametrize("name", ["nsp", "sop"])
def test_sentence_pairs_have_correct_labels(tokenizer, name):
    texts = [" ".join(f"Karar {document} {sentence} verildi." for sentence in "abcdefgh") for document in "abcdef"]
    pairs = build_sentence_pairs(texts, tokenizer, name, pack_sentences=False)
    assert pairs.column_names == ["input_ids", "token_type_ids", "next_sentence_label"]
    assert (len(pairs), sum(pairs["next_sentence_label"])) == (24, 12)
    for pair in pairs:
        first, second, _ = tokenizer.decode(pair["input_ids"][1:]).split("[SEP]")
        expected = tokenizer(first, second)
        assert (pair["input_ids"], pair["token_type_ids"]) == (expected["input_ids"], expected["token_type_ids"])
        document_delta, sentence_delta = (ord(second.split()[index]) - ord(first.split()[index]) for index in (1, 2))
        if pair["next_sentence_label"] and name == "nsp":
            assert document_delta != 0
        else:
            assert (document_delta, sentence_delta) == (0, -1 if pair["next_sentence_label"] else 1)
    assert build_sentence_pairs(texts, tokenizer, name, pack_sentences=False, seed=1)[:] != pairs[:]


@pytest.mark.parametrize("name", ["nsp", "sop"])
def test_sentence_pairs_equal_those_of_the_command(name):
    overrides = [f"objective={name}", "seed=5", "data.max_length=96", "recipe.short_rows=0"]
    inputs = prepare_inputs(settings := pretraining_settings(*NARROW, *overrides))
    texts = [text for batch, _ in load_corpus(settings.data).split.iter_batches() for text in batch.to_pylist()]
    pairs = build_sentence_pairs(texts, inputs.tokenizer, name, max_length=96, seed=5)
    expected = inputs.train_source.sequences.build_sequences(0, np.arange(len(inputs.train_source)))
    assert np.concatenate(list(pairs["input_ids"])).tolist() == expected.input_ids.tolist()
    assert list(pairs["next_sentence_label"]) == expected.pair_labels.tolist()


@pytest.mark.parametrize(
    ("arguments", "example", "message"),
    [
        (["mlm_tfidf30"], EXAMPLE, "objective=mlm_tfidf30 is unknown. Choose from: mlm_80_0_20,"),
        (["mlm_tfidf20"], EXAMPLE, r"Pass keywords=compute_tfidf_keywords\(texts, tokenizer\)"),
        (["wwm_tfidf20"], EXAMPLE, "tokenizer, whole_words=True"),
        (["mlm_tfidf20", "karar"], EXAMPLE, "is a string"),
        (["mlm_tfidf20", []], EXAMPLE, "at least 2 single-token replacements, but there are 0"),
        (["mlm_tfidf20", ["karar", "karar"]], EXAMPLE, "at least 2 single-token replacements, but there are 1"),
        (["mlm_tfidf20", ["karar", "kararsızlık"]], EXAMPLE, r"'kararsızlık' has \d+ tokens"),
        (["mlm_tfidf20", ["karar", "法"]], EXAMPLE, r"'法' is tokenized as \['\[UNK\]'\]"),
        (["nsp"], EXAMPLE, "needs next_sentence_label, which example 0"),
        ([], {"text": "Karar"}, r"no one-dimensional input_ids. Its columns are \['text'\]"),
        ([], {"input_ids": torch.ones(1, 5)}, "no one-dimensional input_ids"),
        ([], {"input_ids": [600]}, "contains 600, but the collator's tokenizer has 600 tokens"),
    ],
)
def test_invalid_collator_input_raises_an_error(tokenizer, arguments, example, message):
    with pytest.raises(UserError, match=message):
        DataCollatorForPretraining(tokenizer, *arguments)([example])


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["Dava açıldı. Karar verildi."], {}, "needs 2 or more documents with at least 2 sentences"),
        (["Dava açıldı.", "Karar verildi."], {"objective": "sop"}, "the input text has 0"),
        (["Karar"], {"objective": "mlm_dense"}, "has no sentence pairs. Choose from: nsp, sop"),
        (["Karar"], {"max_length": 4}, "max_length=4 must be at least 8"),
    ],
)
def test_invalid_sentence_pair_input_raises_an_error(tokenizer, texts, options, message):
    with pytest.raises(UserError, match=message):
        build_sentence_pairs(texts, tokenizer, **options)
