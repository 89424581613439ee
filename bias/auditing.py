"""Run every measure before and after each debiaser, and compare embeddings on their shared vocabulary."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name

from bias.context import ALREADY_DEBIASED_MESSAGE, AuditContext
from bias.debiasers import run_debiaser
from bias.direction import GenderDirection, check_direction
from bias.errors import UnmeasurableError
from bias.lexicons.lexicon import Lexicon
from bias.measures.base import Measure
from bias.scores import MeasureResult
from bias.vectors.embedding import Vectors
from bias.vectors.formats import format_exclusion_warnings
from bias.word_statistics import WordStatistics
from legalturk.errors import UserError

logger = logging.getLogger(__name__)

BEFORE = "before"  # the state of the original embedding. Every other state is the name of a debiasing method

# The registry, in report order. Each entry is "module:class" in bias.measures.
_MEASURE_CLASS_PATHS = (
    "projections:CriBias",
    "projections:DirectBias",
    "indirect:ClusteringAccuracy",
    "indirect:NeighborCorrelation",
    "indirect:ProbingClassifiers",
    "weat:WeatTests",
    "associations:AssociationMeasures",
    "analogies:AnalogyRobustness",
    "projections:ProfessionBiasDistribution",
    "projections:ProfessionComponents",
)
MEASURES: tuple[Measure, ...] = tuple(resolve_name(f"bias.measures.{path}")() for path in _MEASURE_CLASS_PATHS)


@dataclass(frozen=True)
class MeasureReport:
    """The outcome of one measure for each state or, in a comparison, for each embedding."""

    measure: Measure
    results: dict[str, MeasureResult] = field(default_factory=dict)
    skip_reasons: dict[str, str] = field(default_factory=dict)

    def add_result(self, state: str, context: AuditContext, vectors: Vectors) -> None:
        try:
            self.results[state] = self.measure(context, vectors)
        except UnmeasurableError as error:
            self.skip_reasons[state] = str(error)


@dataclass(frozen=True)
class Audit:
    """The results of `bias.audit` for one embedding.

    It does not reference the embedding matrix, so large embeddings can be audited one after another.

    Attributes:
        name: The name of the embedding.
        shape: `(vocab_size, embedding_dim)`.
        lexicon: The word lists that were used.
        lexicon_vectors: The vectors of the lexicon's words only.
        direction: The gender direction, or None if it could not be computed.
        gender_specific_words: The words that debiasing does not neutralize.
        eval_word_count: The number of neutral words that the indirect measures use.
        held_out: Whether those words were held out from fitting the debiasers.
        seed: The random seed.
        has_direction_warnings: Whether the direction may encode something other than gender.
        warnings: Warnings about the direction and about excluded vectors.
        debiasing_errors: The error message of each method that could not run.
        reports: The results and skip reasons of each measure, by `Measure.key`.

    Example:
        >>> audit = bias.audit(vectors)
        >>> accuracy = audit["clustering"]["hard"]["accuracy"].value
    """

    name: str
    shape: tuple[int, ...]
    lexicon: Lexicon
    lexicon_vectors: Vectors
    direction: GenderDirection | None
    gender_specific_words: list[str]
    eval_word_count: int
    held_out: bool
    seed: int
    has_direction_warnings: bool
    warnings: list[str]
    debiasing_errors: dict[str, str]
    reports: dict[str, MeasureReport]

    def __getitem__(self, measure_key: str) -> dict[str, MeasureResult]:
        return self.reports[measure_key].results

    @property
    def states(self) -> list[str]:
        """The state "before", then each method that has results."""
        return list(dict.fromkeys([BEFORE, *(state for report in self.reports.values() for state in report.results)]))

    @property
    def missing_words(self) -> dict[str, list[str]]:
        """The out-of-vocabulary words of each word list. The keys are written to results.json."""
        lexicon = self.lexicon
        word_lists = {
            "definitional pairs": [word for pair in lexicon.definitional_pairs for word in pair],
            "equalize pairs": [word for pair in lexicon.equalize_pairs for word in pair],
            "crimes": lexicon.crimes,
            "professions": lexicon.professions,
            "WEAT": [word for test in lexicon.weat_tests for word_set in test for word in word_set.words],
        }
        return {
            list_name: list(dict.fromkeys(word for word in words if word not in self.lexicon_vectors))
            for list_name, words in word_lists.items()
        }


@dataclass(frozen=True)
class EmbeddingComparison:
    """Several embeddings before debiasing, measured on the lexicon words that all of them contain."""

    embedding_names: list[str]
    common_words: dict[str, list[str]]  # by word list. The keys are written to results.json
    reports: list[MeasureReport]


def run_audit(
    context: AuditContext,
    methods: Sequence[str],
    tasks: Sequence[Measure],
    word_statistics: Mapping[str, WordStatistics] | None,
) -> Audit:
    vectors, lexicon = context.vectors, context.lexicon
    reports = {measure.key: MeasureReport(measure) for measure in (*MEASURES, *tasks)}
    if len(reports) < len(MEASURES) + len(tasks):
        raise UserError("Two tasks of the same type have the same name. Rename one of their files.")
    logger.info(f"{vectors.name}: measuring {len(vectors.words):,} words")
    for report in reports.values():
        report.add_result(BEFORE, context, vectors)
    debiasing_errors = {}
    for method in dict.fromkeys(methods):
        try:
            _evaluate_debiaser(method, context, reports)
        except UnmeasurableError as error:
            debiasing_errors[method] = str(error)
            logger.warning(f"Warning: {vectors.name} cannot be debiased ({method}): {error}.")

    direction, direction_warnings = None, []
    with suppress(UnmeasurableError):
        direction = context.direction
        if context.is_debiased:
            direction_warnings = [f"The indirect measures are skipped: {ALREADY_DEBIASED_MESSAGE}."]
        else:
            direction_warnings = list(check_direction(direction, word_statistics))
    for warning in direction_warnings:
        logger.warning(f"Warning: {vectors.name}: {warning}")
    equalize_words = (word for pair in lexicon.equalize_pairs for word in pair)
    return Audit(
        name=vectors.name,
        shape=vectors.matrix.shape,
        lexicon=lexicon,
        lexicon_vectors=vectors.select_words([*lexicon.evaluation_words, *equalize_words]),
        direction=direction,
        gender_specific_words=[vectors.words[index] for index in context.gender_specific_indices],
        eval_word_count=len(context.eval_indices),
        held_out=context.held_out,
        seed=context.seed,
        has_direction_warnings=bool(direction_warnings),
        warnings=[*direction_warnings, *format_exclusion_warnings(vectors)],
        debiasing_errors=debiasing_errors,
        reports=reports,
    )


def _evaluate_debiaser(method: str, context: AuditContext, reports: Mapping[str, MeasureReport]) -> None:
    """The debiased matrix is freed on return, so at most one copy is in memory."""
    debiased = run_debiaser(method, context)
    logger.info(f"{debiased.name}: measuring after {method} debiasing")
    for report in reports.values():
        if BEFORE in report.results:
            report.add_result(method, context, debiased)


def compare_audits(audits: Sequence[Audit]) -> list[EmbeddingComparison]:
    """Return one comparison for each lexicon that two or more audits share."""
    audits_by_lexicon: dict[Lexicon, list[Audit]] = {}
    for audit in audits:
        audits_by_lexicon.setdefault(audit.lexicon, []).append(audit)
    return [_compare_group(lexicon, group) for lexicon, group in audits_by_lexicon.items() if len(group) > 1]


def _compare_group(lexicon: Lexicon, audits: Sequence[Audit]) -> EmbeddingComparison:
    common_words = [word for word in lexicon.evaluation_words if all(word in audit.lexicon_vectors for audit in audits)]
    reports = [MeasureReport(measure) for measure in MEASURES if measure.uses_only_lexicon_words]
    # The common words are too few to train the classifier of gender-specific words, so the seed list is used as is.
    fixed_lexicon = replace(lexicon, gender_specific_full=lexicon.gender_specific_full or lexicon.gender_specific_seed)
    for audit in audits:
        context = AuditContext(audit.lexicon_vectors.select_words(common_words), fixed_lexicon, audit.seed)
        for report in reports:
            report.add_result(audit.name, context, context.vectors)
    vocabulary = set(common_words)
    words_by_list = {
        "definitional pairs": ["/".join(pair) for pair in lexicon.definitional_pairs if vocabulary.issuperset(pair)],
        "crimes": [word for word in lexicon.crimes if word in vocabulary],
        "professions": [word for word in lexicon.professions if word in vocabulary],
    }
    return EmbeddingComparison([audit.name for audit in audits], words_by_list, reports)
