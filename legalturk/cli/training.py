"""Run `pretrain` or `finetune` under Hydra, as a single run or as a sweep."""

import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from legalturk.cli.configuration import TrainingCommand, build_run_settings
from legalturk.cli.hydra_workarounds import normalize_flags, register_sweep_hook, run_hydra, split_arguments
from legalturk.cli.process import configure_logging, prepare_training_process
from legalturk.cli.sweeps import (
    BEST_TRIAL_FILENAME,
    Sweep,
    get_job_name,
    get_optuna_defaults,
    is_remote_launcher,
    save_best_trial,
    write_remote_result,
)
from legalturk.errors import RankFailureError, UserError, get_first_line, require_extra
from legalturk.run_directory import generate_run_id
from legalturk.signals import handle_sigterm
from legalturk.training.settings import RunSettings

log = logging.getLogger(__name__)

_IS_MAIN_PROCESS = os.environ.get("RANK", "0") == "0"
_SECONDARY_RANK_ERROR_DELAY_SECONDS = 15


def run_training_command(command: TrainingCommand, arguments: Sequence[str]) -> None:
    """Run every job that `arguments` define, and print each result as a JSON line. A user error raises SystemExit."""
    is_sweep = any(argument in ("-m", "--multirun", "hydra.mode=MULTIRUN") for argument in arguments)
    overrides, flags = split_arguments(arguments, is_sweep)
    run_id = generate_run_id()
    configure_logging(logging.INFO if _IS_MAIN_PROCESS else logging.ERROR)

    results: list[dict[str, Any]] = []
    sweep = Sweep(command, overrides, run_id, _IS_MAIN_PROCESS)

    def run_job(config: DictConfig) -> float:
        is_remote = is_sweep and is_remote_launcher(HydraConfig.get())
        if is_remote:
            configure_logging(logging.INFO)
        try:
            settings = build_run_settings(command, config, run_id, get_job_name(overrides) if is_sweep else "")
            result = _train_and_print(command, settings)
            (write_remote_result if is_remote else results.append)(result)
            return result["validation"][command.get_sweep_metric(settings)]
        except Exception as error:
            if not is_remote:
                _exit_with_error(command.translate_error(error))  # a sweep would defer it until its last job ends
            log.exception("The job failed.")
            raise command.translate_error(error) from None

    # Hydra writes from every rank, and before a job validates output_dir, so its output goes to a temporary directory.
    with tempfile.TemporaryDirectory() as hydra_directory, handle_sigterm(), register_sweep_hook(sweep.prepare_launch):
        try:
            if any(override.startswith("hydra/launcher=submitit") for override in overrides):
                require_extra("submitit", "slurm")
            hydra_arguments = [*get_optuna_defaults(command, overrides), *overrides, *normalize_flags(flags)]
            run_hydra(run_job, hydra_arguments, hydra_directory, str(command.config_directory), command.config_name)
        except KeyboardInterrupt:
            sys.exit("Interrupted. To continue, repeat the command with resume=true and the run's output_dir.")
        except Exception as error:
            if sweep.launcher_directory:
                message = get_first_line(command.translate_error(error)).rstrip(".")
                sys.exit(f"Error: {message}. The job logs are in {sweep.launcher_directory}")
            _exit_with_error(command.translate_error(error))
        finally:
            for result in sweep.read_remote_results():
                results.append(result)
                print(json.dumps(result), flush=True)
        best_trial_path = Path(sweep.launcher_directory or hydra_directory, BEST_TRIAL_FILENAME)
        if _IS_MAIN_PROCESS and results and best_trial_path.exists():
            sweep_directory = Path(results[0]["output_dir"]).expanduser().parent
            log.info(f"The best trial is in {save_best_trial(best_trial_path, sweep_directory)}")
    if distributed := sys.modules.get("legalturk.training.distributed"):  # imported only if a job ran in this process
        distributed.destroy_process_group()
    if not all(result["hub"]["uploaded"] for result in results if "hub" in result):
        sys.exit("Error: training finished, but an upload failed.")


def _train_and_print(command: TrainingCommand, settings: RunSettings) -> dict[str, Any]:
    # Imported here, so that configuration errors are reported before the slow import of torch.
    train = getattr(import_module(command.module_name), command.config_name)
    result = {"output_dir": settings.output_dir, **train(settings, prepare_training_process())}
    if _IS_MAIN_PROCESS:
        print(json.dumps(result), flush=True)
    return result


def _exit_with_error(error: Exception) -> NoReturn:
    """Exit with the message of a UserError or OSError. Raise any other `error`."""
    if not isinstance(error, UserError | OSError):
        raise error
    if not (_IS_MAIN_PROCESS or isinstance(error, RankFailureError)):
        # If rank 0 fails too, it prints the error once, and the launcher terminates this process during the delay.
        with handle_sigterm(lambda: sys.exit(1)):
            time.sleep(_SECONDARY_RANK_ERROR_DELAY_SECONDS)
    sys.exit(f"Error: {error}")
