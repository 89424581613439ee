"""High-level functions for auditing and debiasing, with the same defaults as the commands."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bias.context import AuditContext
from bias.debiasers import METHODS, run_debiaser
from bias.direction import compute_direction
from bias.errors import UnmeasurableError
from bias.lexicons.lexicon import Lexicon, lexicon_for
from bias.vectors.embedding import Vectors
from bias.vectors.formats import load
from legalturk.errors import require_choice

if TYPE_CHECKING:
    from bias.auditing import Audit
    from bias.measures.base import Measure
    from bias.word_statistics import WordStatistics

LexiconSource = Lexicon | str | Path | None
VectorsSource = Vectors | str | Path | Any  # Any stands for gensim's KeyedVectors


def debias(vectors: VectorsSource, method: str = "hard", lists: LexiconSource = None, seed: int = 0) -> Vectors:
    """Remove gender bias from a word embedding.

    Args:
        vectors: A `Vectors`, gensim's `KeyedVectors`, or a source that `bias.load` accepts.
        method: `"hard"`, `"soft"`, `"double-hard"`, `"half-sibling"` or `"deep"`.
        lists: A `Lexicon`, or a directory of word lists that override the built-in ones.
        seed: The random seed.

    Returns:
        A debiased copy with the same vocabulary, L2-normalized.

    Raises:
        UnmeasurableError: If the vocabulary has fewer than three definitional pairs, or too few neutral words.

    Example:
        >>> bias.save(bias.debias("law2vec.txt", method="deep"), "debiased.bin")
    """
    vectors = _resolve_vectors(vectors)
    return run_debiaser(method, AuditContext(vectors, _resolve_lexicon(vectors, lists), seed))


def audit(
    vectors: VectorsSource,
    methods: Sequence[str] = ("hard",),
    lists: LexiconSource = None,
    tasks: Sequence["Measure"] = (),
    held_out: bool = False,
    seed: int = 0,
    word_statistics: Mapping[str, "WordStatistics"] | None = None,
) -> "Audit":
    """Compute every bias measure and downstream task, before debiasing and after each method.

    Args:
        vectors: A `Vectors`, gensim's `KeyedVectors`, or a source that `bias.load` accepts.
        methods: The debiasing methods to evaluate. May be empty.
        lists: A `Lexicon`, or a directory of word lists that override the built-in ones.
        tasks: Additional measures, such as `bias.tasks.pos.PartsOfSpeech`.
        held_out: Whether to fit the debiasers on half of the neutral words and evaluate on the other half.
        seed: The random seed.
        word_statistics: Corpus counts of the definitional words, which enable the frequency warnings.

    Returns:
        An `Audit`, indexed as `audit[measure_key][state][score_name]`. A state is `"before"` or a method.

    Example:
        >>> audit = bias.audit("law2vec.txt", methods=["hard", "deep"])
        >>> low, high = audit["clustering"]["hard"]["accuracy"].interval
    """
    from bias.auditing import run_audit

    methods = [methods] if isinstance(methods, str) else methods
    for method in methods:
        require_choice("method", method, METHODS)
    vectors = _resolve_vectors(vectors)
    context = AuditContext(vectors, _resolve_lexicon(vectors, lists), seed, held_out)
    return run_audit(context, methods, tasks, word_statistics)


def gender_direction(vectors: Vectors, lists: LexiconSource = None) -> np.ndarray:
    """Compute the first principal component of the definitional pairs, which hard debiasing removes.

    Args:
        vectors: The embedding.
        lists: A `Lexicon`, or a directory of word lists that override the built-in ones.

    Returns:
        A unit vector of shape `[embedding_dim]`. Female words have a positive projection on it.

    Example:
        >>> projection = vectors["nurse"] @ bias.gender_direction(vectors)
    """
    return compute_direction(vectors, _resolve_lexicon(vectors, lists)).principal


def analogy_chain(vectors: Vectors, word: str, negative: str | None = None, positive: str | None = None) -> list[str]:
    """Solve `word - negative + positive`, then the reverse analogy from its answer, and repeat until convergence.

    Args:
        vectors: The embedding.
        word: The start word.
        negative: The word to subtract. Unless both are given, the male anchor word ("he" in English).
        positive: The word to add. Unless both are given, the female anchor word ("she" in English).

    Returns:
        The successive answers, until the chain alternates between two words or has 30 answers.

    Raises:
        UnmeasurableError: If one of the three words is out of vocabulary.

    Example:
        >>> bias.analogy_chain(vectors, "king")
        ['queen', 'king']
    """
    from bias.measures.analogies import compute_analogy_chains

    if negative is None or positive is None:
        positive, negative = compute_direction(vectors, lexicon_for(vectors)).anchor_pair
    if missing_words := [term for term in (word, negative, positive) if term not in vectors]:
        raise UnmeasurableError(f"not in the vocabulary of {vectors.name}: {', '.join(missing_words)}")
    (chain,) = compute_analogy_chains(vectors, list(vectors.get_indices([word]).values()), (positive, negative))
    return [vectors.words[index] for index in chain[1:]]


def _resolve_vectors(source: VectorsSource) -> Vectors:
    if isinstance(source, str | Path):
        return load(source)
    return source if isinstance(source, Vectors) else Vectors.of(source.index_to_key, source.vectors)


def _resolve_lexicon(vectors: Vectors, lists: LexiconSource) -> Lexicon:
    return lists if isinstance(lists, Lexicon) else lexicon_for(vectors, lists)
