"""Deep debiasing: reduce the indirect bias that remains after hard debiasing.

1. Project out the gender direction and the covariance between the vectors and their bias scores. A linear classifier
   can then no longer predict the bias.
2. Within a neighborhood, male- and female-biased words are still separable along a local direction. Move each word
   along its local direction, in proportion to its bias score minus the mean of its neighbors. This runs twice.
"""

import numpy as np
from scipy.linalg import orth
from scipy.sparse import csr_array

from bias.context import AuditContext
from bias.debiasers.hard import equalize_pairs
from bias.errors import UnmeasurableError
from bias.scores import compute_pearson
from bias.vectors.embedding import (
    Vectors,
    compute_neighbor_fractions,
    find_nearest_neighbors,
    find_self_indices,
    iterate_blocks,
    normalize_vectors,
)

_NEIGHBOR_COUNT = 100
# Reference words are the training words among which neighbors are searched.
_MIN_REFERENCE_WORDS, _MAX_REFERENCE_WORDS = 5 * _NEIGHBOR_COUNT, 32_768
_ITERATION_COUNT = 2
_STEP_SIZES = (0.0, 0.04, 0.08)  # per standard deviation of bias. Larger steps lower the word similarity scores
_LINE_SEARCH_SAMPLE_SIZE = 1000


def debias_vectors(context: AuditContext) -> Vectors:
    vectors, direction = context.vectors, context.direction
    reference_indices = context.train_indices[:_MAX_REFERENCE_WORDS]
    if len(reference_indices) < _MIN_REFERENCE_WORDS:
        raise UnmeasurableError(
            f"{len(reference_indices)} neutral words are available for fitting; the minimum is {_MIN_REFERENCE_WORDS}"
        )
    reference_scores = context.bias_scores[reference_indices]
    z_scores = (context.bias_scores - reference_scores.mean()) / reference_scores.std()
    covariance = normalize_vectors(z_scores[reference_indices] @ vectors.matrix[reference_indices])
    basis = orth(np.stack([direction.principal, direction.axis, covariance], axis=1), 1e-4)
    debiased = vectors.map_vectors(lambda block: block - block @ basis @ basis.T)
    for _ in range(_ITERATION_COUNT):
        _apply_local_updates(debiased.matrix, z_scores, reference_indices, context.seed)
    debiased.matrix[context.gender_specific_indices] = vectors.matrix[context.gender_specific_indices]
    equalize_pairs(debiased, context)
    return debiased


def _apply_local_updates(matrix: np.ndarray, z_scores: np.ndarray, reference_indices: np.ndarray, seed: int) -> None:
    """Run one iteration of step 2 in place. A word's update depends only on itself and the reference words."""
    reference_vectors, reference_scores = matrix[reference_indices], z_scores[reference_indices]

    def compute_updates(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the updates, and the norms of the local directions."""
        local_directions, neighbor_means = _compute_local_directions(
            matrix[indices], reference_vectors, reference_scores, find_self_indices(indices, reference_indices)
        )
        updates = (z_scores[indices] - neighbor_means)[:, None] * local_directions
        return updates, np.linalg.norm(local_directions, axis=1)

    reference_updates, direction_norms = compute_updates(reference_indices)
    scale = 1 / max(direction_norms.mean(), 1e-9)
    # The part of the updates that is linear in the bias is subtracted, because it would create a new gender direction.
    global_component = reference_scores @ reference_updates / len(reference_scores)
    scaled_updates = scale * (reference_updates - np.outer(reference_scores, global_component))
    step_size = scale * _select_step_size(reference_vectors, scaled_updates, reference_scores, seed)

    def update_rows(indices: np.ndarray, updates: np.ndarray) -> None:
        rows = matrix[indices]
        updated_rows = rows - step_size * (updates - np.outer(z_scores[indices], global_component))
        matrix[indices] = normalize_vectors(updated_rows) * rows.any(axis=1)[:, None]

    if step_size:
        for block in iterate_blocks(matrix):
            other_indices = np.setdiff1d(np.arange(block.start, block.stop), reference_indices, assume_unique=True)
            if len(other_indices):
                update_rows(other_indices, compute_updates(other_indices)[0])
        update_rows(reference_indices, reference_updates)


def _compute_local_directions(
    queries: np.ndarray, reference_vectors: np.ndarray, reference_scores: np.ndarray, excluded_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's local gender direction, and the mean bias score of its neighbors.

    The direction is the covariance between the neighbors' vectors and the signs of their scores, made orthogonal to
    the query.
    """
    neighbor_indices = find_nearest_neighbors(queries, reference_vectors, _NEIGHBOR_COUNT, excluded_indices)
    signs = np.sign(reference_scores)[neighbor_indices]
    weights = (signs - signs.mean(axis=1, keepdims=True)) / _NEIGHBOR_COUNT
    row_offsets = np.arange(0, neighbor_indices.size + 1, _NEIGHBOR_COUNT)
    shape = (len(queries), len(reference_vectors))
    covariances = csr_array((weights.ravel(), neighbor_indices.ravel(), row_offsets), shape) @ reference_vectors
    local_directions = covariances - queries * (covariances * queries).sum(axis=1, keepdims=True)
    return local_directions, reference_scores[neighbor_indices].mean(axis=1)


def _select_step_size(vectors: np.ndarray, updates: np.ndarray, z_scores: np.ndarray, seed: int) -> float:
    """Return the step size that minimizes the absolute neighbor correlation on a sample of `vectors`."""
    sample_indices = np.random.default_rng(seed).permutation(len(vectors))[:_LINE_SEARCH_SAMPLE_SIZE]

    def compute_correlation(step_size: float) -> float:
        updated_vectors = normalize_vectors(vectors - step_size * updates)
        female_fractions = compute_neighbor_fractions(updated_vectors, sample_indices, z_scores > 0, _NEIGHBOR_COUNT)
        return abs(np.nan_to_num(compute_pearson(female_fractions[:, -1], z_scores[sample_indices])))

    return min(_STEP_SIZES, key=compute_correlation)
