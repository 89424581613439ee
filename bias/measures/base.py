"""The interface between a measure and the audit and its report."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bias.context import AuditContext
from bias.errors import UnmeasurableError
from bias.scores import MeasureResult
from bias.vectors.embedding import Vectors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FEMALE_COLOR, MALE_COLOR, NEUTRAL_COLOR = "#b4530a", "#1d4e89", "#777777"


class SummaryColumn(NamedTuple):
    """A score that appears in the report's summary table and in the JSON line that `audit` prints."""

    json_key: str
    title: str
    score_name: str
    chance_level: float | None = None  # None for a direct measure, which is no evidence that debiasing succeeded
    tolerance: float = 0  # the largest distance from `chance_level` that is reported as near chance


class Measure(ABC):
    """The base class of bias measures and downstream tasks.

    Attributes:
        key: The key in results.json and in `Audit`.
        title: The heading in the report.
        description: The explanation under that heading.
        is_utility: Whether the scores measure embedding quality, so that a decrease is reported as a regression.
        uses_only_lexicon_words: Whether embeddings can be compared with it on their common lexicon words.
        summary_columns: The scores to show in the summary table, if the measure is in the registry.

    Example:
        >>> class CrimeProjection(Measure):
        ...     key, title, description = "crime_projection", "Crime projection", "The mean projection of the crimes."
        ...
        ...     def __call__(self, context, vectors):
        ...         indices = list(context.get_list_indices("crimes").values())
        ...         return MeasureResult({"mean": compute_mean_score(vectors.matrix[indices] @ context.direction.axis)})
        ...
        ...     def interpret_result(self, result):
        ...         return f"The mean projection is {result['mean']:.3f}."
        >>> audit = bias.audit(vectors, tasks=[CrimeProjection()])
    """

    key: str
    title: str
    description: str
    is_utility = False
    uses_only_lexicon_words = False
    summary_columns: tuple[SummaryColumn, ...] = ()

    @abstractmethod
    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        """Compute the measure.

        Args:
            context: The original embedding, with its gender direction and word subsets.
            vectors: The embedding to evaluate: `context.vectors`, or a debiased copy with the same vocabulary.

        Returns:
            The scores, and optional details.

        Raises:
            UnmeasurableError: If the measure is undefined for this embedding. The audit then skips it.
        """

    @abstractmethod
    def interpret_result(self, result: MeasureResult) -> str:
        """Return one or two sentences that explain `result` in the report."""

    def plot_comparison(self, results: Mapping[str, MeasureResult]) -> "Figure | None":
        """Return an optional figure that compares the results of several embeddings, given by name."""
        return None


class PlottableMeasure(Measure):
    """A measure for which the report shows one subplot per state."""

    @abstractmethod
    def plot_result(self, axes: "Axes", result: MeasureResult) -> None: ...


def look_up_word_sets(vectors: Vectors, *word_sets: Sequence[str]) -> tuple[list[np.ndarray], list[str]]:
    """Return the float64 vectors of each set, and all out-of-vocabulary words.

    Raises UnmeasurableError unless at least half of each set, and at least two of its words, are in the vocabulary.
    """
    matrices, all_missing_words = [], []
    for words in word_sets:
        if isinstance(words, str):
            raise TypeError(f"Expected a list of words, got the string {words!r}.")
        indices, missing_words = vectors.get_indices(words), [word for word in words if word not in vectors]
        if len(indices) < max(len(missing_words), 2):
            examples = ", ".join(missing_words[:4]) + (", …" if len(missing_words) > 4 else "")
            raise UnmeasurableError(
                f"a word set has {len(indices)} of its {len(words)} words in the vocabulary"
                + (f" (missing: {examples})" if missing_words else "")
                + "; at least half, and at least two, are required"
            )
        matrices.append(vectors.matrix[list(indices.values())].astype(float))
        all_missing_words += missing_words
    return matrices, all_missing_words
