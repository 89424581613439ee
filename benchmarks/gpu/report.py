"""Writes the results of the completed jobs to `report.json` and `report.md`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpu.scheduler import JobResult
from legalturk import atomic

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


@dataclass(frozen=True)
class SpeedComparison:
    title: str
    job: str
    baseline_job: str
    baseline: str
    target_speedup: float | None = None
    target_memory_saving: float | None = None


def write_report(
    output_directory: Path,
    environment: Mapping[str, Any],
    job_names: Sequence[str],
    results: Sequence[JobResult],
    comparisons: Sequence[SpeedComparison],
) -> None:
    values = {result.name: result.values for result in results if result.values is not None}
    report = {
        "environment": environment,
        "pending": [name for name in job_names if name not in {result.name for result in results}],
        "failed": [result.name for result in results if result.error],
        "comparisons": [
            _evaluate_comparison(comparison, values[comparison.job], values[comparison.baseline_job])
            for comparison in comparisons
            if {comparison.job, comparison.baseline_job} <= values.keys()
        ],
        "jobs": {result.name: asdict(result) for result in results},
    }
    atomic.write_text(output_directory / "report.json", json.dumps(report, indent=2) + "\n")
    atomic.write_text(
        output_directory / "report.md", _TEMPLATES.get_template("report.md.jinja").render(report, results=values)
    )


def _evaluate_comparison(
    comparison: SpeedComparison, result: Mapping[str, Any], baseline: Mapping[str, Any]
) -> dict[str, Any]:
    # A job that times its baseline in the same process reports both.
    throughput, baseline_throughput = result["throughput"], baseline.get("baseline_throughput", baseline["throughput"])
    peak_bytes, baseline_peak_bytes = result.get("peak_gpu_bytes"), baseline.get("peak_gpu_bytes")
    return {
        **asdict(comparison),
        "unit": result["unit"],
        "throughput": throughput,
        "baseline_throughput": baseline_throughput,
        "speedup": throughput / baseline_throughput,
        "peak_gpu_bytes": peak_bytes,
        "baseline_peak_gpu_bytes": baseline_peak_bytes,
        "memory_saving": 1 - peak_bytes / baseline_peak_bytes if peak_bytes and baseline_peak_bytes else None,
    }
