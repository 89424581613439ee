"""Profiles training steps, and aggregates the time by kernel and by category."""

import re
from collections import Counter
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

_CATEGORIES = {  # the first match wins
    "attention": r"flash|fmha|sdpa|attention",
    "matmul": r"nvjet|gemm|cutlass|cublas|aten::(add|b)?mm$",
    "optimizer and gradient copies": r"multi_tensor|_foreach|_fused_adam",
    "other": r"",
}
_LISTED_KERNEL_COUNT = 25


def create_profiler() -> profile:
    return profile(activities=[ProfilerActivity.CUDA if torch.cuda.is_available() else ProfilerActivity.CPU])


def summarize_profile(profiler: profile, step_count: int) -> dict[str, Any]:
    """Return the milliseconds per step in GPU kernels, or in CPU operators if there is no GPU."""
    has_gpu, kernels, categories = torch.cuda.is_available(), [], Counter[str]()
    for event in profiler.key_averages():
        if not has_gpu or (event.device_type == DeviceType.CUDA and not event.is_user_annotation):
            milliseconds = (event.self_device_time_total if has_gpu else event.self_cpu_time_total) / 1e3 / step_count
            kernels.append({"name": event.key[:140], "calls": event.count / step_count, "milliseconds": milliseconds})
            category = next(name for name, pattern in _CATEGORIES.items() if re.search(pattern, event.key))
            categories[category] += milliseconds
    return {
        "milliseconds": sum(categories.values()),
        "categories": {name: categories[name] for name in _CATEGORIES},
        "kernels": sorted(kernels, key=lambda kernel: -kernel["milliseconds"])[:_LISTED_KERNEL_COUNT],
    }
