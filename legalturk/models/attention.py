"""Attention within the sequences of a packed batch, with an implementation for each type of device.

Queries are [queries, heads, head_dim], and keys and values are [tokens, heads, head_dim]. `cu_seqlens_q` differs from
`cu_seqlens_k` in the last layer, where only the output tokens are queries. Each class is instantiated once per batch
and called once per layer.
"""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from legalturk.models.dropout import dropout

_MIN_BF16_QUERY_COUNT = 160
_BF16_LENGTH_MULTIPLE = 32


class Attention(Protocol):
    def __init__(self, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, max_length: int) -> None: ...

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> Tensor: ...


class FlashAttention:
    """Variable-length flash attention, for Ampere or newer GPUs in half precision. It never synchronizes."""

    def __init__(self, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, max_length: int) -> None:
        self.cu_seqlens_q, self.cu_seqlens_k, self.max_length = cu_seqlens_q, cu_seqlens_k, max_length

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> Tensor:
        # `varlen_attn` calls this operator, but has no dropout argument.
        return torch.ops.aten._flash_attention_forward(
            query,
            key,
            value,
            self.cu_seqlens_q,
            self.cu_seqlens_k,
            self.max_length,
            self.max_length,
            dropout_p=dropout_p,
            is_causal=False,
            return_debug_mask=False,
        )[0]


class EfficientAttention:
    """Pads for attention only, so that PyTorch can use its memory-efficient kernel on any other accelerator."""

    def __init__(self, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, max_length: int) -> None:
        self.query_indices, query_mask = self._build_padded_indices(cu_seqlens_q)
        self.key_indices, key_mask = self._build_padded_indices(cu_seqlens_k)
        self.attention_mask = key_mask[:, None, None, :]
        self.output_indices = query_mask.flatten().nonzero().squeeze(1)

    @staticmethod
    def _build_padded_indices(cu_seqlens: Tensor) -> tuple[Tensor, Tensor]:
        """Return token indices as [sequences, longest length], and a mask that is false at padding."""
        lengths = cu_seqlens.diff()[:, None]
        positions = torch.arange(int(lengths.max()), device=cu_seqlens.device)
        return cu_seqlens[:-1, None] + torch.minimum(positions, lengths - 1), positions < lengths

    @torch.compiler.disable
    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> Tensor:
        def pad_input(packed: Tensor, indices: Tensor) -> Tensor:
            return packed.index_select(0, indices.flatten()).unflatten(0, indices.shape).transpose(1, 2)

        context = scaled_dot_product_attention(
            pad_input(query, self.query_indices),
            pad_input(key, self.key_indices),
            pad_input(value, self.key_indices),
            self.attention_mask,
            dropout_p,
        )
        return context.transpose(1, 2).flatten(0, 1).index_select(0, self.output_indices)


class LoopAttention:
    """One sequence at a time, for CPUs: a call has little overhead, and one sequence's scores fit in the cache."""

    def __init__(self, cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, max_length: int) -> None:
        self.query_lengths, self.key_lengths = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()

    @torch.compiler.disable
    def __call__(self, query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> Tensor:
        sequences = zip(
            query.split(self.query_lengths), key.split(self.key_lengths), value.split(self.key_lengths), strict=True
        )
        with torch.autocast(query.device.type, enabled=False):
            return torch.cat([self._attend_sequence(*qkv, dropout_p=dropout_p) for qkv in sequences])

    @staticmethod
    def _attend_sequence(query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> Tensor:
        # oneDNN generates a bf16 kernel for each new shape, so bf16 is faster only on long, bucketed sequences.
        query_count, key_count, dtype = len(query), len(key), query.dtype
        use_bf16 = dtype == torch.bfloat16 and query_count >= _MIN_BF16_QUERY_COUNT
        qkv = (tensor.transpose(0, 1) for tensor in (query, key, value))  # each [heads, length, head_dim]
        if use_bf16:
            query, key, value = (pad(tensor, (0, 0, 0, -tensor.size(1) % _BF16_LENGTH_MULTIPLE)) for tensor in qkv)
        else:
            query, key, value = (tensor.to(torch.promote_types(dtype, torch.float32)) for tensor in qkv)
        if dropout_p == 0 and not use_bf16:  # the fused CPU kernel has no dropout, and is no faster in bf16
            context = scaled_dot_product_attention(query[None], key[None], value[None]).squeeze(0)
        else:
            scores = (query * query.size(-1) ** -0.5) @ key.mT
            scores.detach()[..., key_count:] = -torch.inf  # where the softmax is zero, so is its gradient
            context = (dropout(scores.softmax(-1), dropout_p) @ value)[:, :query_count]
        return context.transpose(0, 1).to(dtype)


ATTENTION_CLASSES: dict[str, type[Attention]] = {
    "flash": FlashAttention,
    "efficient": EfficientAttention,
    "loop": LoopAttention,
}
