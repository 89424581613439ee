"""Compare one epoch of `train_finetune.py` with `transformers.Trainer`.

    python benchmarks/finetuning.py ner MODEL DATA [--examples 320] [--batch-size 16] [--rounds 3] [--no-plain]

Both use the same model, examples, batch size, optimizer and precision. Prints a Markdown table.
"""

import json
import os
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Annotated

import typer
from hardware import ALLOCATOR_ENVIRONMENT, DEVICE_ARGUMENTS, describe_hardware
from process_metrics import BASELINES_DIRECTORY, REPOSITORY_ROOT, print_table, run_python

from legalturk.annotations.examples import AnnotationSchema, Example
from legalturk.annotations.formats import read_annotations
from legalturk.tasks import get_task

TRAIN_SCRIPT = REPOSITORY_ROOT / "train_finetune.py"
BASELINE_SCRIPT = BASELINES_DIRECTORY / "trainer_finetuning.py"

DEFAULT_TRAINER, TUNED_TRAINER, LEGALTURK = "Trainer, defaults", "Trainer, tuned", "legalturk"
_TUNED_ARGUMENTS = {"train_sampling_strategy": "group_by_length", "logging_nan_inf_filter": False}
_VALIDATION_EXAMPLE_COUNT = 4  # small, because the baseline does not validate


def build_overrides(
    task: str, model: str, train_path: Path, validation_path: Path, batch_size: int, output_dir: str, epochs: int = 1
) -> list[str]:
    """Return the Hydra overrides for legalturk's run."""
    overrides = {
        "task": task,
        "model.init_from": model,
        "data.path": train_path,
        "data.validation": validation_path,
        "data.test": validation_path,
        "recipe.rows_per_step": batch_size,
        "recipe.freeze_embeddings": True,
        "trainer.num_train_epochs": epochs,
        "trainer.save_strategy": "no",
        "trainer.eval_strategy": "no",
        "output_dir": output_dir,
    }
    return [f"{key}={value}" for key, value in overrides.items()]


def build_baseline_config(
    task: str, model: str, train_path: Path, batch_size: int, output_dir: str, epochs: int = 1, is_tuned: bool = True
) -> str:
    """Return the JSON argument of `BASELINE_SCRIPT`."""
    training_arguments = {
        "output_dir": output_dir,
        "per_device_train_batch_size": batch_size,
        "num_train_epochs": epochs,
        **DEVICE_ARGUMENTS,
        **(_TUNED_ARGUMENTS if is_tuned else {}),
    }
    return json.dumps(
        {"task": task, "model": model, "train_path": str(train_path), "training_arguments": training_arguments}
    )


def write_examples(examples: Sequence[Example], schema: AnnotationSchema, path: Path) -> Path:
    path.write_text("".join(json.dumps(schema.serialize_example(example)) + "\n" for example in examples))
    return path


def write_inputs(examples: Sequence[Example], schema: AnnotationSchema, directory: Path) -> None:
    """Write `train.jsonl` and `validation.jsonl`, which both implementations can read."""
    labeled_examples = [example for example in examples if example.all_labels]
    write_examples(examples, schema, directory / "train.jsonl")
    write_examples(labeled_examples[:_VALIDATION_EXAMPLE_COUNT], schema, directory / "validation.jsonl")


def measure_training(implementation: str, task: str, model: str, directory: Path, batch_size: int) -> tuple[float, int]:
    """Return the training time in seconds, and the peak memory in bytes."""
    train_path, validation_path = directory / "train.jsonl", directory / "validation.jsonl"
    with tempfile.TemporaryDirectory() as output_dir:
        if implementation == LEGALTURK:
            overrides = build_overrides(task, model, train_path, validation_path, batch_size, output_dir)
            process = run_python(TRAIN_SCRIPT, *overrides)
            return json.loads(process.stdout)["train"]["seconds"], process.peak_bytes
        is_tuned = implementation == TUNED_TRAINER
        config = build_baseline_config(task, model, train_path, batch_size, output_dir, is_tuned=is_tuned)
        environment = os.environ | (ALLOCATOR_ENVIRONMENT if is_tuned else {})
        process = run_python(BASELINE_SCRIPT, config, environment=environment)
        return float(process.stdout.splitlines()[-1]), process.peak_bytes


def main(
    task: str,
    model: str,
    data: str,
    example_count: Annotated[int, typer.Option("--examples", min=1)] = 320,
    batch_size: Annotated[int, typer.Option(min=1)] = 16,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    plain: Annotated[bool, typer.Option(help="Include the Trainer with default arguments, the slowest.")] = True,
) -> None:
    schema = get_task(task).annotation_schema
    examples = random.Random(0).sample(read_annotations(data, schema).examples, example_count)
    implementations = [*([DEFAULT_TRAINER] if plain else []), TUNED_TRAINER, LEGALTURK]
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in implementations}
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(examples, schema, Path(directory))
        for _ in range(rounds):
            for name in implementations:
                results[name].append(measure_training(name, task, model, Path(directory), batch_size))

    median_seconds = {name: median(seconds for seconds, _ in results[name]) for name in implementations}
    rows = [
        [
            name,
            f"{example_count / seconds:.1f}",
            f"{seconds / median_seconds[LEGALTURK]:.2f}x",
            f"{min(peak_bytes for _, peak_bytes in results[name]) / 1e9:.1f}",
        ]
        for name, seconds in median_seconds.items()
    ]
    print(f"{model}, {describe_hardware()}, {example_count} examples, batch size {batch_size}\n")
    print_table(["Implementation", "Examples/s", "legalturk's speedup", "Peak RAM, GB"], rows)


if __name__ == "__main__":
    typer.run(main)
