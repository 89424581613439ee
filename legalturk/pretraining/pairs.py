"""Sentence-pair objectives: the positive pairs, and how each objective samples its negative pairs.

`pairs` is always an array of token offsets into a store: [pairs, 2 segments, (start, end)].
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from legalturk.corpus.tokens import TokenStore, compute_position_ids
from legalturk.pretraining.packing import ChunkOffsets, PackingConfig, pack_segments

_DONOR_CANDIDATE_COUNT = 32


@dataclass(frozen=True)
class PairObjective:
    """An entry of `PAIR_OBJECTIVES`.

    Args:
        sample_negatives: Takes the positive pairs, the indices of those that must become negative, each pair's
            document index and a random number generator. It modifies the pairs in place.
        negative_description: The caption of a negative pair in the report.
        min_document_count: How many documents must have a pair.
    """

    sample_negatives: Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], None]
    negative_description: str
    min_document_count: int = 1


def compute_positive_pairs(store: TokenStore, config: PackingConfig) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of consecutive segments, and the document index of each. A single sentence yields no pair.

    A segment takes at most half of a sequence, so any two segments fit, and truncation never reveals a label.
    """
    pairs = np.concatenate([_pair_segments(chunk) for chunk in pack_segments(store, config, segments_per_sequence=2)])
    return pairs, store.document_offsets.searchsorted(pairs[:, 0, 0], side="right") - 1


def _pair_segments(chunk: ChunkOffsets) -> np.ndarray:
    sentences, segments = chunk.sentences, chunk.segments
    document_boundaries = segments.searchsorted(chunk.documents)  # as segment indices
    pair_counts = (np.diff(document_boundaries) + 1) // 2
    document_indices = np.repeat(np.arange(len(pair_counts)), pair_counts)
    first_segments = document_boundaries[document_indices] + 2 * compute_position_ids(pair_counts)
    # From here on, `start`, `middle` and `end` are sentence indices.
    start = sentences.searchsorted(segments[first_segments])
    end = sentences.searchsorted(segments[np.minimum(first_segments + 2, document_boundaries[document_indices + 1])])

    # A document's last sentence, if it is unpaired, is paired with the preceding sentence.
    start -= (end - start == 1) & (sentences[start] > chunk.documents[document_indices])
    start, end = (indices[end - start > 1] for indices in (start, end))

    # Split each pair at the sentence boundary nearest to its center. Otherwise the first segment is usually longer.
    center = (sentences[start] + sentences[end]) / 2
    following = sentences.searchsorted(center)
    is_previous_nearer = center - sentences[following - 1] < sentences[following] - center
    middle = np.clip(following - is_previous_nearer, start + 1, end - 1)
    return sentences[np.stack([start, middle, middle, end], axis=1)].reshape(-1, 2, 2)


def sample_sop_negatives(
    pairs: np.ndarray, negative_indices: np.ndarray, document_indices: np.ndarray, rng: np.random.Generator
) -> None:
    """Sentence order prediction: swap the two segments."""
    pairs[negative_indices] = pairs[negative_indices, ::-1]


def sample_nsp_negatives(
    pairs: np.ndarray, negative_indices: np.ndarray, document_indices: np.ndarray, rng: np.random.Generator
) -> None:
    """Next sentence prediction: take the second segment from a donor pair in another document.

    Donors are a permutation of the negative pairs, so that an epoch still covers nearly all text. A donor's first
    segment has a similar length, so that segment lengths do not reveal the label.
    """
    length_buckets = (4 * np.log2(pairs[:, 0, 1] - pairs[:, 0, 0])).round()
    negative_indices, donor_indices = (
        indices[np.argsort(length_buckets[indices], kind="stable")]
        for indices in (negative_indices, rng.permutation(negative_indices))
    )

    # Where the donor is from the same document, sample candidates from the others and take the nearest in length.
    conflicts = np.flatnonzero(document_indices[donor_indices] == document_indices[negative_indices])
    conflict_documents = document_indices[negative_indices[conflicts], None]
    first_pairs = document_indices.searchsorted(conflict_documents)
    pair_counts = np.bincount(document_indices)[conflict_documents]
    candidates = rng.integers(len(pairs) - pair_counts, size=(len(conflicts), _DONOR_CANDIDATE_COUNT))
    candidates += pair_counts * (candidates >= first_pairs)
    nearest = np.abs(length_buckets[candidates] - length_buckets[negative_indices[conflicts], None]).argmin(axis=1)
    donor_indices[conflicts] = candidates[np.arange(len(conflicts)), nearest]

    pairs[negative_indices, 1] = pairs[donor_indices, 1]


PAIR_OBJECTIVES = {
    "nsp": PairObjective(sample_nsp_negatives, "Second segment from another document", min_document_count=2),
    "sop": PairObjective(sample_sop_negatives, "Segments swapped"),
}
