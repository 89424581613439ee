"""Multi-label and single-label text classification."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from legalturk.annotations.examples import MULTILABEL_SCHEMA, SINGLELABEL_SCHEMA, Example
from legalturk.tasks.base import SCORE_DECIMALS, AlignedText, EncodedSplit, ErrorCase, Highlight
from legalturk.tasks.classification import NO_LABEL, ClassificationTask, log_softmax

if TYPE_CHECKING:
    from legalturk.tasks.metadata import TaskMetadata
    from legalturk.tasks.windows import Windows
    from legalturk.text.segmentation import Span

_DEFAULT_THRESHOLD = 0.5
_CANDIDATE_THRESHOLDS = np.round(1 / (1 + np.exp(-np.linspace(-6, 4, 101))), 4)
_SMOOTHING_WIDTH = 5  # candidate thresholds; an isolated F1 peak on a small validation set is noise
_MIN_POSITIVES_FOR_LABEL_THRESHOLD = 100

type LabelProbabilities = dict[str, float]


class SequenceClassificationTask(ClassificationTask):
    """The base class of both tasks. A prediction maps each predicted label to its probability."""

    @abstractmethod
    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Convert `logits` to probabilities: [examples, labels]."""

    @abstractmethod
    def select_labels(self, probabilities: np.ndarray, metadata: TaskMetadata) -> np.ndarray:
        """Return the mask of the predicted labels: [examples, labels]."""

    def encode_targets(self, examples: Sequence[Example], windows: Windows, classes: Sequence[str]) -> np.ndarray:
        return np.array([[label in example.labels for label in classes] for example in examples])

    def decode(
        self, examples: Sequence[Example], windows: Windows, logits: np.ndarray, metadata: TaskMetadata
    ) -> list[LabelProbabilities]:
        probabilities = self.compute_probabilities(logits)
        return [
            {metadata.classes[index]: row[index] for index in np.flatnonzero(label_mask).tolist()}
            for row, label_mask in zip(probabilities.tolist(), self.select_labels(probabilities, metadata), strict=True)
        ]

    def compute_metrics(self, examples: Sequence[Example], predictions: Sequence[Collection[str]]) -> dict[str, Any]:
        from legalturk.tasks.metrics import LabelScores, compute_scores

        references = [list(example.labels) for example in examples]
        return compute_scores(LabelScores, [list(labels) for labels in predictions], references)

    def format_prediction(
        self, document: AlignedText, spans: Sequence[Span], predictions: Sequence[Any], metadata: TaskMetadata
    ) -> dict[str, Any]:
        """If the model classifies sentences, a clause gets each label of its sentences, with the highest score."""
        from legalturk.text.segmentation import SENTENCE, find_clause_spans

        output_spans = document.find_spans(find_clause_spans) if metadata.unit == SENTENCE else spans
        output_starts = [start for start, _ in output_spans]
        clause_scores: list[LabelProbabilities] = [{} for _ in output_spans]
        for (start, _), prediction in zip(spans, predictions, strict=True):
            scores = clause_scores[bisect_right(output_starts, start) - 1]
            scores.update({label: max(score, scores.get(label, 0.0)) for label, score in prediction.items()})

        clauses = []
        for span, scores in zip(output_spans, clause_scores, strict=True):
            start, end = document.map_to_source(*span)
            labels = sorted(scores, key=scores.__getitem__, reverse=True)
            rounded_scores = [round(scores[label], SCORE_DECIMALS) for label in labels]
            clauses.append({"start": start, "end": end, "labels": labels, "scores": rounded_scores})
        return {"clauses": clauses}

    def find_errors(self, split: EncodedSplit, predictions: Sequence[Any], logits: np.ndarray) -> Iterator[ErrorCase]:
        all_probabilities = self.compute_probabilities(logits).tolist()
        for example, prediction, row in zip(split.examples, predictions, all_probabilities, strict=True):
            probabilities = dict(zip(split.classes, row, strict=True))
            missed = {label: probabilities.get(label, 0.0) for label in example.labels if label not in prediction}
            spurious = {label: score for label, score in prediction.items() if label not in example.labels}
            if missed or spurious:
                yield ErrorCase(
                    confidence=sum(1 - score for score in missed.values()) + sum(spurious.values()),
                    example=example,
                    confusions=list(product(missed or [NO_LABEL], spurious or [NO_LABEL])),
                    rows={
                        "Text": [example.text],
                        "False negatives": _highlight_labels(missed),
                        "False positives": _highlight_labels(spurious),
                    },
                )


class SingleLabelClassificationTask(SequenceClassificationTask):
    """`task=singlelabel`: each text has exactly one label."""

    annotation_schema = SINGLELABEL_SCHEMA
    problem_type = "single_label_classification"

    title = "Classification"
    loss_description = "cross-entropy over the labels"
    decoding_description = "the most probable label"

    def compute_initial_biases(self, train: EncodedSplit, class_weights: np.ndarray | None) -> np.ndarray:
        """The log frequency of each label."""
        return np.log(np.maximum(train.targets.mean(axis=0), 1 / len(train.targets)))

    def describe_missing_negatives(self, label: str) -> str:
        return f'every training example is "{label}", but classification needs at least two labels.'

    def find_unannotated_labels(self, examples: Sequence[Example], inherited_labels: Collection[str]) -> set[str]:
        """There are none: an example's label rules out all others."""
        return set()

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(logits.astype(float)))

    def select_labels(self, probabilities: np.ndarray, metadata: TaskMetadata) -> np.ndarray:
        return probabilities.argmax(axis=1)[:, None] == np.arange(len(metadata.classes))

    def describe_metrics(self, test_metrics: Mapping[str, Any]) -> str:
        return "Scores are micro-averaged. With one label per text, F1 equals accuracy."


class MultiLabelClassificationTask(SequenceClassificationTask):
    """`task=multilabel`: each text has any number of labels, and each label has a decision threshold."""

    annotation_schema = MULTILABEL_SCHEMA
    problem_type = "multi_label_classification"
    target_step_count = 2000

    title = "Multi-label classification"
    loss_description = "binary cross-entropy for each label"
    decoding_description = "the tuned thresholds"
    pipeline_example = (
        'predict = pipeline("text-classification", model="path/to/this/model", top_k=None)\n'
        'thresholds = predict.model.config.legalturk["thresholds"]  # a label applies if its score >= its threshold'
    )

    def compute_initial_biases(self, train: EncodedSplit, class_weights: np.ndarray | None) -> np.ndarray:
        """The log odds of each label under the weighted loss."""
        assert class_weights is not None
        return np.log(_compute_odds(train.targets) * class_weights)

    def describe_missing_negatives(self, label: str) -> str:
        return (
            f'every training example has the label "{label}", so the label has no negative examples and cannot be '
            "learned. Add examples that it does not apply to, or remove the label."
        )

    def compute_class_weights(self, train: EncodedSplit, label_balance: float) -> np.ndarray:
        """The `pos_weight` of each label. Without it, a short run does not learn the rare labels."""
        weights = np.maximum(1 / _compute_odds(train.targets), 1) ** label_balance
        weights[self.find_unannotated_classes(train)] = 1  # their targets are probabilities to reproduce
        return weights

    def add_pseudo_labels(self, train: EncodedSplit, logits: np.ndarray) -> np.ndarray:
        is_unannotated = np.isin(train.classes, list(train.unannotated_labels))
        return np.where(is_unannotated, self.compute_probabilities(logits), train.targets).astype(np.float32)

    def remove_labels(self, prediction: LabelProbabilities, labels: Collection[str]) -> LabelProbabilities:
        return {label: probability for label, probability in prediction.items() if label not in labels}

    def compute_validation_loss(
        self, split: EncodedSplit, logits: np.ndarray, class_weights: np.ndarray | None
    ) -> float:
        """Over the annotated labels."""
        assert class_weights is not None
        columns = self._find_annotated_classes(split)
        annotated_split = replace(split, targets=split.targets[:, columns])
        return super().compute_validation_loss(annotated_split, logits[:, columns], class_weights[columns])

    def get_default_thresholds(self, classes: Sequence[str]) -> dict[str, float]:
        return dict.fromkeys(classes, _DEFAULT_THRESHOLD)

    def tune_thresholds(
        self, validation: EncodedSplit, logits: np.ndarray, initial_thresholds: Mapping[str, float]
    ) -> dict[str, float]:
        """An unannotated label keeps its initial threshold."""
        thresholds = np.array([initial_thresholds.get(label, _DEFAULT_THRESHOLD) for label in validation.classes])
        columns = self._find_annotated_classes(validation)
        probabilities = self.compute_probabilities(logits[:, columns])
        thresholds[columns] = search_thresholds(probabilities, validation.targets[:, columns])
        return dict(zip(validation.classes, thresholds.tolist(), strict=True))

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits.astype(float)))

    def select_labels(self, probabilities: np.ndarray, metadata: TaskMetadata) -> np.ndarray:
        return apply_thresholds(probabilities, np.array([metadata.thresholds[label] for label in metadata.classes]))

    def describe_metrics(self, test_metrics: Mapping[str, Any]) -> str:
        return (
            "Scores are micro-averaged. The thresholds were tuned on the validation set, so its scores are optimistic."
        )

    def _find_annotated_classes(self, split: EncodedSplit) -> np.ndarray:
        return np.delete(np.arange(len(split.classes)), self.find_unannotated_classes(split))


def apply_thresholds(probabilities: np.ndarray, thresholds: np.ndarray | float) -> np.ndarray:
    return probabilities >= thresholds


def search_thresholds(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the thresholds ([labels]) that maximize micro F1 on the boolean `targets` ([examples, labels]).

    All labels share one threshold, which is then refined for each label that has enough positive examples.
    """
    # Both are [candidates, labels].
    predicted_counts = np.stack([apply_thresholds(probabilities, value).sum(axis=0) for value in _CANDIDATE_THRESHOLDS])
    true_positive_counts = np.stack(
        [(apply_thresholds(probabilities, value) & targets).sum(axis=0) for value in _CANDIDATE_THRESHOLDS]
    )

    def find_best_candidate(true_positive_totals: np.ndarray, predicted_totals: np.ndarray) -> int:
        f1 = 2 * true_positive_totals / np.maximum(predicted_totals + targets.sum(), 1)
        kernel = np.bartlett(_SMOOTHING_WIDTH + 2)[1:-1]
        smoothed_f1 = np.convolve(np.pad(f1, _SMOOTHING_WIDTH // 2, "edge"), kernel, "valid")
        best_indices = np.flatnonzero(np.isclose(smoothed_f1, smoothed_f1.max(), rtol=0, atol=1e-9))
        return int(best_indices[len(best_indices) // 2])

    label_indices = np.arange(targets.shape[1])
    shared_candidate = find_best_candidate(true_positive_counts.sum(axis=1), predicted_counts.sum(axis=1))
    candidate_indices = np.full(len(label_indices), shared_candidate)
    for label_index in label_indices[targets.sum(axis=0) >= _MIN_POSITIVES_FOR_LABEL_THRESHOLD]:
        other_indices = label_indices[label_indices != label_index]
        totals = (
            counts[:, label_index] + counts[candidate_indices[other_indices], other_indices].sum()
            for counts in (true_positive_counts, predicted_counts)
        )
        candidate_indices[label_index] = find_best_candidate(*totals)
    return _CANDIDATE_THRESHOLDS[candidate_indices]


def _compute_odds(targets: np.ndarray) -> np.ndarray:
    """Positives / negatives of each label, with add-one smoothing."""
    return (targets.sum(axis=0) + 1) / ((~targets).sum(axis=0) + 1)


def _highlight_labels(probabilities: LabelProbabilities) -> Sequence[str | Highlight]:
    return [Highlight(label, f"{probability:.2f}") for label, probability in probabilities.items()] or [NO_LABEL]
