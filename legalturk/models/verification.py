"""The start-up check: an execution path must agree with plain `transformers` in fp32, or a simpler one replaces it.

How far half precision may deviate depends on the weights. So the tolerance is measured, not fixed: it is a multiple
of the error that plain `transformers` has on the same input when it is cast to half precision.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from legalturk.errors import UserError, get_first_line
from legalturk.models import EngineSettings
from legalturk.models.execution import HALF_DTYPES, PADDED, ExecutionConfig, is_out_of_memory

log = logging.getLogger(__name__)

NamedTensors = Mapping[str, Tensor]  # fp32, by the name that a message gives each

_BASELINE_ERROR_FACTOR = 2
_OVERFLOW_TOLERANCE = 0.1  # relative, where the half-precision baseline is not finite
# Without cuDNN, which builds an execution plan for each new shape.
_REFERENCE_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Verification:
    """The path that passed, and those that were rejected before it, each with the reason."""

    execution: ExecutionConfig
    rejected: tuple[tuple[ExecutionConfig, str], ...] = ()
    tolerance_ratio: float | None = None  # the largest error over its tolerance. None: the path needs no check
    seconds: float = 0.0

    def to_metrics(self) -> dict[str, Any]:
        rejected = [{**execution.to_metrics(), "reason": reason} for execution, reason in self.rejected]
        check = {"seconds": self.seconds, "tolerance_ratio": self.tolerance_ratio, "rejected": rejected}
        return {**self.execution.to_metrics(), "check": None if self.tolerance_ratio is None else check}


def verify_execution(
    execution: ExecutionConfig,
    settings: EngineSettings,
    precision: str,
    compute_reference: Callable[[torch.dtype], NamedTensors],
    compute_outputs: Callable[[ExecutionConfig], NamedTensors],
    all_gather: Callable[[list[str]], list[str]] = list,
) -> Verification:
    """Select the first of `execution` and its fallbacks whose outputs agree with the reference on every rank.

    Args:
        execution: The preferred path.
        settings: A feature that these name is never dropped.
        precision: The run's mixed precision: "bf16", "fp16" or "no".
        compute_reference: The outputs of plain `transformers` with its weights in the given dtype.
        compute_outputs: The same outputs from the given path.
        all_gather: Concatenates a list over the ranks.
    """
    if not execution.needs_verification:
        return Verification(execution)
    start_time = time.perf_counter()
    half_dtype = HALF_DTYPES.get(precision, torch.float16)  # fp32 matmuls may be TF32, which has fp16's mantissa
    with sdpa_kernel(_REFERENCE_BACKENDS):
        expected = compute_reference(torch.float32)
        tolerances = _compute_tolerances(expected, compute_reference(half_dtype), half_dtype)

    rejected: list[tuple[ExecutionConfig, str]] = []
    for candidate in _generate_candidates(execution, settings):
        try:
            tolerance_ratio, reason = _compare_outputs(compute_outputs(candidate), expected, tolerances)
            reasons = [reason] if tolerance_ratio > 1 and candidate.attention != PADDED else []
        except Exception as error:
            if is_out_of_memory(error):  # no simpler path needs less
                raise
            reasons = [f"it raised {type(error).__name__}: {get_first_line(error).removesuffix('.')}"]
        if reasons := all_gather(reasons):
            rejected.append((candidate, reasons[0]))
            continue
        if rejected:
            log.warning(f"Warning: {_describe_rejection(*rejected[-1])} Continuing with {candidate}.")
        return Verification(candidate, tuple(rejected), tolerance_ratio, time.perf_counter() - start_time)
    raise _build_error(rejected, settings)


def _generate_candidates(execution: ExecutionConfig, settings: EngineSettings) -> Iterator[ExecutionConfig]:
    """Fastest first. CUDA graphs are tried again without compilation, which may only lack a C compiler."""
    for compiled in dict.fromkeys([execution.compile, bool(settings.compile)]):
        for graphed in dict.fromkeys([execution.cuda_graphs, bool(settings.cuda_graphs)]):
            yield replace(execution, compile=compiled, cuda_graphs=graphed)
    if settings.attention or settings.cuda_graphs:
        return
    if execution.attention == "flash":
        yield replace(execution, attention="efficient", compile=bool(settings.compile), cuda_graphs=False)
    if not settings.compile:
        yield ExecutionConfig(PADDED, gradient_checkpointing=execution.gradient_checkpointing)


def _compute_tolerances(expected: NamedTensors, baseline: NamedTensors, half_dtype: torch.dtype) -> dict[str, Tensor]:
    tolerances = {}
    for name, values in expected.items():
        norm, baseline_error = values.norm(), (baseline[name] - values).norm()
        tolerance = _BASELINE_ERROR_FACTOR * baseline_error + torch.finfo(half_dtype).eps * norm
        tolerances[name] = tolerance if tolerance.isfinite() else _OVERFLOW_TOLERANCE * norm
    return tolerances


def _compare_outputs(
    actual: NamedTensors, expected: NamedTensors, tolerances: Mapping[str, Tensor]
) -> tuple[float, str]:
    """The largest ratio of an output's error to its tolerance, and a description of that error."""
    errors = {name: (actual[name] - values).norm() for name, values in expected.items()}
    if non_finite := [name for name, error in errors.items() if not error.isfinite()]:
        return torch.finfo(torch.float32).max, f"{non_finite[0]} is not finite"
    ratios = {name: float(error / tolerances[name]) if error else 0.0 for name, error in errors.items()}
    name = max(ratios, key=ratios.__getitem__)
    error, tolerance = (float(value / expected[name].norm()) for value in (errors[name], tolerances[name]))
    description = f"{name} differs from transformers in fp32 by {error:.1%}, and the tolerance is {tolerance:.1%}"
    return ratios[name], description


def _describe_rejection(execution: ExecutionConfig, reason: str) -> str:
    return f'"{execution}" failed the start-up check: {reason}.'


def _build_error(rejected: list[tuple[ExecutionConfig, str]], settings: EngineSettings) -> UserError:
    if requested := [f"engine.{key}={str(value).lower()}" for key, value in vars(settings).items() if value]:
        return UserError(f"{_describe_rejection(*rejected[-1])} Remove {' and '.join(requested)} to allow a fallback.")
    return UserError(
        f"{_describe_rejection(*rejected[0])} Each fallback then failed too, as happens after a CUDA error. To train, "
        "add engine.cuda_graphs=false engine.compile=false engine.attention=efficient. To predict, add --fp32."
    )
