"""The device, precision and allocator settings that legalturk and its baselines share."""

import torch

from legalturk.cli.process import ONEDNN_CACHE_CAPACITY
from legalturk.models.execution import select_precision

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PRECISION = select_precision(DEVICE)
DEVICE_ARGUMENTS = {"use_cpu": DEVICE.type == "cpu", "bf16": PRECISION == "bf16", "fp16": PRECISION == "fp16"}

# Gives a baseline process the glibc and oneDNN settings that legalturk's commands apply to themselves.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "LRU_CACHE_CAPACITY": str(ONEDNN_CACHE_CAPACITY),
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": str(ONEDNN_CACHE_CAPACITY),
}


def describe_hardware() -> str:
    device_name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    return f"{device_name}, mixed precision: {PRECISION}"
