"""Tests of `make check-gpu` on the CPU, and of its scheduler."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_check_gpu(options):
    command = [
        "make",
        "-C",
        ROOT,
        "check-gpu",
        f"INTERPRETER={sys.executable}",
        f"OPTIONS=--out {Path.cwd()} {options}",
    ]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.slow
def test_check_gpu_fails_with_the_cause_if_no_gpu_is_available():
    process = run_check_gpu("")
    assert process.returncode
    assert "needs an Ampere or newer NVIDIA GPU" in process.stderr
    assert "finds no GPU" in process.stderr or "without CUDA" in process.stderr


@pytest.mark.slow
def test_rehearse_option_runs_every_job_and_writes_both_reports():
    process = run_check_gpu("--rehearse")
    assert process.returncode == 0, process.stderr
    report, markdown = json.loads(Path("report.json").read_text()), Path("report.md").read_text()
    assert report["failed"] == report["pending"] == []
    assert report["jobs"]["tests"]["values"]["skipped"] >= 20
    assert {row["job"] for row in report["comparisons"] if row["target_speedup"]} == {
        "base-32",
        "base-128",
        "sentences",
        "finetuning",
        "prediction",
    }
    for row in report["comparisons"]:
        assert row["speedup"] > 0
        assert f"| {row['speedup']:.2f}x" in markdown
    assert report["jobs"]["base-32"]["values"]["profile"]["categories"]["matmul"] > 0
    assert report["jobs"]["prediction"]["values"]["execution"]["attention"] == "loop"
    assert "# GPU check: passed" in markdown and "CPU, rehearsal" in markdown
    assert "## Profile of a step: base-32\n" in markdown and "Fine-tuned for NER" in markdown


@pytest.fixture
def scheduler(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "benchmarks"))
    from gpu import scheduler

    return scheduler


def build_job(scheduler, name, code, **options):
    return scheduler.Job(name, [sys.executable, "-c", code], json.loads, **options)


def test_failed_job_skips_only_its_dependents_and_report_is_updated_per_job(scheduler):
    from gpu.report import write_report

    jobs = [
        build_job(scheduler, "crash", "raise SystemExit('no kernel')"),
        build_job(scheduler, "dependent", "print({})", dependencies=["crash"]),
        build_job(scheduler, "hang", "import time; time.sleep(600)", max_seconds=1),
        build_job(scheduler, "malformed", "print('{')"),
        build_job(scheduler, "inaccurate", "print({})", find_error=lambda _: "loss too high"),
        build_job(scheduler, "correct", "print({})", dependencies=["inaccurate"]),
    ]
    results, titles = [], []
    for result in scheduler.run_jobs(jobs, Path(), memory_gb=1, max_processes=2, timeout=60):
        results.append(result)
        write_report(Path(), {}, [job.name for job in jobs], results, [])
        assert list(json.loads(Path("report.json").read_text())["jobs"]) == [result.name for result in results]
        titles.append(Path("report.md").read_text().splitlines()[0])
    errors = {result.name: result.error for result in results}
    assert (errors["inaccurate"], errors["correct"]) == ("loss too high", None)
    assert "no kernel" in errors["crash"] and "crash failed" in errors["dependent"]
    assert "Timed out" in errors["hang"] and "JSONDecodeError" in errors["malformed"]
    assert titles == ["# GPU check: incomplete"] * 5 + ["# GPU check: failed"]


def test_timed_intervals_do_not_overlap_with_other_jobs(scheduler):
    timed_code = "start = time.monotonic(); time.sleep(0.3); "
    timed_code += "print(json.dumps({'start': start, 'end': time.monotonic()}))"
    lock_code = "from gpu.scheduler import acquire_exclusive_lock; acquire_exclusive_lock()"
    jobs = [build_job(scheduler, "untimed", f"import json, time; {timed_code}")]
    jobs += [
        build_job(scheduler, name, f"import json, time; {lock_code}; {timed_code}", is_timed=True) for name in "abc"
    ]
    results = scheduler.run_jobs(jobs, Path(), memory_gb=1, max_processes=4, timeout=60)
    intervals = sorted((result.values["start"], result.values["end"]) for result in results)
    assert len(intervals) == 4
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(intervals))
