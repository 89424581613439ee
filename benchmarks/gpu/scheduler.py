"""Runs jobs as processes that start up concurrently and are timed one at a time.

Imports, tokenization and compilation take most of a job's time, and need little of the GPU. So each process inherits
a shared lock on one file, and converts it to an exclusive lock for its timed part (see `timed_run.py`).
"""

import fcntl
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LOCK_DESCRIPTOR_VARIABLE = "LEGALTURK_BENCHMARK_LOCK"
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Job:
    name: str
    command: Sequence[str]
    read_result: Callable[[str], dict[str, Any]]  # parses the standard output
    memory_gb: float = 0  # estimated peak GPU memory
    dependencies: Sequence[str] = ()
    is_timed: bool = False
    max_seconds: float = math.inf  # applies if it is below the global timeout
    # Validates a parsed result. Dependent jobs still run after such an error.
    find_error: Callable[[dict[str, Any]], str | None] = lambda _: None


@dataclass(frozen=True)
class JobResult:
    name: str
    seconds: float  # from launch to exit, with the wait for the lock
    values: dict[str, Any] | None = None
    error: str | None = None


@dataclass(frozen=True)
class _RunningJob:
    job: Job
    process: subprocess.Popen[bytes]
    start_time: float


def run_jobs(
    jobs: Sequence[Job], log_directory: Path, memory_gb: float, max_processes: int, timeout: float
) -> Iterator[JobResult]:
    """Yield each job's result as it ends. A failure affects only the jobs that depend on it.

    An untimed job is killed after `timeout` seconds, and a timed one, which may wait for it, after twice that.
    """
    pending, has_output = list(jobs), dict[str, bool]()
    running: list[_RunningJob] = []
    try:
        while pending or running:
            # A new process would make the timed jobs wait for its startup, so jobs start in groups.
            can_start = not any(entry.job.is_timed for entry in running)
            for job in [job for job in pending if all(name in has_output for name in job.dependencies)]:
                fits_in_memory = job.memory_gb + sum(entry.job.memory_gb for entry in running) <= memory_gb
                if failed_names := [name for name in job.dependencies if not has_output[name]]:
                    pending.remove(job)
                    has_output[job.name] = False
                    yield JobResult(job.name, 0, error=f"Not run, since {failed_names[0]} failed.")
                elif not running or (can_start and fits_in_memory and len(running) < max_processes):
                    pending.remove(job)
                    running.append(_start_job(job, log_directory))
            time.sleep(_POLL_SECONDS)
            for entry in list(running):
                if result := _poll_job(
                    entry, log_directory, min(timeout * (1 + entry.job.is_timed), entry.job.max_seconds)
                ):
                    _kill_process_group(entry.process)
                    running.remove(entry)
                    has_output[result.name] = result.values is not None
                    yield result
    finally:
        for entry in running:
            _kill_process_group(entry.process)


def acquire_exclusive_lock() -> None:
    """Called in a job's process. Blocks until every other job has exited or is blocked in this function."""
    descriptor = int(os.environ[_LOCK_DESCRIPTOR_VARIABLE])
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # gVisor would keep the shared lock while it waits, and deadlock
    fcntl.flock(descriptor, fcntl.LOCK_EX)


def _start_job(job: Job, log_directory: Path) -> _RunningJob:
    with (
        (log_directory / ".lock").open("w") as lock,
        (log_directory / f"{job.name}.out").open("w") as stdout,
        (log_directory / f"{job.name}.err").open("w") as stderr,
    ):
        fcntl.flock(lock, fcntl.LOCK_SH)  # held until the child's copy of the descriptor is closed
        environment = {**os.environ, _LOCK_DESCRIPTOR_VARIABLE: str(lock.fileno())}
        process = subprocess.Popen(
            job.command, stdout=stdout, stderr=stderr, env=environment, pass_fds=[lock.fileno()], process_group=0
        )
    return _RunningJob(job, process, time.monotonic())


def _poll_job(entry: _RunningJob, log_directory: Path, timeout: float) -> JobResult | None:
    name, seconds = entry.job.name, time.monotonic() - entry.start_time
    if (exit_code := entry.process.poll()) is None:
        return JobResult(name, seconds, error=f"Timed out after {timeout:.0f} s.") if seconds > timeout else None
    stdout, stderr = ((log_directory / f"{name}.{stream}").read_text(errors="replace") for stream in ("out", "err"))
    if exit_code:
        last_lines = "\n".join([*stderr.splitlines()[-15:], *stdout.splitlines()[-15:]])
        return JobResult(name, seconds, error=f"Exit code {exit_code}.\n{last_lines}")
    try:
        return JobResult(name, seconds, values := entry.job.read_result(stdout), entry.job.find_error(values))
    except Exception as error:
        return JobResult(name, seconds, error=f"{type(error).__name__}: {error}")


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    """Needed after a crash too, because orphaned DataLoader workers would hold the lock."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
