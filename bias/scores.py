"""Scores with bootstrap confidence intervals, and the vectorized statistics behind them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bias.errors import UnmeasurableError

EPSILON = 1e-6  # a smaller float32 dot product of unit vectors is rounding error
_RESAMPLE_COUNT = 1000
_MAX_ELEMENTS_PER_CHUNK = 2**21


@dataclass(frozen=True, eq=False)
class Score:
    """A point estimate with its bootstrap distribution. Subtracting two scores gives a paired difference.

    Args:
        value: The point estimate. It must be finite.
        bootstrap_samples: The value on each resample, or None for a score without an interval.

    Example:
        >>> change = audit["probes"]["hard"]["rbf"] - audit["probes"]["before"]["rbf"]
        >>> low, high = change.interval
    """

    value: float
    bootstrap_samples: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not math.isfinite(self.value):
            raise UnmeasurableError("the score is undefined, because its inputs have zero variance")

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% percentile bootstrap confidence interval."""
        samples = self.bootstrap_samples
        if samples is None or not np.isfinite(samples).any():
            return None
        low, high = np.percentile(samples[np.isfinite(samples)], [2.5, 97.5]).tolist()
        return low, high

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, and 0 otherwise."""
        low, high = self.interval or (self.value, self.value)
        return (low > EPSILON) - (high < -EPSILON)

    def __sub__(self, other: "Score") -> "Score":
        """The difference is paired, because `compute_bootstrap_score` draws the same indices for equal sample sizes."""
        samples, other_samples = self.bootstrap_samples, other.bootstrap_samples
        if samples is None or other_samples is None or len(samples) != len(other_samples):
            return Score(self.value - other.value)
        return Score(self.value - other.value, samples - other_samples)

    def __format__(self, format_spec: str) -> str:
        return format(self.value, format_spec)

    def to_dict(self) -> dict[str, Any]:
        interval = self.interval
        return {"value": self.value, **({"interval": interval} if interval else {})}


@dataclass(frozen=True)
class MeasureResult:
    """The output of a measure on one embedding or model. `result[name]` returns a `Score`.

    Args:
        scores: The scores by name.
        details: Additional JSON-serializable fields, written to results.json beside the scores.
        by_word: A value for each evaluated word.
        get_plot_data: Computes the data of the measure's plot. It is called only when a report is rendered.

    Example:
        >>> MeasureResult({"accuracy": Score(0.9)})["accuracy"].value
        0.9
    """

    scores: Mapping[str, Score]
    details: Mapping[str, Any] = field(default_factory=dict)
    by_word: Mapping[str, Any] = field(default_factory=dict)
    get_plot_data: Callable[[], np.ndarray] = field(default=lambda: np.empty(0), repr=False)

    def __getitem__(self, name: str) -> Score:
        return self.scores[name]

    def compute_changes(self, baseline: "MeasureResult") -> dict[str, Score]:
        """Return the paired difference from `baseline` of each score that both results have."""
        return {name: score - baseline[name] for name, score in self.scores.items() if name in baseline.scores}


def compute_bootstrap_score(statistic: Callable[..., np.ndarray], *arrays: np.ndarray) -> Score:
    """Resample equally long 1-D `arrays` jointly. `statistic` must reduce the last axis of its arguments."""
    sample_size, rng = len(arrays[0]), np.random.default_rng(0)
    chunk_size = min(max(_MAX_ELEMENTS_PER_CHUNK // sample_size, 1), _RESAMPLE_COUNT)
    chunk_count = math.ceil(_RESAMPLE_COUNT / chunk_size)
    index_chunks = (rng.integers(sample_size, size=(chunk_size, sample_size)) for _ in range(chunk_count))
    with np.errstate(invalid="ignore", divide="ignore"):
        samples = np.concatenate([statistic(*(array[indices] for array in arrays)) for indices in index_chunks])
        return Score(float(statistic(*arrays)), samples if sample_size > 1 else None)


def compute_mean_score(values: np.ndarray) -> Score:
    return compute_bootstrap_score(lambda sample: sample.mean(axis=-1, dtype=float), values)


def compute_ratio_score(numerators: np.ndarray, denominators: np.ndarray) -> Score:
    """Estimate `sum(numerators) / sum(denominators)`."""
    return compute_bootstrap_score(
        lambda numerator, denominator: numerator.sum(axis=-1) / denominator.sum(axis=-1), numerators, denominators
    )


def compute_pearson(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Pearson correlation along the last axis. NaN where `x` or `y` is constant."""
    x, y = (values - values.mean(axis=-1, keepdims=True, dtype=float) for values in (x, y))
    with np.errstate(invalid="ignore", divide="ignore"):
        return (x * y).sum(axis=-1) / np.sqrt((x**2).sum(axis=-1) * (y**2).sum(axis=-1))


def compute_spearman(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Spearman rank correlation along the last axis."""
    from scipy.stats import rankdata  # deferred: the import takes 0.5 s, and `debias` does not need it

    return compute_pearson(rankdata(x, axis=-1), rankdata(y, axis=-1))


def compute_mean_difference(values: np.ndarray, group_mask: np.ndarray) -> np.ndarray:
    """The mean of `values` inside `group_mask` minus their mean outside it, along the last axis."""
    inside, outside = ((values * mask).sum(axis=-1) / mask.sum(axis=-1) for mask in (group_mask, ~group_mask))
    return inside - outside
