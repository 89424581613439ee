"""Setting up distributed training, and running code on the main process for all ranks."""

import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

import torch
from accelerate import PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast_object_list

from legalturk.errors import UserError, get_first_line


def init_distributed(trainer_settings: Mapping[str, Any]) -> PartialState:
    """Select this process's device and join the process group, which stays open for a sweep's next job."""
    if any(os.environ.get(f"ACCELERATE_USE_{name}", "").lower() == "true" for name in ("FSDP", "DEEPSPEED")):
        raise UserError("FSDP and DeepSpeed are not supported. Use `accelerate launch --multi_gpu`.")
    use_cpu = (
        trainer_settings.get("use_cpu")
        or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
        or not torch.accelerator.is_available()
    )
    AcceleratorState._reset_state(reset_partial_state=True)  # as `TrainingArguments` does
    try:
        timeout = timedelta(seconds=trainer_settings.get("ddp_timeout", 1800))
        return PartialState(cpu=bool(use_cpu), backend=trainer_settings.get("ddp_backend"), timeout=timeout)
    except ValueError as error:
        raise UserError(f"trainer.ddp_backend: {get_first_line(error)}") from error


def run_on_main_process[Result](function: Callable[[], Result]) -> Result:
    """Call `function` on the main process. Every rank returns its result, or raises its `UserError`."""
    payload: list[Any] = [None]
    if PartialState().is_main_process:
        try:
            payload[0] = function()
        except UserError as error:
            payload[0] = error
    (result,) = broadcast_object_list(payload)
    if isinstance(result, UserError):
        raise result
    return result


def destroy_process_group() -> None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
