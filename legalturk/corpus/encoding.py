"""Tokenizes and counts the text of a corpus.

A word occurs about twenty times in a corpus on average, so both operate on the unique words where possible.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from legalturk.corpus.tokens import TokenizedDocuments, lengths_to_offsets

_MAX_CACHED_WORDS = 1_000_000
_SENTENCE_BATCH_SIZE = 20_000
_WORD_BATCH_SIZE = 200
_PER_CHARACTER_NORMALIZERS = {"BertNormalizer", "NFC", "NFD", "Lowercase", "StripAccents"}


@dataclass(frozen=True)
class DictionaryEncodedWords:
    """The words of cleaned texts, which have one sentence per line and single spaces between words."""

    unique_words: pa.Array
    word_ids: pa.Array  # the index of each word in `unique_words`
    sentence_offsets: np.ndarray  # into `word_ids`
    document_offsets: np.ndarray  # into the sentences

    @classmethod
    def from_texts(cls, texts: pa.Array) -> Self:
        sentences = pc.split_pattern(pc.replace_substring(texts, "\n\n", "\n"), "\n")
        words = pc.split_pattern(sentences.flatten(), " ")
        encoded = words.flatten().dictionary_encode()
        return cls(encoded.dictionary, encoded.indices, words.offsets.to_numpy(), sentences.offsets.to_numpy())


def compute_text_statistics(batches: Iterable[pa.Array]) -> dict[str, int]:
    """Count the bytes, documents, sentences, words and unique words. Words are separated by spaces."""
    counts = dict.fromkeys(["bytes", "documents", "sentences", "words"], 0)
    unique_words, unmerged = pa.array([], pa.large_string()), []
    for texts in batches:
        words = DictionaryEncodedWords.from_texts(texts)
        counts["bytes"] += pc.sum(pc.binary_length(texts)).as_py()
        counts["documents"] += len(texts)
        counts["sentences"] += len(words.sentence_offsets) - 1
        counts["words"] += len(words.word_ids)
        unmerged.append(words.unique_words.cast(pa.large_string()))
        # The threshold grows with the vocabulary, which keeps the total time linear.
        if sum(map(len, unmerged)) > max(len(unique_words), 10**6):
            unique_words, unmerged = pa.chunked_array([unique_words, *unmerged]).unique(), []
    return {**counts, "unique_words": len(pa.chunked_array([unique_words, *unmerged]).unique())}


class CorpusEncoder:
    """Tokenizes cleaned texts. If the tokenizer encodes words independently, as BERT's does, words are cached.

    Args:
        tokenizer_json: The content of a `tokenizer.json`.
    """

    def __init__(self, tokenizer_json: str) -> None:
        self._backend = Tokenizer.from_str(tokenizer_json)
        self._backend.encode_special_tokens = True  # "[SEP]" in a document is ordinary text
        self.uses_word_cache = _has_independent_words(json.loads(tokenizer_json))
        self._clear_cache()

    def encode(self, texts: pa.Array) -> TokenizedDocuments:
        """Tokenize `texts` without special tokens. Sentences and documents that have no token are dropped."""
        if self.uses_word_cache:
            words = DictionaryEncodedWords.from_texts(texts)
            token_ids = self._lookup_words(words.unique_words.to_pylist()).take(words.word_ids)
            sentence_offsets = token_ids.offsets.to_numpy()[words.sentence_offsets]
            first_sentence_indices = words.document_offsets
        else:
            documents = [text.split("\n") for text in texts.to_pylist()]
            token_ids = self._encode_sentences(list(chain.from_iterable(documents)))
            sentence_offsets = token_ids.offsets.to_numpy()
            first_sentence_indices = lengths_to_offsets(list(map(len, documents)))
        document_offsets = sentence_offsets[first_sentence_indices]
        return TokenizedDocuments(
            token_ids.flatten().to_numpy(), np.unique(sentence_offsets), np.unique(document_offsets)
        )

    def count_tokens(self, batches: Iterable[pa.Array]) -> dict[str, int]:
        """Count the tokens and the unique tokens in `batches` of texts."""
        vocab_size = self._backend.get_vocab_size()
        batch_counts = (np.bincount(self.encode(texts).tokens, minlength=vocab_size) for texts in batches)
        counts = sum(batch_counts, np.zeros(vocab_size, int))
        return {"tokens": int(counts.sum()), "unique_tokens": int(np.count_nonzero(counts))}

    def _clear_cache(self) -> None:
        self._cache_indices: dict[str, int] = {}  # of each word in `_cached_token_ids`
        self._cached_token_ids = pa.array([], pa.list_(pa.int32()))

    def _lookup_words(self, words: list[str]) -> pa.ListArray:
        """Return the token ids of each of the unique `words`, and encode those that are not cached."""
        if len(self._cache_indices) > _MAX_CACHED_WORDS:
            self._clear_cache()
        if new_words := [word for word in words if word not in self._cache_indices]:
            start = len(self._cached_token_ids)
            self._cache_indices.update(zip(new_words, range(start, start + len(new_words)), strict=True))
            self._cached_token_ids = pa.concat_arrays([self._cached_token_ids, self._encode_words(new_words)])
        indices = np.fromiter(map(self._cache_indices.__getitem__, words), np.int64, len(words))
        return self._cached_token_ids.take(indices)

    def _encode_words(self, words: list[str]) -> pa.ListArray:
        """Words are joined, since the normalizer's cost is mostly per call. Character offsets map tokens to words."""
        batches = [words[start : start + _WORD_BATCH_SIZE] for start in range(0, len(words), _WORD_BATCH_SIZE)]
        encodings = self._backend.encode_batch(list(map(" ".join, batches)), add_special_tokens=False)
        token_ids, token_counts = [], []
        for batch, encoding in zip(batches, encodings, strict=True):
            token_starts = np.fromiter(map(itemgetter(0), encoding.offsets), np.int64, len(encoding))
            word_starts = lengths_to_offsets([len(word) + 1 for word in batch])
            token_counts.append(np.diff(token_starts.searchsorted(word_starts)))
            token_ids.append(np.array(encoding.ids, np.int32))
        return pa.ListArray.from_arrays(lengths_to_offsets(np.concatenate(token_counts)), np.concatenate(token_ids))

    def _encode_sentences(self, sentences: Sequence[str]) -> pa.ListArray:
        token_ids = (
            encoding.ids
            for start in range(0, len(sentences), _SENTENCE_BATCH_SIZE)
            for encoding in self._backend.encode_batch_fast(
                sentences[start : start + _SENTENCE_BATCH_SIZE], add_special_tokens=False
            )
        )
        return pa.array(token_ids, pa.list_(pa.int32()), size=len(sentences))


def _has_independent_words(tokenizer_json: dict[str, Any]) -> bool:
    """Whether the tokens of a word are independent of its context."""
    normalizer = tokenizer_json["normalizer"] or {"normalizers": []}
    steps = normalizer.get("normalizers", [normalizer])
    patterns = [step["pattern"].get("String", " ") for step in steps if step["type"] == "Replace"]
    added_tokens = [token["content"] for token in tokenizer_json["added_tokens"] if not token["special"]]
    return (
        (tokenizer_json["pre_tokenizer"] or {}).get("type") == "BertPreTokenizer"
        and tokenizer_json["model"]["type"] == "WordPiece"
        and all(step["type"] in {*_PER_CHARACTER_NORMALIZERS, "Replace"} for step in steps)
        and not any(" " in text for text in patterns + added_tokens)
    )
