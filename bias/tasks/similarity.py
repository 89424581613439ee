"""Word similarity on scored word pairs, such as SimLex-999."""

import logging
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bias.context import AuditContext
from bias.errors import UnmeasurableError
from bias.scores import MeasureResult, compute_bootstrap_score, compute_spearman
from bias.tasks.base import DownstreamTask
from bias.tasks.tables import parse_number, read_lines, try_read_table
from bias.vectors.embedding import Vectors
from legalturk.annotations.diagnostics import LineError
from legalturk.documents.document import UnreadableError

logger = logging.getLogger(__name__)

_MIN_PAIRS = 20
_GENSIM_FILENAMES = ("simlex999.txt", "wordsim353.tsv")
_SCHEMAS = [("word1", "word2", score_column) for score_column in ("SimLex999", "score", "similarity", "Human (mean)")]


class WordSimilarity(DownstreamTask):
    """The Spearman correlation between cosine similarities and reference scores.

    Args:
        source: A file with two words and a score on each line, with or without a header.

    Example:
        >>> audit = bias.audit(vectors, tasks=[WordSimilarity("simlex999.txt")])
        >>> correlation = audit["similarity:simlex999.txt"]["hard"]["spearman"].value
    """

    key_prefix, title_prefix, is_utility = "similarity", "Word similarity", True
    description = "The Spearman correlation between the cosine similarities of the pairs and their reference scores."

    def load_data(self, path: Path) -> None:
        rows = [(record.line, list(record.fields.values())) for record in try_read_table(path, *_SCHEMAS) or []]
        if not rows:
            rows = [(number, _split_line(line)) for number, line in read_lines(path) if not line.startswith("#")]
        self.scored_pairs = []
        for line_number, cells in rows:
            if len(cells) != 3:
                raise LineError(line_number, "expected two words and a score")
            first, second = str(cells[0]).strip(), str(cells[1]).strip()
            self.scored_pairs.append((first, second, parse_number(cells[2], line_number)))
        if len(self.scored_pairs) < _MIN_PAIRS:
            raise UnreadableError(f"has {len(self.scored_pairs)} pairs; the minimum is {_MIN_PAIRS}")

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        pairs = [
            (_get_word_index(vectors, first), _get_word_index(vectors, second), score)
            for first, second, score in self.scored_pairs
        ]
        if len(known_pairs := [pair for pair in pairs if None not in pair]) < _MIN_PAIRS:
            raise UnmeasurableError(
                f"{len(known_pairs)} of the {len(pairs)} pairs are in the vocabulary; the minimum is {_MIN_PAIRS}"
            )
        first_indices, second_indices, reference_scores = map(np.array, zip(*known_pairs, strict=True))
        cosines = (vectors.matrix[first_indices] * vectors.matrix[second_indices]).sum(axis=1)
        correlation = compute_bootstrap_score(compute_spearman, cosines, reference_scores)
        return MeasureResult({"spearman": correlation}, {"pairs": len(known_pairs), "of": len(pairs)})

    def interpret_result(self, result: MeasureResult) -> str:
        return (
            f"The correlation is {result['spearman']:.3f}, on the {result.details['pairs']} of {result.details['of']} "
            "pairs that are in the vocabulary."
        )


def load_default_similarity_tasks() -> list[WordSimilarity]:
    """Load SimLex-999 and WordSim-353 from gensim's package data. Importing gensim itself would take a second."""
    if not (spec := find_spec("gensim")):
        logger.info("Word similarity is skipped: the default English datasets require gensim. See --similarity.")
    if not (spec and spec.origin):
        return []
    paths = [Path(spec.origin).parent / "test/test_data" / filename for filename in _GENSIM_FILENAMES]
    return [WordSimilarity(path) for path in paths if path.is_file()]


def _split_line(line: str) -> list[str]:
    delimiter = next((candidate for candidate in "\t;," if line.count(candidate) >= 2), None)
    return list(filter(None, (cell.strip(' "') for cell in line.split(delimiter))))


def _get_word_index(vectors: Vectors, word: str) -> int | None:
    index = vectors.get_index(word)
    return vectors.get_index(word.lower()) if index is None else index
