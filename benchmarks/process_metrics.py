"""Runs a Python process, measures its wall time and peak memory, and prints results as Markdown tables."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
BASELINES_DIRECTORY = BENCHMARKS_DIRECTORY / "baselines"
REPOSITORY_ROOT = BENCHMARKS_DIRECTORY.parent


@dataclass(frozen=True)
class ProcessMetrics:
    seconds: float  # from launch to exit
    peak_bytes: int  # RSS summed over the process tree, so a shared page counts once per process
    peak_private_bytes: int  # excludes memory-mapped files, whose pages the kernel can evict
    stdout: str


def run_python(
    *arguments: str | Path, environment: Mapping[str, str] | None = None, interpreter: str | Path = sys.executable
) -> ProcessMetrics:
    """Run `interpreter` with `arguments`. If it fails, exit with the end of its standard error."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time, peak_bytes, peak_private_bytes = time.perf_counter(), 0, 0
        process = psutil.Popen([interpreter, *arguments], env=environment, stdout=stdout, stderr=stderr)
        while process.poll() is None:
            with suppress(psutil.Error):
                samples = [member.memory_info() for member in [process, *process.children(recursive=True)]]
                peak_bytes = max(peak_bytes, sum(sample.rss for sample in samples))
                peak_private_bytes = max(peak_private_bytes, sum(sample.rss - sample.shared for sample in samples))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.01 if time.perf_counter() < start_time + 1 else 0.1)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if exit_code := process.wait():
            sys.exit(f"{stderr.read()[-3000:]}\nError: a benchmark process exited with code {exit_code}.")
        return ProcessMetrics(seconds, peak_bytes, peak_private_bytes, stdout.read())


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(*(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows]), "", sep="\n", flush=True)
