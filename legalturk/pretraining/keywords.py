"""TF-IDF keywords: the union of the highest-scoring words of each document."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from legalturk.corpus.tokens import TokenStore, compute_position_ids
from legalturk.errors import UserError
from legalturk.pretraining.data import copy_backend, iter_texts, tokenize_to_store
from legalturk.pretraining.masking import GOLDEN_RATIO_64
from legalturk.pretraining.whole_word_masking import classify_subwords, find_subword_groups, group_keywords_by_length
from legalturk.training.settings import require_at_least

MIN_DOCUMENT_COUNT = 100  # a smaller corpus is scored by passage
PASSAGE_LENGTH = 1000  # tokens


def compute_tfidf_keywords(
    texts: Iterable[Any],
    tokenizer: PreTrainedTokenizerFast,
    *,
    keywords_per_document: int = 10,
    whole_words: bool = False,
    text_field: str = "text",
) -> list[str]:
    """Compute the keywords that the TF-IDF objectives use as replacement tokens.

    A word's score in a document is its count times ln((document count + 1) / document frequency). The result is the
    union of each document's best words. Numbers, punctuation and special tokens are excluded. With fewer than 100
    documents, passages of about 1,000 tokens count as documents; otherwise stop words would score highest.

    The texts are used as they are, so pass the training split only, with personal data already redacted.

    Args:
        texts: The documents: any iterable of strings or dicts, a `Dataset` or its column, a DataFrame or a Series.
        tokenizer: A fast tokenizer. Use the same one for the collator.
        keywords_per_document: How many words each document contributes.
        whole_words: Whether to score words of any number of subwords, for the `wwm_*` objectives. This needs a
            WordPiece tokenizer. By default, only tokens that start a word are scored.
        text_field: The column that holds the text, if `texts` has columns.

    Returns:
        The distinct keywords, ordered by their number of tokens and then by token id.

    Example:
        >>> keywords = compute_tfidf_keywords(dataset["text"], tokenizer)
        >>> collator = DataCollatorForPretraining(tokenizer, objective="mlm_tfidf20", keywords=keywords)
    """
    require_at_least("keywords_per_document", keywords_per_document, 1)
    with tokenize_to_store(iter_texts(texts, text_field), tokenizer) as store:
        return decode_keywords(compute_keyword_ids(store, tokenizer, keywords_per_document, whole_words), tokenizer)


def compute_keyword_ids(
    store: TokenStore, tokenizer: PreTrainedTokenizerFast, keywords_per_document: int, whole_words: bool
) -> list[list[int]]:
    """Return the token ids of each keyword of a tokenized corpus."""
    if whole_words:
        return _compute_whole_word_keyword_ids(store, tokenizer, keywords_per_document)
    token_ids = select_top_terms(lambda: iter_passages(store), find_word_tokens(tokenizer), keywords_per_document)
    return token_ids[:, None].tolist()


def decode_keywords(keyword_ids: Iterable[Sequence[int]], tokenizer: PreTrainedTokenizerFast) -> list[str]:
    keyword_tokens = (tokenizer.convert_ids_to_tokens(list(token_ids)) for token_ids in keyword_ids)
    return [tokenizer.convert_tokens_to_string(list(tokens)).strip() for tokens in keyword_tokens]


def encode_keywords(keywords: Iterable[str | Sequence[int]], tokenizer: PreTrainedTokenizerFast) -> list[list[int]]:
    """Return the token ids of each keyword, which is a string or already a sequence of token ids."""
    if isinstance(keywords, str):
        raise UserError(f"keywords={keywords!r} is a string. Pass a list of words.")
    if hasattr(type(keywords), "columns") or hasattr(type(keywords), "column_names"):
        raise UserError(f"keywords is a {type(keywords).__name__}. Pass a list of words, or one column of words.")
    keywords, special_ids, keyword_ids = list(keywords), set(tokenizer.all_special_ids), []
    words = [keyword for keyword in keywords if isinstance(keyword, str)]
    encoded_words = iter(_encode_words(words, copy_backend(tokenizer)) if words else [])
    for keyword in keywords:
        token_ids = next(encoded_words) if isinstance(keyword, str) else list(keyword)
        if not token_ids or not special_ids.isdisjoint(token_ids):
            raise UserError(
                f"The keyword {keyword!r} is tokenized as {tokenizer.convert_ids_to_tokens(token_ids)}. "
                "A keyword needs at least one token, and no unknown or other special token."
            )
        keyword_ids.append(token_ids)
    return keyword_ids


def select_top_terms(
    iter_documents: Callable[[], Iterable[np.ndarray]], is_candidate: np.ndarray, top_k: int
) -> np.ndarray:
    """Return the sorted union of each document's `top_k` terms by TF-IDF. A term is an index into `is_candidate`."""
    document_frequency, document_count = np.zeros(len(is_candidate), np.int64), 0
    for terms in iter_documents():
        document_frequency[terms] += 1  # NumPy increments a repeated index once
        document_count += 1
    idf = np.log((document_count + 1) / np.maximum(document_frequency, 1))

    is_keyword = np.zeros(len(is_candidate), bool)
    for terms in iter_documents():
        candidates, counts = np.unique(terms[is_candidate[terms]], return_counts=True)
        is_keyword[candidates[np.argsort(-counts * idf[candidates], kind="stable")[:top_k]]] = True
    return np.flatnonzero(is_keyword)


def iter_passages(store: TokenStore) -> Iterator[np.ndarray]:
    """Yield the documents, split into passages if there are too few for document frequencies to exclude stop words."""
    for token_ids in store.iter_documents():
        passage_count = len(token_ids) // PASSAGE_LENGTH if store.num_documents < MIN_DOCUMENT_COUNT else 1
        yield from np.array_split(token_ids, max(passage_count, 1))


def find_word_tokens(tokenizer: PreTrainedTokenizerFast) -> np.ndarray:
    """Return whether each token starts a word and has only letters: [vocab_size]."""
    backend = copy_backend(tokenizer)
    words = [text.strip() for text in backend.decode_batch([[token_id] for token_id in range(len(tokenizer))])]
    encoded_words = _encode_words(words, backend)
    return np.array([word.isalpha() and encoded_words[token_id] == [token_id] for token_id, word in enumerate(words)])


def _encode_words(words: list[str], backend: Tokenizer) -> list[list[int]]:
    """Tokenize each word after a space, which byte-level tokenizers include in the word's first token."""
    encodings = backend.encode_batch_fast([f" {word}" for word in words], add_special_tokens=False)
    return [encoding.ids for encoding in encodings]


def _compute_whole_word_keyword_ids(
    store: TokenStore, tokenizer: PreTrainedTokenizerFast, keywords_per_document: int
) -> list[list[int]]:
    is_continuation, is_alphabetic = classify_subwords(tokenizer)
    words_by_hash: dict[int, np.ndarray] = {}
    for token_ids in iter_passages(store):
        hashes, starts, lengths = _hash_words(token_ids, is_continuation)
        unique_hashes, first_indices = np.unique(hashes, return_index=True)
        for word_hash, index in zip(unique_hashes.tolist(), first_indices.tolist(), strict=True):
            if word_hash not in words_by_hash:
                words_by_hash[word_hash] = token_ids[starts[index] : starts[index] + lengths[index]]
    sorted_hashes = np.sort(np.fromiter(words_by_hash, np.uint64))
    words = [words_by_hash[word_hash] for word_hash in sorted_hashes.tolist()]

    def iter_word_indices() -> Iterator[np.ndarray]:
        for token_ids in iter_passages(store):
            yield sorted_hashes.searchsorted(_hash_words(token_ids, is_continuation)[0])

    is_candidate = np.array([not is_continuation[word[0]] and is_alphabetic[word].all() for word in words])
    indices = select_top_terms(iter_word_indices, is_candidate, keywords_per_document)
    keywords_by_length = group_keywords_by_length([words[index].tolist() for index in indices])
    return [token_ids for group in keywords_by_length.values() for token_ids in group.tolist()]


def _hash_words(token_ids: np.ndarray, is_continuation: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the polynomial hash, the start index and the length of each word."""
    starts, lengths = find_subword_groups(is_continuation[token_ids])
    powers = GOLDEN_RATIO_64 ** compute_position_ids(lengths).astype(np.uint64)
    return np.add.reduceat((token_ids.astype(np.uint64) + np.uint64(1)) * powers, starts), starts, lengths
