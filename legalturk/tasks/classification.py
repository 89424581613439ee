"""What token and sequence classification share: classes that come from the data's labels, and F1 metrics.

Terms:
    label: A name in the annotations, such as "Fesih" or "PER".
    class: An output of the model, as in `config.id2label`. In sequence classification, each label is one class. In
        NER, the label "PER" has the classes "B-PER" and "I-PER", and the class "O" belongs to no label.
    negative: An example that does not have a label. In NER, any text outside the entities of that label.
    inherited label: A label that no training example has, and that is kept from a fine-tuned `model.init_from`.
    unannotated label: An inherited label that no example of a split has. The split was not annotated for it, so its
        examples are not negatives: the label is trained on the initial model's predictions, and is not scored.
"""

import logging
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from legalturk.annotations.examples import Example, count_labels
from legalturk.errors import UserError
from legalturk.tasks.base import EncodedSplit, Task

log = logging.getLogger(__name__)

NO_LABEL = "(none)"  # in the report's error analysis


class ClassificationTask(Task):
    """The base class of tasks that assign the labels found in the training data."""

    metric_titles: ClassVar[Mapping[str, str]] = {
        "precision": "Precision",
        "recall": "Recall",
        "f1": "F1",
        "macro_f1": "Macro F1",
    }
    primary_metric = "f1"

    def get_classes(self, labels: Iterable[str]) -> list[str]:
        return list(labels)

    def get_labels(self, classes: Sequence[str]) -> list[str]:
        return list(classes)

    def validate_splits(self, splits: Mapping[str, Sequence[Example]], source_name: str) -> None:
        """Require negative examples. Without them, always predicting a label would score an F1 of 1.0."""
        for label in self._find_labels_without_negatives(splits["train"]):
            raise UserError(f"{source_name}: {self.describe_missing_negatives(label)}")
        for split_name in ("validation", "test"):
            for label in self._find_labels_without_negatives(splits[split_name]):
                log.warning(
                    f'Warning: the {split_name} set has no negative example of "{label}", so its precision is inflated.'
                )

    def _find_labels_without_negatives(self, examples: Sequence[Example]) -> list[str]:
        labels = set(examples[0].all_labels)
        for example in examples:
            labels.intersection_update(self.get_labels_without_negatives(example))
            if not labels:
                break
        return sorted(labels)

    def get_labels_without_negatives(self, example: Example) -> Iterable[str]:
        """Return the labels that apply to the whole of `example`."""
        return example.labels

    @abstractmethod
    def describe_missing_negatives(self, label: str) -> str:
        """Return the error message for a `label` that has no negative in the training set."""

    def find_unannotated_labels(self, examples: Sequence[Example], inherited_labels: Collection[str]) -> set[str]:
        return set(inherited_labels) - count_labels(examples).keys() if inherited_labels else set()

    def find_unannotated_classes(self, split: EncodedSplit) -> list[int]:
        """Return the indices of the classes that belong to `split.unannotated_labels`."""
        names = set(self.get_classes(split.unannotated_labels)) - set(self.get_classes([]))
        return [index for index, name in enumerate(split.classes) if name in names]

    def format_metric(self, value: float) -> str:
        return f"{100 * value:.1f}"

    def get_plotted_metrics(self) -> Sequence[str]:
        return ["f1", "macro_f1"]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Over the classes of [rows, classes]. Importing `scipy.special` would slow the start of ONNX prediction."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
