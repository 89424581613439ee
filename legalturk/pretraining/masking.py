"""Token-level masking (the paper's Table 1), and the random numbers that drive every masking rule."""

from collections.abc import Sequence

import numpy as np
from transformers import PreTrainedTokenizerFast

from legalturk.corpus.tokens import compute_position_ids
from legalturk.errors import UserError
from legalturk.models.batch import IGNORE_INDEX
from legalturk.pretraining.objectives import Objective

GOLDEN_RATIO_64 = np.uint64(0x9E3779B97F4A7C15)  # an odd multiplier for 64-bit hashing
_POSITION_BITS = 24


class TokenMasking:
    """Selects tokens independently, then masks, replaces or keeps each selected token.

    This is also the base class of masking rules. A subclass overrides `supports` and `mask_tokens`, and is listed in
    `MASKING_RULES` in `collators.py`. All arrays are flat: the sequences of a batch are concatenated without padding.

    Args:
        objective: The selection rate and the fraction of each action.
        tokenizer: The source of the mask token, the special tokens and the vocabulary.
        keywords: The token ids of each keyword. Only an objective with `replace_with="keywords"` reads them.
    """

    def __init__(
        self, objective: Objective, tokenizer: PreTrainedTokenizerFast, keywords: Sequence[Sequence[int]] = ()
    ) -> None:
        self.objective = objective
        self.mask_token_id = tokenizer.mask_token_id
        self.is_special = np.isin(np.arange(len(tokenizer)), tokenizer.all_special_ids)  # [vocab_size]
        if not objective.uses_keywords:
            self.replacement_ids = np.flatnonzero(~self.is_special)
        elif subword_ids := next((token_ids for token_ids in keywords if len(token_ids) > 1), None):
            raise UserError(
                f"The keyword {tokenizer.decode(list(subword_ids))!r} has {len(subword_ids)} tokens, but "
                f"objective={objective.name} replaces single tokens. Use an objective with whole_words=True, "
                "or compute the keywords with this tokenizer and whole_words=False."
            )
        else:
            self.replacement_ids = np.unique(np.array(keywords, np.int64))
        if len(self.replacement_ids) < 2:
            raise UserError(
                f"objective.replace_with={objective.replace_with} needs at least 2 single-token replacements, "
                f"but there are {len(self.replacement_ids)}."
            )

    @classmethod
    def supports(cls, objective: Objective) -> bool:
        """Whether this rule implements `objective`."""
        return not objective.whole_words

    def mask_tokens(self, input_ids: np.ndarray, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the corrupted `input_ids` and the labels, given three random numbers per token: [3, tokens]."""
        selection_uniforms, action_uniforms, replacement_uniforms = uniforms
        is_selected = (selection_uniforms < self.objective.rate) & ~self.is_special[input_ids]
        is_masked = is_selected & (action_uniforms < self.objective.masked)
        is_replaced = is_selected & ~is_masked & (action_uniforms < self.objective.masked + self.objective.replaced)

        indices = (replacement_uniforms[is_replaced] * len(self.replacement_ids)).astype(np.int64)
        indices += self.replacement_ids[indices] == input_ids[is_replaced]  # a token never replaces itself
        corrupted_ids = np.where(is_masked, self.mask_token_id, input_ids)
        corrupted_ids[is_replaced] = self.replacement_ids.take(indices, mode="wrap")
        return corrupted_ids, np.where(is_selected, input_ids, IGNORE_INDEX)

    def count_actions(self, input_ids: np.ndarray, corrupted_ids: np.ndarray, labels: np.ndarray) -> dict[str, int]:
        """Count the tokens per action in the output of `mask_tokens`. Checkpoints store these keys."""
        is_selected, is_changed = labels != IGNORE_INDEX, self.is_changed(input_ids, corrupted_ids)
        token_masks = {
            "candidates": ~self.is_special[input_ids],
            "selected": is_selected,
            "masked": corrupted_ids == self.mask_token_id,
            "replaced": is_changed & (corrupted_ids != self.mask_token_id),
            "unchanged": is_selected & ~is_changed,
        }
        return {name: int(np.count_nonzero(token_mask)) for name, token_mask in token_masks.items()}

    def is_changed(self, input_ids: np.ndarray, corrupted_ids: np.ndarray) -> np.ndarray:
        return corrupted_ids != input_ids


def generate_uniforms(entropy: Sequence[int], sequence_indices: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return three random numbers in [0, 1) per token: [3, tokens].

    Each is a hash of `entropy`, the sequence's index and the token's position, so it is independent of the batch.
    """
    states = np.random.SeedSequence(entropy).generate_state(3, np.uint64)[:, None]
    sequence_counters = np.repeat(sequence_indices.astype(np.int64) << _POSITION_BITS, lengths)
    counters = (sequence_counters + compute_position_ids(lengths)).astype(np.uint64)
    # SplitMix64 (Steele, Lea and Flood, 2014), used as a counter-based generator.
    bits = states + counters * GOLDEN_RATIO_64
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> 11) / 2**53
