"""The top-level files of a study directory: its settings, tables, report and results."""

import json
import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from legalturk.errors import UserError
from legalturk.outputs import OutputDirectory, check_directory, has_json_keys, is_legacy_page
from legalturk.reports.curves import render_inline_svg
from legalturk.reports.rendering import render_template
from legalturk.study.corpora import CorpusSubset
from legalturk.study.tables import StudyTable
from legalturk.study.trial import Trial

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SETTINGS_FILENAME = "study.json"
TABLE_FILENAMES = tuple(f"{name}.{suffix}" for name in ("objectives", "sizes") for suffix in ("csv", "md", "tex"))


def get_study_output(directory: Path) -> OutputDirectory:
    patterns = (SETTINGS_FILENAME, *TABLE_FILENAMES, "report.html", "results.json")
    return OutputDirectory(directory, "study", patterns, _is_legacy_file)


def check_study_directory(directory: Path) -> None:
    """Raise UserError unless `directory` is missing, empty, or a study that this version can resume."""
    has_study = _has_study(directory)
    check_directory(directory, "a study directory", is_expected=has_study)
    if has_study and json.loads((directory / SETTINGS_FILENAME).read_bytes())["format"] > FORMAT_VERSION:
        raise UserError(f"output_dir={directory} was written by a newer legalturk. Upgrade to resume it.")
    get_study_output(directory).check_files()


def write_results(
    directory: Path,
    tables: Sequence[StudyTable],
    subsets: Sequence[CorpusSubset],
    trials: Sequence[Trial],
    removed_fraction: float,
) -> dict[str, Any]:
    """Write the tables, report.html and results.json, and return the content of results.json.

    `removed_fraction` is the fraction of the corpus that decontamination removed.
    """
    failures = [
        {"run": str(trial.directory / run_name), "error": reason}
        for trial in trials
        for run_name, reason in trial.get_incomplete_runs().items()
    ]
    output = get_study_output(directory)
    # All table files are staged, so that an obsolete table of corpus sizes is deleted.
    with output.stage(*TABLE_FILENAMES, private=False) as staging_directory:
        for table in tables:
            texts = {suffix: render_template(f"study_table.{suffix}", table=table) for suffix in ("md", "tex")}
            for suffix, text in {"csv": table.to_csv(), **texts}.items():
                (staging_directory / f"{table.name}.{suffix}").write_text(text, encoding="utf-8")
    report = render_template(
        "study.html",
        tables=tables,
        subsets=subsets,
        failures=failures,
        scaling_plot=_plot_scaling_curves(tables[-1], subsets) if len(tables) > 1 else "",
        seeds=sorted({trial.seed for trial in trials}),
        removed_fraction=removed_fraction,
    )
    output.write_text("report.html", report)
    results = {
        **{table.name: list(table.iter_records()) for table in tables},
        "corpora": [
            {"size": subset.size, "documents": subset.document_count, "bytes": subset.byte_count} for subset in subsets
        ],
        "left_out": removed_fraction,
        "failures": failures,
    }
    output.write_text("results.json", json.dumps(results, indent=2, ensure_ascii=False) + "\n")
    return results


def _plot_scaling_curves(table: StudyTable, subsets: Sequence[CorpusSubset]) -> str:
    """Return an SVG plot of test F1 against corpus size, with a subplot per task."""
    figure = Figure(figsize=(9.5, 3.6), layout="constrained")
    bytes_by_size = {subset.size: subset.byte_count for subset in subsets}
    encoder_names = list(dict.fromkeys(encoder.name for encoder in table.encoders))
    subplots = figure.subplots(1, len(table.scores_by_task), squeeze=False)[0]
    for axes, (task_name, scores) in zip(subplots, table.scores_by_task.items(), strict=True):
        for index, name in enumerate(encoder_names):
            f1_by_size = {key.corpus_size: item["f1"] for key, item in scores.estimates.items() if key.name == name}
            if None in f1_by_size:  # a baseline
                axes.axhline(100 * f1_by_size[None].mean, color=f"C{index}", linestyle=":", label=name)
            elif f1_by_size:
                byte_counts = [bytes_by_size[str(size)] for size in f1_by_size]
                means = [100 * f1.mean for f1 in f1_by_size.values()]
                margins = [100 * (f1.margin or 0) for f1 in f1_by_size.values()]
                axes.errorbar(byte_counts, means, margins, color=f"C{index}", marker="o", capsize=3, label=name)
        axes.set(xscale="log", xlabel="corpus size", ylabel="test F1", xticks=list(bytes_by_size.values()))
        axes.xaxis.set(major_formatter=EngFormatter("B", places=1), minor_locator=NullLocator())
        axes.set_title(task_name, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    handles_by_label = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles_by_label.values(), handles_by_label, loc="outside upper right", ncols=4, frameon=False)
    return render_inline_svg(figure)


def is_legacy_study(directory: Path) -> bool:
    """Whether 0.1.0 started the study in `directory`."""
    return _has_study(directory) and not has_json_keys(directory / SETTINGS_FILENAME, "revision")


def back_up_legacy_tables(directory: Path) -> None:
    """0.1.0 stored no checksums, so its tables may have edits that cannot be detected."""
    paths = [directory / name for name in TABLE_FILENAMES if (directory / name).exists()]
    if paths and not get_study_output(directory).record_path.exists():
        backup_directory = tempfile.mkdtemp(prefix="tables-backup-", dir=directory)
        for path in paths:
            shutil.copy2(path, backup_directory)
        log.info(f"The earlier tables are copied to {backup_directory}")


def _has_study(directory: Path) -> bool:
    return has_json_keys(directory / SETTINGS_FILENAME, "format", "objectives", "seeds")


def _is_legacy_file(path: Path) -> bool:
    if not _has_study(path.parent):
        return False
    if path.name == "results.json":
        return has_json_keys(path, "objectives", "corpora", "failures")
    return path.suffix != ".html" or is_legacy_page(path)
