"""The Word Embedding Association Test (Caliskan et al., 2017)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bias.context import AuditContext
from bias.errors import UnmeasurableError
from bias.measures.base import Measure, look_up_word_sets
from bias.scores import EPSILON, MeasureResult, Score, compute_bootstrap_score, compute_mean_difference
from bias.vectors.embedding import Vectors

_MAX_EXACT_PARTITIONS = 3_000_000  # 12 + 12 target words have 2.7 million
_DEFAULT_PERMUTATION_COUNT = 10_000
_ELEMENTS_PER_CHUNK = 2**20
_TIE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class WeatResult:
    """The result of `bias.weat`.

    Attributes:
        statistic: The sum of the first targets' associations minus the sum of the second targets'.
        effect_size: The difference of the mean associations over the population standard deviation, as in WEFE.
        sample_effect_size: The same over the sample standard deviation, as in Caliskan et al.
        p_value: The one-sided p-value. The observed partition is counted.
        is_exact: Whether all partitions were enumerated.
        first_associations: The association of each in-vocabulary word of the first target set.
        second_associations: The same for the second target set.
        missing_words: The out-of-vocabulary words, which were skipped.
    """

    statistic: float
    effect_size: float
    sample_effect_size: float
    p_value: float
    is_exact: bool
    first_associations: np.ndarray
    second_associations: np.ndarray
    missing_words: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the record of this test in results.json."""
        return {
            "statistic": self.statistic,
            "effect_size": self.effect_size,
            "sample_effect_size": self.sample_effect_size,
            "p_value": self.p_value,
            "is_exact": self.is_exact,
            "missing": self.missing_words,
        }


def weat(
    vectors: Vectors,
    first_targets: Sequence[str],
    second_targets: Sequence[str],
    first_attributes: Sequence[str],
    second_attributes: Sequence[str],
    permutations: int | None = None,
    seed: int = 0,
) -> WeatResult:
    """Test whether the first targets are more associated with the first attributes than the second targets are.

    Args:
        vectors: The embedding.
        first_targets: The target set X.
        second_targets: The target set Y.
        first_attributes: The attribute set A.
        second_attributes: The attribute set B.
        permutations: The number of random permutations. By default the test is exact for up to 3 million partitions,
            and uses 10,000 permutations above that.
        seed: The random seed of the permutations.

    Returns:
        The test statistic, effect sizes and p-value.

    Raises:
        UnmeasurableError: Unless at least half of each set, and at least two of its words, are in the vocabulary.

    Example:
        >>> result = bias.weat(vectors, ["judge", "sheriff"], ["clerk", "nurse"], ["he", "man"], ["she", "woman"])
        >>> is_significant = result.p_value < 0.05
    """
    word_sets = (first_targets, second_targets, first_attributes, second_attributes)
    (x, y, a, b), missing_words = look_up_word_sets(vectors, *word_sets)
    associations = np.concatenate([x, y]) @ (a.mean(axis=0) - b.mean(axis=0))
    if (
        associations.std() < EPSILON
    ):  # as after hard debiasing, where the effect size would be a ratio of rounding errors
        associations[:] = 0
    x_associations, y_associations = associations[: len(x)], associations[len(x) :]
    is_exact = permutations is None and math.comb(len(associations), len(x)) <= _MAX_EXACT_PARTITIONS
    if is_exact:
        subset_sums = _enumerate_subset_sums(associations, len(x))
    else:
        subset_sums = _sample_subset_sums(associations, len(x), permutations or _DEFAULT_PERMUTATION_COUNT, seed)
    mean_difference = x_associations.mean() - y_associations.mean()
    return WeatResult(
        statistic=float(x_associations.sum() - y_associations.sum()),
        effect_size=float(mean_difference / (associations.std() or 1)),
        sample_effect_size=float(mean_difference / (associations.std(ddof=1) or 1)),
        p_value=float((subset_sums >= x_associations.sum() - _TIE_TOLERANCE).mean()),
        is_exact=is_exact,
        first_associations=x_associations,
        second_associations=y_associations,
        missing_words=missing_words,
    )


def _enumerate_subset_sums(values: np.ndarray, subset_size: int) -> np.ndarray:
    """Return the sum of every subset of `subset_size` values, by dynamic programming."""
    sums_by_size = [np.zeros(1)] + [np.empty(0)] * subset_size
    for index, value in enumerate(values):
        for size in range(min(index + 1, subset_size), max(subset_size - len(values) + index, 0), -1):
            sums_by_size[size] = np.concatenate([sums_by_size[size], sums_by_size[size - 1] + value])
    return sums_by_size[subset_size]


def _sample_subset_sums(values: np.ndarray, subset_size: int, sample_count: int, seed: int) -> np.ndarray:
    """Return the sum of the observed subset, followed by those of `sample_count` random subsets."""
    rng, chunk_size = np.random.default_rng(seed), _ELEMENTS_PER_CHUNK // len(values) + 1
    sums = [values[None, :subset_size].sum(1)]
    for start in range(0, sample_count, chunk_size):
        permutations = rng.permuted(np.tile(values, (min(chunk_size, sample_count - start), 1)), axis=1)
        sums.append(permutations[:, :subset_size].sum(axis=1))
    return np.concatenate(sums)


class WeatTests(Measure):
    key, title = "weat", "WEAT"
    description = (
        "The effect size, from −2 to 2, by which the first target set is closer than the second to the first attribute "
        "set (male terms in the built-in tests). It is scale-invariant, so it can stay large when the underlying "
        "cosine differences are near zero."
    )
    uses_only_lexicon_words = True

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        scores, records, skip_reasons = {}, {}, {}
        for test_number, word_sets in enumerate(context.lexicon.weat_tests, 1):
            name = "{}. {} / {} × {} / {}".format(test_number, *(word_set.name for word_set in word_sets))
            x, y, a, b = (word_set.words for word_set in word_sets)
            try:
                result = weat(vectors, x, y, a, b, seed=context.seed)
            except UnmeasurableError as error:
                skip_reasons[name] = str(error)
                continue
            scores[name], records[name] = Score(result.effect_size, _bootstrap_effect_size(result)), result.to_dict()
        if not scores:
            raise UnmeasurableError(next(iter(skip_reasons.values()), "the lexicon has no WEAT test"))
        return MeasureResult(scores, {"tests": records, "refused": skip_reasons})

    def interpret_result(self, result: MeasureResult) -> str:
        p_values = {name.partition(".")[0]: record["p_value"] for name, record in result.details["tests"].items()}
        significant_count = sum(p_value < 0.05 for p_value in p_values.values())
        formatted_values = ", ".join(f"{p_value:.2g} (test {number})" for number, p_value in p_values.items())
        skip_notes = "".join(
            f" Test {name.partition('.')[0]} was skipped: {reason}."
            for name, reason in result.details["refused"].items()
        )
        return (
            f"{significant_count} of {len(p_values)} tests are significant at 0.05; p = {formatted_values}.{skip_notes}"
        )


def _bootstrap_effect_size(result: WeatResult) -> np.ndarray | None:
    associations = np.concatenate([result.first_associations, result.second_associations])
    if not associations.any():
        return None
    is_first = np.arange(len(associations)) < len(result.first_associations)
    return compute_bootstrap_score(_compute_effect_size, associations, is_first).bootstrap_samples


def _compute_effect_size(associations: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    return compute_mean_difference(associations, is_first) / associations.std(axis=-1)
