"""Runs an unmodified script, and acquires the scheduler's exclusive lock for it at a given training step.

python -m gpu.timed_run OPTIONS_AS_JSON SCRIPT [ARGUMENT...]
"""

import json
import runpy
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers.trainer
from transformers import TrainerCallback

from gpu.profiling import create_profiler, summarize_profile
from gpu.scheduler import acquire_exclusive_lock


@dataclass(frozen=True)
class TimingOptions:
    result_path: str
    lock_step: int | None = None  # None: before the script starts
    profile_step: int | None = None  # the steps after it are profiled
    cudnn_attention: bool = True  # cuDNN builds a plan for each new length, which slows dynamic padding


class TimingCallback(TrainerCallback):
    options: TimingOptions

    def __init__(self) -> None:
        self._start_time, self._profiler = 0.0, create_profiler()

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step == self.options.profile_step:
            self._profiler.start()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step == self.options.lock_step:
            synchronize_device()
            acquire_exclusive_lock()
            self._start_time = time.perf_counter()
        if state.global_step == state.max_steps:  # before the final validation
            self._write_result(state.global_step)

    def _write_result(self, step_count: int) -> None:
        synchronize_device()
        result: dict[str, Any] = {"seconds": time.perf_counter() - self._start_time, "steps": step_count}
        result["peak_gpu_bytes"] = torch.cuda.max_memory_reserved() if torch.cuda.is_available() else None
        if self.options.profile_step is not None:
            self._profiler.stop()
            result["profile"] = summarize_profile(self._profiler, step_count - self.options.profile_step)
        Path(self.options.result_path).write_text(json.dumps(result))


def synchronize_device() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def main() -> None:
    TimingCallback.options = options = TimingOptions(**json.loads(sys.argv[1]))
    torch.backends.cuda.enable_cudnn_sdp(options.cudnn_attention)
    if options.lock_step is None:
        acquire_exclusive_lock()
    else:
        transformers.trainer.DEFAULT_CALLBACKS.append(TimingCallback)  # type: ignore[arg-type]
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
