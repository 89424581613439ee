"""The plain `transformers` forward pass, on a packed batch. Sequences of similar length are padded together."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from legalturk.models import PADDING_INVARIANT_MODEL_TYPES
from legalturk.models.batch import PackedBatch

_MIN_LENGTH_FRACTION = 0.7  # of a group's longest sequence
_PADDING_ALLOWANCE = 16  # this many padding tokens per sequence are always allowed: another forward call costs more


def compute_padded_logits(model: Any, batch: PackedBatch) -> Tensor:
    """Return [outputs, classes] for token classification, and [sequences, classes] for sequence classification."""
    return _run_padded(lambda ids, mask, _: model(input_ids=ids, attention_mask=mask).logits, model, batch)


def compute_padded_hidden_states(base_model: Any, batch: PackedBatch) -> Tensor:
    """Return the last hidden states at `batch.output_indices`: [outputs, hidden_size]."""
    return _run_padded(lambda *inputs: base_model(*inputs).last_hidden_state, base_model, batch)


def _run_padded(forward: Callable[[Tensor, Tensor, Tensor], Tensor], model: Any, batch: PackedBatch) -> Tensor:
    """`forward` takes `input_ids`, `attention_mask` and `token_type_ids`."""
    model_type, pad_token_id = model.config.model_type, model.config.pad_token_id or 0
    if register_hooks := _PADDING_HOOKS.get(model_type):
        register_hooks(model)
    can_pad = model_type in PADDING_INVARIANT_MODEL_TYPES or model_type in _PADDING_HOOKS
    lengths = batch.cu_seqlens.diff().tolist()
    input_ids, token_type_ids, outputs = batch.input_ids.split(lengths), batch.token_type_ids.split(lengths), {}
    pending = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while pending:
        max_length = lengths[pending[0]]
        min_length = min(_MIN_LENGTH_FRACTION * max_length, max_length - _PADDING_ALLOWANCE) if can_pad else max_length
        group = [index for index in pending if lengths[index] >= min_length]
        pending = pending[len(group) :]
        group_output = forward(
            pad_sequence([input_ids[index] for index in group], batch_first=True, padding_value=pad_token_id),
            pad_sequence([torch.ones_like(input_ids[index]) for index in group], batch_first=True),
            pad_sequence([token_type_ids[index] for index in group], batch_first=True),
        )
        for index, output in zip(group, group_output, strict=True):
            outputs[index] = output[: lengths[index]] if group_output.ndim == 3 else output[None]
    packed = torch.cat([outputs[index] for index in range(len(lengths))])
    return packed.index_select(0, batch.output_indices) if group_output.ndim == 3 else packed


def _register_convbert_hooks(model: Any) -> None:
    """Make both convolutions of each layer read zeros at padded positions, as they do past the end of a sequence.

    The hooks hold no state, so they also apply when gradient checkpointing repeats a layer.
    """
    if getattr(model, "_has_padding_hooks", False):
        return
    for layer in model.base_model.encoder.layer:
        layer.attention.self.register_forward_pre_hook(_zero_padded_inputs)
        layer.attention.self.conv_out_layer.register_forward_hook(_zero_padded_outputs)
    model._has_padding_hooks = True


def _zero_padded_inputs(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    hidden_states, additive_mask, *other_inputs = inputs  # the mask is [batch, 1, queries, keys], or None
    if additive_mask is not None:
        hidden_states = hidden_states.masked_fill(additive_mask[:, 0, 0, :, None] != 0, 0)
    return hidden_states, additive_mask, *other_inputs


def _zero_padded_outputs(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    """Remove the linear layer's bias where `_zero_padded_inputs` has zeroed its input."""
    return output * inputs[0].any(dim=-1, keepdim=True)


# By model type, a function that makes the model's output independent of padding.
_PADDING_HOOKS = {"convbert": _register_convbert_hooks}
