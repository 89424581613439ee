"""Progress reporting, throughput measurement, and stopping on a signal."""

import json
import logging
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from legalturk.signals import raise_keyboard_interrupt

log = logging.getLogger(__name__)

_THROUGHPUT_FILENAME = "tally.json"  # in each checkpoint


class ProgressReportCallback(TrainerCallback):
    """Writes loss, tokens/s and remaining time to stderr: as a progress bar in a terminal, and otherwise as lines."""

    def __init__(self) -> None:
        self._bar = tqdm(disable=True)
        self._start_step, self._start_time = 0, 0.0

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._start_step, self._start_time = state.global_step, time.monotonic()
        self._bar = tqdm(
            total=state.max_steps,
            initial=state.global_step,
            disable=args.disable_tqdm or not state.is_world_process_zero or None,
            bar_format="step {n}/{total} |{bar:20}| {desc}{remaining} left",
            dynamic_ncols=True,
        )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.update()

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        step = f"step {state.global_step}/{state.max_steps}"
        if "eval_loss" in logs:
            metrics = (f"{name[5:]} {value:.3f}" for name, value in logs.items() if name.startswith("eval_"))
            with tqdm.external_write_mode():
                log.info(f"{step}  validation: {', '.join(metrics)}")
            if state.global_step == 0:  # exclude the initial validation from the estimate of the remaining time
                self._start_time = time.monotonic()
                self._bar.reset()
        elif "loss" in logs:
            status = f"loss {logs['loss']:.3f}  {logs['tokens_per_second']:,.0f} tokens/s  "
            if self._bar.disable:
                seconds_per_step = (time.monotonic() - self._start_time) / (state.global_step - self._start_step)
                remaining_time = tqdm.format_interval(seconds_per_step * (state.max_steps - state.global_step))
                log.info(f"{step}  {status}{remaining_time} left")
            else:
                self._bar.set_description_str(status)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._bar.close()


class SaveOnSignalCallback(TrainerCallback):
    """After `request_stop`, saves a checkpoint at the end of the step and stops. A second request stops at once."""

    _is_stop_requested = False

    def request_stop(self) -> None:
        if self._is_stop_requested:
            raise_keyboard_interrupt()
        self._is_stop_requested = True

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._is_stop_requested:
            control.should_save = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if self._is_stop_requested:
            log.info(f"Stopping, with step {state.global_step} saved")
            raise_keyboard_interrupt()


class ThroughputMeter:
    """The sums of `PackedBatch.counts` and the training time of a run, across resumes.

    Counts stay on the device until they are read, so `add_counts` never synchronizes.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._host_counts: Counter[str] = Counter()
        self._device_counts: dict[tuple[str, ...], Tensor] = {}
        self._seconds = 0.0
        self._start_time: float | None = None

    def add_counts(self, names: tuple[str, ...], counts: Tensor) -> None:
        self._device_counts[names] = self._device_counts.get(names, 0) + counts

    def get_counts(self) -> Counter[str]:
        while self._device_counts:
            names, counts = self._device_counts.popitem()
            self._host_counts.update(dict(zip(names, counts.tolist(), strict=True)))
        return self._host_counts

    def start_timer(self) -> None:
        if self._start_time is None:
            self._start_time = time.perf_counter()

    def stop_timer(self) -> float:
        """Synchronize the device, and return the total seconds of training."""
        if self._start_time is not None:
            torch.get_device_module(self._device).synchronize()
            self._seconds += time.perf_counter() - self._start_time
            self._start_time = None
        return self._seconds

    def save_state(self, checkpoint: Path) -> None:
        state = {"counts": self.get_counts(), "seconds": self.stop_timer()}
        (checkpoint / _THROUGHPUT_FILENAME).write_text(json.dumps(state))

    def load_state(self, checkpoint: Path) -> None:
        state = json.loads((checkpoint / _THROUGHPUT_FILENAME).read_text())
        self._host_counts, self._seconds = Counter(state["counts"]), state["seconds"]
