"""Fine-tuning from a fine-tuned model: label mapping, and the history of training texts."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from files import read_jsonl
from hypothesis import given
from hypothesis import strategies as st
from runs import read_metrics, read_weights, simulate_interruption
from toy_data import FAST_LEARNING, make_entity_record, make_label_record, write_records
from transformers import AutoConfig

from legalturk.annotations.examples import Example
from legalturk.annotations.split import split_examples
from legalturk.finetuning import run as finetuning_run
from legalturk.prediction import Predictor
from legalturk.run_directory import RunPolicy

REMOVED_LABELS = {"ner": "Other Organization", "multilabel": "Ceza, faiz"}


@pytest.fixture
def retrain(finetune, toy_data):
    def run_finetuning(task, init_from, records, output_directory, *overrides, steps=1):
        data_file = write_records(Path(f"{output_directory}.jsonl"), records)
        settings = [*toy_data.get_overrides(task, steps), f"model.init_from={init_from}", f"data.path={data_file}"]
        return finetune(*settings, *overrides, f"output_dir={output_directory}")

    return run_finetuning


def read_head(run_directory):
    tensors, config = read_weights(run_directory), AutoConfig.from_pretrained(Path(run_directory, "model"))
    rows = torch.cat([tensors["classifier.weight"], tensors["classifier.bias"][:, None]], dim=1).tolist()
    return {name: rows[index] for index, name in config.id2label.items()}


def read_texts(run_directory, *split_names):
    return [record["text"] for name in split_names for record in read_jsonl(f"{run_directory}/splits/{name}.jsonl")]


def remove_label(records, task):
    label = REMOVED_LABELS[task]
    if task == "ner":
        return [{**record, "label": [span for span in record["label"] if span[2] != label]} for record in records]
    return [{**record, "labels": [name for name in record["labels"] if name != label]} for record in records]


def add_label(records, task):
    """The new label sorts first, so the indices of the others shift."""
    key, value = ("label", [0, 2, "Ad"]) if task == "ner" else ("labels", "Ad")
    return [{**record, key: [value, *record[key]]} for record in records[:4]] + records[4:]


def generate_records(seed, count):
    rng = random.Random(seed)
    return [make_entity_record(rng) for _ in range(count)]


@pytest.mark.parametrize("task", ["ner", "multilabel"])
def test_head_is_mapped_by_label_name(retrain, finetune, toy_data, task):
    parent = toy_data.get_trained_run(task)
    records = add_label(remove_label(toy_data.records[task], task), task)
    result = retrain(task, parent, records, "run", "trainer.learning_rate=0")
    parent_head, head = read_head(parent), read_head("run")
    assert parent_head.items() < head.items()
    assert head.keys() - parent_head.keys() == ({"B-Ad", "I-Ad"} if task == "ner" else {"Ad"})
    assert result["test"]["f1"] > 0.9 and REMOVED_LABELS[task] not in result["test"]["per_label"]
    assert (result["train"]["labels"]["new"], result["train"]["labels"]["kept"]) == (["Ad"], [REMOVED_LABELS[task]])
    assert 'start untrained: "Ad"' in finetune.messages and f'has them: "{REMOVED_LABELS[task]}"' in finetune.messages


@pytest.mark.parametrize("task", ["ner", "multilabel"])
@pytest.mark.slow
def test_kept_label_is_still_predicted_after_training_without_it(retrain, toy_data, task):
    parent = toy_data.get_trained_run(task)
    retrain(task, parent, remove_label(toy_data.records[task], task), "run", *FAST_LEARNING, steps=40)
    texts = [record["text"] for record in toy_data.records[task][:60]]

    def find_matches(run_directory):
        return {
            (index, item["start"], item["end"])
            for index, prediction in enumerate(Predictor(run_directory, "cpu", fp32=True).predict_texts(texts))
            for item in prediction.get("entities", prediction.get("clauses"))
            if REMOVED_LABELS[task] in item.get("labels", [item.get("label")])
        }

    expected, actual = find_matches(parent), find_matches("run")
    assert len(expected & actual) > 0.8 * len(expected | actual)


def test_keep_labels_false_drops_unused_labels_and_spelling_follows_the_model(retrain, finetune, toy_data):
    parent = toy_data.get_trained_run("multilabel")
    records = remove_label(toy_data.records["multilabel"], "multilabel")
    records = [
        {**record, "labels": [label.replace("Fesih", "fesih") for label in record["labels"]]} for record in records
    ]
    retrain("multilabel", parent, records, "run", "trainer.learning_rate=0", "model.keep_labels=false")
    assert read_head("run") == {label: read_head(parent)[label] for label in ("Fesih", "İhtar")}
    assert "labels that are dropped" in finetune.messages


def test_singlelabel_head_keeps_a_label_without_examples(retrain, toy_data):
    def build_records(labels):
        records = toy_data.records["multilabel"]
        return [{"text": record["text"], "label": labels[index % len(labels)]} for index, record in enumerate(records)]

    retrain("multilabel", toy_data.encoder, build_records("BCD"), "parent", "task=singlelabel")
    retrain("multilabel", "parent", build_records("ACD"), "run", "task=singlelabel", "trainer.learning_rate=0")
    assert read_head("parent").items() < read_head("run").items() and list(read_head("run")) == list("ABCD")


@pytest.mark.slow
def test_earlier_texts_keep_their_split_through_a_chain_of_runs(retrain, toy_data):
    first, second, third = (generate_records(seed, 100) for seed in (1, 2, 3))
    retrain("ner", toy_data.encoder, first, "first")
    retrain("ner", "first/model", second, "second")
    trained_texts = {*read_texts("first", "train"), *read_texts("second", "train")}
    earlier_test_texts = {*read_texts("first", "test"), *read_texts("second", "test")}
    for name in ("first", "second/model", "second/splits"):  # only a checkpoint of an unfinished run is left
        shutil.rmtree(name)

    result = retrain("ner", "second/checkpoints/checkpoint-1", third + second + first, "third", "data.split_seed=7")
    assert trained_texts.isdisjoint(read_texts("third", "validation", "test"))
    assert earlier_test_texts <= {*read_texts("third", "test")}
    assert [result[name]["examples"] for name in ("validation", "test")] == pytest.approx([30, 30], abs=3)
    assert result["validation"]["seen_examples"] == result["test"]["seen_examples"] == 0

    history_file = Path("third/text_hashes.json")
    assert history_file.stat().st_mode & 0o077 == 0 and "verildi" not in history_file.read_text()
    text_hash = json.loads(history_file.read_text())["train"][0].encode()
    assert not [file for file in Path("third").glob("*/**/*.*") if text_hash in file.read_bytes()]
    history_file.write_text("{")
    with pytest.raises(SystemExit, match=r"the record of training texts in .*third cannot be read"):
        retrain("ner", "third", third, "fourth")


@pytest.mark.slow
def test_runs_without_a_history_file_contribute_their_splits(retrain, toy_data, monkeypatch):
    first, second = generate_records(1, 100), generate_records(2, 100)
    retrain("ner", toy_data.encoder, first, "first")
    retrain("ner", "first", second, "second")
    for history_file in Path().glob("*/text_hashes.json"):
        history_file.unlink()
    Path("other").mkdir()
    monkeypatch.chdir("other")
    retrain("ner", "../second", second + first, "third", "data.split_seed=7")
    trained_texts = {*read_texts("../first", "train"), *read_texts("../second", "train")}
    assert trained_texts.isdisjoint(read_texts("third", "validation", "test"))


def test_earlier_training_texts_that_remain_held_out_are_counted(retrain, finetune, toy_data):
    parent = toy_data.get_trained_run("ner")
    trained_records = read_jsonl(parent / "splits" / "train.jsonl")
    write_records(Path("test.jsonl"), trained_records[:3] + read_jsonl(parent / "splits" / "test.jsonl")[:5])
    result = retrain("ner", parent, trained_records[3:], "run", "data.test=test.jsonl")
    assert (result["test"]["seen_examples"], result["test"]["unseen"]["examples"]) == (3, 5)
    assert result["validation"]["seen_examples"] == result["validation"]["examples"] > 20
    assert "leaves too few to hold out" in finetune.messages

    shutil.copytree(parent / "model", "copy")
    retrain("ner", "copy", trained_records, "from_copy")
    assert "its training texts are unknown" in finetune.messages


@pytest.mark.parametrize("inherits", [True, False])
@pytest.mark.slow
def test_retraining_resumes_with_its_recorded_policy(retrain, toy_data, monkeypatch, inherits):
    records = remove_label(toy_data.records["ner"][:100], "ner")
    arguments = ("ner", toy_data.get_trained_run("ner"), records)
    overrides = ("trainer.save_steps=2", "trainer.save_total_limit=null")
    with monkeypatch.context() as patch:
        patch.setattr(
            finetuning_run, "read_run_policy", lambda _: RunPolicy(inherits_labels=inherits, inherits_splits=inherits)
        )
        retrain(*arguments, "uninterrupted", *overrides, steps=4)
    simulate_interruption("uninterrupted", "resumed", 2)
    result = retrain(*arguments, "resumed", *overrides, "resume=true", steps=4)
    assert result["train"]["resumed_from_step"] == 2 and result["test"] == read_metrics("uninterrupted")["test"]
    assert len(read_head("resumed")) == (5 if inherits else 3)
    torch.testing.assert_close(read_weights("resumed"), read_weights("uninterrupted"), atol=0, rtol=0)


@given(st.randoms(use_true_random=True), st.integers(1, 300), st.sampled_from([1, 5, 40]))
def test_no_example_moves_to_a_later_split_or_is_lost(rng, count, document_size):
    texts = ["".join(rng.choices("abcdefgh", k=12)) for _ in range(count)]
    examples = [Example(text, (), (rng.choice("XY"),), str(index // document_size)) for index, text in enumerate(texts)]
    previous_splits = {text: rng.choice([0, 0, 1, 2, None, None]) for text in texts}
    splits = split_examples(examples, [0.8, 0.1, 0.1], 0, [previous_splits[text] for text in texts])
    assert sorted(example.text for split in splits for example in split) == sorted(texts)
    for index, split in enumerate(splits):
        assert not {previous_splits[example.text] for example in split} & {*range(index)}


def test_at_least_half_of_the_new_examples_are_trained_on():
    rng = random.Random(0)
    examples = [Example("".join(rng.choices("abcdefgh", k=12)), (), (rng.choice("XY"),)) for _ in range(1100)]
    splits = split_examples(examples, [0.8, 0.1, 0.1], 0, [0] * 1000 + [None] * 100)
    assert list(map(len, splits)) == pytest.approx([1050, 25, 25], abs=1)


@pytest.mark.parametrize(
    ("task", "build_record", "expected"),
    [
        ("multilabel", lambda record: {**record, "labels": ["Fesih"]}, 'has the label "Fesih"'),
        ("multilabel", lambda record: {**record, "labels": [*record["labels"], "Kira"]}, 'has the label "Kira"'),
        ("ner", lambda record: {"text": record["text"], "label": [[0, len(record["text"]), "Ad"]]}, 'one entity "Ad"'),
    ],
)
def test_label_without_negative_examples_is_rejected(retrain, toy_data, task, build_record, expected):
    rng = random.Random(0)
    with pytest.raises(SystemExit, match=f"run.jsonl: .*{expected}.* has no negative examples"):
        retrain(task, toy_data.encoder, [build_record(make_label_record(rng)) for _ in range(50)], "run")
    assert not Path("run").exists()
