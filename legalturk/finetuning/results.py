"""The outputs of a finished fine-tuning run: the model and its card, the splits, the report and the metrics."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from legalturk.annotations.examples import count_labels
from legalturk.finetuning.data import Splits
from legalturk.finetuning.settings import FinetuningSettings
from legalturk.models.execution import describe_device
from legalturk.reports.curves import plot_finetuning_curves
from legalturk.reports.rendering import get_hub_model_id, render_template
from legalturk.run_directory import RunDirectory
from legalturk.tasks.base import EncodedSplit, ErrorCase, Task
from legalturk.tasks.metadata import TaskMetadata
from legalturk.training.run import export_model
from legalturk.training.run_trainer import RunTrainer

# Limits of the report's error analysis.
_MAX_CONFUSIONS = 15
_MAX_ERRORS = 30
_MAX_ERRORS_PER_CONFUSION = 3


class SplitEvaluation(NamedTuple):
    split: EncodedSplit
    logits: np.ndarray
    predictions: Sequence[Any]
    metrics: dict[str, Any]


def write_finetuning_results(
    run_directory: RunDirectory,
    settings: FinetuningSettings,
    splits: Splits,
    metadata: TaskMetadata,
    evaluations: Mapping[str, SplitEvaluation],
    trainer: RunTrainer,
    train_metrics: dict[str, Any],
) -> None:
    """`evaluations` has the validation and test sets. `metrics.json` is written last, and marks the run finished."""
    state, model, task = trainer.state, trainer.loss.model, metadata.task
    kept_step = (trainer.args.load_best_model_at_end and state.best_global_step) or state.global_step
    metrics = {"train": {**train_metrics, "kept_step": kept_step, "examples": len(splits.train)}}
    for split_name, evaluation in evaluations.items():
        metrics[split_name] = _add_unseen_metrics(task, evaluation, splits.compute_seen_mask(split_name))
    template_context = {
        "task": task,
        "metadata": metadata,
        "recipe": settings.recipe,
        "args": trainer.args,
        "config": model.config,
        "parameter_count": model.num_parameters(),
        "base_model": get_hub_model_id(settings.model.init_from),
        "label_counts": Counter({**dict.fromkeys(metadata.labels, 0), **count_labels(splits.train)}),
        "metrics": metrics,
    }
    export_model(
        model, trainer.processing_class, render_template("finetuning_card.md", **template_context), run_directory
    )
    _write_splits(run_directory, splits, task)

    # The error analysis uses the validation set, so that acting on it does not overfit the test set.
    validation = evaluations["validation"]
    errors = list(task.find_errors(validation.split, validation.predictions, validation.logits))
    plotted_titles = {name: task.metric_titles[name] for name in task.get_plotted_metrics()}
    report = render_template(
        "finetuning.html",
        device=f"{describe_device(trainer.args)}, {trainer.loss.execution}",
        batch_size=trainer.train_dataset.batch_size,
        curves=plot_finetuning_curves(state.log_history, plotted_titles),
        confusions=Counter(pair for error in errors for pair in error.confusions).most_common(_MAX_CONFUSIONS),
        errors=_select_most_confident_errors(errors),
        **template_context,
    )
    run_directory.output.write_text("report.html", report)
    run_directory.write_json("history.json", state.log_history)
    run_directory.write_json(run_directory.metrics.name, metrics)


def _add_unseen_metrics(task: Task, evaluation: SplitEvaluation, seen_mask: Sequence[bool]) -> dict[str, Any]:
    """If some texts occur in an earlier split, add the metrics of the others as "unseen"."""
    metrics = {**evaluation.metrics, "examples": len(seen_mask), "seen_examples": sum(seen_mask)}
    if any(seen_mask) and not all(seen_mask):
        unseen_mask = [not is_seen for is_seen in seen_mask]
        examples = list(compress(evaluation.split.examples, unseen_mask))
        predictions = list(compress(evaluation.predictions, unseen_mask))
        metrics["unseen"] = {**task.compute_metrics(examples, predictions), "examples": len(examples)}
    return metrics


def _write_splits(run_directory: RunDirectory, splits: Splits, task: Task) -> None:
    with run_directory.output.stage(run_directory.splits.name) as staging_directory:
        (splits_directory := staging_directory / run_directory.splits.name).mkdir()
        for split_name, examples in splits.to_dict().items():
            records = map(task.annotation_schema.serialize_example, examples)
            with (splits_directory / f"{split_name}.jsonl").open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _select_most_confident_errors(errors: Iterable[ErrorCase]) -> list[ErrorCase]:
    selected_errors, confusion_counts = [], Counter[tuple[str, str]]()
    for error in sorted(errors, key=attrgetter("confidence"), reverse=True):
        confusion_counts[error.confusions[0]] += 1
        if confusion_counts[error.confusions[0]] <= _MAX_ERRORS_PER_CONFUSION:
            selected_errors.append(error)
    return selected_errors[:_MAX_ERRORS]
