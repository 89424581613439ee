"""The train/validation split of a corpus, and its decontamination.

The split depends on the text alone, so all seeds and objectives share it. Two documents overlap if they are
near-duplicates, or if one is mostly an excerpt of the other. No validation document overlaps a training document.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from legalturk.corpus.deduplication import find_similar_pairs
from legalturk.corpus.store import Corpus

logger = logging.getLogger(__name__)

VALIDATION_FRACTION = 0.01
MAX_VALIDATION_CHARACTERS = 1_000_000
MIN_DOCUMENTS_TO_HOLD_OUT = 20  # a smaller corpus holds out the suffix of each document, for a broader sample
SUFFIX_FRACTION = 0.05
_ALWAYS_ALLOWED_CHARACTERS = 100_000  # of whole documents, even if that far exceeds `VALIDATION_FRACTION`
_CANDIDATE_OVERSAMPLING = 4  # some candidates overlap other documents
_MIN_VALIDATION_DOCUMENTS = 2  # next sentence prediction draws negatives from another document

_SIMILARITY_THRESHOLD = 0.7  # three standard errors of the MinHash estimate below the threshold for duplicates
_EXCERPT_THRESHOLD = 0.7  # the shared fraction of the shorter document
_MAX_SENTENCE_DOCUMENT_FREQUENCY = 10  # a sentence in more validation documents is boilerplate

_NO_TEXTS = pa.array([], pa.string())


@dataclass(frozen=True)
class CorpusSplit:
    """Training and validation texts. If `validation` is None, they are held out from `corpus`."""

    corpus: Corpus
    validation: Corpus | None = None

    def iter_batches(self) -> Iterator[tuple[pa.Array, pa.Array]]:
        """Yield (training texts, validation texts). Either may be empty."""
        if self.validation is not None:
            yield from ((train_texts, _NO_TEXTS) for train_texts, _ in self._partition(self._contaminated_indices))
            yield from ((_NO_TEXTS, texts) for texts in self.validation.iter_batches())
        elif self._held_out_indices:
            yield from self._partition(self._held_out_indices)
        else:
            for texts in self.corpus.iter_batches():
                prefixes, suffixes = zip(*map(self._split_suffix, texts.to_pylist()), strict=True)
                yield pa.array(prefixes, pa.string()), pa.array(filter(None, suffixes), pa.string())

    def _partition(self, selected_indices: list[int]) -> Iterator[tuple[pa.Array, pa.Array]]:
        """Yield each batch of `corpus` as (unselected texts, selected texts)."""
        is_selected, start = np.zeros(len(self.corpus.index.character_counts), bool), 0
        is_selected[selected_indices] = True
        for texts in self.corpus.iter_batches():
            batch_mask = is_selected[start : start + len(texts)]
            yield texts.filter(~batch_mask), texts.filter(batch_mask)
            start += len(texts)

    @cached_property
    def _contaminated_indices(self) -> list[int]:
        """The documents of `corpus` that overlap a document of `validation`."""
        assert self.validation is not None
        pairs = _find_overlaps(list(self.validation), self.validation.index.signatures, self.corpus)
        if indices := sorted({document_index for _, document_index in pairs}):
            logger.warning(
                f"Excluded {len(indices):,} documents from training, since data.validation has near-duplicates or "
                "excerpts of them."
            )
        return indices

    @cached_property
    def _held_out_indices(self) -> list[int]:
        """Validation documents that overlap no other document. Empty if they would be too few or too large."""
        index = self.corpus.index
        lengths = index.character_counts
        if len(lengths) < MIN_DOCUMENTS_TO_HOLD_OUT:
            return []
        budget = min(VALIDATION_FRACTION * lengths.sum(), MAX_VALIDATION_CHARACTERS)
        hash_order = np.argsort(index.digests, kind="stable")
        # A single long document must not dominate the validation loss.
        hash_order = hash_order[lengths[hash_order] <= max(budget / 4, np.median(lengths))]
        candidates = _take_until_budget(
            hash_order, lengths, _CANDIDATE_OVERSAMPLING * budget, _CANDIDATE_OVERSAMPLING * _MIN_VALIDATION_DOCUMENTS
        )

        sorted_candidates = sorted(candidates)
        texts = [text for _, selected in self._partition(sorted_candidates) for text in selected.to_pylist()]
        overlapping = [
            sorted_candidates[query_index]
            for query_index, document_index in _find_overlaps(texts, index.signatures[sorted_candidates], self.corpus)
            if sorted_candidates[query_index] != document_index
        ]
        eligible = np.array(candidates)[~np.isin(candidates, overlapping)]
        selected = _take_until_budget(eligible, lengths, budget, _MIN_VALIDATION_DOCUMENTS)
        max_characters = max(2 * budget, _ALWAYS_ALLOWED_CHARACTERS)
        is_usable = len(selected) >= _MIN_VALIDATION_DOCUMENTS and lengths[selected].sum() <= max_characters
        return selected if is_usable else []

    def _split_suffix(self, text: str) -> tuple[str, str]:
        """Split `text` into a training prefix and a validation suffix, at a sentence boundary if it has one."""
        document_count = len(self.corpus.index.character_counts)
        target_length = int(min(SUFFIX_FRACTION * len(text), MAX_VALIDATION_CHARACTERS / document_count))
        split_position, sentence_count = len(text), 0
        while len(text) - split_position < target_length or sentence_count < 2:  # a sentence pair needs two
            if (boundary := text.rfind("\n", len(text) // 2, split_position - 1)) < 0:
                break
            split_position, sentence_count = boundary, sentence_count + 1
        if not sentence_count and (space_position := text.rfind(" ", 0, len(text) - target_length)) > 0:
            split_position = space_position
        return text[:split_position].strip(), text[split_position:].strip()


def _take_until_budget(indices: np.ndarray, lengths: np.ndarray, character_budget: float, min_count: int) -> list[int]:
    """Return the shortest prefix of `indices` whose lengths reach `character_budget`, and at least `min_count`."""
    count = int(np.searchsorted(np.cumsum(lengths[indices]), character_budget)) + 1
    return indices[: max(count, min_count)].tolist()


def _find_overlaps(queries: Sequence[str], query_signatures: np.ndarray, corpus: Corpus) -> set[tuple[int, int]]:
    """Return the (index in `queries`, index in `corpus`) pairs of overlapping documents."""
    pairs = find_similar_pairs(np.concatenate([query_signatures, corpus.index.signatures]), _SIMILARITY_THRESHOLD)
    pairs = pairs[(pairs[:, 0] < len(queries)) & (pairs[:, 1] >= len(queries))]
    near_duplicates = {(query_index, row_index - len(queries)) for query_index, row_index in pairs.tolist()}
    return near_duplicates | set(_find_excerpts(queries, corpus))


def _find_excerpts(queries: Sequence[str], corpus: Corpus) -> Iterator[tuple[int, int]]:
    inverted_index = defaultdict(set)
    for query_index, text in enumerate(queries):
        for sentence in filter(None, text.split("\n")):
            inverted_index[sentence].add(query_index)
    rare_sentences = [
        sentence for sentence, postings in inverted_index.items() if len(postings) <= _MAX_SENTENCE_DOCUMENT_FREQUENCY
    ]
    value_set, batch_start = pa.array(rare_sentences, pa.string()), 0
    for batch in corpus.iter_batches():
        lines = pc.split_pattern(batch, "\n")
        sentence_indices = pc.index_in(lines.flatten(), value_set)
        row_indices = pc.list_parent_indices(lines).filter(sentence_indices.is_valid())
        matches = set(zip(row_indices.to_pylist(), sentence_indices.drop_null().to_pylist(), strict=True))
        shared_lengths = Counter[tuple[int, int]]()
        for row_index, sentence_index in matches:
            sentence = rare_sentences[sentence_index]
            for query_index in inverted_index[sentence]:
                shared_lengths[query_index, batch_start + row_index] += len(sentence) + 1
        for (query_index, document_index), shared_length in shared_lengths.items():
            shorter_length = min(len(queries[query_index]), corpus.index.character_counts[document_index])
            if shared_length >= _EXCERPT_THRESHOLD * shorter_length:
                yield query_index, document_index
        batch_start += len(batch)
