"""Compare every command with its baseline, or with the same command in another checkout, on a small and a large input.

    python benchmarks/interfaces.py DATA [--wefe wefe-env/bin/python] [--only GROUP]... [--small] [--rounds 1]
    python benchmarks/interfaces.py DATA --compare-with CHECKOUT [--only GROUP]... [--small] [--rounds 1]

DATA contains `turkish/` and `bias/`. Each measurement runs in a separate process, with empty caches. Prints a Markdown
table.
"""

import compileall
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Annotated

import typer
from interface_cases import CASE_GROUPS, OUTPUT_PLACEHOLDER, WEFE_GROUP, CaseFactory, InterfaceCase, Invocation
from process_metrics import REPOSITORY_ROOT, print_table, run_python
from typer import Option

from legalturk.cli.process import configure_process

_PACKAGES = ("legalturk", "bias")
_BASELINE_HEADER = ["Command", "Input", "legalturk", "Baseline", "Baseline's result", "Speedup", "Without imports"]
_CHECKOUT_HEADER = ["Command", "Input", "This checkout", "Other checkout", "Change in time", "Range over rounds"]

# Executes an invocation, and prints the duration of `main_code` as the last line.
_TIMER_CODE = """
import sys, time
import_code, main_code, *sys.argv[1:] = sys.argv[1:]
exec(import_code, {"__name__": "imports"})
start_time = time.perf_counter()
try:
    exec(main_code, {"__name__": "__main__"})
finally:
    sys.stdout.flush()
    print("\\n", time.perf_counter() - start_time)
"""


@dataclass(frozen=True)
class InvocationTiming:
    total_seconds: float  # from launch to exit
    main_seconds: float  # without `import_code`
    peak_bytes: float

    def __str__(self) -> str:
        return f"{self.total_seconds:.2f} s, {self.peak_bytes / 1e9:.2f} GB"


def measure_invocation(invocation: Invocation) -> InvocationTiming:
    with tempfile.TemporaryDirectory() as directory:
        arguments = [str(value).replace(OUTPUT_PLACEHOLDER, f"{directory}/output") for value in invocation.arguments]
        process = run_python(
            *("-c", _TIMER_CODE, invocation.import_code, invocation.main_code, *arguments),
            environment={**os.environ, **invocation.environment, "LEGALTURK_CACHE": f"{directory}/cache"},
            interpreter=invocation.interpreter,
        )
    return InvocationTiming(process.seconds, float(process.stdout.split()[-1]), process.peak_bytes)


def measure_rounds(case: InterfaceCase, invocations: Sequence[Invocation], rounds: int) -> list[list[InvocationTiming]]:
    """Return each invocation's timings. The order is reversed in every other round, to cancel drift in CPU speed."""
    timings: list[list[InvocationTiming]] = [[] for _ in invocations]
    for round_index in range(rounds):
        for index in sorted(range(len(invocations)), reverse=round_index % 2 == 1):
            case.reset_state()
            timings[index].append(measure_invocation(invocations[index]))
    return timings


def compute_median_timing(timings: Sequence[InvocationTiming]) -> InvocationTiming:
    return InvocationTiming(
        median(timing.total_seconds for timing in timings),
        median(timing.main_seconds for timing in timings),
        median(timing.peak_bytes for timing in timings),
    )


def bind_to_checkout(command: Invocation, checkout: Path) -> Invocation:
    """PYTHONSAFEPATH keeps the working directory, which may be another checkout, from taking precedence."""
    return replace(command, environment={**command.environment, "PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"})


def compare_with_baseline(case: InterfaceCase, rounds: int) -> list[str]:
    invocations = [bind_to_checkout(case.command, REPOSITORY_ROOT), *([case.baseline] if case.baseline else [])]
    timing, *baseline_timings = map(compute_median_timing, measure_rounds(case, invocations, rounds))
    if case.baseline is None:
        return [str(timing), "", "", "", f"{timing.main_seconds:.2f} s"]
    (baseline_timing,) = baseline_timings
    return [
        str(timing),
        case.baseline.name,
        str(baseline_timing),
        f"{baseline_timing.total_seconds / timing.total_seconds:.1f}x",
        f"{timing.main_seconds:.2f} s, {baseline_timing.main_seconds / timing.main_seconds:.1f}x",
    ]


def compare_with_checkout(case: InterfaceCase, checkout: Path, rounds: int) -> list[str]:
    """The change is the median of the per-round ratios. It is positive if this checkout is slower."""
    command = replace(case.command, import_code="")  # module names may differ between the checkouts
    invocations = [bind_to_checkout(command, root) for root in (REPOSITORY_ROOT, checkout)]
    timings, other_timings = measure_rounds(case, invocations, rounds)
    changes = [
        timing.total_seconds / other_timing.total_seconds - 1
        for timing, other_timing in zip(timings, other_timings, strict=True)
    ]
    return [
        str(compute_median_timing(timings)),
        str(compute_median_timing(other_timings)),
        f"{median(changes):+.1%}",
        f"{min(changes):+.1%} to {max(changes):+.1%}",
    ]


def compile_checkout(checkout: Path) -> None:
    """Write the bytecode caches, so that no measurement includes compiling the source."""
    for package in _PACKAGES:
        if not (checkout / package / "__init__.py").is_file():  # Python would import the installed package instead
            sys.exit(f"Error: {checkout} is not a checkout of legalturk: it has no {package}/__init__.py.")
        compileall.compile_dir(checkout / package, quiet=1)


def main(
    data: Path,
    wefe: Annotated[
        Path | None, Option(help="The interpreter of an environment with wefe. Without it, WEFE's rows are skipped.")
    ] = None,
    only: Annotated[list[str] | None, Option(help=f"Repeatable. Any of: {', '.join(CASE_GROUPS)}.")] = None,
    small: Annotated[bool, Option("--small", help="Measure only the small input of each command.")] = False,
    compare_with: Annotated[
        Path | None, Option(metavar="CHECKOUT", resolve_path=True, help="Use this checkout in place of the baselines.")
    ] = None,
    rounds: Annotated[int, Option(min=1)] = 1,
) -> None:
    groups = list(dict.fromkeys(only or CASE_GROUPS))
    if unknown_groups := set(groups) - set(CASE_GROUPS):
        raise typer.BadParameter(f"{min(unknown_groups)} is not one of {', '.join(CASE_GROUPS)}.", param_hint="--only")
    if WEFE_GROUP in groups and not (wefe or compare_with):
        print(f"Skipping the group {WEFE_GROUP!r}, whose baseline requires --wefe.", file=sys.stderr)
        groups.remove(WEFE_GROUP)
    for checkout in filter(None, (REPOSITORY_ROOT, compare_with)):
        compile_checkout(checkout)

    configure_process()  # child processes inherit OMP_WAIT_POLICY, so that it is the same for the baselines
    rows = []
    with tempfile.TemporaryDirectory() as work_directory:
        factory = CaseFactory(data, Path(work_directory), wefe, small)
        for case in (case for group in groups for case in CASE_GROUPS[group](factory)):
            if compare_with:
                cells = compare_with_checkout(case, compare_with, rounds)
            else:
                cells = compare_with_baseline(case, rounds)
            rows.append([case.command.name, case.input_description, *cells])
            print(*rows[-1], sep=" | ", file=sys.stderr)
    print_table(_CHECKOUT_HEADER if compare_with else _BASELINE_HEADER, rows)


if __name__ == "__main__":
    typer.run(main)
