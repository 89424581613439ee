"""Double-hard debiasing (Wang et al., 2020): also remove the principal component that most aids gender clustering."""

import numpy as np

from bias.context import AuditContext
from bias.debiasers.hard import equalize_pairs, project_out
from bias.measures.indirect import CLUSTERING_WORDS_PER_GENDER, compute_clustering_accuracy
from bias.vectors.embedding import Vectors, normalize_vectors

_CANDIDATE_COMPONENT_COUNT = 20


def debias_vectors(context: AuditContext) -> Vectors:
    vectors, direction = context.vectors, context.direction.principal
    biased_indices, is_female = context.select_most_biased(context.train_indices, CLUSTERING_WORDS_PER_GENDER)
    train_vectors = vectors.matrix[context.train_indices]
    mean_vector = train_vectors.mean(axis=0)
    components = np.linalg.eigh(np.cov(train_vectors.T, dtype=np.float32))[1].T[::-1]

    def remove_component(block: np.ndarray, component: np.ndarray) -> np.ndarray:
        return project_out(project_out(block - mean_vector, component), direction)

    def compute_accuracy(component: np.ndarray) -> float:
        features = normalize_vectors(remove_component(vectors.matrix[biased_indices], component))
        return compute_clustering_accuracy(features, is_female, context.seed).value

    best_component = min(components[:_CANDIDATE_COMPONENT_COUNT], key=compute_accuracy)
    debiased = vectors.map_vectors(
        lambda block: remove_component(block, best_component), context.gender_specific_indices
    )
    equalize_pairs(debiased, context)
    return debiased
