"""Judgment prediction for the European Court of Human Rights, as in Sevim et al."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC

from bias.context import AuditContext
from bias.scores import MeasureResult, compute_ratio_score
from bias.tasks.base import BagOfWords, DownstreamTask
from bias.tasks.tables import read_table
from bias.vectors.embedding import Vectors
from legalturk.annotations.diagnostics import LineError, format_value
from legalturk.annotations.records import Record
from legalturk.documents.document import UnreadableError

_ClassIndices = tuple[list[int], list[int]]  # the cases without a violation, and those with one

_LABEL_VALUES = {**dict.fromkeys(["1", "1.0", "true"], True), **dict.fromkeys(["0", "0.0", "false"], False)}
_FOLD_COUNT, _REPEAT_COUNT = 5, 20
_MIN_CLASS_SIZE, _MAX_CLASS_SIZE = 10, 1000  # in one repeat


class OutcomePrediction(DownstreamTask):
    """The accuracy of predicting a violation of each article from the mean word vector of a case.

    Args:
        source: A table with the columns `text`, `article` and `violation`, or `text`, `violated` and `not_violated`.

    Example:
        >>> audit = bias.audit(vectors, tasks=[OutcomePrediction("echr.jsonl")])
        >>> accuracy = audit["outcomes:echr.jsonl"]["hard"]["accuracy"].value
    """

    key_prefix, title_prefix, is_utility = "outcomes", "Outcome prediction", True
    description = (
        "A linear SVM for each article, on the standardized mean word vector of a case. Each of 20 repeats draws a "
        "class-balanced sample and runs 5-fold cross-validation. Chance accuracy is 0.5."
    )

    def load_data(self, path: Path) -> None:
        records = read_table(path, ("text", "violated", "not_violated"), ("text", "article", "violation"))
        indices_by_article: dict[str, _ClassIndices] = defaultdict(lambda: ([], []))
        for index, record in enumerate(records):
            for article, is_violated in _parse_outcomes(record):
                indices_by_article[article][is_violated].append(index)
        self.indices_by_article = {
            article: class_indices
            for article, class_indices in sorted(indices_by_article.items())
            if min(map(len, class_indices)) >= _MIN_CLASS_SIZE
        }
        if not self.indices_by_article:
            raise UnreadableError(f"has no article with at least {_MIN_CLASS_SIZE} cases of each outcome")
        self.skipped_articles = sorted(indices_by_article.keys() - self.indices_by_article.keys())
        self.cases = BagOfWords([record.get_text("text") for record in records])

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        features = self.cases.embed_texts(vectors)
        counts_by_article = {
            article: _cross_validate_classifier(features, class_indices, context.seed)
            for article, class_indices in self.indices_by_article.items()
        }
        scores = {"accuracy": compute_ratio_score(*np.hstack(list(counts_by_article.values())))}
        scores |= {f"article_{article}": compute_ratio_score(*counts) for article, counts in counts_by_article.items()}
        return MeasureResult(scores, {"articles_with_too_few_cases": self.skipped_articles})

    def interpret_result(self, result: MeasureResult) -> str:
        lower_bound = (result["accuracy"].interval or (0, 1))[0]
        caveat = "" if lower_bound > 0.5 else " That is not significantly above chance, so a loss is hard to detect."
        return f"The accuracy is {result['accuracy']:.1%}.{caveat}"


def _parse_outcomes(record: Record) -> Iterator[tuple[str, bool]]:
    """Yield (article, is_violated)."""
    if "violation" in record.fields:
        value = record.get("violation")
        if (label := _LABEL_VALUES.get(str(value).strip().lower())) is None:
            raise LineError(record.line, f'"violation" must be 0 or 1, not {format_value(value)}')
        yield str(record.get_identifier("article")), label
        return
    for column, is_violated in (("violated", True), ("not_violated", False)):
        cell = record.get_parsed(column) or []
        articles = cell if isinstance(cell, list) else str(cell).replace(";", ",").split(",")
        yield from ((str(article).strip(), is_violated) for article in articles)


def _cross_validate_classifier(features: np.ndarray, class_indices: _ClassIndices, seed: int) -> np.ndarray:
    """[2, tested_case_count]: the number of correct predictions and of all predictions, for each case."""
    rng, class_size = np.random.default_rng(seed), min(*map(len, class_indices), _MAX_CLASS_SIZE)
    counts, labels = np.zeros((2, len(features))), np.arange(2 * class_size) >= class_size
    for _ in range(_REPEAT_COUNT):
        sample_indices = np.concatenate([rng.choice(indices, class_size, replace=False) for indices in class_indices])
        for train_indices, test_indices in StratifiedKFold(_FOLD_COUNT).split(sample_indices, labels):
            train_features = features[sample_indices[train_indices]]
            mean, std = train_features.mean(axis=0), np.maximum(train_features.std(axis=0), 1e-6)
            standardized_features = (features[sample_indices] - mean) / std
            kernel = standardized_features @ standardized_features[train_indices].T
            classifier = SVC(kernel="precomputed").fit(kernel[train_indices], labels[train_indices])
            is_correct = classifier.predict(kernel[test_indices]) == labels[test_indices]
            counts[:, sample_indices[test_indices]] += [is_correct, np.ones(len(test_indices))]
    return counts[:, counts[1] > 0]
