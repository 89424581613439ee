"""The results tables of a study: mean test scores with confidence intervals, and significance tests."""

import csv
import io
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats

from legalturk.study.trial import EncoderKey, Trial

_SIGNIFICANCE_LEVEL = 0.05
_METRIC_NAMES = ("precision", "recall", "f1")


class MeanEstimate(NamedTuple):
    mean: float
    margin: float | None  # half-width of the 95% t interval, or None for a single seed
    seed_count: int


class PairedDifference(NamedTuple):
    mean: float  # paired by seed
    p_value: float

    @property
    def is_significant(self) -> bool:
        return self.p_value < _SIGNIFICANCE_LEVEL


def estimate_mean(scores: Sequence[float]) -> MeanEstimate:
    count = len(scores)
    margin = float(stats.t.ppf(1 - _SIGNIFICANCE_LEVEL / 2, count - 1) * stats.sem(scores)) if count > 1 else None
    return MeanEstimate(float(np.mean(scores)), margin, count)


def compute_tukey_differences[Key: Hashable](
    scores: Mapping[Key, Mapping[int, float]],
) -> dict[tuple[Key, Key], PairedDifference]:
    """Run Tukey's HSD test with seeds as blocks on `scores[model][seed]`, and return each pair in both orders.

    With two models, it equals the paired t-test. It corrects for multiple comparisons, so the best model may be
    selected afterwards. Missing scores are handled by least squares (Tukey-Kramer). A pair needs two common seeds.
    """
    models = [model for model, scores_by_seed in scores.items() if len(scores_by_seed) > 1]
    pairs = [pair for pair in combinations(models, 2) if len(scores[pair[0]].keys() & scores[pair[1]].keys()) > 1]
    if not pairs:
        return {}
    seeds = sorted({seed for model in models for seed in scores[model]})

    def encode_one_hot(model: Key, seed: int | None = None) -> np.ndarray:
        return np.array([item == model for item in models] + [item == seed for item in seeds], float)

    design_matrix = np.array([encode_one_hot(model, seed) for model in models for seed in scores[model]])
    observations = np.array([score for model in models for score in scores[model].values()])
    pseudoinverse = np.linalg.pinv(design_matrix, rtol=1e-9)
    degrees_of_freedom = len(design_matrix) - int(np.linalg.matrix_rank(design_matrix))
    residuals = observations - design_matrix @ pseudoinverse @ observations
    residual_std = max(np.linalg.norm(residuals) / degrees_of_freedom**0.5, 1e-12)
    differences = {}
    for first, second in pairs:
        contrast = (encode_one_hot(first) - encode_one_hot(second)) @ pseudoinverse
        mean = float(contrast @ observations)
        standard_error = residual_std * np.linalg.norm(contrast) / 2**0.5
        p_value = float(stats.studentized_range.sf(abs(mean) / standard_error, len(models), degrees_of_freedom))
        differences[first, second] = PairedDifference(mean, p_value)
        differences[second, first] = PairedDifference(-mean, p_value)
    return differences


@dataclass(frozen=True)
class TaskScores:
    """The test scores of all encoders on one task. Encoders without a finished run are omitted."""

    estimates: dict[EncoderKey, dict[str, MeanEstimate]]  # by encoder and metric name
    differences: dict[tuple[EncoderKey, EncoderKey], PairedDifference]  # in F1
    expected_seed_count: int

    @classmethod
    def from_trials(cls, trials: Sequence[Trial], task_name: str) -> Self:
        estimates, f1_scores = {}, {}
        for encoder, metrics_by_seed in collect_metrics(trials, task_name, "test").items():
            estimates[encoder] = {
                name: estimate_mean([metrics[name] for metrics in metrics_by_seed.values()]) for name in _METRIC_NAMES
            }
            f1_scores[encoder] = {seed: metrics["f1"] for seed, metrics in metrics_by_seed.items()}
        return cls(estimates, compute_tukey_differences(f1_scores), len({trial.seed for trial in trials}))

    @property
    def best_encoder(self) -> EncoderKey | None:
        return max(self.estimates, key=lambda encoder: self.estimates[encoder]["f1"].mean, default=None)

    @property
    def significant_differences(self) -> list[tuple[EncoderKey, EncoderKey, PairedDifference]]:
        """Tuples of the better encoder, the worse encoder and their difference."""
        return [
            (*pair, difference)
            for pair, difference in self.differences.items()
            if difference.mean > 0 and difference.is_significant
        ]

    def get_difference_from_best(self, encoder: EncoderKey) -> PairedDifference | None:
        return self.differences.get((encoder, self.best_encoder)) if self.best_encoder else None

    def compare_with_best(self, encoder: EncoderKey) -> str:
        """Return the `against_highest` field of results.json. "noise" means that the difference is not significant."""
        if encoder == self.best_encoder:
            return "highest"
        if (difference := self.get_difference_from_best(encoder)) is None:
            return "untested"
        if not difference.is_significant:
            return "noise"
        # With missing seeds, an encoder can have the lower mean and still be better on the common seeds.
        return "lower" if difference.mean < 0 else "higher when paired"

    def format_comparison(self, encoder: EncoderKey) -> str:
        """Return `compare_with_best` with the p-value, and with the seed count if runs are missing."""
        parts = [self.compare_with_best(encoder)]
        if difference := self.get_difference_from_best(encoder):
            parts.append("p < 0.001" if difference.p_value < 0.001 else f"p = {difference.p_value:.2g}")
        if (seed_count := self.estimates[encoder]["f1"].seed_count) < self.expected_seed_count:
            parts.append(f"{seed_count} of {self.expected_seed_count} seeds")
        return ", ".join(parts)


@dataclass(frozen=True)
class StudyTable:
    """A row per encoder and a column group per task, as in Tables 8 and 10 of the paper."""

    name: str  # the stem of its file names, and its key in results.json
    title: str
    encoders: list[EncoderKey]
    scores_by_task: dict[str, TaskScores]

    @classmethod
    def from_trials(cls, name: str, title: str, trials: Sequence[Trial], task_names: Sequence[str]) -> Self:
        scores_by_task = {task_name: TaskScores.from_trials(trials, task_name) for task_name in task_names}
        return cls(name, title, list(dict.fromkeys(trial.encoder for trial in trials)), scores_by_task)

    def iter_records(self) -> Iterator[dict[str, Any]]:
        """Yield a record for each task and encoder with a score."""
        for task_name, scores in self.scores_by_task.items():
            for encoder, estimates in scores.estimates.items():
                difference = scores.get_difference_from_best(encoder)
                yield {
                    "task": task_name,
                    "model": encoder.name,
                    "size": encoder.corpus_size,
                    "seeds": estimates["f1"].seed_count,
                    **{name: estimates[name].mean for name in _METRIC_NAMES},
                    "f1_margin": estimates["f1"].margin,
                    "against_highest": scores.compare_with_best(encoder),
                    "p_value": difference.p_value if difference else None,
                }

    def to_csv(self) -> str:
        # No escaping against spreadsheet formulas is needed: every name starts with a letter or a digit.
        buffer, records = io.StringIO(), list(self.iter_records())
        writer = csv.DictWriter(buffer, list(records[0]) if records else [], lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
        return buffer.getvalue()


def collect_metrics(
    trials: Sequence[Trial], task_name: str, split: str
) -> dict[EncoderKey, dict[int, Mapping[str, float]]]:
    """Return the metrics on `split` of the finished runs of `task_name`, by encoder and seed."""
    metrics_by_encoder: dict[EncoderKey, dict[int, Mapping[str, float]]] = {}
    for trial in trials:
        if metrics := trial.load_result().metrics.get(task_name):
            metrics_by_encoder.setdefault(trial.encoder, {})[trial.seed] = metrics[split]
    return metrics_by_encoder
