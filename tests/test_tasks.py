"""The task registry. This module defines tasks of its own, and registers them as a new module would be."""

import json
import random
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from files import read_jsonl
from sklearn.metrics import r2_score
from toy_data import CUES, FAST_LEARNING, sample_words, write_records
from transformers import pipeline

from legalturk.annotations.examples import AnnotationSchema, Example
from legalturk.prediction import Predictor
from legalturk.tasks import TASKS
from legalturk.tasks.base import Task
from legalturk.tasks.sequence_classification import MultiLabelClassificationTask


class ScoreSchema(AnnotationSchema):
    def parse_records(self, records, context):
        return [Example(record.get_text("text"), line=record.line, extra=record.get("score")) for record in records]

    def serialize_targets(self, example):
        return {"score": example.extra}


class RegressionTask(Task):
    annotation_schema = ScoreSchema()
    problem_type = "regression"
    title = "Regression"
    metric_titles: ClassVar = {"r2": "R²"}
    primary_metric = "r2"

    def encode_targets(self, examples, windows, classes):
        return np.array([[example.extra] for example in examples], np.float32)

    def decode(self, examples, windows, logits, metadata):
        return logits[:, 0].tolist()

    def compute_metrics(self, examples, predictions):
        return {"r2": r2_score([example.extra for example in examples], predictions)}


class RatingTask(RegressionTask):
    """Its targets are class indices, and its predictions and metrics are NumPy values."""

    problem_type = "single_label_classification"

    def get_classes(self, labels):
        return ["low", "medium", "high"]

    def encode_targets(self, examples, windows, classes):
        return np.array([example.extra for example in examples], np.int32)

    def decode(self, examples, windows, logits, metadata):
        return list(logits.argmax(axis=1))

    def compute_metrics(self, examples, predictions):
        return {"r2": np.float32(super().compute_metrics(examples, predictions)["r2"])}


class LabelCountTask(MultiLabelClassificationTask):
    """It has the same head and `problem_type` as `multilabel`."""

    def format_prediction(self, document, spans, predictions, metadata):
        return {"label_count": sum(map(len, predictions))}


@pytest.fixture(autouse=True)
def register_tasks(monkeypatch):
    monkeypatch.setitem(TASKS, "regression", f"{__name__}:RegressionTask")
    monkeypatch.setitem(TASKS, "rating", f"{__name__}:RatingTask")
    monkeypatch.setitem(TASKS, "label_count", f"{__name__}:LabelCountTask")


def write_scores(offset=0):
    """The score of a text is the index of its cue word."""
    rng = random.Random(0)
    records = [
        {"text": f"Bu {sample_words(rng, 4)} {cue} {sample_words(rng, 3)} verildi.", "score": score + offset}
        for score, cue in rng.choices(list(enumerate(CUES.values())), k=200)
    ]
    write_records(Path("scores.jsonl"), records)


def get_regression_overrides(toy_data, steps):
    return [*toy_data.get_overrides("multilabel", steps), "task=regression", "data.path=scores.jsonl", "output_dir=run"]


def test_new_task_trains_reports_and_predicts(finetune, legalturk, toy_data):
    write_scores()
    overrides = ["trainer.learning_rate=3e-3", "recipe.head_rate_factor=1", "trainer.save_steps=60"]
    result = finetune(*get_regression_overrides(toy_data, 120), *overrides, "trainer.eval_steps=60")

    records = read_jsonl("run/splits/test.jsonl")
    regressor = pipeline("text-classification", "run/model", device="cpu", function_to_apply="none")
    expected = [output["score"] for output in regressor([record["text"] for record in records])]
    targets = [record["score"] for record in records]
    assert result["test"]["r2"] == pytest.approx(r2_score(targets, expected), abs=1e-4) and result["test"]["r2"] > 0.8
    assert result["test"]["loss"] == pytest.approx(np.mean(np.subtract(targets, expected) ** 2), abs=1e-4)

    score = f"{result['test']['r2']:.3f}"
    report, model_card = Path("run/report.html").read_text(), Path("run/model/README.md").read_text()
    assert "Fine-tuning: Regression" in report and f"<b>{score}</b>R²" in report and "F1</" not in report
    assert f"| Test | {len(records)} | {score} |" in model_card and "F1" not in model_card

    Path("a.txt").write_text(records[0]["text"])
    assert json.loads(legalturk("predict", "run", "a.txt", "--fp32")) == {
        "id": "a.txt",
        "predictions": [{"start": 0, "end": len(records[0]["text"]), "value": pytest.approx(expected[0], abs=1e-4)}],
    }


def test_new_task_may_use_class_indices_and_numpy_values(finetune, legalturk, toy_data):
    write_scores()
    assert finetune(*get_regression_overrides(toy_data, 120), *FAST_LEARNING, "task=rating")["test"]["r2"] > 0.8
    record = read_jsonl("run/splits/train.jsonl")[0]
    Path("a.txt").write_text(record["text"])
    (prediction,) = json.loads(legalturk("predict", "run", "a.txt", "--fp32"))["predictions"]
    assert prediction["value"] == record["score"]
    assert json.dumps(Predictor("run", "cpu", fp32=True).predict(record["text"])) == json.dumps(
        {"predictions": [prediction]}
    )


@pytest.mark.slow
def test_new_task_exports_to_onnx(finetune, legalturk, toy_data):
    write_scores()
    result = finetune(*get_regression_overrides(toy_data, 60), *FAST_LEARNING)
    expected = pytest.approx(result["validation"]["r2"], abs=1e-4)
    scores = json.loads(legalturk("export", "run", "--out", "onnx"))
    assert scores == {"examples": result["validation"]["examples"], "original_r2": expected, "onnx_r2": expected}


def test_resume_detects_changed_targets_of_a_new_task(finetune, toy_data):
    write_scores()
    finetune(*get_regression_overrides(toy_data, 1))
    write_scores(offset=1)
    assert "examples_digest was" in finetune.get_error(*get_regression_overrides(toy_data, 1), "resume=true")


def test_task_name_is_stored_only_if_the_head_does_not_identify_the_task(finetune, toy_data):
    finetune(*toy_data.get_overrides("multilabel", 1), "task=label_count", "output_dir=run")
    assert Predictor("run", "cpu", fp32=True).predict("Karar verildi.").keys() == {"label_count"}
    config = json.loads((toy_data.get_trained_run("multilabel") / "model" / "config.json").read_text())
    assert config["legalturk"].keys() == {"format", "unit", "language", "max_length", "thresholds"}


def test_registry_does_not_import_heavy_libraries():
    program = (
        "import sys; from legalturk.tasks import TASKS, get_task; [get_task(name).annotation_schema for name in TASKS];"
        "print(sorted({'torch', 'transformers', 'tokenizers', 'pyarrow', 'sklearn', 'scipy'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
