"""A loaded model behind a backend-independent interface, and the ONNX Runtime backend, which needs no torch."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from legalturk.errors import UserError, get_first_line, require_module
from legalturk.models import PADDING_INVARIANT_MODEL_TYPES
from legalturk.tasks.metadata import TaskMetadata
from legalturk.tasks.windows import Forward, TextEncoder, WindowBatch

log = logging.getLogger(__name__)

ONNX_FILENAME = "model.onnx"

_ONNX_TOKEN_BUDGET = 512  # small, so that the windows of a batch have similar lengths and need little padding


@dataclass(frozen=True)
class Runtime:
    metadata: TaskMetadata
    encoder: TextEncoder
    forward: Forward
    token_budget: int  # per call of `forward`
    execution: Mapping[str, Any] | None = None  # as `train.execution` in a run's metrics; None for ONNX


def is_onnx_export(model_name: str) -> bool:
    return bool(model_name) and Path(model_name, ONNX_FILENAME).expanduser().is_file()


def require_onnx_module(module_name: str) -> None:
    require_module(module_name, "pip install '.[onnx]', on Python 3.14: ONNX Runtime has no build for 3.15.")


def load_onnx_runtime(directory: Path, device: str | None) -> Runtime:
    if device not in (None, "cpu"):
        log.warning(f"Warning: an ONNX export runs on the CPU. To use {device}, name the original model.")
    require_onnx_module("onnxruntime")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    try:
        config, tokenizer_config = (
            json.loads((directory / name).read_bytes()) for name in ("config.json", "tokenizer_config.json")
        )
        metadata = TaskMetadata.from_config(config, str(directory))
        tokenizer_json = (directory / "tokenizer.json").read_text(encoding="utf-8")
        encoder = TextEncoder(tokenizer_json, tokenizer_config["cls_token"], tokenizer_config["sep_token"])
        session = onnxruntime.InferenceSession(directory / ONNX_FILENAME, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime and tokenizers raise no narrower common class
        advice = "If a file is missing or truncated, copy the whole directory again."
        raise UserError(f"{directory} cannot be loaded. {advice} The cause: {get_first_line(error)}") from error
    return Runtime(metadata, encoder, partial(_run_session, session, config), _ONNX_TOKEN_BUDGET)


def _run_session(session: Any, config: Mapping[str, Any], batch: WindowBatch) -> np.ndarray:
    """If padding would change the model's logits, each run of windows of equal length is a separate call."""
    can_pad = config.get("model_type") in PADDING_INVARIANT_MODEL_TYPES
    group_starts = np.empty(0, int) if can_pad else np.flatnonzero(np.diff(batch.lengths)) + 1
    token_starts = batch.lengths.cumsum()[group_starts - 1]
    group_logits = []
    for input_ids, output_mask, lengths in zip(
        np.split(batch.input_ids, token_starts),
        np.split(batch.output_mask, token_starts),
        np.split(batch.lengths, group_starts),
        strict=True,
    ):
        attention_mask = np.arange(lengths.max()) < lengths[:, None]
        padded_ids = np.full(attention_mask.shape, config.get("pad_token_id") or 0, np.int64)
        padded_ids[attention_mask] = input_ids
        (logits,) = session.run(None, {"input_ids": padded_ids, "attention_mask": attention_mask.astype(np.int64)})
        # [sequences, tokens, classes] or [sequences, classes]
        group_logits.append(logits[attention_mask][output_mask] if logits.ndim == 3 else logits)
    return np.concatenate(group_logits)
