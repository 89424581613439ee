"""The input of every measure and debiaser: the original embedding, its gender direction and its word subsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from bias.direction import GenderDirection, compute_direction
from bias.errors import UnmeasurableError
from bias.lexicons.lexicon import Lexicon
from bias.scores import EPSILON
from bias.vectors.embedding import Vectors

ALREADY_DEBIASED_MESSAGE = (
    "these vectors are already debiased, so the original bias of their words is unknown. To measure the residual bias, "
    "audit the original vectors with --method"
)
# The most frequent words, as in Gonen and Goldberg (2019). In a vocabulary of a million, the most biased are noise.
_MAX_NEUTRAL_WORDS = 50_000
_MIN_WORDS_PER_GENDER = 20
_DEBIASED_CHECK_SAMPLE_SIZE = 2000

# The classifier of gender-specific words.
_CLASSIFIER_TRAIN_SIZE = 50_000  # the most frequent words, as in the code of Sevim et al.
_MIN_SEED_WORDS = 10
_SEED_CLASS_WEIGHT = 3  # the negatives include unlabeled gender-specific words. A higher weight lowers the precision


@dataclass(frozen=True, eq=False)
class AuditContext:
    """An embedding before debiasing, with lazily computed data that measures and debiasers share.

    All indices are row indices of `vectors.matrix`.

    Args:
        vectors: The original embedding.
        lexicon: The word lists.
        seed: The random seed.
        held_out: Whether `train_indices` and `eval_indices` are disjoint halves of the neutral words.

    Example:
        >>> context = AuditContext(vectors, bias.lexicon_for(vectors))
        >>> neutral_bias = context.bias_scores[context.neutral_indices]
    """

    vectors: Vectors
    lexicon: Lexicon
    seed: int = 0
    held_out: bool = False

    @cached_property
    def direction(self) -> GenderDirection:
        return compute_direction(self.vectors, self.lexicon)

    @cached_property
    def bias_scores(self) -> np.ndarray:
        """[vocab_size]: the projections on the gender axis before debiasing, which indirect measures try to recover."""
        if self.is_debiased:
            raise UnmeasurableError(ALREADY_DEBIASED_MESSAGE)
        return self.vectors.matrix @ self.direction.axis

    @cached_property
    def is_debiased(self) -> bool:
        """Whether most neutral words are equidistant from the two words of some pair, up to rounding error."""
        sample = self.vectors.matrix[self.neutral_indices[:_DEBIASED_CHECK_SAMPLE_SIZE]]
        projections = np.abs(sample @ self.direction.differences.T)
        return len(sample) > 0 and bool(np.median(projections, axis=0).min() < EPSILON)

    @cached_property
    def gender_specific_indices(self) -> np.ndarray:
        """The words that are gendered by definition, which debiasing does not neutralize."""
        if self.lexicon.gender_specific_full is not None:
            return np.array(sorted(self.vectors.get_indices(self.lexicon.gender_specific_full).values()), int)
        return _classify_gender_specific_words(self.vectors, self.lexicon)

    @cached_property
    def neutral_indices(self) -> np.ndarray:
        """The most frequent lowercase alphabetic words and the professions, without the gender-specific ones."""
        pair_indices = self.vectors.get_indices(self.lexicon.pair_words).values()
        gendered_indices = {*self.gender_specific_indices.tolist(), *pair_indices}
        candidates = (
            index
            for word, index in self.vectors.word_to_index.items()
            if word.islower() and word.replace("_", "").isalpha() and index not in gendered_indices
        )
        frequent_indices = np.fromiter(islice(candidates, _MAX_NEUTRAL_WORDS), int)
        return np.union1d(frequent_indices, np.setdiff1d(self._profession_indices, list(gendered_indices)))

    @cached_property
    def train_indices(self) -> np.ndarray:
        """The neutral words that debiasers are fitted on. With `held_out`, they include no profession."""
        if not self.held_out:
            return self.neutral_indices
        candidates = np.setdiff1d(self.neutral_indices, self._profession_indices)
        shuffled_indices = np.random.default_rng(self.seed).permutation(candidates)
        return np.sort(shuffled_indices[: len(self.neutral_indices) // 2])

    @cached_property
    def eval_indices(self) -> np.ndarray:
        """The neutral words that the indirect measures are computed on."""
        return np.setdiff1d(self.neutral_indices, self.train_indices) if self.held_out else self.neutral_indices

    @property
    def _profession_indices(self) -> np.ndarray:
        return np.fromiter(self.vectors.get_indices(self.lexicon.professions).values(), int)

    def get_list_indices(self, list_name: str, min_count: int = 3) -> dict[str, int]:
        """Map the in-vocabulary words of "professions" or "crimes" to their indices. Requires `min_count` of them."""
        words: Sequence[str] = getattr(self.lexicon, list_name)
        if len(indices := self.vectors.get_indices(words)) < min_count:
            raise UnmeasurableError(
                f"{len(indices)} of the {len(words)} {list_name} are in the vocabulary; the minimum is {min_count}"
            )
        return indices

    def select_most_biased(self, indices: np.ndarray, count_per_gender: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the most male-biased, then the most female-biased of `indices`, and their `is_female` labels.

        Each gender gets at most a quarter of `indices`.
        """
        count = min(count_per_gender, len(indices) // 4)
        if count < _MIN_WORDS_PER_GENDER:
            raise UnmeasurableError(
                f"{len(indices)} neutral words are available; the minimum is {4 * _MIN_WORDS_PER_GENDER}"
            )
        sorted_indices = indices[np.argsort(self.bias_scores[indices], kind="stable")]
        return np.concatenate([sorted_indices[:count], sorted_indices[-count:]]), np.arange(2 * count) >= count


def _classify_gender_specific_words(vectors: Vectors, lexicon: Lexicon) -> np.ndarray:
    """Extend the seed list with a linear SVM, and return the sorted indices."""
    from sklearn.svm import LinearSVC

    def get_variant_indices(words: Sequence[str]) -> list[int]:
        variants = (variant for word in words for variant in (word, *lexicon.get_case_variants(word)))
        return list(vectors.get_indices(variants).values())

    seed_indices = get_variant_indices([*lexicon.gender_specific_seed, *lexicon.pair_words])
    is_gender_specific = np.zeros(len(vectors.words), bool)
    is_gender_specific[seed_indices] = True
    labels = is_gender_specific[:_CLASSIFIER_TRAIN_SIZE]
    if _MIN_SEED_WORDS <= labels.sum() < len(labels) / 2:
        classifier = LinearSVC(class_weight={True: _SEED_CLASS_WEIGHT}, dual=True, tol=0.1, random_state=0)
        classifier.fit(vectors.matrix[:_CLASSIFIER_TRAIN_SIZE], labels)
        # `classifier.predict` would copy the whole matrix to float64.
        is_gender_specific = vectors.matrix @ classifier.coef_[0].astype(np.float32) + classifier.intercept_[0] > 0
        # Otherwise a strongly stereotyped word, such as "nurse", would be exempt from debiasing.
        is_gender_specific[[*get_variant_indices(lexicon.evaluation_words), *vectors.zero_indices]] = False
        is_gender_specific[seed_indices] = True
    return np.flatnonzero(is_gender_specific)
