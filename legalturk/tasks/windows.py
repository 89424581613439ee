"""Tokenization, and overlapping windows for texts that are longer than a model's maximum length."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, chain
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from tokenizers import Encoding, Tokenizer

from legalturk.corpus.tokens import compute_position_ids, lengths_to_offsets
from legalturk.text.segmentation import find_word_spans

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_TOKENIZER_BATCH_SIZE = 2000  # texts
_MAX_OVERLAP = 128  # tokens
_SPECIAL_TOKEN_COUNT = 2  # [CLS] and [SEP]
# Some tokenizers have tokens for line breaks, so line wrapping would change the result. Lone surrogates raise an error.
_REPLACED_BY_SPACE = re.compile(r"[^\S ]|[\ud800-\udfff]")


@dataclass(frozen=True)
class EncodedTexts:
    """The concatenated tokens of several texts. Only `TextEncoder.encode_words` fills the fields about words."""

    input_ids: np.ndarray  # [tokens], without special tokens
    text_offsets: np.ndarray  # [texts + 1], into `input_ids`
    # [words], into `input_ids`. Words that share their first token count as one word.
    word_start_indices: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # [words, 2], the start and end of each word in its text.
    character_spans: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))

    @property
    def word_offsets(self) -> np.ndarray:
        """[texts + 1], offsets into the words."""
        return self.word_start_indices.searchsorted(self.text_offsets)


class TextEncoder:
    """A tokenizer without truncation or padding. It needs only `tokenizers`, so ONNX prediction can use it."""

    def __init__(self, tokenizer_json: str, cls_token: str, sep_token: str) -> None:
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a document is ordinary text
        self.cls_token_id = self._tokenizer.token_to_id(cls_token)
        self.sep_token_id = self._tokenizer.token_to_id(sep_token)

    @classmethod
    def from_tokenizer(cls, tokenizer: "PreTrainedTokenizerFast") -> Self:
        return cls(tokenizer.backend_tokenizer.to_str(), tokenizer.cls_token, tokenizer.sep_token)

    def encode_texts(self, texts: Sequence[str]) -> EncodedTexts:
        input_ids, lengths = [np.empty(0, np.int32)], list[int]()
        for batch in _iter_text_batches(texts):
            encodings = self._tokenizer.encode_batch_fast(batch, add_special_tokens=False)
            input_ids.append(_concatenate_ids(encodings))
            lengths += map(len, encodings)
        return EncodedTexts(np.concatenate(input_ids), lengths_to_offsets(lengths))

    def encode_words(self, texts: Sequence[str]) -> EncodedTexts:
        """Like `encode_texts`, and also locate each word and its first token."""
        input_ids, lengths, token_count = [np.empty(0, np.int32)], list[int](), 0
        start_indices, spans = [np.empty(0, np.int64)], [np.empty((0, 2), np.int32)]
        for batch in _iter_text_batches(texts):
            encodings = self._tokenizer.encode_batch(batch, add_special_tokens=False)
            batch_start_indices, batch_spans = _align_words(batch, encodings)
            start_indices.append(batch_start_indices + token_count)
            spans.append(batch_spans)
            input_ids.append(_concatenate_ids(encodings))
            lengths += map(len, encodings)
            token_count += len(input_ids[-1])
        return EncodedTexts(
            np.concatenate(input_ids), lengths_to_offsets(lengths), np.concatenate(start_indices), np.concatenate(spans)
        )


def _iter_text_batches(texts: Sequence[str]) -> Iterator[list[str]]:
    return ([_REPLACED_BY_SPACE.sub(" ", text) for text in batch] for batch in batched(texts, _TOKENIZER_BATCH_SIZE))


def _concatenate_ids(encodings: Sequence[Encoding]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)


def _align_words(texts: Sequence[str], encodings: Sequence[Encoding]) -> tuple[np.ndarray, np.ndarray]:
    """Return `word_start_indices` and `character_spans`. The texts are joined, so that the work is vectorized."""
    text_starts, words = lengths_to_offsets([len(text) + 1 for text in texts])[:-1], find_word_spans(" ".join(texts))
    flat_offsets = chain.from_iterable(chain.from_iterable(encoding.offsets for encoding in encodings))
    token_spans = np.fromiter(flat_offsets, np.int64).reshape(-1, 2)
    token_spans += np.repeat(text_starts, list(map(len, encodings)))[:, None]

    start_indices = np.maximum.accumulate(token_spans[:, 1]).searchsorted(words[:, 0], side="right")
    token_starts = np.append(token_spans[:, 0], np.iinfo(np.int64).max)
    has_token = token_starts[start_indices] < words[:, 1]  # a control character has none
    start_indices, words = start_indices[has_token], words[has_token]

    is_first, is_last = np.diff(start_indices, prepend=-1) > 0, np.diff(start_indices, append=len(token_spans)) > 0
    spans = np.stack([words[is_first, 0], words[is_last, 1]], axis=1)
    spans -= text_starts[text_starts.searchsorted(spans[:, 0], side="right") - 1, None]
    return start_indices[is_first], spans.astype(np.int32)


class WindowBatch(NamedTuple):
    """Concatenated windows, each of the form `[CLS] ... [SEP]`."""

    input_ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [windows]
    output_mask: np.ndarray  # [tokens], the positions whose logits are needed
    target_indices: np.ndarray  # [outputs], the word or text that each of those positions belongs to


class WindowLogits(NamedTuple):
    target_indices: np.ndarray  # [outputs]
    logits: np.ndarray  # [outputs, classes]


type Forward = Callable[[WindowBatch], np.ndarray]  # returns [outputs, classes]


class Windows(ABC):
    """Texts as overlapping windows of at most `max_length` tokens. The windows of one text have equal lengths.

    A subclass defines the targets: the units, such as words or texts, that get one logit vector each.
    """

    def __init__(self, texts: Sequence[str], encoder: TextEncoder, max_length: int) -> None:
        self.max_length, self._encoder = max_length, encoder
        self.encoded = encoded = self._encode(texts)
        text_lengths, capacity = np.diff(encoded.text_offsets), max_length - _SPECIAL_TOKEN_COUNT
        overlap = min(_MAX_OVERLAP, capacity // 4)
        window_counts = np.maximum(-(-(text_lengths - overlap) // (capacity - overlap)), 1)
        content_lengths = -(-(text_lengths + (window_counts - 1) * overlap) // window_counts)

        self.window_offsets = lengths_to_offsets(window_counts)  # [texts + 1], into the windows
        self.text_indices = text_indices = np.repeat(np.arange(len(text_lengths)), window_counts)  # [windows]
        self.lengths = content_lengths[text_indices] + _SPECIAL_TOKEN_COUNT  # [windows]
        last_starts = (text_lengths - content_lengths)[text_indices]
        relative_starts = (
            compute_position_ids(window_counts) * last_starts // np.maximum(window_counts - 1, 1)[text_indices]
        )
        self._starts = encoded.text_offsets[text_indices] + relative_starts  # [windows], into `encoded.input_ids`

    @property
    @abstractmethod
    def target_count(self) -> int: ...

    @abstractmethod
    def _encode(self, texts: Sequence[str]) -> EncodedTexts: ...

    @abstractmethod
    def _select_outputs(self, window_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the number of outputs of each window, and each output's position in its window and target index."""

    @abstractmethod
    def _store_logits(self, merged_logits: np.ndarray, output: WindowLogits) -> None: ...

    @staticmethod
    @abstractmethod
    def create_sample_output_mask(position_ids: np.ndarray) -> np.ndarray:
        """Return a typical `WindowBatch.output_mask`, for the start-up check on random tokens."""

    def collate(self, window_indices: np.ndarray) -> WindowBatch:
        lengths = self.lengths[window_indices]
        offsets, content_lengths = lengths_to_offsets(lengths), lengths - _SPECIAL_TOKEN_COUNT
        input_ids = np.full(offsets[-1], self._encoder.sep_token_id)
        input_ids[offsets[:-1]] = self._encoder.cls_token_id
        content = self.encoded.input_ids[concatenate_ranges(self._starts[window_indices], content_lengths)]
        input_ids[concatenate_ranges(offsets[:-1] + 1, content_lengths)] = content

        output_counts, output_positions, target_indices = self._select_outputs(window_indices)
        output_mask = np.zeros(offsets[-1], bool)
        output_mask[np.repeat(offsets[:-1], output_counts) + output_positions] = True
        return WindowBatch(input_ids, lengths, output_mask, target_indices)

    def batch_by_length(self, token_budget: int) -> list[np.ndarray]:
        """Return the indices of all windows, longest first, in batches of about `token_budget` tokens."""
        order = np.argsort(-self.lengths, kind="stable")
        batch_starts = np.flatnonzero(np.diff(lengths_to_offsets(self.lengths[order])[:-1] // token_budget)) + 1
        return np.split(order, batch_starts) if len(order) else []

    def iter_logits(self, forward: Forward, index_batches: Iterable[np.ndarray]) -> Iterator[WindowLogits]:
        return (WindowLogits(batch.target_indices, forward(batch)) for batch in map(self.collate, index_batches))

    def merge_logits(self, outputs: Iterable[WindowLogits], class_count: int) -> np.ndarray:
        """Combine the `outputs` of all windows: [target_count, class_count]."""
        merged_logits = np.full((self.target_count, class_count), -np.inf, np.float32)
        for output in outputs:
            self._store_logits(merged_logits, output)
        return merged_logits


class SequenceWindows(Windows):
    """One target per text. Its logits are the elementwise maximum over its windows."""

    @property
    def target_count(self) -> int:
        return len(self.window_offsets) - 1

    def _encode(self, texts: Sequence[str]) -> EncodedTexts:
        return self._encoder.encode_texts(texts)

    def _select_outputs(self, window_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.ones_like(window_indices), np.zeros_like(window_indices), self.text_indices[window_indices]

    def _store_logits(self, merged_logits: np.ndarray, output: WindowLogits) -> None:
        np.maximum.at(merged_logits, output.target_indices, output.logits)

    @staticmethod
    def create_sample_output_mask(position_ids: np.ndarray) -> np.ndarray:
        return position_ids == 0


class WordWindows(Windows):
    """One target per word. Its logits are those of its first token, in the window where it has the most context."""

    def __init__(self, texts: Sequence[str], encoder: TextEncoder, max_length: int) -> None:
        super().__init__(texts, encoder, max_length)
        previous_ends = np.roll(self._starts + self.lengths - _SPECIAL_TOKEN_COUNT, 1)
        is_merged_cell_copy = np.diff(self.text_indices, prepend=-1) == 0
        # A window takes over from the previous one in the middle of their overlap.
        boundaries = np.where(is_merged_cell_copy, (self._starts + previous_ends) // 2, self._starts)
        boundaries = np.append(boundaries, len(self.encoded.input_ids))
        self._word_offsets = self.encoded.word_start_indices.searchsorted(boundaries)  # [windows + 1]

    @property
    def target_count(self) -> int:
        return len(self.encoded.word_start_indices)

    def _encode(self, texts: Sequence[str]) -> EncodedTexts:
        return self._encoder.encode_words(texts)

    def _select_outputs(self, window_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        word_counts = self._word_offsets[window_indices + 1] - self._word_offsets[window_indices]
        word_indices = concatenate_ranges(self._word_offsets[window_indices], word_counts)
        window_starts = np.repeat(self._starts[window_indices], word_counts)
        return word_counts, self.encoded.word_start_indices[word_indices] - window_starts + 1, word_indices

    def _store_logits(self, merged_logits: np.ndarray, output: WindowLogits) -> None:
        merged_logits[output.target_indices] = output.logits

    @staticmethod
    def create_sample_output_mask(position_ids: np.ndarray) -> np.ndarray:
        return position_ids % 2 == 1


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For starts=[5, 20] and lengths=[2, 3], return [5, 6, 20, 21, 22]."""
    return np.repeat(starts, lengths) + compute_position_ids(lengths)
