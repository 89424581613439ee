"""Time the dominant kernels of a BERT-base step: variable-length attention, and bf16 and FP8 matmuls. Prints JSON.

python -m gpu.kernels [TOKENS]
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from hardware import DEVICE
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from gpu.profiling import create_profiler, summarize_profile
from legalturk.corpus.tokens import lengths_to_offsets
from legalturk.errors import get_first_line
from legalturk.models.attention import ATTENTION_CLASSES

HIDDEN_SIZE, HEAD_COUNT, INTERMEDIATE_SIZE, MAX_LENGTH = 768, 12, 3072, 512
_REPETITIONS = 10 if DEVICE.type == "cuda" else 1

AttentionFunction = Callable[[Tensor, Tensor, Tensor, float], Tensor]


def measure_milliseconds(function: Callable[[], object]) -> float:
    """Return the kernel time per call, without launch overhead, as in a CUDA graph."""
    function()
    with create_profiler() as profiler:
        for _ in range(_REPETITIONS):
            function()
        torch.get_device_module(DEVICE).synchronize()
    return summarize_profile(profiler, _REPETITIONS)["milliseconds"]


def build_attention_functions(cu_seqlens: Tensor) -> dict[str, AttentionFunction]:
    def call_varlen_attn(query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> Any:
        if dropout_p:
            raise NotImplementedError("no dropout argument")
        return varlen_attn(query, key, value, cu_seqlens, cu_seqlens, MAX_LENGTH, MAX_LENGTH)

    def call_cudnn(query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> Tensor:
        layout = (cu_seqlens, cu_seqlens, MAX_LENGTH, MAX_LENGTH)
        return torch.ops.aten._cudnn_attention_forward(query, key, value, None, *layout, True, dropout_p)[0]

    return {
        **{name: ATTENTION_CLASSES[name](cu_seqlens, cu_seqlens, MAX_LENGTH) for name in ("flash", "efficient")},
        "varlen_attn": call_varlen_attn,
        "cudnn": call_cudnn,  # `varlen_attn` prefers this kernel in torch 2.16, and never calls it in 2.11
    }


def measure_attention(token_count: int, length: int) -> list[dict[str, Any]]:
    """Time one layer's forward and backward pass. As in the encoder, query, key and value are views of one tensor."""
    lengths = np.random.default_rng(0).integers(length * 7 // 8, length + 1, max(token_count // length, 1))
    cu_seqlens = torch.tensor(lengths_to_offsets(lengths), dtype=torch.int32, device=DEVICE)
    projected = torch.randn(int(lengths.sum()), 3, HEAD_COUNT, HIDDEN_SIZE // HEAD_COUNT, device=DEVICE).bfloat16()
    grad_output = torch.randn_like(projected[:, 0].contiguous())

    def compute_gradient(attend: AttentionFunction, inputs: Tensor, dropout_p: float) -> Tensor:
        query, key, value = (inputs := inputs.detach().requires_grad_()).unbind(1)
        return torch.autograd.grad(attend(query, key, value, dropout_p), inputs, grad_output.to(inputs.dtype))[0]

    functions, results = build_attention_functions(cu_seqlens), []
    expected = compute_gradient(functions["efficient"], projected.float(), 0.0)
    for name, attend in functions.items():
        for dropout_p in (0.0, 0.1):
            result: dict[str, Any] = {"kernel": name, "length": length, "dropout_p": dropout_p}
            try:
                result["milliseconds"] = measure_milliseconds(partial(compute_gradient, attend, projected, dropout_p))
                difference = compute_gradient(attend, projected, 0.0) - expected
                result["gradient_error"] = float(difference.norm() / expected.norm())
            except RuntimeError as error:
                result["unavailable"] = get_first_line(error)[:80]
            results.append(result)
    return results


def measure_matmuls(token_count: int) -> dict[str, float | None]:
    """TFLOP/s over a layer's four matmuls and their two gradients each. The FP8 casts are not timed."""
    linear_shapes = [(HIDDEN_SIZE, size) for size in (3 * HIDDEN_SIZE, HIDDEN_SIZE, INTERMEDIATE_SIZE)]
    linear_shapes.append((INTERMEDIATE_SIZE, HIDDEN_SIZE))
    shapes = [
        shape for k, n in linear_shapes for shape in [(token_count, k, n), (token_count, n, k), (n, token_count, k)]
    ]  # (m, k, n)
    scale = torch.ones((), device=DEVICE)

    def measure_tflops(matmul: Callable[[Tensor, Tensor], Tensor], dtype: torch.dtype) -> float:
        operands = [[torch.randn(size, k, device=DEVICE).to(dtype) for size in (m, n)] for m, k, n in shapes]
        milliseconds = measure_milliseconds(lambda: [matmul(left, right.T) for left, right in operands])
        return sum(2 * m * k * n for m, k, n in shapes) / milliseconds / 1e9

    has_fp8 = DEVICE.type == "cuda" and torch.cuda.get_device_capability() >= (8, 9)
    scaled_mm = partial(torch._scaled_mm, scale_a=scale, scale_b=scale, out_dtype=torch.bfloat16)
    return {
        "bf16": measure_tflops(torch.mm, torch.bfloat16 if DEVICE.type == "cuda" else torch.float32),
        "fp8": measure_tflops(scaled_mm, torch.float8_e4m3fn) if has_fp8 else None,
    }


def main(token_count: int = 32 * MAX_LENGTH) -> None:
    torch.manual_seed(0)
    matmuls = measure_matmuls(token_count)
    attention = [result for length in (MAX_LENGTH, 128) for result in measure_attention(token_count, length)]
    print(json.dumps({"tokens": token_count, "matmul_tflops": matmuls, "attention": attention}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
