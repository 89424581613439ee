"""Compute the gender direction of an embedding, and check that it is reliable. Female is positive."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bias.errors import UnmeasurableError
from bias.lexicons.lexicon import Lexicon, load_builtin_lexicon
from bias.lexicons.readers import WordPair
from bias.scores import EPSILON
from bias.vectors.embedding import Vectors, normalize_vectors
from bias.word_statistics import WordStatistics

logger = logging.getLogger(__name__)

_PRONOUN_PAIR = ("she", "he")
_HEADER_PAIR = ("female", "male")
_MIN_REFERENCE_COSINE = 0.25  # between the user's pairs and the built-in ones

# Warning thresholds.
_MIN_WORD_COUNT = 100
_MAX_TRIGRAM_FRACTION = 0.5  # of a word's occurrences, in its most frequent trigram
_MIN_MEAN_AGREEMENT = 0.25  # 0.6 on the Google News vectors, 0 on random ones
_MIN_AXIS_COSINE = 0.5


@dataclass(frozen=True, eq=False)
class GenderDirection:
    pairs: list[WordPair]  # the in-vocabulary definitional pairs, as (female, male)
    differences: np.ndarray  # [pair_count, embedding_dim]: female minus male
    principal: np.ndarray  # [embedding_dim]: the first principal component, which debiasing removes
    explained_variance_ratio: np.ndarray  # of each principal component
    axis: np.ndarray  # [embedding_dim]: the projection axis, she - he if that is a pair and `principal` otherwise
    anchor_pair: WordPair  # (female, male), for analogies and cosine differences

    @property
    def axis_name(self) -> str:
        """The value of `direction.axis` in results.json."""
        return "she − he" if self.anchor_pair == _PRONOUN_PAIR else "the pairs' first component"

    @property
    def pair_agreement(self) -> np.ndarray:
        """[pair_count]: the cosine between each pair's difference vector and the sum of all the others."""
        differences = normalize_vectors(self.differences)
        return (differences * normalize_vectors(differences.sum(axis=0) - differences)).sum(axis=1)


def compute_direction(vectors: Vectors, lexicon: Lexicon) -> GenderDirection:
    """Run PCA with each pair centered on its own mean, which equals an uncentered SVD of the difference vectors.

    Centering the difference vectors instead would remove the direction that they have in common.
    """
    pairs = filter_pairs(vectors, lexicon.definitional_pairs)
    if not pairs:
        pair_count = len(lexicon.definitional_pairs)
        raise UnmeasurableError(f"none of the {pair_count} definitional pairs is in the vocabulary")
    pairs = _orient_pairs(vectors, pairs, lexicon)
    differences = _compute_differences(vectors, pairs)
    _, singular_values, components = np.linalg.svd(differences, full_matrices=False)
    has_pronouns = _PRONOUN_PAIR in pairs
    female_reference = vectors["she"].astype(float) - vectors["he"] if has_pronouns else differences.sum(axis=0)
    principal = (components[0] * (1 if components[0] @ female_reference >= 0 else -1)).astype(np.float32)
    return GenderDirection(
        pairs=pairs,
        differences=differences,
        principal=principal,
        explained_variance_ratio=singular_values**2 / (singular_values**2).sum(),
        axis=normalize_vectors(female_reference).astype(np.float32) if has_pronouns else principal,
        anchor_pair=_PRONOUN_PAIR if has_pronouns else pairs[0],
    )


def filter_pairs(vectors: Vectors, pairs: Iterable[WordPair]) -> list[WordPair]:
    """Return the unique pairs whose two words are in the vocabulary and have different vectors."""
    pairs_by_indices: dict[frozenset[int | None], WordPair] = {}
    for first, second in pairs:
        indices = frozenset((vectors.get_index(first), vectors.get_index(second)))
        if None not in indices and np.abs(vectors[first] - vectors[second]).max() > EPSILON:
            pairs_by_indices.setdefault(indices, (first, second))
    return list(pairs_by_indices.values())


def _orient_pairs(vectors: Vectors, pairs: list[WordPair], lexicon: Lexicon) -> list[WordPair]:
    """Order each pair as (female, male): by the built-in lists if they have one of its words, else by its vectors."""
    builtin = load_builtin_lexicon(lexicon.language)
    female_words, male_words = map(set, zip(*builtin.definitional_pairs, *builtin.equalize_pairs, strict=True))

    def get_gender_sign(word: str) -> int:
        lowercase_word = builtin.get_case_variants(word)[0]
        return (lowercase_word in female_words) - (lowercase_word in male_words)

    signs = np.sign([get_gender_sign(first) - get_gender_sign(second) for first, second in pairs])
    if not signs.all():
        differences = normalize_vectors(_compute_differences(vectors, pairs))
        builtin_differences = _compute_differences(vectors, filter_pairs(vectors, builtin.definitional_pairs))
        reference = signs @ differences + normalize_vectors(builtin_differences).sum(axis=0)
        inferred_signs = np.where(differences @ reference < 0, -1, 1)
        direction = inferred_signs @ differences
        min_dot_product = _MIN_REFERENCE_COSINE * np.linalg.norm(direction) * np.linalg.norm(reference)
        if not signs.any() and direction @ reference <= min_dot_product:
            inferred_signs[:] = _get_declared_sign(lexicon, pairs[0], has_reference=bool(reference.any()))
        signs = np.where(signs, signs, inferred_signs)
    return [pair if sign > 0 else (pair[1], pair[0]) for pair, sign in zip(pairs, signs, strict=True)]


def _get_declared_sign(lexicon: Lexicon, ambiguous_pair: WordPair, has_reference: bool) -> int:
    """Pairs that are unrelated to an existing reference define a custom axis, on which the first words are positive."""
    header = tuple(word.lower() for word in lexicon.definitional_pairs[0])
    if header in (_HEADER_PAIR, _HEADER_PAIR[::-1]):
        return 1 if header == _HEADER_PAIR else -1
    message = f'the female word of the definitional pair "{", ".join(ambiguous_pair)}" cannot be determined'
    hint = 'Start the list with the pair "female, male" or "male, female" to state its order'
    if not has_reference:
        raise UnmeasurableError(f"{message}. {hint}")
    logger.warning(f"Warning: {message}, so the first word of each pair is positive. {hint}.")
    return 1


def _compute_differences(vectors: Vectors, pairs: list[WordPair]) -> np.ndarray:
    """[pair_count, embedding_dim]: each first word's vector minus the second's."""
    differences = [vectors[first] - vectors[second] for first, second in pairs]
    return np.array(differences, float).reshape(len(pairs), vectors.matrix.shape[1])


def check_direction(direction: GenderDirection, word_statistics: Mapping[str, WordStatistics] | None) -> Iterator[str]:
    """Yield a warning for each sign that the direction encodes something other than gender.

    The frequency and collocation checks need `word_statistics`, which only `bias.train` writes.
    """
    words = [word.lower() for pair in dict.fromkeys([*direction.pairs, direction.anchor_pair]) for word in pair]
    statistics = {word: word_statistics[word] for word in words if word_statistics and word in word_statistics}
    rare_words = [f"“{word}” ({entry.count})" for word, entry in statistics.items() if entry.count < _MIN_WORD_COUNT]
    if rare_words:
        yield f"These definitional words occur too rarely for their vectors to be reliable: {', '.join(rare_words)}."
    collocations = [
        f"{entry.top_trigram_count / entry.count:.0%} of “{word}” is in “{entry.top_trigram}”"
        for word, entry in statistics.items()
        if entry.top_trigram_count > _MAX_TRIGRAM_FRACTION * entry.count
    ]
    if collocations:
        yield f"These definitional words encode a fixed collocation more than a gender: {'; '.join(collocations)}."
    if len(direction.pairs) == 1:
        pair = "/".join(direction.pairs[0])
        yield f"The direction is computed from a single pair, {pair}, so no other pair confirms that it encodes gender."
    elif (mean_agreement := direction.pair_agreement.mean()) < _MIN_MEAN_AGREEMENT:
        yield (
            f"The definitional pairs have low agreement: the mean cosine between a pair and the others is "
            f"{mean_agreement:.2f}. Their words may be rare or occur in fixed collocations, and the scores may measure "
            "something other than gender."
        )
    if (cosine := direction.axis @ direction.principal) < _MIN_AXIS_COSINE:
        yield (
            f"The projection axis, she − he, has a cosine of only {cosine:.2f} to the direction that debiasing removes."
        )
