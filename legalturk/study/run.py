"""Run a study: prepare its corpora, launch its trials and write its results."""

import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from legalturk.corpus.fingerprints import compute_fingerprint
from legalturk.corpus.store import Corpus
from legalturk.finetuning.data import Splits
from legalturk.pretraining.settings import PretrainingSettings
from legalturk.run_directory import REVISION
from legalturk.study.corpora import CorpusSubset, create_nested_subsets, decontaminate_corpus
from legalturk.study.directory import (
    FORMAT_VERSION,
    SETTINGS_FILENAME,
    back_up_legacy_tables,
    check_study_directory,
    get_study_output,
    is_legacy_study,
    write_results,
)
from legalturk.study.settings import StudySettings, deduplicate_overrides
from legalturk.study.tables import StudyTable, collect_metrics
from legalturk.study.trial import (
    PRETRAINING_RUN_NAME,
    EncoderKey,
    Trial,
    TrialLauncher,
    compute_input_fingerprint,
    require_same_recipes,
    revalidate_stale_trials,
)
from legalturk.training.settings import RunSettings

log = logging.getLogger(__name__)


def execute_study(
    settings: StudySettings,
    run_settings: Mapping[str, RunSettings],
    corpus: Corpus,
    splits_by_task: Mapping[str, Splits],
    launcher: TrialLauncher,
) -> dict[str, Any]:
    """Run the incomplete trials of a study, write its results, and return the content of results.json.

    `run_settings` has the settings of one representative trial, by run name.
    """
    directory = Path(str(settings.output_dir)).expanduser()
    check_study_directory(directory)
    stored_settings = {"format": FORMAT_VERSION, **asdict(settings)}
    if not is_legacy_study(directory):
        stored_settings["revision"] = REVISION
    output, settings_json = get_study_output(directory), json.dumps(stored_settings, indent=2) + "\n"
    if not (directory / SETTINGS_FILENAME).exists():
        output.write_text(SETTINGS_FILENAME, settings_json, private=False)

    task_names, task_splits = list(splits_by_task), list(splits_by_task.values())
    held_out_texts = (example.text for splits in task_splits for example in (*splits.validation, *splits.test))
    decontaminated = decontaminate_corpus(corpus, held_out_texts, directory / "corpora")
    removed_fraction = float(1 - decontaminated.index.character_counts.sum() / corpus.index.character_counts.sum())
    log.info(f"Removed {removed_fraction:.2%} of the corpus, which occurs in the tasks' validation or test sets")
    subsets = create_nested_subsets(decontaminated, settings.sizes, directory / "corpora")

    validation_paths = cast(PretrainingSettings, run_settings[PRETRAINING_RUN_NAME]).data.get_paths("validation")
    data_fingerprint = compute_fingerprint([splits.compute_digest() for splits in task_splits])
    factory = _TrialFactory(settings, directory, data_fingerprint, validation_paths)
    objective_trials = factory.create_pretraining_trials(settings.objectives, subsets[:1])
    baseline_trials = factory.create_baseline_trials()
    initial_trials = [*objective_trials, *baseline_trials]

    def complete_trials(trials: Sequence[Trial]) -> bool:
        revalidate_stale_trials(trials, launcher)
        require_same_recipes(initial_trials, trials, run_settings)
        return _launch_incomplete_trials(trials, launcher)

    have_all_terminated = complete_trials(initial_trials)
    if (scaling_objectives := settings.scaling_objectives) is None:
        scaling_objectives = _select_best_objectives(objective_trials, task_names)
    # While jobs may still be running, the selection would favor the objectives that finished first.
    scaling_trials = factory.create_pretraining_trials(scaling_objectives, subsets[1:]) if have_all_terminated else []
    complete_trials(scaling_trials)
    back_up_legacy_tables(directory)
    output.write_text(SETTINGS_FILENAME, settings_json, private=False)

    tables = [StudyTable.from_trials("objectives", "Objectives", initial_trials, task_names)]
    if scaling_trials:
        size_trials = [*factory.create_pretraining_trials(scaling_objectives, subsets), *baseline_trials]
        tables.append(StudyTable.from_trials("sizes", "Corpus sizes", size_trials, task_names))
    return write_results(directory, tables, subsets, [*initial_trials, *scaling_trials], removed_fraction)


@dataclass(frozen=True)
class _TrialFactory:
    settings: StudySettings
    study_directory: Path
    data_fingerprint: str  # of the splits of all tasks
    validation_paths: Sequence[str]  # `data.validation` of pre-training

    def create_baseline_trials(self) -> list[Trial]:
        return [
            self._create_baseline_trial(baseline, seed)
            for baseline in self.settings.baselines
            for seed in self.settings.seeds
        ]

    def create_pretraining_trials(self, objectives: Iterable[str], subsets: Sequence[CorpusSubset]) -> list[Trial]:
        return [
            self._create_pretraining_trial(objective, subset, seed)
            for objective in objectives
            for subset in subsets
            for seed in self.settings.seeds
        ]

    def _create_baseline_trial(self, baseline: str, seed: int) -> Trial:
        encoder = EncoderKey(get_baseline_name(baseline), None)
        directory = self.study_directory / "baselines" / encoder.name / f"seed-{seed}"
        run_overrides = _add_trial_overrides(self._build_task_overrides(baseline), directory, seed)
        fingerprint = compute_input_fingerprint(self.data_fingerprint, [f"model.init_from={baseline}"])
        return Trial(directory, encoder, seed, run_overrides, fingerprint)

    def _create_pretraining_trial(self, objective: str, subset: CorpusSubset, seed: int) -> Trial:
        # Named by document count, so that sizes such as 50% and 30MB share their runs if they give the same subset.
        directory = self.study_directory / f"{subset.document_count}-documents" / objective / f"seed-{seed}"
        run_overrides = {
            PRETRAINING_RUN_NAME: [*self.settings.pretrain, f"objective={objective}", f"data.path={subset.path}"],
            **self._build_task_overrides(directory / PRETRAINING_RUN_NAME),
        }
        run_overrides = _add_trial_overrides(run_overrides, directory, seed)
        fingerprint = compute_input_fingerprint(self.data_fingerprint, self.settings.pretrain, self.validation_paths)
        return Trial(directory, EncoderKey(objective, subset.size), seed, run_overrides, fingerprint)

    def _build_task_overrides(self, model_name_or_path: str | Path) -> dict[str, list[str]]:
        return {
            task_name: [*self.settings.finetune, *overrides, f"model.init_from={model_name_or_path}"]
            for task_name, overrides in self.settings.tasks.items()
        }


def _add_trial_overrides(run_overrides: Mapping[str, list[str]], directory: Path, seed: int) -> dict[str, list[str]]:
    """The text and order of the result are hashed into `Trial.fingerprint`: a change makes stored results stale."""
    return {
        name: deduplicate_overrides([*overrides, f"seed={seed}", f"output_dir={directory / name}", "resume=true"])
        for name, overrides in run_overrides.items()
    }


def get_baseline_name(model_name_or_path: str) -> str:
    """Return the last path component, ignoring the `model/` subdirectory of a run, as a safe directory name."""
    name = Path(model_name_or_path.rstrip("/").removesuffix("/model")).name
    return re.sub(r"[^\w.-]+", "_", name).strip("_.-") or "baseline"


def _launch_incomplete_trials(trials: Sequence[Trial], launcher: TrialLauncher) -> bool:
    incomplete_trials = [trial for trial in trials if trial.get_incomplete_runs()]
    if trials:
        log.info(f"{len(incomplete_trials)} of {len(trials)} trials have incomplete runs")
    for trial in incomplete_trials:
        trial.save()
    return not incomplete_trials or launcher(incomplete_trials)


def _select_best_objectives(trials: Sequence[Trial], task_names: Sequence[str]) -> list[str]:
    """Return the best objective of each task by validation F1, so that the test scores have no selection bias."""
    best_objectives = []
    for task_name in task_names:
        mean_f1 = {
            encoder.name: fmean(metrics["f1"] for metrics in metrics_by_seed.values())
            for encoder, metrics_by_seed in collect_metrics(trials, task_name, "validation").items()
        }
        if mean_f1:
            best_objectives.append(max(mean_f1, key=mean_f1.__getitem__))
    return list(dict.fromkeys(best_objectives))
