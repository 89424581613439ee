"""Dropout, with faster random number generation on CPU."""

from typing import Any

import torch
from torch import Tensor

_INT16_RANGE = 2**16


def dropout(values: Tensor, p: float | Tensor) -> Tensor:
    """As `torch.nn.functional.dropout` in training. On CPU a float `p` is rounded to a multiple of 1/65,536.

    Compiled code passes `p` as a scalar tensor, so that one kernel serves every value.
    """
    if isinstance(p, Tensor):
        keep_mask = torch.rand(values.shape, device=values.device) >= p
        return (values * (keep_mask / (1 - p))).to(values.dtype)
    if p == 0:
        return values
    if values.device.type != "cpu":
        return torch.nn.functional.dropout(values, p)
    # PyTorch's CPU kernel generates a number per element, on one thread. One 64-bit number serves four elements.
    size = values.numel()
    random_values = torch.empty((size + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)[:size]
    threshold = min(round(p * _INT16_RANGE), _INT16_RANGE - 1)
    keep_mask = random_values.view(values.shape) >= threshold - _INT16_RANGE // 2
    return _MaskAndScale.apply(values, keep_mask, _INT16_RANGE / (_INT16_RANGE - threshold))


class _MaskAndScale(torch.autograd.Function):
    """Saves one byte per element for the backward pass."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, keep_mask: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep_mask)
        ctx.scale = scale
        return _apply_mask(values, keep_mask, scale)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, None, None]:
        return _apply_mask(grad_outputs[0], ctx.saved_tensors[0], ctx.scale), None, None


def _apply_mask(values: Tensor, keep_mask: Tensor, scale: float) -> Tensor:
    return keep_mask.view(torch.uint8).to(values.dtype).mul_(values).mul_(scale)  # uint8 converts faster than bool
