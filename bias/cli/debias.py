"""The `debias` command, and the loading options that it shares with `audit`."""

import logging
from dataclasses import dataclass
from pathlib import Path

from bias.context import AuditContext
from bias.debiasers import METHODS, run_debiaser
from bias.direction import check_direction
from bias.errors import UnmeasurableError
from bias.lexicons.lexicon import Lexicon, lexicon_for, load_builtin_lexicon, override_lists
from bias.vectors.embedding import Vectors
from bias.vectors.formats import get_vectors_output, load, save
from bias.word_statistics import load_word_statistics
from legalturk.errors import UserError, require_choice
from legalturk.outputs import check_not_input

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadOptions:
    lists_directory: Path | None = None
    language: str | None = None
    limit: int | None = None
    trust_pickle: bool = False

    def __post_init__(self) -> None:
        """Validate the language and the word lists before a large embedding is read."""
        override_lists(load_builtin_lexicon(self.language or "en"), self.lists_directory, warn_unused=True)

    def load_vectors(self, source: str) -> Vectors:
        return load(source, self.limit, self.trust_pickle)

    def load_lexicon(self, vectors: Vectors) -> Lexicon:
        return lexicon_for(vectors, self.lists_directory, self.language)


def debias_and_save(
    source: str, load_options: LoadOptions, method: str, seed: int, output_path: Path, overwrite: bool
) -> None:
    require_choice("--method", method, METHODS)
    output = get_vectors_output(output_path, overwrite)
    check_not_input(output.path, [source])
    output.check()
    vectors = load_options.load_vectors(source)
    context = AuditContext(vectors, load_options.load_lexicon(vectors), seed)
    try:
        debiased = run_debiaser(method, context)
    except UnmeasurableError as error:
        raise UserError(f"{source} cannot be debiased: {error}.") from error
    save(debiased, output_path, overwrite)

    for warning in check_direction(context.direction, load_word_statistics(source)):
        logger.warning(f"Warning: {warning}")
    missing_pairs = [pair for pair in context.lexicon.definitional_pairs if not all(word in vectors for word in pair)]
    if missing_pairs:
        logger.warning(f"Warning: out-of-vocabulary definitional pairs: {', '.join(map('/'.join, missing_pairs))}.")
    logger.info(
        f"Wrote {output_path}: {method} debiasing along {', '.join(map('/'.join, context.direction.pairs))}, with "
        f"{len(context.gender_specific_indices):,} words kept as gender-specific. To measure the residual bias, audit "
        f"the original vectors with --method {method}."
    )
