"""The PyTorch backend, with the kernels and precision that training uses."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import PretrainedConfig, PreTrainedTokenizerFast

from legalturk.corpus.tokenizer import load_tokenizer
from legalturk.corpus.tokens import compute_position_ids
from legalturk.errors import UserError, get_first_line
from legalturk.models import EngineSettings
from legalturk.models.execution import HALF_DTYPES, PADDED, ExecutionConfig, select_attention, select_precision
from legalturk.models.loading import load_model
from legalturk.models.packed_model import PackedModel
from legalturk.models.verification import NamedTensors, Verification, verify_execution
from legalturk.prediction.runtime import Runtime
from legalturk.pretrained import resolve_pretrained_path
from legalturk.tasks.metadata import TaskMetadata
from legalturk.tasks.modeling import compute_window_logits
from legalturk.tasks.windows import TextEncoder, WindowBatch

_ARGUMENT_NAME = "model"  # in error messages
_VERIFICATION_SEQUENCE_COUNT = 16


def load_finetuned_model(model_name: str) -> tuple[Any, PreTrainedTokenizerFast, TaskMetadata]:
    with resolve_pretrained_path(_ARGUMENT_NAME, model_name) as path:
        config, _ = PretrainedConfig.get_config_dict(path)
    metadata = TaskMetadata.from_config(config, model_name)
    model, missing_names = load_model(metadata.task.get_model_class(), _ARGUMENT_NAME, model_name)
    if missing_names:
        raise UserError(f"{model_name} has no weights for {missing_names[0]}. Fine-tune it first.")
    return model.eval(), load_tokenizer(model_name, _ARGUMENT_NAME), metadata


def load_torch_runtime(model_name: str, device_name: str | None, fp32: bool) -> Runtime:
    try:
        device = torch.empty(
            0, device=device_name or torch.accelerator.current_accelerator(check_available=True)
        ).device
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device {device_name} cannot be used: {get_first_line(error)}") from error
    model, tokenizer, metadata = load_finetuned_model(model_name)
    precision = "no" if fp32 else select_precision(device)
    packed_model, verification = _build_verified_model(model.to(device), precision, metadata)
    return Runtime(
        metadata,
        TextEncoder.from_tokenizer(tokenizer),
        partial(_run_inference, packed_model, HALF_DTYPES.get(precision)),
        packed_model.inference_token_budget,
        verification.to_metrics(),
    )


def _build_verified_model(model: Any, precision: str, metadata: TaskMetadata) -> tuple[PackedModel, Verification]:
    """Select the fastest execution path whose logits match those of the model's own `forward`."""
    half_dtype = HALF_DTYPES.get(precision)

    def build_packed_model(execution: ExecutionConfig) -> PackedModel:
        for module in model.modules():  # once, where autocast would convert the weights in each forward pass
            if isinstance(module, torch.nn.Linear) and half_dtype:
                module.to(half_dtype)
        return PackedModel(model, execution, metadata.max_length)

    def compute_logits(packed_model: PackedModel, autocast_dtype: torch.dtype | None) -> NamedTensors:
        batch = _create_random_batch(model.config.vocab_size, metadata)
        return {"the logit tensor": torch.from_numpy(_run_inference(packed_model, autocast_dtype, batch))}

    def compute_reference(dtype: torch.dtype) -> NamedTensors:
        reference_model = PackedModel(copy.deepcopy(model).to(dtype), ExecutionConfig(PADDED), metadata.max_length)
        return compute_logits(reference_model, None)

    def compute_outputs(execution: ExecutionConfig) -> NamedTensors:
        return compute_logits(build_packed_model(execution), half_dtype)

    preferred_execution = ExecutionConfig(select_attention(model.device, precision, model.config))
    verification = verify_execution(
        preferred_execution, EngineSettings(), precision, compute_reference, compute_outputs
    )
    return build_packed_model(verification.execution), verification


def _run_inference(packed_model: PackedModel, autocast_dtype: torch.dtype | None, batch: WindowBatch) -> np.ndarray:
    device_type = packed_model.model.device.type
    with torch.inference_mode(), torch.autocast(device_type, autocast_dtype, enabled=autocast_dtype is not None):
        return compute_window_logits(packed_model, batch)


def _create_random_batch(vocab_size: int, metadata: TaskMetadata) -> WindowBatch:
    lengths = np.geomspace(metadata.max_length, 3, _VERIFICATION_SEQUENCE_COUNT).astype(int)
    input_ids = np.random.default_rng(0).integers(vocab_size, size=lengths.sum())
    output_mask = metadata.task.get_windows_class().create_sample_output_mask(compute_position_ids(lengths))
    return WindowBatch(input_ids, lengths, output_mask, np.arange(output_mask.sum()))
