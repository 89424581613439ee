"""Converts the padded inputs of a `transformers` model to a `PackedBatch`, and its logits back."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from legalturk.models.batch import IGNORE_INDEX, PackedBatch
from legalturk.models.family import Head, ModelHeads
from legalturk.training.losses import MULTI_LABEL, REGRESSION, SINGLE_LABEL

_SEQUENCE_INPUT_NAMES = ("input_ids", "attention_mask", "token_type_ids")
_IGNORED_INPUT_NAMES = ("num_items_in_batch", "special_tokens_mask")
_OUTPUT_OPTIONS = {"output_attentions": False, "output_hidden_states": False, "return_dict": True}  # the defaults

# Each of these treats the tokens independently, so its result does not depend on how they are arranged in a batch.
_TOKENWISE_MODULE_TYPES = (nn.Dropout, nn.Embedding, nn.LayerNorm, nn.Linear, nn.ModuleList)
_ACTIVATION_MODULE_NAMES = ("torch.nn.modules.activation", "transformers.activations")
# `transformers` leaves hooks for gradient checkpointing and `output_hidden_states`, which do not change any output.
_PASSIVE_HOOK_MODULE_NAMES = ("transformers.modeling_utils", "transformers.utils.output_capturing")


def find_model_modification(model: Any) -> str | None:
    """Describe a change to `model` that the packed forward pass would skip, such as an adapter or a hook."""
    if model.config._attn_implementation == "eager":  # chosen for second derivatives, which the fused kernels lack
        return 'attn_implementation is "eager"'
    known_module_names = (type(model).__module__, *_ACTIVATION_MODULE_NAMES)
    for name, module in model.named_modules():
        module_type = type(module)
        is_known = module_type in _TOKENWISE_MODULE_TYPES or module_type.__module__ in known_module_names
        if not is_known and (name, module_type) != ("classifier", nn.Sequential):
            return f"{name} is a {module_type.__module__}.{module_type.__name__}"
        if not _has_original_forward(module):
            return f"{name or 'model'}.forward is replaced"
        hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
        for hook in (hook for hooks_by_id in hooks for hook in hooks_by_id.values()):
            if getattr(hook, "__module__", None) not in _PASSIVE_HOOK_MODULE_NAMES:
                return f"{name or 'the model'} has a hook"
    return None


def _has_original_forward(module: nn.Module) -> bool:
    """Whether `forward` is that of torch or `transformers`, at most in accelerate's mixed-precision wrapper."""

    def get_package(function: Any) -> str:  # `functools.wraps` copies `__module__`, but not `__globals__`
        return getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]

    forward, class_forward = module.forward, type(module).forward
    if get_package(forward) == "accelerate":
        forward = vars(module).get("_original_forward", forward)
    is_class_method = getattr(forward, "__func__", None) is class_forward
    return is_class_method and get_package(class_forward) in ("torch", "transformers")


def find_unsupported_input(inputs: Mapping[str, Any], heads: Sequence[Head], config: Any) -> str | None:
    """Describe why packing would change the model's output for `inputs`, or return `None` if it would not."""
    for name, default in _OUTPUT_OPTIONS.items():
        if inputs.get(name, getattr(config, name, None)) not in (None, default):
            return f"{name} is {not default}"
    known_names = {*_SEQUENCE_INPUT_NAMES, *_IGNORED_INPUT_NAMES, *_OUTPUT_OPTIONS}
    known_names.update(head.label_name for head in heads)
    if unknown_names := [name for name, value in inputs.items() if value is not None and name not in known_names]:
        return f"the batch has {unknown_names[0]}"
    input_ids = inputs.get("input_ids")
    if not isinstance(input_ids, Tensor) or input_ids.ndim != 2:
        return "the batch has no input_ids of shape [batch_size, length]"
    if input_ids.size(1) > config.max_position_embeddings:
        return f"input_ids is longer than the model's {config.max_position_embeddings} positions"
    token_label_names = [head.label_name for head in heads if head.is_token_level]
    for name in (*_SEQUENCE_INPUT_NAMES, *token_label_names):
        if inputs.get(name) is not None and getattr(inputs[name], "shape", None) != input_ids.shape:
            return f"{name} does not have the shape of input_ids"

    token_mask = get_token_mask(inputs)
    if not token_mask.any(dim=1).all():
        return "a sequence consists of padding only"
    if any(not head.is_token_level for head in heads) and not token_mask[:, 0].all():
        return "the batch is padded on the left, so the head reads a padding token"
    for name in token_label_names:
        if inputs.get(name) is not None and (inputs[name][~token_mask] != IGNORE_INDEX).any():
            return f"{name} is not {IGNORE_INDEX} at every padding token"
    return None


def has_labels(inputs: Mapping[str, Any], heads: Sequence[Head]) -> bool:
    return all(isinstance(inputs.get(head.label_name), Tensor) for head in heads)


def count_loss_elements(inputs: Mapping[str, Any], model_heads: ModelHeads, model: Any) -> Tensor:
    """Return, for each head, the number of elements that `transformers` averages its loss over."""
    counts = []
    for head in model_heads.heads:
        labels = inputs[head.label_name]
        is_class_index = _has_class_indices(head, model_heads, model, labels)
        counts.append((labels != IGNORE_INDEX).sum() if is_class_index else labels.new_tensor(labels.numel()).long())
    return torch.stack(counts)


def infer_problem_type(model: Any, labels: Tensor) -> str:
    """Return `config.problem_type`, or the default of a sequence classifier in `transformers`."""
    if model.config.problem_type:
        return model.config.problem_type
    if model.num_labels == 1:
        return REGRESSION
    return SINGLE_LABEL if labels.dtype in (torch.int32, torch.int64) else MULTI_LABEL


def get_token_mask(inputs: Mapping[str, Any]) -> Tensor:
    """Return [batch_size, length], false at padding."""
    attention_mask = inputs.get("attention_mask")
    return torch.ones_like(inputs["input_ids"], dtype=torch.bool) if attention_mask is None else attention_mask != 0


def unpad_inputs(inputs: Mapping[str, Any], model_heads: ModelHeads, model: Any, output_all: bool) -> PackedBatch:
    """Remove the padding from `inputs`, and return the batch on the same device.

    Args:
        inputs: Keyword arguments of the model, for which `find_unsupported_input` returns `None`.
        model_heads: The heads of the model.
        model: The model.
        output_all: Whether a token-level head runs on every token. Otherwise it runs on the labeled tokens only.
    """
    token_mask = get_token_mask(inputs).cpu()
    token_head = next((head for head in model_heads.heads if head.is_token_level), None)
    sequence_head = next((head for head in model_heads.heads if not head.is_token_level), None)
    token_count = int(token_mask.sum())

    def unpad(name: str | None, default: int) -> np.ndarray:
        values = inputs.get(name) if name else None
        return np.full(token_count, default) if values is None else values.cpu()[token_mask].numpy()

    batch = PackedBatch.pack(
        input_ids=unpad("input_ids", 0),
        token_type_ids=unpad("token_type_ids", 0),
        lengths=token_mask.sum(dim=1).numpy(),
        token_labels=unpad(token_head.label_name if token_head else None, IGNORE_INDEX),
        sequence_labels=np.full(len(token_mask), 0 if sequence_head else IGNORE_INDEX),
        counts={},
        output_mask=np.full(token_count, output_all and token_head is not None),
    )
    batch = dataclasses.replace(batch, position_ids=token_mask.nonzero()[:, 1])  # left padding shifts the positions
    if sequence_head and (labels := inputs.get(sequence_head.label_name)) is not None:
        is_class_index = _has_class_indices(sequence_head, model_heads, model, labels)
        batch = dataclasses.replace(batch, sequence_labels=labels.flatten() if is_class_index else labels.float())
    return batch.to(inputs["input_ids"].device)


def pad_logits(logits: Tensor, token_mask: Tensor) -> Tensor:
    """Convert [tokens, classes] to [batch_size, length, classes], with zeros at padding."""
    return logits.new_zeros(*token_mask.shape, logits.size(-1)).index_put_((token_mask,), logits)


def _has_class_indices(head: Head, model_heads: ModelHeads, model: Any, labels: Tensor) -> bool:
    return head.is_token_level or model_heads.is_masked_lm or infer_problem_type(model, labels) == SINGLE_LABEL
