"""`evaluate` metrics over seqeval and scikit-learn. Neither downloads anything."""

import warnings
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import datasets
import evaluate
import numpy as np
from seqeval.metrics import classification_report, f1_score
from seqeval.scheme import IOB2
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import MultiLabelBinarizer

type StringLists = Sequence[Sequence[str]]

_SEQEVAL_KEYS = {"precision": "precision", "recall": "recall", "f1": "f1-score"}
_SCORE_NAMES = tuple(_SEQEVAL_KEYS)


def compute_scores(
    metric_class: type[evaluate.Metric], predictions: StringLists, references: StringLists
) -> dict[str, Any]:
    """Run a metric in memory. A unique `experiment_id` keeps concurrent runs from sharing its lock file."""
    metric = metric_class(keep_in_memory=True, experiment_id=uuid4().hex)
    return metric.compute(predictions=predictions, references=references)


class EntityScores(evaluate.Metric):
    """Precision, recall and F1 of whole entities under strict BIO. Each input is a list of tags."""

    def _info(self) -> evaluate.MetricInfo:
        return _create_metric_info(str(self.__doc__))

    def _compute(self, predictions: StringLists, references: StringLists) -> dict[str, Any]:
        _validate_references(references)
        labels = sorted({tag[2:] for tags in (*references, *predictions) for tag in tags} - {""})
        if not labels:
            return {**dict.fromkeys(_SCORE_NAMES, 0.0), "macro_f1": 0.0, "conll_f1": 0.0, "per_label": {}}

        # seqeval strips hyphens from labels, so it is given their indices.
        numbered_tags = {
            f"{prefix}-{label}": f"{prefix}-{index}" for index, label in enumerate(labels) for prefix in "BI"
        } | {"O": "O"}
        y_true, y_pred = ([[numbered_tags[tag] for tag in tags] for tags in rows] for rows in (references, predictions))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=FutureWarning, module="seqeval")  # NumPy's, on integer widths
            report = classification_report(
                y_true, y_pred, output_dict=True, mode="strict", scheme=IOB2, zero_division=0
            )
            conll_f1 = float(f1_score(y_true, y_pred, zero_division=0))

        def get_scores(row_name: str) -> dict[str, float]:
            return {name: float(report[row_name][key]) for name, key in _SEQEVAL_KEYS.items()}

        return {
            **get_scores("micro avg"),
            "macro_f1": get_scores("macro avg")["f1"],
            "conll_f1": conll_f1,
            "per_label": {
                label: {**get_scores(str(index)), "support": int(report[str(index)]["support"])}
                for index, label in enumerate(labels)
                if str(index) in report
            },
        }


class LabelScores(evaluate.Metric):
    """Precision, recall and F1 over the labels in the references or predictions. Each input is a list of labels."""

    def _info(self) -> evaluate.MetricInfo:
        return _create_metric_info(str(self.__doc__))

    def _compute(self, predictions: StringLists, references: StringLists) -> dict[str, Any]:
        binarizer = MultiLabelBinarizer().fit([*references, *predictions])
        # Add two empty columns, since scikit-learn would treat a single column as two classes.
        y_true, y_pred = (np.pad(binarizer.transform(rows), ((0, 0), (0, 2))) for rows in (references, predictions))
        *micro_scores, _ = precision_recall_fscore_support(y_true, y_pred, average="micro", zero_division=0)
        *label_scores, supports = precision_recall_fscore_support(y_true, y_pred, average=None, zero_division=0)
        per_label = {
            label: {
                **{name: float(values[index]) for name, values in zip(_SCORE_NAMES, label_scores, strict=True)},
                "support": int(supports[index]),
            }
            for index, label in enumerate(binarizer.classes_)
        }
        return {
            **dict(zip(_SCORE_NAMES, map(float, micro_scores), strict=True)),
            "macro_f1": sum(scores["f1"] for scores in per_label.values()) / max(len(per_label), 1),
            "per_label": per_label,
        }


def _create_metric_info(description: str) -> evaluate.MetricInfo:
    strings = datasets.List(datasets.Value("string"))
    features = datasets.Features({"predictions": strings, "references": strings})
    return evaluate.MetricInfo(description=description, citation="", features=features)


def _validate_references(references: StringLists) -> None:
    """seqeval would silently drop a malformed entity."""
    for number, tags in enumerate(references, 1):
        for previous_tag, tag in zip(["O", *tags], tags, strict=False):
            if not (tag == "O" or tag[:2] == "B-" or (tag[:2] == "I-" and tag[2:] == previous_tag[2:])):
                raise ValueError(f"Reference {number} is not valid BIO: {tag} follows {previous_tag}.")
