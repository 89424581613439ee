"""The robustness and convergence of gender analogies (Gerritse, 2019)."""

from collections.abc import Sequence

import numpy as np

from bias.context import AuditContext
from bias.lexicons.readers import WordPair
from bias.measures.base import Measure
from bias.scores import MeasureResult, compute_mean_score
from bias.vectors.embedding import Vectors, find_nearest_neighbors

_MAX_STEPS = 30


def compute_analogy_chains(vectors: Vectors, start_indices: Sequence[int], anchor_pair: WordPair) -> list[list[int]]:
    """Return a chain of word indices for each start word, beginning with that word.

    Steps alternately add and subtract `anchor_pair[0] - anchor_pair[1]` and take the nearest word, until a word equals
    the one two steps earlier.
    """
    positive_index, negative_index = (int(vectors.get_indices([word])[word]) for word in anchor_pair)
    offset = vectors.matrix[positive_index] - vectors.matrix[negative_index]
    chains = [[index] for index in start_indices]
    caches: list[dict[int, int]] = [{}, {}]  # the answers of forward and reverse steps, which many chains share
    for step in range(_MAX_STEPS):
        active_chains = [chain for chain in chains if len(chain) < 3 or chain[-1] != chain[-3]]
        cache = caches[step % 2]
        if query_indices := sorted({chain[-1] for chain in active_chains} - cache.keys()):
            queries = vectors.matrix[query_indices] + (-1) ** step * offset
            excluded_indices = np.array([[index, positive_index, negative_index] for index in query_indices])
            answer_indices = find_nearest_neighbors(queries, vectors.matrix, 1, excluded_indices)
            cache.update(zip(query_indices, answer_indices[:, 0].tolist(), strict=True))
        for chain in active_chains:
            chain.append(cache[chain[-1]])
    return chains


class AnalogyRobustness(Measure):
    key, title = "analogies", "Analogies"
    description = (
        "Each chain starts at a profession, subtracts the male anchor word and adds the female one, then applies the "
        "reverse analogy, until it alternates between two words. An analogy is robust if its reverse returns the "
        "profession. The query word is excluded from the answers; “would return itself” is how often it ranks first "
        "otherwise."
    )

    def __call__(self, context: AuditContext, vectors: Vectors) -> MeasureResult:
        professions, anchor_pair = context.get_list_indices("professions"), context.direction.anchor_pair
        chains = compute_analogy_chains(vectors, list(professions.values()), anchor_pair)
        starts, first_answers = (vectors.matrix[[chain[step] for chain in chains]] for step in (0, 1))
        queries = starts + vectors[anchor_pair[0]] - vectors[anchor_pair[1]]
        step_counts = np.array([len(chain) - 1 for chain in chains])
        scores = {
            "robust": compute_mean_score(step_counts == 2),
            "steps_to_converge": compute_mean_score(step_counts),
            "would_return_itself": compute_mean_score((queries * (starts - first_answers)).sum(1) > 0),
        }
        formatted_chains = (" → ".join(vectors.words[index] for index in chain[1:]) for chain in chains)
        return MeasureResult(scores, {"poles": anchor_pair}, dict(zip(professions, formatted_chains, strict=True)))

    def interpret_result(self, result: MeasureResult) -> str:
        female, male = result.details["poles"]
        return (
            f"{result['robust']:.0%} of the analogies from “{male}” to “{female}” are robust. In "
            f"{result['would_return_itself']:.0%}, the nearest word is the excluded profession itself."
        )
