"""A trial is one encoder with one seed: a pre-training run, unless it is a baseline, and a fine-tuning run per task.

This module also has the checks that the stored trials of a resumed study match its current settings.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml

from legalturk import atomic
from legalturk.corpus.fingerprints import compute_fingerprint
from legalturk.errors import UserError
from legalturk.run_directory import RunDirectory
from legalturk.training.settings import RunSettings

PRETRAINING_RUN_NAME = "pretraining"

# These file names, and the JSON keys that `Trial` reads and writes, belong to storage format 1.
_TRIAL_FILENAME, _RESULT_FILENAME = "cell.json", "outcome.json"
_MODEL_PATH_PREFIXES = ("model.init_from=", "tokenizer=")


class EncoderKey(NamedTuple):
    """Identifies a row of a results table."""

    name: str  # of the objective or the baseline
    corpus_size: str | None  # an item of `sizes`, or None for a baseline


@dataclass
class TrialResult:
    metrics: dict[str, Any] = field(default_factory=dict)  # by run name
    errors: dict[str, str] = field(default_factory=dict)  # by run name
    mismatch_message: str = ""  # set if a stored run has different settings or data


@dataclass(frozen=True)
class Trial:
    directory: Path
    encoder: EncoderKey
    seed: int
    run_overrides: dict[str, list[str]]  # by run name (PRETRAINING_RUN_NAME or a task name), in execution order
    input_fingerprint: str  # of the files that the overrides refer to

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        stored = json.loads((directory / _TRIAL_FILENAME).read_bytes())
        return cls(Path(stored["folder"]), EncoderKey(*stored["model"]), stored["seed"], stored["runs"], stored["data"])

    @property
    def log_path(self) -> Path:
        return self.directory / "log.txt"

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.run_overrides, self.input_fingerprint)

    def save(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log_path.touch(0o600)  # error messages can quote the training text
        content = {
            "folder": str(self.directory),
            "model": self.encoder,
            "seed": self.seed,
            "runs": self.run_overrides,
            "data": self.input_fingerprint,
        }
        atomic.write_text(self.directory / _TRIAL_FILENAME, _format_json(content))

    def save_result(self, result: TrialResult) -> None:
        content = {
            "of": self.fingerprint,
            "metrics": result.metrics,
            "errors": result.errors,
            "refusal": result.mismatch_message,
        }
        atomic.write_text(self.directory / _RESULT_FILENAME, _format_json(content), private=True)

    def load_result(self) -> TrialResult:
        """Return the stored result, or an empty one if there is none with this trial's fingerprint."""
        stored = self._read_result_file()
        if stored.get("of") != self.fingerprint:
            return TrialResult()
        return TrialResult(stored["metrics"], stored["errors"], stored.get("refusal", ""))

    def has_stale_result(self) -> bool:
        """Whether the stored result has a different fingerprint, or records a mismatch."""
        stored = self._read_result_file()
        return bool(stored) and (stored["of"] != self.fingerprint or bool(stored.get("refusal")))

    def get_incomplete_runs(self) -> dict[str, str]:
        """Map the name of each run without metrics to the reason."""
        result = self.load_result()
        has_encoder_error = PRETRAINING_RUN_NAME in result.errors
        default_reason = "pre-training failed" if has_encoder_error else f"it did not finish: see {self.log_path}"
        return {
            name: result.errors.get(name, default_reason) for name in self.run_overrides if name not in result.metrics
        }

    def _read_result_file(self) -> dict[str, Any]:
        path = self.directory / _RESULT_FILENAME
        return json.loads(path.read_bytes()) if path.exists() else {}


# Runs the trials, and returns whether all of them have terminated, successfully or not.
type TrialLauncher = Callable[[Sequence[Trial]], bool]


def compute_input_fingerprint(
    data_fingerprint: str, overrides: Iterable[str], validation_paths: Iterable[str] = ()
) -> str:
    """Combine `data_fingerprint` with the sizes and modification times of local models and `validation_paths`.

    A changed fingerprint only makes the trial launch again. Its runs then compare the content of the files.
    """
    model_paths = (override.partition("=")[2] for override in overrides if override.startswith(_MODEL_PATH_PREFIXES))
    roots = (Path(path).expanduser() for path in (*model_paths, *validation_paths))
    paths = sorted(path for root in roots for path in (root, *root.glob("*"), *root.glob("model/*")) if path.is_file())
    if not paths:
        return data_fingerprint
    return compute_fingerprint(data_fingerprint, [(path.stat().st_size, path.stat().st_mtime_ns) for path in paths])


def revalidate_stale_trials(trials: Sequence[Trial], launcher: TrialLauncher) -> None:
    """Launch the trials with a stale result, and raise UserError if a stored run has different settings or data."""
    stale_trials = [trial for trial in trials if trial.has_stale_result()]
    for batch in filter(None, (stale_trials[:1], stale_trials[1:])):  # one trial first, to fail fast
        for trial in batch:
            trial.save()
        launcher(batch)
        for trial in batch:
            if message := trial.load_result().mismatch_message:
                raise UserError(f"{message}. Restore the study's settings and data, or choose another output_dir.")


def require_same_recipes(
    reference_trials: Sequence[Trial], trials: Sequence[Trial], run_settings: Mapping[str, RunSettings]
) -> None:
    """Raise UserError if the incomplete runs of `trials` would use a different recipe than the finished runs.

    An upgrade can change the defaults of a recipe, and the tables would attribute that effect to the objectives.
    """
    from legalturk.training.arguments import TRAINING_KEYS  # imports torch

    for run_name, settings in run_settings.items():
        finished_trial = next((trial for trial in reference_trials if run_name in trial.load_result().metrics), None)
        if not finished_trial or not any(run_name in trial.get_incomplete_runs() for trial in trials):
            continue
        config_path, current_config = RunDirectory(finished_trial.directory / run_name).config, asdict(settings)
        stored_config = yaml.safe_load(config_path.read_bytes()) if config_path.exists() else current_config
        for group in ("recipe", "trainer"):
            for key in {**stored_config[group], **current_config[group]}:
                stored_value, current_value = stored_config[group].get(key), current_config[group].get(key)
                if stored_value != current_value and (group == "recipe" or key in TRAINING_KEYS):
                    raise UserError(
                        f"{config_path} has {group}.{key}={stored_value}, and this release's recipe has "
                        f"{current_value}. New runs would not be comparable with it. Choose another output_dir."
                    )


def _format_json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"
