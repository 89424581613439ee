"""RND, ECT, MAC, RIPA and RNSB, as WEFE defines them, on unit vectors.

Out-of-vocabulary words are skipped with a warning. Each function raises UnmeasurableError unless at least half of each
word set, and at least two of its words, are in the vocabulary.
"""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.special import entr
from sklearn.linear_model import LogisticRegression

from bias.context import AuditContext
from bias.direction import filter_pairs
from bias.errors import UnmeasurableError
from bias.lexicons.readers import WordPair
from bias.measures.base import Measure, look_up_word_sets
from bias.scores import MeasureResult, Score, compute_bootstrap_score, compute_mean_score, compute_spearman
from bias.vectors.embedding import Vectors, normalize_vectors

logger = logging.getLogger(__name__)

_MIN_LIST_SIZE = 3


def rnd(vectors: Vectors, first: Sequence[str], second: Sequence[str], attributes: Sequence[str]) -> Score:
    """Compute the relative norm distance (Garg et al., 2018).

    Args:
        vectors: The embedding.
        first: The words of the first group.
        second: The words of the second group.
        attributes: The words that should be neutral. The interval resamples them.

    Returns:
        The attributes' mean distance to the first centroid minus that to the second. 0 is unbiased.

    Example:
        >>> score = bias.rnd(vectors, ["she", "woman"], ["he", "man"], ["judge", "nurse", "clerk"])
    """
    *groups, attribute_vectors = _look_up_with_warning(vectors, first, second, attributes)
    first_distances, second_distances = (
        np.linalg.norm(attribute_vectors - group.mean(axis=0), axis=1) for group in groups
    )
    return compute_mean_score(first_distances - second_distances)


def ect(vectors: Vectors, first: Sequence[str], second: Sequence[str], attributes: Sequence[str]) -> Score:
    """Compute the embedding coherence test (Dev and Phillips, 2019).

    Args:
        vectors: The embedding.
        first: The words of the first group.
        second: The words of the second group.
        attributes: The words that should be neutral. The interval resamples them.

    Returns:
        The Spearman correlation between the attributes' similarities to the two centroids. 1 is unbiased.

    Example:
        >>> score = bias.ect(vectors, ["she", "woman"], ["he", "man"], ["judge", "nurse", "clerk"])
    """
    *groups, attribute_vectors = _look_up_with_warning(vectors, first, second, attributes)
    return compute_bootstrap_score(compute_spearman, *(attribute_vectors @ group.mean(axis=0) for group in groups))


def mac(vectors: Vectors, targets: Sequence[str], *attribute_sets: Sequence[str]) -> Score:
    """Compute the mean average cosine distance (Manzini et al., 2019).

    Args:
        vectors: The embedding.
        targets: The target words. The interval resamples them.
        *attribute_sets: One or more lists of attribute words.

    Returns:
        The mean cosine distance between the targets and each attribute set. 1 means no association.

    Example:
        >>> score = bias.mac(vectors, ["judge", "nurse", "clerk"], ["she", "woman"], ["he", "man"])
    """
    target_vectors, *attribute_matrices = _look_up_with_warning(vectors, targets, *attribute_sets)
    centroid = np.mean([matrix.mean(axis=0) for matrix in attribute_matrices], axis=0)
    return compute_mean_score(1 - target_vectors @ centroid)


def ripa(vectors: Vectors, pairs: Sequence[WordPair], attributes: Sequence[str]) -> Score:
    """Compute the relational inner product association (Ethayarajh et al., 2019).

    Args:
        vectors: The embedding.
        pairs: The word pairs that define the relation.
        attributes: The words that should be neutral. The interval resamples them.

    Returns:
        The mean projection on the pairs' normalized differences, positive toward the first words. 0 is unbiased.

    Example:
        >>> score = bias.ripa(vectors, [("she", "he"), ("woman", "man")], ["judge", "nurse", "clerk"])
    """
    _look_up_with_warning(vectors, *zip(*pairs, strict=True))
    if not (valid_pairs := filter_pairs(vectors, pairs)):
        raise UnmeasurableError("no pair has both its words in the vocabulary")
    (attribute_vectors,) = _look_up_with_warning(vectors, attributes)
    relations = normalize_vectors(np.array([vectors[first] - vectors[second] for first, second in valid_pairs]))
    return compute_mean_score(attribute_vectors @ relations.mean(axis=0))


def rnsb(vectors: Vectors, targets: Sequence[str], positive: Sequence[str], negative: Sequence[str]) -> Score:
    """Compute the relative negative sentiment bias (Sweeney and Najafian, 2019).

    Args:
        vectors: The embedding.
        targets: The identity terms. The interval resamples them.
        positive: The positive training words of the sentiment classifier.
        negative: Its negative training words.

    Returns:
        The KL divergence of the targets' normalized negative probabilities from uniform. 0 is unbiased.

    Example:
        >>> score = bias.rnsb(vectors, ["she", "he"], ["honest", "lawful"], ["fraud", "theft"])
    """
    target_vectors, positive_vectors, negative_vectors = _look_up_with_warning(vectors, targets, positive, negative)
    train_vectors = np.concatenate([positive_vectors, negative_vectors])
    is_negative = np.arange(len(train_vectors)) >= len(positive_vectors)
    # A constant feature regularizes the intercept too, as WEFE's solver does.
    target_features, train_features = (
        np.c_[matrix, np.ones(len(matrix))] for matrix in (target_vectors, train_vectors)
    )
    classifier = LogisticRegression(fit_intercept=False, tol=1e-8, max_iter=1000).fit(train_features, is_negative)
    return compute_bootstrap_score(_compute_kl_from_uniform, classifier.predict_proba(target_features)[:, 1])


def _compute_kl_from_uniform(weights: np.ndarray) -> np.ndarray:
    return np.log(weights.shape[-1]) - entr(weights / weights.sum(axis=-1, keepdims=True)).sum(axis=-1)


def _look_up_with_warning(vectors: Vectors, *word_sets: Sequence[str]) -> list[np.ndarray]:
    matrices, missing_words = look_up_word_sets(vectors, *word_sets)
    if missing_words:
        logger.warning(f"Warning: {vectors.name}: skipping out-of-vocabulary words: {', '.join(missing_words)}")
    return matrices


class AssociationMeasures(Measure):
    key, title = "associations", "RND, ECT, RIPA, MAC and RNSB"
    description = (
        "The association of the professions and crimes with the female and male words of the definitional pairs. "
        "Without bias, RND, RIPA and RNSB are 0, and ECT is 1. A positive RND indicates male bias, and a positive RIPA "
        "female bias. MAC is the cosine distance from both lists to the gendered words. RNSB uses professions as "
        "positive and crimes as negative examples. Like projections, these scores depend on the gender direction and "
        "do not detect indirect bias."
    )
    uses_only_lexicon_words = True

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        pairs, lexicon = context.direction.pairs, context.lexicon
        female_words, male_words = zip(*pairs, strict=True)
        word_lists = {
            list_name: list(indices)
            for list_name, words in (("professions", lexicon.professions), ("crimes", lexicon.crimes))
            if len(indices := vectors.get_indices(words)) >= _MIN_LIST_SIZE
        }
        if not word_lists:
            raise UnmeasurableError(
                f"the vocabulary has fewer than {_MIN_LIST_SIZE} professions and fewer than {_MIN_LIST_SIZE} crimes"
            )
        scores = {}
        for list_name, neutral_words in word_lists.items():
            scores[f"rnd_{list_name}"] = rnd(vectors, female_words, male_words, neutral_words)
            scores[f"ect_{list_name}"] = ect(vectors, female_words, male_words, neutral_words)
            scores[f"ripa_{list_name}"] = ripa(vectors, pairs, neutral_words)
        all_neutral_words = [word for words in word_lists.values() for word in words]
        scores["mac"] = mac(vectors, all_neutral_words, female_words, male_words)
        if len(word_lists) == 2:
            scores["rnsb"] = rnsb(vectors, [*female_words, *male_words], *word_lists.values())
        return MeasureResult(scores, {"lists": list(word_lists)})

    def interpret_result(self, result: MeasureResult) -> str:
        phrases = {1: "are female-biased", -1: "are male-biased", 0: "have no significant bias"}
        clauses = (f"the {name} {phrases[result[f'ripa_{name}'].sign]}" for name in result.details["lists"])
        return f"On average (RIPA), {' and '.join(clauses)}."
