"""The choice of precision, attention kernel, compilation and CUDA graphs for a device and a run's length."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from transformers import PretrainedConfig, TrainingArguments

from legalturk.errors import UserError, require_choice
from legalturk.models import EngineSettings, get_encoder_family
from legalturk.models.attention import ATTENTION_CLASSES

PADDED = "padded"  # the `attention` of a model that runs its own `forward`
HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
CPU_TOKENS_PER_MICRO_BATCH = 2048

_MIN_FLOP_TO_COMPILE = 3e16  # per device: about 50 M tokens of BERT-base, or a few minutes on a large GPU
_MIN_STEPS_FOR_CUDA_GRAPHS = 50


@dataclass(frozen=True)
class ExecutionConfig:
    attention: str = "loop"  # a key of `ATTENTION_CLASSES`, or `PADDED`
    compile: bool = False
    cuda_graphs: bool = False
    gradient_checkpointing: bool = False

    @property
    def needs_verification(self) -> bool:
        """Whether the result depends on a GPU's kernels or on a compiler, which differ between machines."""
        return self.attention not in ("loop", PADDED) or self.compile

    def to_metrics(self) -> dict[str, Any]:
        return {"attention": self.attention, "compile": self.compile, "cuda_graphs": self.cuda_graphs}

    def compile_function[Function: Callable[..., Any]](self, function: Function) -> Function:
        """Compile `function` if `compile` is set. One graph serves any size of each tensor's first dimension."""
        if not self.compile:
            return function
        compiled_function = torch.compile(function)

        def call_compiled(*arguments: Any) -> Any:
            for argument in arguments:
                if isinstance(argument, torch.Tensor) and argument.ndim:
                    torch._dynamo.maybe_mark_dynamic(argument, 0)
            return compiled_function(*arguments)

        return cast(Function, call_compiled)

    def __str__(self) -> str:
        features = {
            "compiled": self.compile,
            "CUDA graphs": self.cuda_graphs,
            "activation checkpointing": self.gradient_checkpointing,
        }
        return ", ".join([f"{self.attention} attention", *(name for name, enabled in features.items() if enabled)])


def select_precision(device: torch.device) -> str:
    """Return the fastest value of accelerate's `mixed_precision` for `device`: "bf16", "fp16" or "no"."""
    if device.type == "cuda":
        return "bf16" if _is_ampere_or_newer(device) else "fp16"
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return "bf16" if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else "no"
    return "no"


def select_attention(device: torch.device, precision: str, config: Any) -> str:
    if get_encoder_family(config) is None:
        return PADDED
    if supports_flash_attention(device, precision, config):
        return "flash"
    return "loop" if device.type == "cpu" else "efficient"


def supports_flash_attention(device: torch.device, precision: str, config: Any) -> bool:
    return (
        device.type == "cuda"
        and precision in HALF_DTYPES
        and torch.backends.cuda.is_flash_attention_available()
        and _is_ampere_or_newer(device)
        and config.hidden_size // config.num_attention_heads in range(8, 129, 8)
    )


def select_execution(
    settings: EngineSettings, args: TrainingArguments, config: Any, step_count: int, token_count: int
) -> ExecutionConfig:
    """Complete `settings` for a run of `step_count` steps and `token_count` tokens."""
    gradient_checkpointing = bool(args.gradient_checkpointing)
    default_attention = select_attention(args.device, args.mixed_precision, config)
    if default_attention == PADDED:
        if settings.attention or settings.compile or settings.cuda_graphs:
            raise UserError(f"The engine.* keys need a BERT. A {config.model_type} model runs its own code.")
        return ExecutionConfig(PADDED, gradient_checkpointing=gradient_checkpointing)
    attention = settings.attention or default_attention
    require_choice("engine.attention", attention, ATTENTION_CLASSES)
    if attention == "flash" != default_attention:
        raise UserError(
            "engine.attention=flash needs an Ampere or newer GPU, bf16 or fp16, "
            "and an attention head size that is a multiple of 8, up to 128."
        )

    # A CUDA graph replays kernels only: no gradient all-reduce, loss scaling or restored RNG state.
    supports_graphs = (
        attention == "flash" and args.mixed_precision == "bf16" and args.world_size == 1 and not gradient_checkpointing
    )
    if settings.cuda_graphs and not supports_graphs:
        raise UserError(
            "engine.cuda_graphs=true needs flash attention in bf16, in one process, without gradient checkpointing."
        )
    use_compile, use_graphs = settings.compile, settings.cuda_graphs
    if use_compile is None:
        use_compile = (
            attention == "flash"
            and token_count * estimate_flop_per_token(config) / args.world_size >= _MIN_FLOP_TO_COMPILE
        )
    if use_graphs is None:
        use_graphs = supports_graphs and step_count >= _MIN_STEPS_FOR_CUDA_GRAPHS
    return ExecutionConfig(attention, use_compile, use_graphs, gradient_checkpointing)


def estimate_accumulation_steps(tokens_per_process: float, config: Any, device: torch.device) -> int:
    """Return the number of micro-batches per step with which activations take at most half of a GPU's memory."""
    if device.type != "cuda":
        return math.ceil(tokens_per_process / CPU_TOKENS_PER_MICRO_BATCH)
    intermediate_size = getattr(config, "intermediate_size", 4 * config.hidden_size)
    layer_bytes = 26 * config.hidden_size + 4 * intermediate_size  # saved per token under autocast
    head_bytes = 3 * config.vocab_size  # the masked-LM logits and their gradients, at a sixth of the tokens
    available_bytes = torch.cuda.get_device_properties(device).total_memory / 2
    return math.ceil(tokens_per_process * (config.num_hidden_layers * layer_bytes + head_bytes) / available_bytes)


def estimate_flop_per_token(config: PretrainedConfig, length: int = 512, mlm_probability: float = 0.15) -> float:
    """Count the forward and backward pass of masked language modeling, without the work that packing skips."""
    hidden_size = config.hidden_size
    layer = 4 * hidden_size**2 + 2 * hidden_size * config.intermediate_size + 2 * length * hidden_size
    keys_and_values, head = 2 * hidden_size**2, hidden_size * (hidden_size + config.vocab_size)
    last_layer = keys_and_values + mlm_probability * (layer - keys_and_values + head)
    return 6 * ((config.num_hidden_layers - 1) * layer + last_layer)


def describe_device(args: TrainingArguments) -> str:
    name = torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else args.device.type.upper()
    threads = f" (threads: {torch.get_num_threads()})" if args.device.type == "cpu" else ""
    return f"{args.world_size} x {name}{threads}, {'fp32' if args.mixed_precision == 'no' else args.mixed_precision}"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the host or a GPU ran out of memory, also where `torch.compile` has wrapped the error."""
    messages = ("CUDA out of memory", "can't allocate memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in messages)


def _is_ampere_or_newer(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) >= (8, 0)
