"""A batch without padding: the tokens of all sequences concatenated, with the offsets of the sequences."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from legalturk.corpus.tokens import compute_position_ids, lengths_to_offsets

IGNORE_INDEX = -100  # the label that cross-entropy skips
_BUCKETS_PER_DOUBLING = 16


class BatchShape(NamedTuple):
    token_count: int
    output_count: int
    sequence_count: int


@dataclass(frozen=True)
class PackedBatch:
    input_ids: Tensor  # [tokens]
    token_type_ids: Tensor  # [tokens]
    position_ids: Tensor  # [tokens], from 0 in each sequence
    cu_seqlens: Tensor  # [sequences + 1], int32 offsets into the tokens
    output_indices: Tensor  # [outputs], the sorted tokens whose output is needed; each sequence has at least one
    cu_seqlens_q: Tensor  # [sequences + 1], int32 offsets into `output_indices`
    token_labels: Tensor  # [outputs]
    sequence_labels: Tensor  # [sequences] or [sequences, classes], predicted from each sequence's first output
    counts: Mapping[str, int]  # "tokens", and the task's loss normalizers and statistics; padding is never counted

    @classmethod
    def pack(
        cls,
        input_ids: np.ndarray,
        token_type_ids: np.ndarray,
        lengths: np.ndarray,
        token_labels: np.ndarray,
        sequence_labels: np.ndarray,
        counts: Mapping[str, int],
        output_mask: np.ndarray | None = None,
    ) -> Self:
        """Build a batch from concatenated sequences.

        Args:
            input_ids: [tokens].
            token_type_ids: [tokens].
            lengths: [sequences], the number of tokens in each.
            token_labels: [tokens]. A token whose label is not `IGNORE_INDEX` is an output token.
            sequence_labels: [sequences]. Where it is not `IGNORE_INDEX`, the first token is an output token.
            counts: See the field of that name. "tokens" is added.
            output_mask: [tokens], true at additional output tokens.
        """
        cu_seqlens = lengths_to_offsets(lengths)
        is_output = token_labels != IGNORE_INDEX
        if output_mask is not None:
            is_output |= output_mask
        output_counts = np.diff(lengths_to_offsets(is_output)[cu_seqlens])
        is_output[cu_seqlens[:-1][(output_counts == 0) | (sequence_labels != IGNORE_INDEX)]] = True
        output_indices = np.flatnonzero(is_output)
        batch = cls(
            input_ids=torch.as_tensor(input_ids, dtype=torch.long),
            token_type_ids=torch.as_tensor(token_type_ids, dtype=torch.long),
            position_ids=torch.as_tensor(compute_position_ids(lengths)),
            cu_seqlens=torch.as_tensor(cu_seqlens, dtype=torch.int32),
            output_indices=torch.as_tensor(output_indices),
            cu_seqlens_q=torch.as_tensor(output_indices.searchsorted(cu_seqlens), dtype=torch.int32),
            token_labels=torch.as_tensor(token_labels[output_indices], dtype=torch.long),
            sequence_labels=torch.as_tensor(sequence_labels, dtype=torch.long),
            counts={**counts, "tokens": len(input_ids)},
        )
        # A rank without examples in a step must still take part in the gradient all-reduce.
        return batch if len(lengths) else batch._pad_to_shape(BatchShape(1, 1, 1), max_length=1)

    @property
    def shape(self) -> BatchShape:
        return BatchShape(len(self.input_ids), len(self.output_indices), len(self.sequence_labels))

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device) -> Self:
        return self._map_tensors(lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))

    def pin_memory(self) -> Self:
        return self._map_tensors(Tensor.pin_memory)

    def pad_to_fixed_shape(self, max_tokens: int, max_length: int) -> Self:
        """Pad to one of a few shapes, so that CUDA graphs can be reused."""
        (token_count, output_count, sequence_count), capacity = self.shape, max_tokens
        while capacity * 4 // 5 >= max(token_count, 256):
            capacity = capacity * 4 // 5
        # Coarse, since each shape costs a capture, and only the last layer and the heads run on the output tokens.
        output_multiple = max(min(_round_up(capacity // 2, 64), 256), _round_up(capacity // 64, 64), 64)
        # Each padding sequence needs a token and an output token.
        max_padding_sequences = math.ceil((capacity + output_multiple) / (max_length - 1)) + 1
        padded_tokens = _round_up(capacity + max_padding_sequences, 64)
        expected_outputs = math.ceil(output_count * capacity / token_count)
        padded_outputs = _round_up(expected_outputs + max_padding_sequences, output_multiple)
        padding_sequences = math.ceil(max(padded_tokens - token_count, padded_outputs - output_count) / max_length)
        padded_sequences = max(32, 2 ** math.ceil(math.log2(sequence_count + padding_sequences)))
        return self._pad_to_shape(BatchShape(padded_tokens, padded_outputs, padded_sequences), max_length)

    def pad_to_bucket(self) -> Self:
        """Under bf16 autocast on CPU, pad slightly so that shapes repeat: oneDNN generates kernels for each shape."""
        token_count, output_count, sequence_count = self.shape
        is_bf16 = torch.is_autocast_enabled("cpu") and self.input_ids.device.type == "cpu"
        if not is_bf16 or all(count == round_up_to_bucket(count) for count in (token_count, output_count)):
            return self
        padded_tokens, padded_outputs = round_up_to_bucket(token_count + 1), round_up_to_bucket(output_count + 1)
        shape = BatchShape(padded_tokens, padded_outputs, sequence_count + 1)
        return self._pad_to_shape(shape, max_length=padded_tokens + padded_outputs)

    def _pad_to_shape(self, shape: BatchShape, max_length: int) -> Self:
        """The padding forms unlabeled sequences, since flash attention leaves tokens outside any sequence undefined."""
        added_tokens, added_outputs, added_sequences = np.subtract(shape, self.shape)
        non_empty_count = math.ceil(max(added_tokens, added_outputs) / max_length)
        cumulative_counts = np.minimum(np.arange(1, added_sequences + 1), non_empty_count)

        def extend_offsets(offsets: Tensor, added_count: int) -> Tensor:
            added_offsets = torch.as_tensor(cumulative_counts * added_count // non_empty_count, dtype=torch.int32)
            return torch.cat([offsets, offsets[-1] + added_offsets])

        label_padding = self.sequence_labels.new_full((added_sequences, *self.sequence_labels.shape[1:]), IGNORE_INDEX)
        return dataclasses.replace(
            self,
            input_ids=pad(self.input_ids, (0, added_tokens)),
            token_type_ids=pad(self.token_type_ids, (0, added_tokens)),
            position_ids=pad(self.position_ids, (0, added_tokens)),
            cu_seqlens=extend_offsets(self.cu_seqlens, added_tokens),
            output_indices=pad(self.output_indices, (0, added_outputs), value=shape.token_count - 1),
            cu_seqlens_q=extend_offsets(self.cu_seqlens_q, added_outputs),
            token_labels=pad(self.token_labels, (0, added_outputs), value=IGNORE_INDEX),
            sequence_labels=torch.cat([self.sequence_labels, label_padding]),
        )

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{name: function(tensor) for name, tensor in self.get_tensors().items()}, counts=self.counts)


def round_up_to_bucket(size: int) -> int:
    """Round up to one of `_BUCKETS_PER_DOUBLING` sizes between two powers of two, and to a multiple of 8."""
    return _round_up(size, max(8, 2 ** size.bit_length() // (2 * _BUCKETS_PER_DOUBLING)))


def _round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
