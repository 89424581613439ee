"""Run the CUDA tests and all GPU benchmarks, and write one report: `make check-gpu`.

The exit code is non-zero if a test or a job fails. A missed speed target is only reported.
"""

import os
import platform
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import torch
import transformers
import typer
from gpu import synthetic_data
from gpu.jobs import COMPARISONS, Workload, build_jobs
from gpu.report import write_report
from gpu.scheduler import Job, JobResult, run_jobs
from process_metrics import BENCHMARKS_DIRECTORY, REPOSITORY_ROOT
from typer import Option

from legalturk.cli.process import configure_process


def require_gpu() -> None:
    if not torch.backends.cuda.is_built():
        reason = f"torch {torch.__version__} was built without CUDA"
    elif not torch.cuda.is_available():
        reason = f"torch {torch.__version__} finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    elif torch.cuda.get_device_capability() < (8, 0):
        reason = f"{torch.cuda.get_device_name()} does not support flash attention"
    else:
        return
    sys.exit(f"Error: check-gpu needs an Ampere or newer NVIDIA GPU, and {reason}. --rehearse runs it on the CPU.")


def build_workload(
    corpus_paths: list[Path], ner_train: Path | None, ner_test: Path | None, is_rehearsal: bool, directory: Path
) -> Workload:
    if not corpus_paths:
        corpus_paths = [directory / "synthetic_corpus.jsonl"]
        synthetic_data.write_corpus(corpus_paths[0], 400 if is_rehearsal else 250_000)
    if ner_train is None:
        ner_train = directory / "synthetic_ner.jsonl"
        synthetic_data.write_ner_examples(ner_train, 40 if is_rehearsal else 2000)
    return Workload(corpus_paths, ner_train, ner_test, corpus_paths[0].parent == directory, is_rehearsal, directory)


def select_jobs(jobs: list[Job], names: list[str]) -> list[Job]:
    if unknown_names := set(names) - {job.name for job in jobs}:
        sys.exit(f"Error: --job {min(unknown_names)} is unknown. Choose from: {', '.join(job.name for job in jobs)}.")
    selected_names = set(names)
    for job in reversed(jobs):  # `jobs` is in topological order
        if job.name in selected_names:
            selected_names.update(job.dependencies)
    return [job for job in jobs if job.name in selected_names or not names]


def describe_environment(workload: Workload) -> dict[str, Any]:
    return {
        "device": "CPU, rehearsal (timings are not representative)"
        if workload.is_rehearsal
        else torch.cuda.get_device_name(),
        "CPU cores": os.cpu_count(),
        "software": f"Python {platform.python_version()}, torch {torch.__version__}, "
        f"transformers {transformers.__version__}",
        "data": ", ".join(path.name for path in [*workload.corpus_paths, workload.ner_train_path]),
    }


def main(
    corpus: Annotated[list[Path] | None, Option(exists=True, help="Repeatable. Default: synthetic text.")] = None,
    ner_train: Annotated[Path | None, Option(exists=True, help="Default: synthetic examples.")] = None,
    ner_test: Annotated[Path | None, Option(exists=True, help="Default: a tenth of --ner-train.")] = None,
    output_directory: Annotated[Path, Option("--out", help="For report.md, report.json and logs/.")] = Path(
        "runs/check-gpu"
    ),
    selected_names: Annotated[
        list[str] | None, Option("--job", help="Run only this job and its dependencies. Repeatable.")
    ] = None,
    timeout: Annotated[float, Option(min=1, help="Seconds per job; twice as many for a timed job.")] = 600,
    rehearse: Annotated[bool, Option(help="Run every job on the CPU, at a tiny size.")] = False,
) -> None:
    if rehearse and torch.cuda.is_available():
        sys.exit("Error: --rehearse requires that no GPU is visible. Set CUDA_VISIBLE_DEVICES to an empty string.")
    if not rehearse:
        require_gpu()
    configure_process()  # child processes inherit OMP_WAIT_POLICY, so that it is the same for the baselines
    start_time, log_directory = time.monotonic(), output_directory / "logs"
    log_directory.mkdir(mode=0o700, parents=True, exist_ok=True)  # an error message may quote the data
    results: list[JobResult] = []
    with tempfile.TemporaryDirectory() as work_directory:
        python_path = [str(BENCHMARKS_DIRECTORY), str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")]
        os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, python_path)))
        os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="4")
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # several jobs compile at once
        if rehearse:
            os.environ.update(TORCHDYNAMO_DISABLE="1", OMP_NUM_THREADS="1")  # compiling C++ would take minutes
        workload = build_workload(corpus or [], ner_train, ner_test, rehearse, Path(work_directory))
        jobs, environment = select_jobs(build_jobs(workload), selected_names or []), describe_environment(workload)
        job_names = [job.name for job in jobs]
        memory_gb = float("inf") if rehearse else torch.cuda.mem_get_info()[0] / 1e9 - 4

        write_report(output_directory, environment, job_names, results, COMPARISONS)
        for result in run_jobs(jobs, log_directory, memory_gb, os.cpu_count() or 1, timeout):
            results.append(result)
            environment["seconds"] = round(time.monotonic() - start_time)
            write_report(output_directory, environment, job_names, results, COMPARISONS)
            print(f"{environment['seconds']:4} s  {result.name}: {result.error or 'ok'}", file=sys.stderr, flush=True)
    print(f"Wrote {output_directory / 'report.md'}.")
    if failed_names := [result.name for result in results if result.error]:
        sys.exit(f"Error: these jobs failed: {', '.join(failed_names)}. Their output is in {log_directory}.")


if __name__ == "__main__":
    typer.run(main)
