"""The `Vectors` class, and blockwise operations on its matrix, including exact nearest-neighbor search."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from legalturk.errors import UserError
from legalturk.text.languages import LANGUAGES

_ELEMENTS_PER_BLOCK = 2**17  # a block and its intermediate results fit in the CPU cache
_MIN_NORM = 1e-20
_QUERY_BATCH_SIZE = 256
_CANDIDATE_BATCH_SIZE = 16_384


@dataclass(frozen=True, eq=False)
class Vectors:
    """An L2-normalized word embedding. Create one with `bias.load` or `Vectors.of`.

    Attributes:
        name: The display name in messages and reports.
        words: The vocabulary in file order, which is assumed to be by descending frequency.
        matrix: The float32 vectors, of shape `[vocab_size, embedding_dim]`.
        word_to_index: The row index of each valid word, in Unicode NFC.
        excluded_words: The other words, by reason: "zero", "not finite" or "repeated".
        zero_indices: The rows that were zero or not finite. They hold zeros.
        is_uncased: Whether the vocabulary is lowercased, which makes lookups case-insensitive.

    Example:
        >>> vectors = bias.load("law2vec.txt")
        >>> if "judge" in vectors:
        ...     cosine = vectors["judge"] @ vectors["court"]
    """

    name: str
    words: list[str]
    matrix: np.ndarray
    word_to_index: dict[str, int]
    excluded_words: Mapping[str, list[str]] = field(default_factory=dict)
    zero_indices: Sequence[int] = ()
    is_uncased: bool = False

    @classmethod
    def of(cls, words: Sequence[str], matrix: np.ndarray, name: str = "vectors", copy: bool = True) -> "Vectors":
        """Create an embedding from a vocabulary and a matrix.

        A repeated word maps to its first valid vector. A zero or non-finite vector is stored as zeros and excluded.

        Args:
            words: The vocabulary, by descending frequency.
            matrix: The vectors, of shape `[len(words), embedding_dim]`.
            name: The display name.
            copy: If False, a C-contiguous float32 `matrix` is normalized in place.

        Returns:
            The L2-normalized embedding.

        Example:
            >>> bias.Vectors.of(["she", "he"], [[2, 0], [0, 2]])["she"].tolist()
            [1.0, 0.0]
        """
        matrix = np.array(matrix, np.float32, order="C", copy=copy or None)
        if matrix.ndim != 2 or len(matrix) != len(words) or not matrix.size:
            raise UserError(f"{name}: expected a non-empty matrix of {len(words):,} rows, got shape {matrix.shape}.")
        invalid_reasons: dict[int, str] = {}
        for block in iterate_blocks(matrix):
            norms = np.sqrt(np.einsum("ij,ij->i", matrix[block], matrix[block], dtype=float))
            for offset in np.flatnonzero(~(np.isfinite(norms) & (norms > _MIN_NORM))).tolist():
                invalid_reasons[block.start + offset] = "zero" if np.isfinite(norms[offset]) else "not finite"
                matrix[block.start + offset], norms[offset] = 0, 1
            matrix[block] /= norms.astype(np.float32)[:, None]

        word_to_index: dict[str, int] = {}
        excluded_words: dict[str, list[str]] = {}
        for index, word in enumerate(words):
            if index in invalid_reasons or word_to_index.setdefault(_normalize_unicode(word), index) != index:
                excluded_words.setdefault(invalid_reasons.get(index, "repeated"), []).append(word)
        if not word_to_index:
            raise UserError(f"{name}: every vector is zero or not finite.")
        is_uncased = not any(len(word) > 1 and word.istitle() and word.isalpha() for word in word_to_index)
        return cls(name, list(words), matrix, word_to_index, excluded_words, list(invalid_reasons), is_uncased)

    def __contains__(self, word: str) -> bool:
        return self.get_index(word) is not None

    def __getitem__(self, word: str) -> np.ndarray:
        if (index := self.get_index(word)) is None:
            raise KeyError(word)
        return self.matrix[index]

    def get_index(self, word: str) -> int | None:
        """Return the row index of `word`, or None. A space matches `_`, and case matters unless `is_uncased`."""
        variants = [word, *(language.lower(word) for language in LANGUAGES.values() if self.is_uncased)]
        for variant in map(_normalize_unicode, variants):
            for key in (variant, variant.replace(" ", "_"), variant.replace("_", " ")):
                if (index := self.word_to_index.get(key)) is not None:
                    return index
        return None

    def get_indices(self, words: Iterable[str]) -> dict[str, int]:
        """Map the in-vocabulary `words` to row indices. If several match one row, the first is kept."""
        words_by_index: dict[int, str] = {}
        for word in words:
            if (index := self.get_index(word)) is not None:
                words_by_index.setdefault(index, word)
        return {word: index for index, word in words_by_index.items()}

    def select_words(self, words: Iterable[str]) -> "Vectors":
        """Return a copy with only the in-vocabulary `words`, spelled as they are given."""
        indices = self.get_indices(words)
        word_to_index = {_normalize_unicode(word): index for index, word in enumerate(indices)}
        matrix = self.matrix[list(indices.values())]
        return Vectors(self.name, list(indices), matrix, word_to_index, is_uncased=self.is_uncased)

    def map_vectors(
        self, transform: Callable[[np.ndarray], np.ndarray], frozen_indices: np.ndarray | None = None
    ) -> "Vectors":
        """Return a renormalized copy with `transform` applied to each block of rows, except for `frozen_indices`."""
        matrix = np.empty_like(self.matrix)
        for block in iterate_blocks(matrix):
            normalize_vectors(transform(self.matrix[block]), out=matrix[block])
        for indices in (list(self.zero_indices), [] if frozen_indices is None else frozen_indices):
            matrix[indices] = self.matrix[indices]
        return replace(self, matrix=matrix)


def _normalize_unicode(word: str) -> str:
    return unicodedata.normalize("NFC", word)


def iterate_blocks(matrix: np.ndarray) -> Iterator[slice]:
    """Yield row slices that cover `matrix` in cache-sized blocks."""
    block_size = max(_ELEMENTS_PER_BLOCK // matrix.shape[1], 1)
    return (slice(start, min(start + block_size, len(matrix))) for start in range(0, len(matrix), block_size))


def normalize_vectors(vectors: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """L2-normalize along the last axis. Zero vectors stay zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.multiply(vectors, (1 / np.maximum(norms, _MIN_NORM))[..., None], out=out)


def find_nearest_neighbors(
    queries: np.ndarray, candidates: np.ndarray, k: int, excluded_indices: np.ndarray
) -> np.ndarray:
    """Run an exact top-k search by dot product, in batches of bounded memory.

    Args:
        queries: `[query_count, embedding_dim]`.
        candidates: `[candidate_count, embedding_dim]`.
        k: The number of neighbors.
        excluded_indices: `[query_count, n]` candidates that each query must not return, padded with -1.

    Returns:
        `[query_count, k]` indices into `candidates`, nearest first.
    """
    batches = (slice(start, start + _QUERY_BATCH_SIZE) for start in range(0, len(queries), _QUERY_BATCH_SIZE))
    return np.concatenate([_search_batch(queries[batch], candidates, k, excluded_indices[batch]) for batch in batches])


def _search_batch(queries: np.ndarray, candidates: np.ndarray, k: int, excluded_indices: np.ndarray) -> np.ndarray:
    top_indices, top_distances = [], []
    for start in range(0, len(candidates), _CANDIDATE_BATCH_SIZE):
        distances = -queries @ candidates[start : start + _CANDIDATE_BATCH_SIZE].T
        rows, columns = np.nonzero((excluded_indices >= start) & (excluded_indices < start + distances.shape[1]))
        distances[rows, excluded_indices[rows, columns] - start] = np.inf
        count = min(k, distances.shape[1])
        indices = distances.argmin(axis=1)[:, None] if count == 1 else distances.argpartition(count - 1)[:, :count]
        top_indices.append(indices + start)
        top_distances.append(np.take_along_axis(distances, indices, axis=1))
    order = np.hstack(top_distances).argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(np.hstack(top_indices), order, axis=1)


def find_self_indices(query_indices: np.ndarray, sorted_candidate_indices: np.ndarray) -> np.ndarray:
    """[query_count, 1]: each query's position among the candidates, or -1, for use as `excluded_indices`."""
    positions = sorted_candidate_indices.searchsorted(query_indices).clip(max=len(sorted_candidate_indices) - 1)
    return np.where(sorted_candidate_indices[positions] == query_indices, positions, -1)[:, None]


def compute_neighbor_fractions(
    matrix: np.ndarray, query_indices: np.ndarray, labels: np.ndarray, max_k: int
) -> np.ndarray:
    """[query_count, max_k]: the fraction of true `labels` among a row's k nearest other rows, for k = 1 to `max_k`."""
    neighbor_indices = find_nearest_neighbors(matrix[query_indices], matrix, max_k, query_indices[:, None])
    return labels[neighbor_indices].cumsum(axis=1) / np.arange(1, max_k + 1)
