"""Near-duplicate detection by MinHash and locality-sensitive hashing (LSH) over five-word shingles.

Case, digits and punctuation are ignored. Signatures are stored in the corpus and compared across machines and
releases, so they must not depend on the version of a library.
"""

import hashlib
import zlib
from collections.abc import Iterator

import numpy as np

from legalturk.text.languages import TURKISH

SIGNATURE_BYTES = 128
DUPLICATE_THRESHOLD = 0.8  # Jaccard similarity

_SHINGLE_WORDS = 5
_SHINGLE_CHUNK_SIZE = 1024
_BAND_BYTES = 8  # two documents are compared only if a whole band is equal
_MAX_BUCKET_COMPARISONS = 16  # per document; without a limit, a frequent template takes quadratic time
_PAIR_CHUNK_SIZE = 100_000
_HASH_MULTIPLIERS = np.frombuffer(hashlib.shake_128(b"legalturk").digest(4 * SIGNATURE_BYTES), "<u4") | 1

_FOLDED_CHARACTERS = [TURKISH.lower(bytes([byte]).decode("cp1254", "replace")).replace("ı", "i") for byte in range(256)]
_CASE_FOLDING_TABLE = b"".join(
    character.encode("cp1254", "replace") if character.isalpha() else b" " for character in _FOLDED_CHARACTERS
)


def compute_signature(text: str) -> bytes:
    """Return the MinHash signature of `text`: the low byte of each of 128 minimum hashes."""
    words = text.encode("cp1254", "namereplace").translate(_CASE_FOLDING_TABLE).split() or [text.encode()]
    word_hashes = np.fromiter(map(zlib.crc32, words), np.uint64, len(words))
    shingle_count = max(len(words) - _SHINGLE_WORDS + 1, 1)
    rolling_hashes = np.zeros(shingle_count, np.uint64)
    for offset in range(min(_SHINGLE_WORDS, len(words))):
        rolling_hashes += word_hashes[offset : offset + shingle_count]
        rolling_hashes *= np.uint64(0x9E3779B97F4A7C15)
    shingle_hashes = (rolling_hashes >> np.uint64(32)).astype(np.uint32)
    chunk_minima = [
        (shingle_hashes[start : start + _SHINGLE_CHUNK_SIZE, None] * _HASH_MULTIPLIERS).min(axis=0)
        for start in range(0, shingle_count, _SHINGLE_CHUNK_SIZE)
    ]
    return np.minimum.reduce(chunk_minima).astype(np.uint8).tobytes()


def find_similar_pairs(signatures: np.ndarray, threshold: float) -> np.ndarray:
    """Return the index pairs of `signatures` [documents, 128] whose estimated similarity reaches `threshold`.

    The result has the shape [pairs, 2]. Each row is (lower index, higher index), sorted by the higher index.
    """
    pair_codes = np.empty(0, np.int64)
    for band in _iter_bands(signatures):
        pair_codes = np.unique(np.concatenate([pair_codes, *_find_band_pairs(signatures, band, threshold)]))
    return np.stack([pair_codes % len(signatures), pair_codes // len(signatures)], axis=1)


def find_representatives(character_counts: np.ndarray, digests: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """Return, for each document, the index of the document that is kept in its place, which may be its own.

    The representative of a cluster of duplicates is its longest document, or the first of the longest.
    """
    nonempty_indices = np.flatnonzero(character_counts)
    _, first_indices, inverse = np.unique(digests[nonempty_indices], return_index=True, return_inverse=True)
    unique_indices = nonempty_indices[first_indices]
    longest_first = unique_indices[np.lexsort((unique_indices, -character_counts[unique_indices]))]
    representatives = np.arange(len(character_counts))
    representatives[longest_first] = longest_first[_cluster_signatures(signatures[longest_first])]
    representatives[nonempty_indices] = representatives[unique_indices[inverse]]
    return representatives


def _cluster_signatures(signatures: np.ndarray) -> np.ndarray:
    """Map each index to the lowest index of its cluster of near-duplicates."""
    representatives = np.arange(len(signatures))
    kept_indices = representatives.copy()
    # Each iteration finds the pairs that `_MAX_BUCKET_COMPARISONS` hid from the previous one.
    while len(pairs := find_similar_pairs(signatures[kept_indices], DUPLICATE_THRESHOLD)):
        for lower, higher in kept_indices[pairs].tolist():
            if representatives[lower] == lower and representatives[higher] == higher:
                representatives[higher] = lower
        kept_indices = kept_indices[representatives[kept_indices] == kept_indices]
    while (representatives[representatives] != representatives).any():
        representatives = representatives[representatives]
    return representatives


def _iter_bands(signatures: np.ndarray) -> Iterator[np.ndarray]:
    """Yield 16 contiguous and 16 strided bands. A pair with similarity 0.8 shares one with probability 0.997."""
    band_count = SIGNATURE_BYTES // _BAND_BYTES
    for index in range(band_count):
        for columns in (slice(index * _BAND_BYTES, (index + 1) * _BAND_BYTES), slice(index, None, band_count)):
            yield np.ascontiguousarray(signatures[:, columns]).view(np.uint64).ravel()


def _find_band_pairs(signatures: np.ndarray, band: np.ndarray, threshold: float) -> Iterator[np.ndarray]:
    """Yield the similar pairs within the buckets of `band`, encoded as `higher * len(band) + lower`."""
    order = np.argsort(band, kind="stable")
    bucket_starts = np.searchsorted(band[order], band[order])
    positions = np.arange(len(band))
    for rank in range(_MAX_BUCKET_COMPARISONS):
        positions = positions[positions > bucket_starts[positions] + rank]
        for start in range(0, len(positions), _PAIR_CHUNK_SIZE):
            chunk = positions[start : start + _PAIR_CHUNK_SIZE]
            lower, higher = order[bucket_starts[chunk] + rank], order[chunk]
            is_similar = (signatures[lower] == signatures[higher]).mean(axis=1) >= threshold
            yield (higher * len(band) + lower)[is_similar]
