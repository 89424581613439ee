"""The commands that `check_gpu.py` runs, and the parsers of their output."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import finetuning
import pretraining
from pretraining import BASELINES, DEFAULT_TRAINER, FAST_RECIPE, LEGALTURK, TUNED_TRAINER
from process_metrics import BENCHMARKS_DIRECTORY, REPOSITORY_ROOT

from gpu.report import SpeedComparison
from gpu.scheduler import Job
from gpu.timed_run import TimingOptions

_PROFILED_STEPS = 3
_FINETUNING_BATCH_SIZE = 16

# Job name -> (case, implementation, estimated peak GB of GPU memory). Jobs with long compilations come first.
_PRETRAINING_JOBS = {
    "base-32-compiled-trainer": ("base-32", TUNED_TRAINER, 14),
    "base-32": ("base-32", LEGALTURK, 9),
    "base-32-fast": ("base-32", FAST_RECIPE, 9),
    "sentences-compiled-trainer": ("base-sentences", TUNED_TRAINER, 6),
    "sentences-trainer": ("base-sentences", DEFAULT_TRAINER, 6),
    "sentences": ("base-sentences", LEGALTURK, 5),
    "base-128-compiled-trainer": ("base-128", TUNED_TRAINER, 42),
    "base-128": ("base-128", LEGALTURK, 22),
}
_COMPILED_TRAINER = "Trainer, `torch_compile`"
COMPARISONS = [
    SpeedComparison("BERT-base, 32 x 512 tokens", "base-32", "base-32-compiled-trainer", _COMPILED_TRAINER, 2, 0.4),
    SpeedComparison("BERT-base, 128 x 512 tokens", "base-128", "base-128-compiled-trainer", _COMPILED_TRAINER, 2, 0.4),
    SpeedComparison("`recipe=fast`, 32 x 512 tokens", "base-32-fast", "base-32-compiled-trainer", _COMPILED_TRAINER),
    SpeedComparison("BERT-base, 16 sentences", "sentences", "sentences-trainer", "Trainer", 5),
    SpeedComparison("BERT-base, 16 sentences", "sentences", "sentences-compiled-trainer", _COMPILED_TRAINER),
    SpeedComparison("NER fine-tuning", "finetuning", "finetuning-trainer", "Trainer, length grouping", 2),
    SpeedComparison("NER prediction", "prediction", "prediction", "`pipeline`, sorted, fp16", 2),
]


@dataclass(frozen=True)
class Workload:
    corpus_paths: Sequence[Path]  # the speed benchmarks read the first
    ner_train_path: Path
    ner_test_path: Path | None
    is_synthetic: bool
    is_rehearsal: bool  # on the CPU, at a tiny size
    directory: Path  # for inputs, caches and runs

    @property
    def corpus_overrides(self) -> list[str]:
        return [f"data.cache_dir={self.directory / 'cache'}", *["data.filter=false"] * self.is_synthetic]


def build_jobs(workload: Workload) -> list[Job]:
    directory, is_rehearsal = workload.directory, workload.is_rehearsal
    input_arguments = [str(workload.corpus_paths[0]), str(workload.ner_train_path), str(directory)]
    input_arguments += ["--no-filter"] * workload.is_synthetic
    kernels_command = [str(BENCHMARKS_DIRECTORY / "gpu/kernels.py"), *["256"] * is_rehearsal]
    prediction_command = [
        str(BENCHMARKS_DIRECTORY / "prediction.py"),
        str(directory / "recipe-ner"),
        "--sorted-only",
        "--json",
    ]
    prediction_command += ["--split=train", f"--texts={8 if is_rehearsal else 2000}"]
    return [
        _build_test_job(workload),
        Job("inputs", [sys.executable, "-m", "gpu.inputs", *input_arguments], lambda _: {}),
        *_build_recipe_jobs(workload),
        *(_build_pretraining_job(workload, name, *job_spec) for name, job_spec in _PRETRAINING_JOBS.items()),
        _build_timed_job(workload, "kernels", kernels_command, _parse_last_line, 4, ["inputs"]),
        *_build_finetuning_jobs(workload),
        _build_timed_job(
            workload,
            "prediction",
            prediction_command,
            _read_prediction_metrics,
            4,
            ["recipe-ner"],
            cudnn_attention=False,
        ),
    ]


def _build_test_job(workload: Workload) -> Job:
    junit_path = workload.directory / "tests.xml"

    def read_counts(_: str) -> dict[str, Any]:
        (suite,) = ElementTree.parse(junit_path).iter("testsuite")
        passed = int(suite.attrib["tests"]) - (skipped := int(suite.attrib["skipped"]))
        if not (passed or workload.is_rehearsal):
            raise RuntimeError(f"All {skipped} CUDA tests were skipped.")
        return {"passed": passed, "skipped": skipped}

    worker_count = 0 if workload.is_rehearsal else min((os.cpu_count() or 1) // 3, 5)
    options = ["-m", "cuda", "-q", "--tb=short", "--show-capture=stderr", f"-n={worker_count}", "--dist=worksteal"]
    # Only the files with CUDA tests, because other files import packages that a GPU image may lack.
    test_paths = sorted(REPOSITORY_ROOT.glob("tests/test_*.py"))
    paths = [str(path) for path in test_paths if b"pytest.mark.cuda" in path.read_bytes()]
    command = [sys.executable, "-m", "pytest", *paths, *options, f"--junitxml={junit_path}"]
    return Job("tests", command, read_counts, memory_gb=8, max_seconds=240)  # the timed jobs wait for it


def _build_recipe_jobs(workload: Workload) -> list[Job]:
    """Pre-train from scratch and fine-tune, both with the default recipe."""

    def find_pretraining_error(metrics: dict[str, Any]) -> str | None:
        loss, entropy = metrics["validation"]["mlm_loss"], metrics["corpus"]["unigram_entropy"]
        if loss > 0.9 * entropy and not workload.is_rehearsal:
            return f"mlm_loss={loss:.2f} is not 10% below unigram_entropy={entropy:.2f}."
        return _find_fallback(metrics)

    directory, step_limit = workload.directory, ["trainer.max_steps=2"] * workload.is_rehearsal
    pretrain_overrides = [
        "objective=mlm_tfidf20",
        "tokenizer=train",
        "model=tiny" if workload.is_rehearsal else "model=base",
    ]
    pretrain_overrides += [f"data.path={json.dumps(list(map(str, workload.corpus_paths)), ensure_ascii=False)}"]
    pretrain_overrides += [*workload.corpus_overrides, *step_limit, f"output_dir={directory / 'recipe'}"]
    finetune_overrides = ["task=ner", f"model.init_from={directory / 'recipe'}", f"data.path={workload.ner_train_path}"]
    finetune_overrides += [
        f"data.test={workload.ner_test_path or 'null'}",
        *step_limit,
        f"output_dir={directory / 'recipe-ner'}",
    ]
    pretrain_command = [sys.executable, str(pretraining.TRAIN_SCRIPT), *pretrain_overrides]
    finetune_command = [sys.executable, str(finetuning.TRAIN_SCRIPT), *finetune_overrides]
    return [
        Job("recipe", pretrain_command, _read_training_metrics, 10, find_error=find_pretraining_error),
        Job("recipe-ner", finetune_command, _read_training_metrics, 4, ["recipe"], find_error=_find_fallback),
    ]


def _build_pretraining_job(workload: Workload, name: str, case_name: str, implementation: str, memory_gb: int) -> Job:
    case, output_directory = pretraining.CASES_BY_DEVICE["cuda"][case_name], str(workload.directory / name)
    if workload.is_rehearsal:
        case = replace(case, model="tiny", batch_size=4, untimed_steps=1, max_steps=2)
    is_baseline = implementation in BASELINES
    profiled_case = replace(case, max_steps=case.max_steps + _PROFILED_STEPS)
    command = pretraining.build_command(implementation, profiled_case, workload.directory, output_directory)

    def read_result(stdout: str) -> dict[str, Any]:
        if is_baseline:
            history = (result := _parse_last_line(stdout)).pop("history")
        else:
            result = _read_training_metrics(stdout)
            history = json.loads(Path(output_directory, "history.json").read_text())
        token_count, seconds = pretraining.get_timed_interval(history, case)
        step_milliseconds = 1e3 * seconds / (case.max_steps - case.untimed_steps)
        throughput = token_count / seconds
        return {**result, "throughput": throughput, "unit": "tokens/s", "step_milliseconds": step_milliseconds}

    # Both implementations' timers include the wait for the lock, so it is acquired during the untimed steps.
    timing = {
        "lock_step": max(case.untimed_steps - 5, 1),
        "profile_step": case.max_steps,
        "cudnn_attention": not case.line_by_line,
    }
    command += [] if is_baseline else workload.corpus_overrides
    return _build_timed_job(workload, name, command, read_result, memory_gb, ["inputs"], **timing)


def _build_finetuning_jobs(workload: Workload) -> list[Job]:
    """Timed from the end of step 1, so legalturk's time includes capturing its CUDA graphs."""
    directory, epochs = workload.directory, 1 if workload.is_rehearsal else 4
    inputs = ("ner", str(directory / "recipe/model"), directory / "train.jsonl")
    overrides = finetuning.build_overrides(
        *inputs, directory / "validation.jsonl", _FINETUNING_BATCH_SIZE, str(directory / "finetuning"), epochs
    )
    baseline_config = finetuning.build_baseline_config(
        *inputs, _FINETUNING_BATCH_SIZE, str(directory / "finetuning-trainer"), epochs
    )

    def build_job(name: str, command: list[str], read_output: Callable[[str], dict[str, Any]]) -> Job:
        def read_result(stdout: str) -> dict[str, Any]:
            timing = json.loads(_get_timing_path(workload, name).read_text())
            throughput = (timing["steps"] - 1) * _FINETUNING_BATCH_SIZE / timing["seconds"]
            return {**read_output(stdout), "throughput": throughput, "unit": "examples/s"}

        dependencies = ["inputs", "recipe"]
        return _build_timed_job(
            workload, name, command, read_result, 4, dependencies, lock_step=1, cudnn_attention=False
        )

    return [
        build_job("finetuning", [str(finetuning.TRAIN_SCRIPT), *overrides], _read_training_metrics),
        build_job("finetuning-trainer", [str(finetuning.BASELINE_SCRIPT), baseline_config], lambda _: {}),
    ]


def _build_timed_job(
    workload: Workload,
    name: str,
    script_command: Sequence[str],
    read_output: Callable[[str], dict[str, Any]],
    memory_gb: int,
    dependencies: Sequence[str],
    **timing: Any,
) -> Job:
    timing_path = _get_timing_path(workload, name)
    options = TimingOptions(str(timing_path), **timing)

    def read_result(stdout: str) -> dict[str, Any]:
        return {**read_output(stdout), **({} if options.lock_step is None else json.loads(timing_path.read_text()))}

    command = [sys.executable, "-m", "gpu.timed_run", json.dumps(asdict(options)), *script_command]
    return Job(name, command, read_result, memory_gb, dependencies, is_timed=True, find_error=_find_fallback)


def _get_timing_path(workload: Workload, name: str) -> Path:
    return workload.directory / f"{name}.timing.json"


def _parse_last_line(stdout: str) -> dict[str, Any]:
    return json.loads(stdout.splitlines()[-1])


def _read_training_metrics(stdout: str) -> dict[str, Any]:
    metrics = _parse_last_line(stdout)
    del metrics["output_dir"]  # a temporary directory
    return {**metrics, "execution": metrics["train"].pop("execution")}


def _read_prediction_metrics(stdout: str) -> dict[str, Any]:
    throughputs = (result := _parse_last_line(stdout))["texts_per_second"]
    throughput = throughputs[LEGALTURK]
    baseline_throughput = max(value for name, value in throughputs.items() if name != LEGALTURK)
    return {**result, "throughput": throughput, "baseline_throughput": baseline_throughput, "unit": "texts/s"}


def _find_fallback(result: dict[str, Any]) -> str | None:
    """A run continues after a failed startup check, but here the fallback counts as an error."""
    check = result.get("execution", {}).get("check")
    return f"The startup check rejected {check['rejected']}." if check and check["rejected"] else None
