"""Soft debiasing (Bolukbasi et al., 2016): a linear map that shrinks gender projections but not inner products."""

import numpy as np

from bias.context import AuditContext
from bias.vectors.embedding import Vectors

_BIAS_LOSS_WEIGHT = 0.2  # λ in the paper


def debias_vectors(context: AuditContext) -> Vectors:
    train_vectors = context.vectors.matrix[context.train_indices]
    second_moments = (train_vectors.T @ train_vectors).astype(float) / len(train_vectors)
    transform = compute_soft_transform(second_moments, context.direction.principal, _BIAS_LOSS_WEIGHT)
    return context.vectors.map_vectors(lambda block: block @ transform, context.gender_specific_indices)


def compute_soft_transform(second_moments: np.ndarray, direction: np.ndarray, weight: float) -> np.ndarray:
    """Return T such that X = T'T minimizes mean (a'Xb - a'b)^2 + weight * mean (a'Xg)^2 over word vectors a and b.

    The paper uses sums; means make `weight` independent of the vocabulary size. With S = `second_moments`,
    g = `direction`, h = weight / 2 * S^-1 g and u = Xg, the gradient is zero at X = I - uh' - hu'. Multiplying that by
    g gives a linear system for u.
    """
    identity = np.eye(len(direction))
    h = weight / 2 * np.linalg.pinv(second_moments, 1e-6, hermitian=True) @ direction
    u = np.linalg.solve((1 + h @ direction) * identity + np.outer(h, direction), direction)
    eigenvalues, eigenvectors = np.linalg.eigh(identity - np.outer(u, h) - np.outer(h, u))
    return ((eigenvectors * np.sqrt(eigenvalues.clip(min=0))) @ eigenvectors.T).astype(np.float32)
