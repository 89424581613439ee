"""Measure the time that `recipe=fast` needs to reach the validation loss of two epochs of the baseline recipe.

    python benchmarks/time_to_quality.py CORPUS --out DIR [--task "task=ner data.path=train.conll"]...

Prints a Markdown table, and writes DIR/curves.svg. A second call with the same DIR reuses the completed runs.
The full baseline runs take most of the time. Their losses do not depend on the machine, so `--stock-losses` can
replace them.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated

import finetuning
import numpy as np
import torch
import typer
from hardware import DEVICE, PRECISION, describe_hardware
from matplotlib.figure import Figure
from process_metrics import print_table, run_python
from training_curves import BASELINE_LENGTH, CHECKPOINT_COUNT, CurveRunner, TrainingCurve, split_into_blocks
from transformers import BertForMaskedLM
from typer import Option

from legalturk.cli.process import configure_process
from legalturk.corpus.fingerprints import compute_fingerprint
from legalturk.corpus.tokens import TokenStore
from legalturk.models.batch import IGNORE_INDEX
from legalturk.pretraining.preparation import PretrainingInputs


@dataclass(frozen=True)
class ExperimentConfig:
    model: str
    vocab_size: int
    baseline_batch_size: int
    baseline_learning_rates: tuple[float, ...]  # the first is expected to be the best
    calibration_steps: int  # of the run that measures the time per step. The first 100 steps are slower


EXPERIMENT = {
    "cpu": ExperimentConfig("small", 8000, 16, (1e-3, 5e-4, 2e-3), calibration_steps=160),
    "cuda": ExperimentConfig("base", 32_000, 64, (2e-4, 1e-4, 4e-4), calibration_steps=300),
}[DEVICE.type]
_BASELINE_EPOCHS = 2
_MAX_EVAL_TOKENS = 2**18
_EVAL_TOKENS_PER_BATCH = 2048
_BUDGET_FRACTION = 0.96  # a safety margin, because `max_steps` is derived from an estimated time per step


class LossEvaluator:
    """Computes a checkpoint's MLM loss with `transformers` alone, on fixed sequences with a fixed 15% mask.

    The sequences are blocks, as in the baseline's training data, while legalturk trains on whole sentences.
    """

    def __init__(self, inputs: PretrainingInputs, store: TokenStore, name: str = "loss") -> None:
        self._inputs, self._store, self.name = inputs, store, name

    def get_loss(self, checkpoint: str, length: int = BASELINE_LENGTH) -> float:
        """The result is cached in the checkpoint directory."""
        cache_path = Path(checkpoint, f"{self.name}-{length}.json")
        if not cache_path.exists():
            model = BertForMaskedLM.from_pretrained(checkpoint).to(DEVICE)
            cache_path.write_text(json.dumps(self._compute_loss(model, length)))
        return json.loads(cache_path.read_bytes())

    def get_final_loss(self, curve: TrainingCurve, length: int = BASELINE_LENGTH) -> float:
        return self.get_loss(curve.points[-1].model, length)

    @torch.no_grad()
    @torch.autocast(DEVICE.type, torch.bfloat16, enabled=PRECISION == "bf16")
    def _compute_loss(self, model: BertForMaskedLM, length: int) -> float:
        blocks = split_into_blocks(self._store, self._inputs.tokenizer, length)[: _MAX_EVAL_TOKENS // length]
        uniforms = np.random.default_rng(0).random((3, blocks.size))
        arrays = self._inputs.validation_source.collator.masking.mask_tokens(blocks.ravel(), uniforms)
        input_ids, labels = (torch.as_tensor(array, device=DEVICE).view(blocks.shape) for array in arrays)
        loss_sum, batch_size = 0.0, _EVAL_TOKENS_PER_BATCH // length
        for batch_input_ids, batch_labels in zip(input_ids.split(batch_size), labels.split(batch_size), strict=True):
            is_selected = batch_labels != IGNORE_INDEX
            logits = model.cls(model.bert(batch_input_ids).last_hidden_state[is_selected])
            loss_sum += torch.nn.functional.cross_entropy(logits, batch_labels[is_selected], reduction="sum").item()
        return loss_sum / int((labels != IGNORE_INDEX).sum())


@dataclass(frozen=True)
class LossCurve:
    minutes: list[float]  # the training time at each checkpoint
    losses: list[float]
    total_seconds: float  # from launch to exit


def evaluate_curve(curve: TrainingCurve, evaluator: LossEvaluator) -> LossCurve:
    minutes = [point.seconds / 60 for point in curve.points]
    return LossCurve(minutes, [evaluator.get_loss(point.model) for point in curve.points], curve.seconds)


def compute_seconds_per_step(curve: TrainingCurve, start_index: int) -> float:
    start, end = curve.points[start_index], curve.points[-1]
    return (end.seconds - start.seconds) / (end.step - start.step)


def extrapolate_baseline(losses: list[float], short_curve: TrainingCurve, max_steps: int) -> LossCurve:
    """Extrapolate the time of a short baseline run to `max_steps`. All of its steps have the same shape and cost."""
    seconds_per_step = compute_seconds_per_step(short_curve, 0)
    minutes = np.linspace(0, max_steps * seconds_per_step / 60, len(losses) + 1)[1:]
    remaining_steps = max_steps - short_curve.points[-1].step
    return LossCurve(minutes.tolist(), losses, short_curve.seconds + remaining_steps * seconds_per_step)


def search_baseline_learning_rate(
    runner: CurveRunner, evaluator: LossEvaluator, max_steps: int, trial_checkpoint_count: int
) -> dict[float, TrainingCurve]:
    """Train with each learning rate. One that trails the first after `trial_checkpoint_count` checkpoints is pruned."""
    first_rate, *other_rates = EXPERIMENT.baseline_learning_rates
    curves = {first_rate: runner.run_baseline(f"stock-{first_rate:g}", first_rate, max_steps)}
    for learning_rate in other_rates:
        name = f"stock-{learning_rate:g}"
        if trial_checkpoint_count < CHECKPOINT_COUNT:
            trial_curve = runner.run_baseline(f"{name}-trial", learning_rate, max_steps, trial_checkpoint_count)
            reference_point = curves[first_rate].points[trial_checkpoint_count - 1]
            if evaluator.get_final_loss(trial_curve) > evaluator.get_loss(reference_point.model):
                curves[learning_rate] = trial_curve
                continue
        curves[learning_rate] = runner.run_baseline(name, learning_rate, max_steps)
    return curves


def run_with_time_budget(runner: CurveRunner, name: str, budget_seconds: float, *overrides: str) -> TrainingCurve:
    """Run legalturk for as many steps as fit in `budget_seconds`, including startup and export."""
    calibration = runner.run_legalturk(f"{name}-probe", EXPERIMENT.calibration_steps, *overrides)
    seconds_per_step = compute_seconds_per_step(calibration, CHECKPOINT_COUNT // 2 - 1)
    overhead_seconds = calibration.seconds - calibration.points[-1].step * seconds_per_step
    max_steps = int((_BUDGET_FRACTION * budget_seconds - overhead_seconds) / seconds_per_step)
    return runner.run_legalturk(name, max_steps, *overrides)


def compute_finetuned_f1(checkpoint: str, task_overrides: str, seed: int) -> float:
    """Return the test F1. Windows are limited to `BASELINE_LENGTH`: the baseline's later positions are untrained."""
    overrides = shlex.split(task_overrides)
    overrides += [f"model.init_from={checkpoint}", f"seed={seed}", f"data.max_length={BASELINE_LENGTH}"]
    run_directory = Path(checkpoint, f"task-{compute_fingerprint(overrides)[:8]}")
    if not (run_directory / "metrics.json").exists():
        run_python(finetuning.TRAIN_SCRIPT, *overrides, f"output_dir={run_directory}", "resume=true")
    return json.loads((run_directory / "metrics.json").read_bytes())["test"]["f1"]


def format_time_to_target(curve: TrainingCurve, evaluator: LossEvaluator, target: LossCurve) -> str:
    """Format the time to the first checkpoint that reaches the final loss of `target`, plus startup and export."""
    for point in curve.points:
        if evaluator.get_loss(point.model) <= target.losses[-1]:
            seconds = curve.seconds - curve.points[-1].seconds + point.seconds
            return f"{seconds:,.0f} s, {target.total_seconds / seconds:.1f}x speedup"
    return "not reached"


def format_finetuned_f1(curve: TrainingCurve, task_overrides: str, seed_count: int) -> str:
    if len(curve.points) < CHECKPOINT_COUNT:  # a pruned run
        return ""
    scores = [compute_finetuned_f1(curve.points[-1].model, task_overrides, seed) for seed in range(seed_count)]
    return f"{100 * fmean(scores):.1f}"


def print_results(
    curves: Mapping[str, TrainingCurve],
    target: LossCurve,
    evaluator: LossEvaluator,
    extra_evaluators: Sequence[LossEvaluator],
    tasks: Sequence[str],
    seed_count: int,
) -> None:
    lengths = (BASELINE_LENGTH, 512)
    header = ["Run", "Tokens", "Seconds", "Time to target loss", *(f"Loss at length {length}" for length in lengths)]
    header += [f"Loss on {extra_evaluator.name}" for extra_evaluator in extra_evaluators]
    header += [f"F1: {shlex.split(task_overrides)[0]}" for task_overrides in tasks]
    rows = [
        [
            name,
            f"{curve.points[-1].tokens / 1e6:.1f} M",
            f"{curve.seconds:,.0f}",
            format_time_to_target(curve, evaluator, target),
            *(f"{evaluator.get_final_loss(curve, length):.3f}" for length in lengths),
            *(f"{extra_evaluator.get_final_loss(curve):.3f}" for extra_evaluator in extra_evaluators),
            *(format_finetuned_f1(curve, task_overrides, seed_count) for task_overrides in tasks),
        ]
        for name, curve in curves.items()
    ]
    print_table(header, rows)


def plot_loss_curves(curves: Mapping[str, LossCurve], target_loss: float, path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(curve.minutes, curve.losses, "-" if name.startswith("legalturk") else "--", marker=".", label=name)
    axes.axhline(target_loss, color="gray", linestyle=":", linewidth=1)
    axes.set(xlabel="training time (minutes)", ylabel="validation loss at 15% masking", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(
    corpus: Path,
    output_directory: Annotated[Path, Option("--out")],
    tasks: Annotated[list[str] | None, Option("--task", help="The overrides of a fine-tuning run.")] = None,
    text_paths: Annotated[list[Path] | None, Option("--text", help="Another text to compute the loss on.")] = None,
    budget_divisor: Annotated[int, Option(min=1, help="The baseline's time over the time budget of recipe=fast.")] = 5,
    seeds: Annotated[int, Option(min=1, help="Seeds per fine-tuning task.")] = 3,
    trial: Annotated[
        int, Option(min=1, max=CHECKPOINT_COUNT, help="Prune a worse learning rate after this many tenths of its run.")
    ] = CHECKPOINT_COUNT,
    stock_losses: Annotated[str, Option(help="The baseline's losses at its first learning rate, as printed.")] = "",
) -> None:
    configure_process()  # child processes inherit OMP_WAIT_POLICY, so that it is the same for the baselines
    runner = CurveRunner(
        corpus, output_directory, EXPERIMENT.model, EXPERIMENT.vocab_size, EXPERIMENT.baseline_batch_size
    )
    evaluator = LossEvaluator(runner.inputs, runner.inputs.corpus.validation)
    extra_evaluators = [
        LossEvaluator(runner.inputs, runner.tokenize_corpus(path), path.name) for path in text_paths or []
    ]
    max_steps = _BASELINE_EPOCHS * runner.baseline_steps_per_epoch

    baseline_curves = {} if stock_losses else search_baseline_learning_rate(runner, evaluator, max_steps, trial)
    learning_rate = min(
        baseline_curves,
        key=lambda rate: evaluator.get_final_loss(baseline_curves[rate]),
        default=EXPERIMENT.baseline_learning_rates[0],
    )
    short_curve = runner.run_baseline(f"stock-short-{budget_divisor}", learning_rate, max_steps // budget_divisor)
    target_name = f"baseline, learning rate {learning_rate:g}"
    if stock_losses:
        target_name += ", extrapolated"
        target = extrapolate_baseline([float(loss) for loss in stock_losses.split(",") if loss], short_curve, max_steps)
    else:
        target = evaluate_curve(baseline_curves[learning_rate], evaluator)

    curves = {
        **{f"baseline, learning rate {rate:g}": curve for rate, curve in baseline_curves.items()},
        "legalturk": run_with_time_budget(runner, f"fast-{budget_divisor}", short_curve.seconds),
        "baseline, same time budget": short_curve,
        "legalturk, mlm_dense": run_with_time_budget(runner, "dense", target.total_seconds / 10, "objective=mlm_dense"),
    }
    loss_curves = {target_name: target} | {name: evaluate_curve(curve, evaluator) for name, curve in curves.items()}
    plot_loss_curves(loss_curves, target.losses[-1], output_directory / "curves.svg")

    print(f"model={EXPERIMENT.model}, {describe_hardware()}")
    target_losses = ",".join(f"{loss:.3f}" for loss in target.losses)
    print(f"{target_name}: {target.total_seconds:,.0f} s, losses {target_losses}\n", flush=True)
    print_results(curves, target, evaluator, extra_evaluators, tasks or [], seeds)


if __name__ == "__main__":
    typer.run(main)
