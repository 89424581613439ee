"""Compare `Predictor` with `transformers.pipeline`.

    python benchmarks/prediction.py RUN [--texts 200] [--onnx DIR] [--rounds 3] [--split test] [--sorted-only] [--json]

Both run in this process, with the same model, precision and allocator settings, on unique texts that fit in one window.
"""

import json
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import torch
import typer
from hardware import DEVICE, PRECISION
from process_metrics import print_table
from transformers import pipeline

from legalturk.cli.process import configure_cpu_allocator, limit_onednn_cache
from legalturk.models.execution import HALF_DTYPES, PADDED
from legalturk.prediction import Predictor

type PredictFunction = Callable[[list[str]], object]

LEGALTURK = "legalturk"
_PIPELINE_DTYPE = torch.float16 if DEVICE.type == "cuda" else HALF_DTYPES.get(PRECISION, torch.float32)
_PIPELINE_OPTIONS: dict[str, dict[str, Any]] = {
    "token-classification": {"aggregation_strategy": "first"},
    "text-classification": {"top_k": None},
}
_SORTED_BATCH_SIZES = (64, 256) if DEVICE.type == "cuda" else (8,)
_WARMUP_TEXT_COUNT = 4


def sample_texts(split_path: Path, tokenizer: Any, max_length: int, text_count: int) -> list[str]:
    unique_texts = {json.loads(line)["text"] for line in split_path.read_bytes().splitlines()}
    candidates = sorted(text for text in unique_texts if len(tokenizer.encode(text)) <= max_length)
    return random.Random(0).sample(candidates, min(text_count, len(candidates)))


def build_baselines(classifier: Any, sorted_only: bool) -> dict[str, PredictFunction]:
    def predict_sorted(batch_size: int, texts: list[str]) -> object:
        return classifier(sorted(texts, key=len), batch_size=batch_size)

    baselines: dict[str, PredictFunction] = {}
    if not sorted_only:
        baselines |= {f"`pipeline`, batch size {size}": partial(classifier, batch_size=size) for size in (32, 8, 1)}
    for size in _SORTED_BATCH_SIZES:
        baselines[f"`pipeline`, sorted by length, batch size {size}"] = partial(predict_sorted, size)
    return baselines


def predict_all(predictor: Predictor, texts: list[str]) -> object:
    return list(predictor.predict_texts(texts))


def measure_throughputs(implementations: dict[str, PredictFunction], texts: list[str], rounds: int) -> dict[str, float]:
    """Return texts per second by implementation, from the median duration of alternating rounds."""
    durations: dict[str, list[float]] = {name: [] for name in implementations}
    for _ in range(rounds):
        for name, predict in implementations.items():
            predict(texts[:_WARMUP_TEXT_COUNT])
            start_time = time.perf_counter()
            predict(texts)
            durations[name].append(time.perf_counter() - start_time)
    return {name: len(texts) / median(durations[name]) for name in implementations}


def main(
    run_directory: Path,
    text_count: Annotated[int, typer.Option("--texts", min=1)] = 200,
    onnx: Annotated[Path | None, typer.Option(help="Also measure this ONNX export.")] = None,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    split: Annotated[str, typer.Option(help="The split of the run to sample texts from.")] = "test",
    sorted_only: Annotated[bool, typer.Option(help="Skip the baselines that do not sort by length.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    predictor = Predictor(run_directory)
    # As `legalturk predict` does. Both settings are process-wide, so they apply to the pipeline too.
    configure_cpu_allocator()
    if predictor.execution and predictor.execution["attention"] == PADDED:
        limit_onednn_cache()
    task: Any = predictor.metadata.task.pipeline_tag
    classifier = pipeline(
        task, model=str(run_directory / "model"), device=DEVICE, dtype=_PIPELINE_DTYPE, **_PIPELINE_OPTIONS[task]
    )
    split_path = run_directory / "splits" / f"{split}.jsonl"
    texts = sample_texts(split_path, classifier.tokenizer, predictor.metadata.max_length, text_count)
    implementations = build_baselines(classifier, sorted_only)
    implementations[LEGALTURK] = partial(predict_all, predictor)
    if onnx:
        implementations["legalturk, ONNX"] = partial(predict_all, Predictor(onnx))

    throughputs = measure_throughputs(implementations, texts, rounds)
    if as_json:
        print(json.dumps({"texts_per_second": throughputs, "execution": predictor.execution}))
        return
    print(f"{len(texts)} texts on {DEVICE.type}, {_PIPELINE_DTYPE}\n")
    rows = [
        [name, f"{throughput:.1f}", f"{throughputs[LEGALTURK] / throughput:.2f}x"]
        for name, throughput in throughputs.items()
    ]
    print_table(["Implementation", "Texts/s", "legalturk's speedup"], rows)


if __name__ == "__main__":
    typer.run(main)
