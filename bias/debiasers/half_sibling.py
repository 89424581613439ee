"""Half-sibling regression (Yang and Feng, 2020): subtract each word's ridge regression on the gender-specific words."""

import numpy as np

from bias.context import AuditContext
from bias.vectors.embedding import Vectors

_RIDGE_ALPHA = 1.0  # for unit vectors, which WEFE's default of 60 would leave almost unchanged


def debias_vectors(context: AuditContext) -> Vectors:
    vectors = context.vectors
    definitional_words = (word for pair in context.direction.pairs for word in pair)
    seed_indices = vectors.get_indices([*context.lexicon.gender_specific_seed, *definitional_words])
    seed_vectors = vectors.matrix[list(seed_indices.values())].astype(float)
    gram_matrix, identity = seed_vectors.T @ seed_vectors, np.eye(seed_vectors.shape[1])
    hat_matrix = np.linalg.solve(gram_matrix + _RIDGE_ALPHA * identity, gram_matrix)
    residual_matrix = (identity - hat_matrix).astype(np.float32)
    return vectors.map_vectors(lambda block: block @ residual_matrix, context.gender_specific_indices)
