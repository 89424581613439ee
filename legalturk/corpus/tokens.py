"""Stores tokenized documents in a memory-mapped Arrow file.

An offsets array delimits consecutive sequences in a flat array: sequence `i` is `flat[offsets[i] : offsets[i + 1]]`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

_SCHEMA = pa.schema({"tokens": pa.list_(pa.int32()), "sentence_lengths": pa.list_(pa.int32())})


@dataclass(frozen=True)
class TokenizedDocuments:
    """The concatenated token ids of several documents. Both offsets arrays index `tokens`."""

    tokens: np.ndarray
    sentence_offsets: np.ndarray
    document_offsets: np.ndarray


def lengths_to_offsets(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Convert sequence lengths such as [2, 3] to the offsets [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def compute_position_ids(lengths: np.ndarray) -> np.ndarray:
    """Convert sequence lengths such as [2, 3] to the position ids [0, 1, 0, 1, 2]."""
    offsets = lengths_to_offsets(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


class TokenWriter:
    """A context manager that writes the file of a `TokenStore`, with one row per document."""

    def __init__(self, path: Path) -> None:
        self._sink = pa.OSFile(str(path), "wb")
        self._writer = pa.ipc.new_stream(self._sink, _SCHEMA)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()
        self._sink.close()

    def write(self, documents: TokenizedDocuments) -> None:
        """Append `documents` as one chunk."""
        if len(documents.tokens):
            sentence_offsets, document_offsets = documents.sentence_offsets, documents.document_offsets
            tokens = pa.ListArray.from_arrays(document_offsets, documents.tokens)
            sentence_lengths = pa.ListArray.from_arrays(
                sentence_offsets.searchsorted(document_offsets), np.diff(sentence_offsets).astype(np.int32)
            )
            self._writer.write_batch(pa.record_batch([tokens, sentence_lengths], schema=_SCHEMA))


class TokenStore:
    """The token ids of all documents, without special tokens, addressed as one flat array.

    Token ids and sentence lengths stay in the memory-mapped file. Each of its chunks has whole documents.

    Attributes:
        path: The Arrow file that `TokenWriter` wrote.
        document_offsets: The offset of each document, followed by `num_tokens`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        batches = list(pa.ipc.open_stream(pa.memory_map(str(path))))
        self._chunks = [batch["tokens"].flatten().to_numpy() for batch in batches]
        self._chunk_offsets = lengths_to_offsets([len(chunk) for chunk in self._chunks])
        self._sentence_lengths = [batch["sentence_lengths"].flatten().to_numpy() for batch in batches]
        document_lengths = [np.empty(0, np.int32), *(batch["tokens"].value_lengths() for batch in batches)]
        self.document_offsets = lengths_to_offsets(np.concatenate(document_lengths))

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        return type(self), (self.path,)  # DataLoader workers map the file instead of receiving a copy

    @property
    def num_tokens(self) -> int:
        return int(self.document_offsets[-1])

    @property
    def num_documents(self) -> int:
        return len(self.document_offsets) - 1

    def get_span(self, start: int, end: int) -> np.ndarray:
        """Return a view of the token ids from `start` to `end`, which must be within one document."""
        chunk_index = self._chunk_offsets.searchsorted(start, side="right") - 1
        chunk_offset = self._chunk_offsets[chunk_index]
        return self._chunks[chunk_index][start - chunk_offset : end - chunk_offset]

    def sentence_offsets(self) -> Iterator[np.ndarray]:
        """Yield the sentence offsets of each chunk. The last offset of a chunk is the first of the next."""
        for chunk_offset, lengths in zip(self._chunk_offsets[:-1], self._sentence_lengths, strict=True):
            yield chunk_offset + lengths_to_offsets(lengths)

    def iter_documents(self) -> Iterator[np.ndarray]:
        return map(self.get_span, self.document_offsets[:-1], self.document_offsets[1:])

    def count_tokens(self, vocab_size: int) -> np.ndarray:
        """Return the number of occurrences of each token id, with the shape [vocab_size]."""
        return sum((np.bincount(chunk, minlength=vocab_size) for chunk in self._chunks), np.zeros(vocab_size, np.int64))
