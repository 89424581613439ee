"""Single-label and binary classification."""

import json
import random
from pathlib import Path

import pytest
from files import read_jsonl
from sklearn.metrics import accuracy_score, f1_score
from toy_data import CUES, FAST_LEARNING, sample_words, write_records
from transformers import pipeline


def generate_labeled_texts(count=200):
    rng = random.Random(0)
    return [
        (f"Bu {sample_words(rng, 4)} {CUES[label]} {sample_words(rng, 3)} verildi.", label)
        for label in rng.choices(list(CUES), k=count)
    ]


def train_classifier(finetune, toy_data, task, path):
    """Return the test metrics and the test records."""
    overrides = [*toy_data.get_overrides("multilabel", 150), *FAST_LEARNING, "trainer.eval_strategy=no"]
    result = finetune(*overrides, f"task={task}", f"data.path={path}", "output_dir=run")
    return result["test"], read_jsonl("run/splits/test.jsonl")


def test_single_label_metrics_and_predictions_equal_those_of_the_pipeline(finetune, toy_data, legalturk):
    write_records(Path("a.jsonl"), [{"text": text, "label": label} for text, label in generate_labeled_texts()])
    metrics, records = train_classifier(finetune, toy_data, "singlelabel", "a.jsonl")
    outputs = pipeline("text-classification", "run/model", device="cpu")([record["text"] for record in records])
    accuracy = accuracy_score([record["labels"][0] for record in records], [output["label"] for output in outputs])
    assert metrics["f1"] == pytest.approx(accuracy)
    assert metrics["f1"] > 0.9 and set(metrics["per_label"]) == set(CUES)

    Path("a.txt").write_text(records[0]["text"])
    (clause,) = json.loads(legalturk("predict", "run", "a.txt", "--fp32"))["clauses"]
    assert clause["labels"] == [outputs[0]["label"]]
    assert clause["scores"] == [pytest.approx(outputs[0]["score"], abs=1e-3)]
    assert "threshold" not in Path("run/model/README.md").read_text() + Path("run/report.html").read_text()


@pytest.mark.slow
def test_one_indicator_column_is_binary_classification_scored_on_the_positives(finetune, toy_data):
    rows = (f"{text};{int(label == 'Fesih')}\n" for text, label in generate_labeled_texts())
    Path("a.csv").write_text("text;Fesih\n" + "".join(rows))
    metrics, records = train_classifier(finetune, toy_data, "multilabel", "a.csv")
    classifier = pipeline("text-classification", "run/model", device="cpu")
    threshold = classifier.model.config.legalturk["thresholds"]["Fesih"]
    predicted = [output["score"] >= threshold for output in classifier([record["text"] for record in records])]
    expected = [bool(record["labels"]) for record in records]
    assert metrics["f1"] == pytest.approx(f1_score(expected, predicted)) and sum(predicted) > 2


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("text,label\na,0\nb,1\nc,0", ["0", "1", "0"]),
        ("text,label\na,0\nb,2\nc,1", ["0", "2", "1"]),
        ("text;Etiket\na;Ceza, Faiz\nb;Ceza\nc;Faiz", ["Ceza, Faiz", "Ceza", "Faiz"]),
        ("text,Fesih\na,1\nb,0\nc,", ["Fesih", "not Fesih", "not Fesih"]),
        ("text,A,B\na,1,0\nb,0,1", ["A", "B"]),
    ],
)
def test_single_labels_are_read_verbatim(legalturk, content, labels):
    Path("a.csv").write_text(content)
    output = legalturk("annotations", "a.csv", "--task", "singlelabel")
    assert [json.loads(line)["labels"] for line in output.splitlines()] == [[label] for label in labels]


@pytest.mark.parametrize(("row", "message"), [("b,X|Y", "line 3: has 2 labels"), ("b,", "line 3: has 0 labels")])
def test_single_label_task_rejects_any_other_label_count(legalturk, row, message):
    Path("a.csv").write_text(f"text,label\na,X\n{row}")
    assert message in legalturk("annotations", "a.csv", "--task", "singlelabel", fails=True)
