"""`trainer.*` settings as `TrainingArguments`. Each key takes effect or is rejected."""

import dataclasses
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any, get_args

import torch
from transformers import Trainer, TrainingArguments, get_scheduler
from transformers.integrations.integration_utils import get_reporting_integration_callbacks

from legalturk.errors import UserError, build_unknown_key_error
from legalturk.models.execution import select_precision

# These determine the trained weights, so a resumed run must repeat them.
TRAINING_KEYS = frozenset(
    """adam_beta1 adam_beta2 adam_epsilon greater_is_better learning_rate load_best_model_at_end lr_scheduler_kwargs
    lr_scheduler_type max_grad_norm max_steps metric_for_best_model num_train_epochs optim optim_args warmup_steps
    weight_decay""".split()
)
_SUPPORTED_KEYS = TRAINING_KEYS.union(
    """activation_checkpointing bf16 dataloader_num_workers dataloader_persistent_workers dataloader_pin_memory
    dataloader_prefetch_factor ddp_backend ddp_broadcast_buffers ddp_bucket_cap_mb ddp_find_unused_parameters
    ddp_timeout disable_tqdm eval_delay eval_steps eval_strategy fp16 full_determinism gradient_accumulation_steps
    gradient_checkpointing log_level log_level_replica log_on_each_node logging_first_step logging_steps
    logging_strategy project report_to restore_callback_states_from_checkpoint run_name save_steps save_strategy
    save_total_limit tf32 trackio_space_id use_cpu""".split()
)
# For unsupported fields, by the prefix of their names.
_ADVICE = {
    ("output_dir", "logging_dir"): "Use output_dir.",
    ("seed", "data_seed"): "Use seed.",
    ("per_device_", "auto_find_batch_size"): "Use tokens_per_step, or recipe.rows_per_step.",
    ("resume_from_checkpoint", "ignore_data_skip"): "Use resume=true.",
    ("torch_compile", "use_liger_kernel", "liger_"): "Use engine.compile.",
    ("bf16_full_eval", "fp16_full_eval"): "Use trainer.bf16 or trainer.fp16, which cover validation too.",
    ("save_only_model",): "Use trainer.save_strategy=no: the run's model/ directory contains only the model.",
    ("enable_jit_checkpoint",): "Use trainer.save_steps.",
    ("do_eval", "eval_on_start", "evaluation_"): "Use trainer.eval_strategy. A run always validates at its end.",
    ("warmup_ratio",): "Use trainer.warmup_steps, which takes a fraction below 1.",
    ("activation_checkpointing_", "gradient_checkpointing_"): "Use trainer.gradient_checkpointing=true alone.",
    ("train_sampling_strategy", "length_column_name", "group_by_length", "dataloader_drop_last"): (
        "Use tokens_per_step: batches hold no padding, and no example is dropped."
    ),
    ("include_num_input_tokens_seen",): "Real tokens are always counted, and logged as `tokens`.",
    ("push_to_hub", "hub_"): "Use hub.repo_id, which keeps the repository private and your text out of it.",
    ("fsdp", "deepspeed", "parallelism_config", "accelerator_config", "local_rank"): (
        "Use `accelerate launch --multi_gpu`, with trainer.gradient_checkpointing=true to save memory."
    ),
}
_POSITIVE_KEYS = (
    "max_steps",
    "num_train_epochs",
    "gradient_accumulation_steps",
    "logging_steps",
    "eval_steps",
    "save_steps",
)


@dataclass
class RunArguments(TrainingArguments):
    muon: bool = False  # `trainer.optim=muon`, which `TrainingArguments.optim` does not accept


def check_trainer_keys(settings: Mapping[str, Any]) -> None:
    types = {field.name: field.type for field in dataclasses.fields(TrainingArguments)}
    for key, value in settings.items():
        if key not in _SUPPORTED_KEYS or key not in types:
            advice = next((advice for prefixes, advice in _ADVICE.items() if key.startswith(prefixes)), None)
            if advice is None and key not in types:
                raise build_unknown_key_error(f"trainer.{key}", [f"trainer.{known}" for known in _SUPPORTED_KEYS])
            raise UserError(f"trainer.{key} is not supported. {advice or 'The packed engine has no counterpart.'}")

        _check_value(key, value, set(get_args(types[key]) or [types[key]]))


def _check_value(key: str, value: Any, types: set[Any]) -> None:
    """`TrainingArguments` does not validate the types and ranges of its fields."""
    if types <= {bool, int, float, NoneType} and type(value) not in types | ({int} if float in types else set()):
        expected = "true or false" if bool in types else "a number" if float in types else "an integer"
        raise UserError(f"trainer.{key}={value} must be {expected}.")
    if type(value) not in (int, float) or (key, value) == ("max_steps", -1):
        return
    if not 0 <= value < (1 if key.startswith("adam_beta") else math.inf) or (value == 0 and key in _POSITIVE_KEYS):
        raise UserError(f"trainer.{key}={value} is out of range.")


def compute_max_steps(settings: Mapping[str, Any], steps_per_epoch: int) -> int:
    if settings.get("max_steps", -1) > 0:
        return settings["max_steps"]
    return math.ceil(settings.get("num_train_epochs", 1) * steps_per_epoch)


def build_arguments(
    settings: Mapping[str, Any], device: torch.device, max_steps: int, validation_steps: float, **managed: Any
) -> RunArguments:
    """Apply the user's `settings` over defaults that suit the device and the length of the run.

    Args:
        settings: The `trainer.*` keys.
        device: This process's device.
        max_steps: The number of optimizer steps.
        validation_steps: The size of the validation set, in training steps.
        **managed: Fields that the run computes. `settings` takes precedence.
    """
    save_steps = min(math.ceil(max_steps / 10), 5000)
    # Scoring a token costs a third of training on it, so this keeps validation under 5% of the time.
    eval_steps = save_steps * max(2, math.ceil(7 * validation_steps / save_steps))
    values = {
        "use_cpu": device.type == "cpu",
        "logging_steps": min(math.ceil(max_steps / 100), 100),
        "eval_strategy": "steps",
        "eval_steps": eval_steps,
        "save_steps": save_steps,
        "save_total_limit": 2,
        "logging_nan_inf_filter": False,  # it synchronizes the device in every step, and hides a diverged run
        "ddp_find_unused_parameters": False,
        "ddp_broadcast_buffers": False,
        **_get_precision_fields(settings, device),
        **managed,
        **settings,
        "max_steps": max_steps,
    }
    if values.get("load_best_model_at_end"):  # each evaluation needs its checkpoint
        interval = settings.get("eval_steps") or settings.get("save_steps") or eval_steps
        values = {**values, "eval_steps": interval, "save_steps": settings.get("save_steps", interval)}
    if values.get("optim") == "muon":
        if values.get("optim_args"):
            raise UserError(
                "trainer.optim_args is not supported with trainer.optim=muon. Choose another trainer.optim."
            )
        values.update(optim="adamw_torch_fused", muon=True)
    try:
        arguments = RunArguments(**values)
        _validate_arguments(arguments)
    except (ValueError, TypeError, ImportError, RuntimeError) as error:
        raise UserError(f"trainer: {' '.join(str(error).split())}") from error
    arguments._n_gpu = min(arguments._n_gpu, 1)  # one process per GPU, never `nn.DataParallel`
    if device.type == "cpu":  # ranks are on "cpu:0", to which transformers 5.17 cannot load an optimizer
        arguments._setup_devices = torch.device("cpu")
    return arguments


def _validate_arguments(arguments: Any) -> None:
    """Build the trackers, optimizer and scheduler once, so that an error comes before the run directory is created."""
    for tracker in get_reporting_integration_callbacks(arguments.report_to):
        tracker()
    optimizer_class, options = Trainer.get_optimizer_cls_and_kwargs(arguments)
    optimizer = optimizer_class([torch.nn.Parameter(torch.zeros(1, device=arguments.device))], **options)
    get_scheduler(arguments.lr_scheduler_type, optimizer, 0, arguments.max_steps, arguments.lr_scheduler_kwargs)


def _get_precision_fields(settings: Mapping[str, Any], device: torch.device) -> dict[str, bool]:
    if settings.get("fp16") and device.type == "cpu":
        raise UserError("trainer.fp16=true needs a GPU. Use trainer.bf16, or leave both out.")
    if settings.get("bf16") or settings.get("fp16") or os.environ.get("ACCELERATE_MIXED_PRECISION", "no") != "no":
        return {}
    precision = select_precision(device)
    return {precision: True} if precision != "no" else {}
