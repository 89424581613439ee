"""Synthetic vectors with a known gender direction, for running the audit without any data."""

from itertools import product

import numpy as np

from bias.lexicons.lexicon import load_builtin_lexicon
from bias.vectors.embedding import Vectors, normalize_vectors

SYNTHETIC_WARNING = (
    "These vectors are synthetic. Their bias is randomly generated, and does not describe any word, language or law."
)

_EMBEDDING_DIM, _TOPIC_COUNT, _PSEUDOWORD_COUNT = 64, 60, 3000


def generate_synthetic_vectors(seed: int = 0) -> tuple[Vectors, np.ndarray]:
    """Return the vectors and their true gender direction. Bias correlates with topic, so hard debiasing leaves some."""
    rng, lexicon = np.random.default_rng(seed), load_builtin_lexicon("en")

    def sample_directions(*shape: int) -> np.ndarray:
        return normalize_vectors(rng.normal(size=(*shape, _EMBEDDING_DIM)))

    gender_direction, person_direction = sample_directions(), sample_directions()
    topic_centroids = sample_directions(_TOPIC_COUNT)
    gendered_vectors: dict[str, np.ndarray] = {}
    for female, male in (*lexicon.definitional_pairs, *lexicon.equalize_pairs):
        pair_mean = person_direction + 0.7 * sample_directions()
        for word, offset in ((female, 0.5), (male, -0.5)):
            gendered_vectors[word] = pair_mean + offset * gender_direction + 0.15 * sample_directions()

    pseudowords = ["x_" + "".join(letters) for letters in product("abcdefghijklmno", repeat=3)][:_PSEUDOWORD_COUNT]
    candidates = dict.fromkeys([*lexicon.evaluation_words, *pseudowords])
    neutral_words = [word for word in candidates if word not in gendered_vectors]
    topic_ids, topic_bias = rng.integers(_TOPIC_COUNT, size=len(neutral_words)), rng.normal(0, 0.1, _TOPIC_COUNT)
    bias_scores = topic_bias[topic_ids] + rng.normal(0, 0.06, len(neutral_words))
    matrix = 0.6 * topic_centroids[topic_ids] + 0.8 * sample_directions(len(neutral_words))
    proxy_direction = normalize_vectors(topic_centroids[0] - topic_centroids[0] @ gender_direction * gender_direction)
    direct_bias = np.outer(bias_scores - matrix @ gender_direction, gender_direction)
    matrix += direct_bias + np.outer(1.5 * bias_scores, proxy_direction)
    words = [*gendered_vectors, *neutral_words]
    return Vectors.of(words, np.vstack([*gendered_vectors.values(), matrix]), "Synthetic vectors"), gender_direction
