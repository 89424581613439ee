"""Launch the trials of a study, locally or through a Hydra launcher.

Each trial runs in a subprocess, `python -m legalturk.cli.launcher TRIAL_DIRECTORY`, so a crash affects no other trial.
"""

import logging
import os
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from filelock import FileLock
from hydra.errors import HydraException
from omegaconf import DictConfig

from legalturk.cli.configuration import finetuning_settings, pretraining_settings
from legalturk.cli.hydra_workarounds import run_hydra
from legalturk.cli.process import (
    configure_process,
    handle_cli_errors,
    prepare_training_process,
    skip_interpreter_teardown,
)
from legalturk.corpus.jobs import count_usable_cores
from legalturk.errors import RunMismatchError, UserError, get_first_line, require_extra
from legalturk.run_directory import RunDirectory
from legalturk.study.trial import PRETRAINING_RUN_NAME, Trial, TrialLauncher, TrialResult

log = logging.getLogger(__name__)

_MAX_DEFAULT_CPU_WORKERS = 4

_running_processes: set[subprocess.Popen[bytes]] = set()


def is_launcher_override(argument: str) -> bool:
    return argument.lstrip("+").startswith(("hydra/launcher=", "hydra.launcher."))


def create_launcher(
    launcher_overrides: Sequence[str], worker_count: int | None, study_directory: Path
) -> TrialLauncher:
    """Return the Hydra launcher that `launcher_overrides` select, or a local one if they are empty."""
    if not launcher_overrides:
        return partial(_launch_locally, worker_count=worker_count)
    if any("submitit" in override for override in launcher_overrides):
        require_extra("submitit", "slurm")
    return partial(_launch_with_hydra, overrides=launcher_overrides, output_directory=study_directory / "launcher")


def build_worker_environments(
    worker_count: int | None, gpu_ids: Sequence[str], core_count: int
) -> list[dict[str, str]]:
    """Return the environment variables of each worker. GPUs are assigned round-robin, and cores divided equally."""
    worker_count = worker_count or len(gpu_ids) or min(core_count, _MAX_DEFAULT_CPU_WORKERS)
    environment = {"OMP_NUM_THREADS": str(max(core_count // worker_count, 1))}
    return [
        environment | ({"CUDA_VISIBLE_DEVICES": gpu_ids[index % len(gpu_ids)]} if gpu_ids else {})
        for index in range(worker_count)
    ]


def _launch_locally(trials: Sequence[Trial], worker_count: int | None) -> bool:
    import torch

    gpu_count, visible_devices = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_ids = visible_devices.split(",")[:gpu_count] if visible_devices else list(map(str, range(gpu_count)))
    idle_environments = SimpleQueue[dict[str, str]]()
    for environment in build_worker_environments(worker_count, gpu_ids, count_usable_cores()):
        idle_environments.put(environment)

    def run_on_idle_worker(trial: Trial) -> Trial:
        _run_in_subprocess(trial, worker_environment := idle_environments.get())
        idle_environments.put(worker_environment)
        return trial

    executor = ThreadPoolExecutor(idle_environments.qsize())
    try:
        for finished_count, trial in enumerate(executor.map(run_on_idle_worker, trials), 1):
            failures = (f". {run_name} failed: {reason}" for run_name, reason in trial.get_incomplete_runs().items())
            log.info(f"{finished_count}/{len(trials)} {trial.directory}{next(failures, '')}")
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        for process in list(_running_processes):  # a signal may have reached only the parent process
            process.terminate()
        executor.shutdown()
    return True


def _launch_with_hydra(trials: Sequence[Trial], overrides: Sequence[str], output_directory: Path) -> bool:
    def run_job(config: DictConfig) -> None:
        _run_in_subprocess(trials[config.trial_index], {})

    try:
        run_hydra(run_job, [f"+trial_index=range(0,{len(trials)})", *overrides, "--multirun"], output_directory)
    except HydraException as error:
        raise UserError(f"hydra.launcher: {get_first_line(error)}") from error
    except Exception as error:  # the scheduler killed a job, or rejected the submission
        log.error(f"The launcher stopped: {get_first_line(error)} Other jobs may still be running.")
        return False
    return True


def _run_in_subprocess(trial: Trial, environment: Mapping[str, str]) -> None:
    with trial.log_path.open("a", encoding="utf-8") as log_file:
        command = [sys.executable, "-m", "legalturk.cli.launcher", str(trial.directory)]
        with subprocess.Popen(command, env={**os.environ, **environment}, stdout=log_file, stderr=log_file) as process:
            _running_processes.add(process)
        _running_processes.discard(process)


def run_trial(directory: Path) -> None:
    """Execute the incomplete runs of the trial in `directory` in this process, and save the result after each."""
    from legalturk.training.checkpoints import delete_checkpoints

    with FileLock(directory / ".lock"):  # a subprocess of a killed study may still be running this trial
        trial = Trial.from_directory(directory)
        result = TrialResult(trial.load_result().metrics)
        for run_name, overrides in trial.run_overrides.items():
            if run_name in result.metrics or PRETRAINING_RUN_NAME in result.errors or result.mismatch_message:
                continue
            try:
                result.metrics[run_name] = _train_model(run_name, overrides)
                delete_checkpoints(RunDirectory(directory / run_name).checkpoints)
            except RunMismatchError as error:
                result.mismatch_message = result.errors[run_name] = error.difference
            except Exception as error:  # the remaining tasks still run
                traceback.print_exc()
                result.errors[run_name] = get_first_line(error)
            trial.save_result(result)


def _train_model(run_name: str, overrides: list[str]) -> dict[str, Any]:
    from legalturk.finetuning.run import finetune
    from legalturk.pretraining.run import pretrain

    if run_name == PRETRAINING_RUN_NAME:
        return pretrain(pretraining_settings(*overrides), prepare_training_process())
    return finetune(finetuning_settings(*overrides), prepare_training_process())


if __name__ == "__main__":
    configure_process()
    with skip_interpreter_teardown(), handle_cli_errors():
        run_trial(Path(sys.argv[1]))
