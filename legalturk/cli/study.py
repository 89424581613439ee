"""`legalturk study`: parse and validate the overrides of a study, then run it."""

import json
import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from legalturk.cli.configuration import CONF_DIRECTORY, ConfigSpec, finetuning_settings, pretraining_settings
from legalturk.cli.launcher import create_launcher, is_launcher_override
from legalturk.cli.process import handle_cli_errors
from legalturk.errors import UserError
from legalturk.run_directory import generate_run_id
from legalturk.study.settings import StudySettings, deduplicate_overrides
from legalturk.study.trial import PRETRAINING_RUN_NAME
from legalturk.tasks import TASKS

log = logging.getLogger(__name__)

_STUDY_CONFIG = ConfigSpec("study", CONF_DIRECTORY / "study", StudySettings)
_STUDY_CONFIG.register_schema()

_LIST_KEYS = ("objectives", "sizes", "seeds", "baselines", "grow")
_RESERVED_RUN_KEYS = ("objective", "seed", "output_dir", "resume", "hub.repo_id")
_KEY_SUGGESTIONS = {
    "seed": "seeds",
    "objective": "objectives",
    "data.test": "tasks.NAME.data.test",
    "model": "pretrain.model",
    "tokenizer": "pretrain.tokenizer",
}


def run_study_and_print(arguments: Sequence[str]) -> None:
    """Print the results of a study as JSON, and exit with status 1 if any run failed."""
    with handle_cli_errors("Interrupted. Repeat the command with the same output_dir to resume."):
        results = run_study(*arguments)
        print(json.dumps(results, ensure_ascii=False))
    if failures := results["failures"]:
        sys.exit(
            f"Error: {len(failures)} runs are missing from the tables. Repeat the command to retry them. The first "
            f"is {failures[0]['run']}: {failures[0]['error']}"
        )


def run_study(*arguments: str) -> dict[str, Any]:
    """Run a study, or resume the one in `output_dir`. All settings and data are validated before the first run.

    Args:
        *arguments: The `key=value` arguments of `legalturk study`.

    Returns:
        The content of `results.json`, plus `output_dir`. A failed run raises nothing, and is listed under `failures`.

    Raises:
        UserError: If a setting or an input is invalid, or differs from that of the runs in `output_dir`.

    Example:
        >>> results = run_study("preset=quick", "data.path=corpus", "tasks.ner.data.path=train.conll")
        >>> best_row = max(results["objectives"], key=lambda row: row["f1"])
    """
    settings = compose_study_settings(*(argument for argument in arguments if not is_launcher_override(argument)))
    # Only one is used, but composing all of them validates every objective.
    pretraining, *_ = [pretraining_settings(*settings.pretrain, f"objective={name}") for name in settings.objectives]
    settings_by_task = {
        task_name: finetuning_settings(*deduplicate_overrides([*settings.finetune, *overrides]))
        for task_name, overrides in settings.tasks.items()
    }
    run_settings = {PRETRAINING_RUN_NAME: pretraining, **settings_by_task}
    directory = Path(str(settings.output_dir)).expanduser()
    launcher = create_launcher(list(filter(is_launcher_override, arguments)), settings.workers, directory)

    # Imported here, so that configuration errors are reported before the slow import of torch.
    from legalturk.corpus.tokenizer import load_tokenizer
    from legalturk.finetuning.data import read_splits
    from legalturk.pretraining.data import load_corpus
    from legalturk.study.directory import check_study_directory, is_legacy_study
    from legalturk.study.run import execute_study, get_baseline_name
    from legalturk.training.arguments import check_trainer_keys

    check_study_directory(directory)
    model_names = [*map(get_baseline_name, settings.baselines), *settings.objectives]
    if len(set(model_names)) < len(model_names):
        raise UserError("baselines: the last path component is the model's name in the tables, and must be unique.")
    for trainer_settings in (run.trainer for run in (pretraining, *settings_by_task.values())):
        check_trainer_keys(trainer_settings)
    if pretraining.tokenizer != "train":
        load_tokenizer(pretraining.tokenizer or str(pretraining.model.init_from), "pretrain.tokenizer")
    for baseline in settings.baselines:  # baselines run last, so a wrong name would otherwise fail late
        load_tokenizer(baseline, "baselines")
    splits_by_task = {name: read_splits(run.data, str(run.task)) for name, run in settings_by_task.items()}
    log.info(f"Study directory: {directory}")
    corpus = load_corpus(pretraining.data, reuse_legacy=is_legacy_study(directory)).split.corpus
    results = execute_study(settings, run_settings, corpus, splits_by_task, launcher)
    log.info(f"\n{(directory / 'objectives.md').read_text(encoding='utf-8')}\nReport: {directory / 'report.html'}")
    return {"output_dir": str(directory), **results}


def compose_study_settings(*arguments: str) -> StudySettings:
    """Compose the study's own keys. Overrides for its runs are kept verbatim, and validated when those are composed."""
    study_overrides, run_overrides, task_overrides = _partition_arguments(arguments)
    with _STUDY_CONFIG.compose_config(study_overrides) as config:
        settings: StudySettings = _STUDY_CONFIG.instantiate_schema(config)
    pretrain_overrides = deduplicate_overrides([*settings.pretrain, *run_overrides["pretrain"]])
    finetune_overrides = deduplicate_overrides([*settings.finetune, *run_overrides["finetune"]])
    if not task_overrides or not any(override.startswith("data.path=") for override in pretrain_overrides):
        raise UserError(
            "Set the corpus and at least one task, as in: data.path=corpus/ tasks.ner.data.path=train.conll"
        )
    tasks = {name: _resolve_task_overrides(name, overrides) for name, overrides in task_overrides.items()}
    _reject_reserved_keys(pretrain_overrides, _RESERVED_RUN_KEYS)
    for overrides in (finetune_overrides, *tasks.values()):
        _reject_reserved_keys(overrides, (*_RESERVED_RUN_KEYS, "model.init_from"))
    output_dir = settings.output_dir or str(Path("runs", f"{generate_run_id()}-study"))
    return replace(
        settings, pretrain=pretrain_overrides, finetune=finetune_overrides, tasks=tasks, output_dir=output_dir
    )


def _partition_arguments(arguments: Sequence[str]) -> tuple[list[str], dict[str, list[str]], dict[str, list[str]]]:
    """Return the overrides of the study, those of its runs by command, and those of its tasks by task name."""
    study_overrides: list[str] = []
    run_overrides: dict[str, list[str]] = {"pretrain": [], "finetune": []}
    task_overrides: dict[str, list[str]] = {}
    for argument in arguments:
        key, _, value = argument.lstrip("+").partition("=")
        if match := re.fullmatch(r"tasks\.([^.]+)\.(.+)", key):
            task_overrides.setdefault(match[1], []).append(f"{match[2]}={value}")
        elif match := re.fullmatch(r"(pretrain|finetune)\.(.+)", key):
            run_overrides[match[1]].append(f"{match[2]}={value}")
        elif key in _KEY_SUGGESTIONS or key.partition(".")[0] in ("model", "trainer", "recipe"):
            suggestion = _KEY_SUGGESTIONS.get(key, f"pretrain.{key} or finetune.{key}")
            raise UserError(f"A study has no key {key}. Use {suggestion}.")
        elif key.startswith("data."):
            run_overrides["pretrain"].append(argument)
            if key == "data.language":
                run_overrides["finetune"].append(argument)
        elif key in _LIST_KEYS:
            items = (item.strip(" '\"") for item in value.strip("[]").split(","))
            study_overrides.append(f"{key}={json.dumps(list(filter(None, items)), ensure_ascii=False)}")
        elif argument != "resume=true":  # a study always resumes
            study_overrides.append(argument)
    return study_overrides, run_overrides, task_overrides


def _resolve_task_overrides(task_name: str, overrides: Sequence[str]) -> list[str]:
    """Validate `task_name`, which is also a directory name, and use it as the default of `task`."""
    if not re.fullmatch(r"[^\W_][\w-]*", task_name) or task_name == PRETRAINING_RUN_NAME:
        raise UserError(
            f"tasks.{task_name} is an invalid task name. Use letters, digits and _. {PRETRAINING_RUN_NAME} is reserved."
        )
    if task_name not in TASKS and not any(override.startswith("task=") for override in overrides):
        raise UserError(f"Set the task type of {task_name}: tasks.{task_name}.task={'|'.join(TASKS)}")
    return deduplicate_overrides([f"task={task_name}", *overrides])


def _reject_reserved_keys(overrides: Sequence[str], reserved_keys: Sequence[str]) -> None:
    for override in overrides:
        if override.partition("=")[0] in reserved_keys:
            raise UserError(f"{override} cannot be set for a study's runs. Use objectives, seeds and baselines.")
