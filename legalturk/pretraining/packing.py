"""Packing of sentences into segments. A segment holds consecutive sentences of one document."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from legalturk.corpus.tokens import TokenStore, compute_position_ids

SHORT_SEQUENCE_LENGTH = 128  # tokens, as in the first training phase of the original BERT


@dataclass(frozen=True)
class PackingConfig:
    max_length: int  # of a sequence, including its special tokens
    pack_sentences: bool = True  # False: a segment is one sentence
    short_sequence_fraction: float = 0.0  # of the tokens, packed up to `SHORT_SEQUENCE_LENGTH` only


class ChunkOffsets(NamedTuple):
    """The boundaries in one chunk of a token store, as token offsets into the store."""

    documents: np.ndarray
    sentences: np.ndarray  # a sentence that is longer than a segment is split into equal parts
    segments: np.ndarray


def compute_segment_spans(store: TokenStore, config: PackingConfig) -> np.ndarray:
    """Return the spans of single-segment sequences: [sequences, 1, (start, end)]."""
    offsets = np.concatenate([[0], *(chunk.segments[1:] for chunk in pack_segments(store, config))])
    return np.lib.stride_tricks.sliding_window_view(offsets, 2)[:, None]


def pack_segments(store: TokenStore, config: PackingConfig, segments_per_sequence: int = 1) -> Iterator[ChunkOffsets]:
    """Greedily pack the sentences of each chunk into segments. Every token is in exactly one segment."""
    special_token_count = 1 + segments_per_sequence  # [CLS], and a [SEP] per segment
    max_segment_length = (config.max_length - special_token_count) // segments_per_sequence
    short_segment_length = (SHORT_SEQUENCE_LENGTH - special_token_count) // segments_per_sequence
    short_segment_length = min(short_segment_length, max_segment_length)
    short_token_count = 0
    for chunk_offsets in store.sentence_offsets():
        first_document, last_document = store.document_offsets.searchsorted(chunk_offsets[[0, -1]])
        document_offsets = store.document_offsets[first_document : last_document + 1]
        sentence_offsets = _split_long_sentences(chunk_offsets, max_segment_length)
        if not config.pack_sentences:
            yield ChunkOffsets(document_offsets, sentence_offsets, sentence_offsets)
            continue
        offsets, index, boundary_indices = sentence_offsets.tolist(), 0, [0]
        for end_index in sentence_offsets.searchsorted(document_offsets[1:]).tolist():
            while index < end_index:
                start = offsets[index]
                is_short = short_token_count < config.short_sequence_fraction * (start + 1)
                for _ in range(segments_per_sequence):
                    if index < end_index:
                        max_offset = offsets[index] + (short_segment_length if is_short else max_segment_length)
                        index = max(bisect_right(offsets, max_offset, index, end_index + 1) - 1, index + 1)
                        boundary_indices.append(index)
                short_token_count += is_short * (offsets[index] - start)
        yield ChunkOffsets(document_offsets, sentence_offsets, sentence_offsets[boundary_indices])


def _split_long_sentences(offsets: np.ndarray, max_length: int) -> np.ndarray:
    lengths = np.diff(offsets)
    long_indices = np.flatnonzero(lengths > max_length)
    part_counts = -(-lengths[long_indices] // max_length)
    # These arrays have an entry per new boundary.
    sentence_indices = np.repeat(long_indices, part_counts - 1)
    part_numbers = compute_position_ids(part_counts - 1) + 1
    relative_offsets = lengths[sentence_indices] * part_numbers // np.repeat(part_counts, part_counts - 1)
    return np.insert(offsets, sentence_indices + 1, offsets[sentence_indices] + relative_offsets)
