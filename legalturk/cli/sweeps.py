"""Hydra sweeps over training runs: validation before the first job, job directories, and remote results."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from legalturk import atomic
from legalturk.cli.configuration import TrainingCommand, build_run_settings, slugify
from legalturk.cli.hydra_workarounds import format_output_override, initialize_optuna_storage, parse_overrides
from legalturk.errors import UserError, require_extra
from legalturk.outputs import OutputDirectory, check_directory
from legalturk.run_directory import is_run_directory
from legalturk.training.settings import RunSettings

BEST_TRIAL_FILENAME = "optimization_results.yaml"  # written by the Optuna sweeper
_MAX_JOB_NAME_LENGTH = 100


@dataclass
class Sweep:
    """The state of a sweep in the process that submits its jobs."""

    command: TrainingCommand
    overrides: Sequence[str]
    run_id: str
    is_main_process: bool
    launcher_directory: Path | None = None  # for job files and logs, if jobs run in other processes

    def prepare_launch(self, config: DictConfig) -> list[str]:
        """Validate the settings of every job before the first one starts, and return additional overrides."""
        sweep_directory = Path(config.output_dir or Path("runs", self.run_id)).expanduser()
        storage_url = config.hydra.sweeper.get("storage")
        if storage_url and not self.is_main_process:  # every rank runs the sweeper, and only rank 0 may record trials
            return ["hydra.sweeper.storage=null"]
        job_settings = list(self._iter_job_settings())
        for directory in {sweep_directory, *(Path(str(job.output_dir)).expanduser() for job in job_settings)}:
            _check_sweep_directory(directory, config.resume)

        from legalturk.training.arguments import check_trainer_keys  # imports torch

        for settings in job_settings:
            check_trainer_keys(settings.trainer)
        if isinstance(storage_url, str):
            initialize_optuna_storage(storage_url)
        if not is_remote_launcher(config.hydra):
            return []
        launcher_directory = sweep_directory.absolute() / ".launcher" / self.run_id  # all nodes share sweep_directory
        launcher_directory.mkdir(mode=0o700, parents=True)
        self.launcher_directory = launcher_directory
        return [format_output_override("sweep", launcher_directory)]

    def read_remote_results(self) -> list[dict[str, Any]]:
        """Return the results that jobs saved with `write_remote_result`, in job order."""
        paths = sorted(self.launcher_directory.glob("result-*.json")) if self.launcher_directory else []
        return [json.loads(path.read_bytes()) for path in paths]

    def _iter_job_settings(self) -> Iterator[RunSettings]:
        overrides = [override for override in parse_overrides(self.overrides) if not override.is_hydra_override()]
        if any(override.is_interval_sweep() for override in overrides):  # the sweeper samples these values per trial
            return
        choices = (
            [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
            if override.is_sweep_override()
            else [str(override.input_line)]
            for override in overrides
        )
        for job_overrides in product(*choices):
            config = compose(HydraConfig.get().job.config_name, list(job_overrides))
            yield build_run_settings(self.command, config, run_id="")


def get_job_name(sweep_overrides: Sequence[str]) -> str:
    """Name the current job by its index and swept values. Fixed overrides, such as `resume`, do not affect the name."""
    hydra_config = HydraConfig.get()
    fixed_keys = {item.key_or_group for item in parse_overrides(sweep_overrides) if not item.is_sweep_override()}
    swept_values = [
        slugify(str(override.input_line))
        for override in parse_overrides(hydra_config.overrides.task)
        if override.key_or_group not in {*fixed_keys, "output_dir"}
    ]
    return "-".join([str(hydra_config.job.num), *swept_values])[:_MAX_JOB_NAME_LENGTH]


def get_optuna_defaults(command: TrainingCommand, overrides: Sequence[str]) -> list[str]:
    """Return the default overrides for the Optuna sweeper, if `overrides` select it."""
    if "hydra/sweeper=optuna" not in overrides:
        return []
    require_extra("optuna", "optuna")
    defaults = [f"hydra.sweeper.direction={command.sweep_direction}", "hydra.sweeper.n_jobs=1"]
    if "hydra/sweeper/sampler=grid" not in overrides:  # every rank, and a resumed sweep, must sample the same trials
        defaults.append("hydra.sweeper.sampler.seed=0")
    return defaults


def is_remote_launcher(hydra_config: Any) -> bool:
    """Whether jobs run in other processes, possibly on other machines."""
    return not hydra_config.launcher._target_.endswith(".BasicLauncher")


def write_remote_result(result: dict[str, Any]) -> None:
    """Save the current job's `result` for the submitting process: a sweeper returns only the objective value."""
    hydra_config = HydraConfig.get()
    atomic.write_text(Path(hydra_config.sweep.dir, f"result-{hydra_config.job.num:06}.json"), json.dumps(result))


def save_best_trial(source: Path, directory: Path) -> Path:
    """Copy the sweeper's result file `source` to the sweep's `directory`, and return the path of the copy."""
    _get_sweep_output(directory).write_text(BEST_TRIAL_FILENAME, source.read_text(encoding="utf-8"), private=False)
    return directory / BEST_TRIAL_FILENAME


def _check_sweep_directory(directory: Path, resume: bool) -> None:
    if is_run_directory(directory):
        raise UserError(f"output_dir={directory} already holds a run. Choose another output directory.")
    check_directory(directory, is_expected=resume, hint=", or add resume=true to resume its sweep")
    _get_sweep_output(directory).check_files()


def _get_sweep_output(directory: Path) -> OutputDirectory:
    return OutputDirectory(
        directory, "sweep", [BEST_TRIAL_FILENAME], lambda path: path.read_bytes().startswith(b"name: optuna\n")
    )
