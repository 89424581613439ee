"""Whole-word masking: all subwords of a word are selected together and get the same action."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from tokenizers.models import WordPiece
from transformers import PreTrainedTokenizerFast

from legalturk.errors import UserError
from legalturk.pretraining.masking import TokenMasking
from legalturk.pretraining.objectives import Objective


class WholeWordMasking(TokenMasking):
    """A keyword replaces a word with the same number of subwords.

    If there are fewer than two keywords of that length, each subword is replaced by a single-token keyword.
    """

    def __init__(
        self, objective: Objective, tokenizer: PreTrainedTokenizerFast, keywords: Sequence[Sequence[int]] = ()
    ) -> None:
        self.is_continuation, _ = classify_subwords(tokenizer)
        keywords_by_length = group_keywords_by_length(keywords) if objective.uses_keywords else {}
        super().__init__(objective, tokenizer, [token_ids for token_ids in keywords if len(token_ids) == 1])
        self.multi_token_keywords = {length: group for length, group in keywords_by_length.items() if length > 1}

    @classmethod
    def supports(cls, objective: Objective) -> bool:
        return objective.whole_words

    def mask_tokens(self, input_ids: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts, lengths = self._find_words(input_ids)
        # Every subword takes the selection and the action of its word's first subword.
        word_uniforms = np.vstack([uniforms[:2, starts.repeat(lengths)], uniforms[2]])
        corrupted_ids, labels = super().mask_tokens(input_ids, word_uniforms)

        is_replaced = (corrupted_ids[starts] != input_ids[starts]) & (corrupted_ids[starts] != self.mask_token_id)
        for length, keywords in self.multi_token_keywords.items():
            positions = starts[is_replaced & (lengths == length), None] + np.arange(length)
            indices = (uniforms[2, positions[:, 0]] * len(keywords)).astype(np.int64)
            indices += (keywords[indices] == input_ids[positions]).all(axis=1)  # a word never replaces itself
            corrupted_ids[positions] = keywords.take(indices, axis=0, mode="wrap")
        return corrupted_ids, labels

    def is_changed(self, input_ids: np.ndarray, corrupted_ids: np.ndarray) -> np.ndarray:
        """Compare whole words, since a keyword may have subwords in common with the word that it replaces."""
        is_changed = corrupted_ids != input_ids
        starts, lengths = self._find_words(input_ids)
        return np.logical_or.reduceat(is_changed, starts).repeat(lengths) if len(input_ids) else is_changed

    def _find_words(self, input_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A long sentence may be split inside a word, so the token after a special token always starts a word.
        return find_subword_groups(self.is_continuation[input_ids] & ~np.roll(self.is_special[input_ids], 1))


def classify_subwords(tokenizer: PreTrainedTokenizerFast) -> tuple[np.ndarray, np.ndarray]:
    """Return two boolean arrays of shape [vocab_size]: whether a token continues a word, and whether it is letters."""
    model = tokenizer.backend_tokenizer.model
    if not isinstance(model, WordPiece):
        raise UserError(f"whole_words needs a WordPiece tokenizer, but this one is {type(model).__name__}.")
    prefix, tokens = model.continuing_subword_prefix, tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    is_continuation = np.array([token.startswith(prefix) and token != prefix for token in tokens])
    return is_continuation, np.array([token.removeprefix(prefix).isalpha() for token in tokens])


def find_subword_groups(is_continuation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start index and the length of each word, given whether each token continues a word."""
    starts = np.flatnonzero(~is_continuation | (np.arange(len(is_continuation)) == 0))
    return starts, np.diff(starts, append=len(is_continuation))


def group_keywords_by_length(keywords: Sequence[Sequence[int]]) -> dict[int, np.ndarray]:
    """Return the sorted, distinct keywords of each length: [keywords, length].

    A length with one keyword is omitted, since that word would have no replacement but itself.
    """
    sorted_keywords = sorted(sorted(set(map(tuple, keywords))), key=len)
    groups = {length: np.array(list(group)) for length, group in groupby(sorted_keywords, len)}
    return {length: group for length, group in groups.items() if len(group) > 1}
