"""Compare the throughput of `train_pretrain.py` with that of `transformers.Trainer`.

    python benchmarks/pretraining.py CORPUS [--case NAME]... [--rounds 3]

Both use the same model, dropout, precision, optimizer, text and batch size. Each measurement runs in a separate
process, and the implementations alternate. Prints a Markdown table.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import torch
import transformers
import typer
from hardware import ALLOCATOR_ENVIRONMENT, DEVICE, DEVICE_ARGUMENTS, PRECISION, describe_hardware
from process_metrics import BASELINES_DIRECTORY, REPOSITORY_ROOT, print_table

from legalturk.cli.configuration import pretraining_settings
from legalturk.cli.process import configure_process
from legalturk.corpus.build import open_corpus
from legalturk.corpus.config import CleaningConfig, CorpusOptions
from legalturk.corpus.tokenizer import train_tokenizer
from legalturk.models.execution import estimate_flop_per_token
from legalturk.pretraining.data import SAMPLE_PATH
from legalturk.pretraining.settings import SIZE_KEYS

TRAIN_SCRIPT = REPOSITORY_ROOT / "train_pretrain.py"
BASELINE_SCRIPT = BASELINES_DIRECTORY / "trainer_pretraining.py"

DEFAULT_TRAINER, TUNED_TRAINER, LEGALTURK = "Trainer, defaults", "Trainer, tuned", "legalturk"
FAST_RECIPE = "legalturk, recipe=fast"  # not comparable with the baselines: Muon, short sequences and no dropout
BASELINES = (DEFAULT_TRAINER, TUNED_TRAINER)

_VOCAB_SIZE = 32_000
_MAX_LENGTH = 512
_CPU_MICRO_BATCH_SIZE = 4  # 2,048 tokens, as in legalturk
_CONCATENATED_DOCUMENT_COUNT = 100


@dataclass(frozen=True)
class PretrainingCase:
    model: str
    batch_size: int  # sequences per optimizer step
    untimed_steps: int
    max_steps: int  # a multiple of `untimed_steps`
    line_by_line: bool = False  # one sentence per sequence, instead of 512 tokens
    dropout: float = 0.1
    implementations: tuple[str, ...] = (*BASELINES, LEGALTURK, FAST_RECIPE)


CASES_BY_DEVICE = {
    "cuda": {
        "base-32": PretrainingCase("base", batch_size=32, untimed_steps=30, max_steps=180),
        "base-128": PretrainingCase("base", batch_size=128, untimed_steps=10, max_steps=40),
        "base-sentences": PretrainingCase(
            "base",
            batch_size=16,
            untimed_steps=200,
            max_steps=600,
            line_by_line=True,
            implementations=(*BASELINES, LEGALTURK),
        ),
    },
    "cpu": {
        "small": PretrainingCase("small", batch_size=8, untimed_steps=2, max_steps=8),
        "small-no-dropout": PretrainingCase(
            "small", batch_size=8, untimed_steps=2, max_steps=8, dropout=0, implementations=(*BASELINES, LEGALTURK)
        ),
        "small-sentences": PretrainingCase(
            "small",
            batch_size=16,
            untimed_steps=3,
            max_steps=24,
            line_by_line=True,
            implementations=(DEFAULT_TRAINER, LEGALTURK),
        ),
        "base": PretrainingCase(
            "base", batch_size=4, untimed_steps=1, max_steps=3, implementations=(DEFAULT_TRAINER, LEGALTURK)
        ),
    },
}
CASES = CASES_BY_DEVICE[DEVICE.type]


@dataclass(frozen=True)
class ThroughputMeasurement:
    tokens_per_second: float
    peak_bytes: int
    seconds_to_first_step: float


def write_inputs(corpus_path: Path, directory: Path, filter: bool = True, max_characters: float = math.inf) -> None:
    """Write a tokenizer, and the same text in each implementation's format."""
    documents = list(open_corpus(str(corpus_path), directory / "cache", CorpusOptions(CleaningConfig(filter=filter))))
    if (character_count := sum(map(len, documents))) > max_characters:
        documents = documents[:: math.ceil(character_count / max_characters)]
    tokenizer = train_tokenizer(lambda: documents, _VOCAB_SIZE)
    tokenizer.model_max_length = _MAX_LENGTH
    tokenizer.save_pretrained(directory / "tokenizer")
    # legalturk does not pack across documents. Concatenating them makes its sequences nearly as long as the baseline's.
    starts = range(0, len(documents), _CONCATENATED_DOCUMENT_COUNT)
    texts = ("\n\n".join(documents[start : start + _CONCATENATED_DOCUMENT_COUNT]) for start in starts)
    (directory / "text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    sentences = (sentence for document in documents for sentence in document.split("\n") if sentence)
    (directory / "lines.txt").write_text("\n".join(sentences), encoding="utf-8")


def get_model_dimensions(case: PretrainingCase) -> dict[str, Any]:
    model_settings = pretraining_settings(f"model={case.model}").model
    return {key: getattr(model_settings, key) for key in SIZE_KEYS}


def build_training_arguments(case: PretrainingCase) -> dict[str, Any]:
    logging_arguments = {"logging_steps": case.untimed_steps, "logging_first_step": True}
    return {"max_steps": case.max_steps, "save_strategy": "no", **logging_arguments, **DEVICE_ARGUMENTS}


def build_overrides(implementation: str, case: PretrainingCase, directory: Path, output_dir: str) -> list[str]:
    """Return the Hydra overrides for legalturk's run on the files that `write_inputs` wrote to `directory`."""
    baseline_recipe = [
        "trainer.optim=adamw_torch_fused",
        "trainer.learning_rate=5e-5",
        f"recipe.dropout={case.dropout}",
        "recipe.short_rows=null",
        "recipe.initialisation=stock",
    ]
    return [
        *(f"trainer.{key}={value}" for key, value in build_training_arguments(case).items()),
        "recipe=paper" if case.line_by_line else f"tokens_per_step={case.batch_size * _MAX_LENGTH}",
        *(baseline_recipe if implementation == LEGALTURK else []),
        # A long run enables these two automatically.
        f"engine.compile={DEVICE.type == 'cuda'}",
        f"engine.cuda_graphs={DEVICE.type == 'cuda' and PRECISION == 'bf16'}",
        f"model={case.model}",
        f"tokenizer={directory / 'tokenizer'}",
        f"data.path={directory / 'text.jsonl'}",
        f"data.validation={SAMPLE_PATH}",  # small, because the baseline does not validate
        f"data.cache_dir={directory / 'cache'}",
        f"output_dir={output_dir}",
    ]


def build_baseline_config(
    implementation: str, case: PretrainingCase, directory: Path, output_dir: str
) -> dict[str, Any]:
    """Return the argument of `BASELINE_SCRIPT`. The Trainer's defaults are fused AdamW at 5e-5, and SDPA attention."""
    arguments = build_training_arguments(case)
    arguments.update(per_device_train_batch_size=case.batch_size, output_dir=output_dir)
    if implementation == TUNED_TRAINER:
        arguments.update(torch_compile=True, logging_nan_inf_filter=False)
        if DEVICE.type == "cuda":
            arguments.update(dataloader_num_workers=4)
        else:
            arguments.update(
                per_device_train_batch_size=_CPU_MICRO_BATCH_SIZE,
                gradient_accumulation_steps=case.batch_size // _CPU_MICRO_BATCH_SIZE,
            )
    dropout = {"hidden_dropout_prob": case.dropout, "attention_probs_dropout_prob": case.dropout}
    return {
        "tokenizer": str(directory / "tokenizer"),
        "text_path": str(directory / "lines.txt"),
        "cache_dir": str(directory / "cache"),
        "line_by_line": case.line_by_line,
        "model_config": {**get_model_dimensions(case), **dropout},
        "training_arguments": arguments,
    }


def build_command(implementation: str, case: PretrainingCase, directory: Path, output_dir: str) -> list[str]:
    """Return the script's path and arguments."""
    if implementation in BASELINES:
        return [str(BASELINE_SCRIPT), json.dumps(build_baseline_config(implementation, case, directory, output_dir))]
    return [str(TRAIN_SCRIPT), *build_overrides(implementation, case, directory, output_dir)]


def measure_throughput(implementation: str, case: PretrainingCase, directory: Path) -> ThroughputMeasurement:
    # The allocator settings of legalturk's commands, and transparent huge pages for the baseline's large CPU tensors.
    tuning = {**ALLOCATOR_ENVIRONMENT, "THP_MEM_ALLOC_ENABLE": "1"}
    environment = os.environ | (tuning if implementation == TUNED_TRAINER else {})
    with tempfile.TemporaryDirectory(dir=directory) as output_dir:
        command = build_command(implementation, case, directory, output_dir)
        result, seconds_to_first_step, peak_rss_bytes = run_training_script(command, environment)
        if implementation not in BASELINES:
            result = {**result["train"], "history": json.loads(Path(output_dir, "history.json").read_text())}
    token_count, seconds = get_timed_interval(result["history"], case)
    peak_bytes = result.get("peak_gpu_bytes") or peak_rss_bytes
    return ThroughputMeasurement(token_count / seconds, peak_bytes, seconds_to_first_step)


def get_timed_interval(history: list[dict[str, Any]], case: PretrainingCase) -> tuple[int, float]:
    """Return the non-padding token count and the seconds of the steps after `case.untimed_steps`."""
    entries_by_step = {entry["step"]: entry for entry in history if "seconds" in entry}
    start, end = entries_by_step[case.untimed_steps], entries_by_step[case.max_steps]
    return end["tokens"] - start["tokens"], end["seconds"] - start["seconds"]


def run_training_script(command: list[str], environment: dict[str, str]) -> tuple[dict[str, Any], float, int]:
    """Return the script's JSON output, the seconds from launch to the end of step 1, and its peak RSS in bytes."""
    start_time, seconds_to_first_step, peak_rss_bytes, stderr_lines = time.perf_counter(), math.nan, 0, []
    with subprocess.Popen(
        [sys.executable, *command], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout and process.stderr
        for line in process.stderr:
            stderr_lines.append(line)
            if line.startswith("step 1/"):
                seconds_to_first_step = time.perf_counter() - start_time
            # Not `ru_maxrss`, which a child inherits from its parent.
            if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak_rss_bytes = int(match[1]) * 1024
        stdout = process.stdout.read()
    if process.returncode:
        sys.exit("".join(stderr_lines[-30:]))
    return json.loads(stdout), seconds_to_first_step, peak_rss_bytes


def measure_peak_flops() -> float:
    """Return the FLOP/s that the device reaches on one large matmul."""
    size = 8192 if DEVICE.type == "cuda" else 2048
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16, "no": torch.float32}[PRECISION]
    matrix, min_seconds = torch.randn(size, size, device=DEVICE, dtype=dtype), math.inf
    for _ in range(20):
        start_time = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        min_seconds = min(min_seconds, time.perf_counter() - start_time)
    return 2 * size**3 / min_seconds


def format_rows(case_name: str, results: dict[str, list[ThroughputMeasurement]], peak_flops: float) -> list[list[str]]:
    case, rows = CASES[case_name], []
    config = transformers.BertConfig(vocab_size=_VOCAB_SIZE, **get_model_dimensions(case))
    legalturk_throughput = median(measurement.tokens_per_second for measurement in results[LEGALTURK])
    for implementation, measurements in results.items():
        throughputs = [measurement.tokens_per_second for measurement in measurements]
        throughput = median(throughputs)
        rows.append(
            [
                case_name,
                implementation,
                f"{throughput:,.0f} ({min(throughputs):,.0f} to {max(throughputs):,.0f})",
                f"{legalturk_throughput / throughput:.2f}x" if implementation in BASELINES else "",
                "" if case.line_by_line else f"{throughput * estimate_flop_per_token(config) / peak_flops:.0%}",
                f"{min(measurement.peak_bytes for measurement in measurements) / 1e9:.2f}",
                f"{measurements[0].seconds_to_first_step:.0f} / {measurements[-1].seconds_to_first_step:.0f}",
            ]
        )
    return rows


def main(
    corpus: Path,
    case_names: Annotated[list[str] | None, typer.Option("--case", help=f"Any of: {', '.join(CASES)}.")] = None,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    if unknown_names := set(case_names or []) - set(CASES):
        raise typer.BadParameter(f"{min(unknown_names)} is not one of {', '.join(CASES)}.", param_hint="--case")
    configure_process()  # child processes inherit OMP_WAIT_POLICY, so that it is the same for the baselines
    peak_flops, rows = measure_peak_flops(), []
    with tempfile.TemporaryDirectory() as directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{directory}/inductor"
        write_inputs(corpus, Path(directory))
        for case_name in case_names or CASES:
            case = CASES[case_name]
            results: dict[str, list[ThroughputMeasurement]] = {name: [] for name in case.implementations}
            for _ in range(rounds):
                for implementation, measurements in results.items():
                    measurements.append(measure_throughput(implementation, case, Path(directory)))
                    print(case_name, implementation, measurements[-1], file=sys.stderr)
            rows += format_rows(case_name, results, peak_flops)
    print(f"{describe_hardware()}, peak matmul throughput: {peak_flops / 1e12:.3g} TFLOP/s")
    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {rounds} rounds\n")
    header = ["Case", "Implementation", "Tokens/s (range)", "legalturk's speedup", "FLOP/s utilization", "Peak GB"]
    print_table([*header, "Time to first step, s (first / last round)"], rows)


if __name__ == "__main__":
    typer.run(main)
