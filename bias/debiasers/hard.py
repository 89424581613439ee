"""Hard debiasing (Bolukbasi et al., 2016): equations 4 to 8 of Sevim et al., with a separate mean for each pair."""

import numpy as np

from bias.context import AuditContext
from bias.direction import filter_pairs
from bias.lexicons.lexicon import TURKISH_HOMOGRAPHS
from bias.vectors.embedding import Vectors


def debias_vectors(context: AuditContext) -> Vectors:
    direction = context.direction.principal
    debiased = context.vectors.map_vectors(lambda block: project_out(block, direction), context.gender_specific_indices)
    equalize_pairs(debiased, context)
    return debiased


def project_out(vectors: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return `vectors` without their component along the unit vector `direction`."""
    projection = np.multiply.outer(vectors @ direction, direction)
    return np.subtract(vectors, projection, out=projection)


def equalize_pairs(debiased: Vectors, context: AuditContext) -> None:
    """Modify `debiased` in place, so that the words of each equalize pair differ only along the gender direction."""
    vectors, lexicon, direction = context.vectors, context.lexicon, context.direction.principal
    pairs = [pair for pair in lexicon.inflect_pairs() if TURKISH_HOMOGRAPHS.isdisjoint(pair)]
    cased_pairs = (variant for pair in pairs for variant in zip(*map(lexicon.get_case_variants, pair), strict=True))
    equalized_indices = set[int]()
    for pair in filter_pairs(vectors, cased_pairs):
        indices = list(vectors.get_indices(pair).values())
        if not equalized_indices.isdisjoint(indices):  # a word can be symmetric to only one other
            continue
        equalized_indices.update(indices)
        first, second = vectors.matrix[indices]
        neutral_mean = project_out((first + second) / 2, direction)
        offset_norm = np.sqrt(max(1 - neutral_mean @ neutral_mean, 0))
        offset = np.copysign(offset_norm, (first - second) @ direction) * direction
        debiased.matrix[indices] = neutral_mean + offset, neutral_mean - offset
