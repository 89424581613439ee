"""Label IDs and typed labels: the model's classes agree with the user's dataset."""

import json
import random
from pathlib import Path

import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, List
from files import read_jsonl
from runs import simulate_interruption
from toy_data import FAST_LEARNING, sample_words, write_records
from transformers import AutoModelForTokenClassification

import legalturk
from legalturk.annotations.examples import MULTILABEL_SCHEMA, SINGLELABEL_SCHEMA
from legalturk.annotations.formats import read_annotations
from legalturk.finetuning import run as finetuning_run
from legalturk.finetuning.initialization import order_classes
from legalturk.run_directory import RunPolicy
from legalturk.tasks import get_task


def build_records(labels, count=1):
    rng = random.Random(0)
    return [{"text": f"Bu {sample_words(rng, 12)} verildi.", "label": label} for label in labels * count]


def read_classes(run_directory):
    id2label = json.loads(Path(run_directory, "model/config.json").read_text())["id2label"]
    return [id2label[str(index)] for index in range(len(id2label))]


def train_model(toy_data, task, data, *overrides):
    base_overrides = [item for item in toy_data.get_overrides(task, 1) if not item.startswith("data.path")]
    return legalturk.finetune(legalturk.finetuning_settings(*base_overrides, "output_dir=run", *overrides), data=data)


@pytest.mark.parametrize(("task", "is_file"), [("singlelabel", False), ("singlelabel", True), ("multilabel", False)])
def test_model_keeps_class_label_ids_including_a_class_without_examples(toy_data, task, is_file):
    names = ["ret", "unused", "yok", "kabul"]
    labels, feature = [0, 2, 3], ClassLabel(names=names)
    if task == "multilabel":
        labels, feature = [[0], [2], [0, 3]], List(feature)
    dataset = Dataset.from_list(build_records(labels, 20)).cast_column("label", feature)
    dataset.to_parquet("data.parquet")
    train_model(toy_data, task, "data.parquet" if is_file else dataset)
    assert read_classes("run") == names
    assert ["yok"] in [record["labels"] for record in read_jsonl("run/splits/train.jsonl")]


def test_ner_logits_follow_the_ids_of_the_tag_column(toy_data):
    names = ["I-Yer", "B-Yer", "O", "B-Belge"]
    record = {"tokens": ["dava", "Ankara", "İzmir", "ihtarname"], "chunk_tags": [0] * 4, "ner_tags": [2, 1, 0, 3]}
    dataset = Dataset.from_list([record] * 16).cast_column("chunk_tags", List(ClassLabel(names=["O", "B-NP"])))
    dataset = dataset.cast_column("ner_tags", List(ClassLabel(names=names)))
    splits = dict.fromkeys(["train", "validation", "test"], dataset)
    assert train_model(toy_data, "ner", splits, "trainer.max_steps=60", *FAST_LEARNING)["test"]["f1"] == 1
    assert read_classes("run") == [*names, "I-Belge"]
    inputs = toy_data.tokenizer(record["tokens"], is_split_into_words=True, return_tensors="pt")
    tag_ids = AutoModelForTokenClassification.from_pretrained("run/model")(**inputs).logits[0].argmax(-1)
    assert [tag_ids[inputs.word_to_tokens(index).start] for index in range(4)] == record["ner_tags"]


def test_tags_that_are_not_bio_are_sorted_with_a_warning(caplog):
    assert order_classes(get_task("ner"), ["X"], ["S-X", "O"], ["X"]) == ["O", "B-X", "I-X"]
    assert "class IDs differ" in caplog.text


def test_integer_label_that_is_only_held_out_keeps_its_id():
    assert order_classes(get_task("singlelabel"), ["0", "2"], [], ["0", "1", "2"]) == ["0", "1", "2"]


@pytest.mark.parametrize("preserves_label_ids", [True, False])
def test_run_resumes_with_its_recorded_order_of_integer_labels(finetune, toy_data, monkeypatch, preserves_label_ids):
    write_records(Path("data.jsonl"), build_records(list(range(12)), 10))
    overrides = [*toy_data.get_overrides("singlelabel", 2), "data.path=data.jsonl", "trainer.save_steps=1"]
    overrides += ["recipe.keep_best=false"]
    with monkeypatch.context() as patch:
        patch.setattr(finetuning_run, "read_run_policy", lambda _: RunPolicy(preserves_label_ids=preserves_label_ids))
        finetune(*overrides, "output_dir=uninterrupted")
    simulate_interruption("uninterrupted", "run", 1)
    assert finetune(*overrides, "output_dir=run", "resume=true")["train"]["resumed_from_step"] == 1
    assert read_classes("run") == sorted(map(str, range(12)), key=int if preserves_label_ids else str)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([["yok"], ["a"], "yok"], [("yok",), ("a",), ()]),
        ([[0, 1], [1]], [("0", "1"), ("1",)]),
        ([[0, 1], [1, 2.0]], [("0", "1"), ("1", "2")]),
    ],
)
def test_lists_in_memory_contain_labels(labels, expected):
    examples = read_annotations(build_records(labels), MULTILABEL_SCHEMA).examples
    assert [example.labels for example in examples] == expected


@pytest.mark.parametrize("labels", [[[0, 1], [1, 0]], [[0.0, 1.0], [1.0, 0.0]], [[0, 1, 0], [1]]])
def test_possible_multi_hot_vectors_are_rejected(labels):
    with pytest.raises(legalturk.UserError, match="multi-hot"):
        read_annotations(build_records(labels), MULTILABEL_SCHEMA)


def test_float_labels_must_be_integral():
    examples = read_annotations(pd.DataFrame(build_records([0.0, 2.0])), SINGLELABEL_SCHEMA).examples
    assert [example.labels for example in examples] == [("0",), ("2",)]
    with pytest.raises(
        legalturk.UserError, match=r"index 1: .* contains 2\.5\. A label must be a string or an integer"
    ):
        read_annotations(build_records([0.0, 2.5]), SINGLELABEL_SCHEMA)
