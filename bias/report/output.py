"""Write a command's `results.json` and `report.html`. Only unmodified results of the same type are replaced."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bias.scores import MeasureResult
from legalturk.outputs import OutputDirectory, is_legacy_page
from legalturk.reports.rendering import create_template_environment
from legalturk.run_directory import generate_run_id

_FORMAT_VERSION = 1
_RESULTS_FILENAME, _REPORT_FILENAME = "results.json", "report.html"

_ACRONYM_PREFIX = re.compile(r"^(rnd|ect|ripa|mac|rnsb|rbf|bm25)\b")


def _format_score_name(name: str) -> str:
    return _ACRONYM_PREFIX.sub(lambda match: match[0].upper(), name.replace("_", " "))


_TEMPLATES = create_template_environment(Path(__file__).with_name("templates"))
_TEMPLATES.filters.update(format_score_name=_format_score_name)


def resolve_output_directory(path: Path | None, report_type: str) -> Path:
    """Return `path`, or by default a new directory in runs/. Raises UserError if results cannot be written there."""
    output = _get_output(path or Path("runs", f"{generate_run_id()}-{report_type}"), report_type)
    output.check_files()
    return output.path


def write_results(
    output_directory: str | Path, report_type: str, results: Mapping[str, Any], template_context: Mapping[str, Any]
) -> Path:
    """Write `results` as JSON and render the template `{report_type}.html`. Returns the path of the report."""
    output = _get_output(output_directory, report_type)
    record = {"format": _FORMAT_VERSION, "kind": report_type, **results}
    results_json = json.dumps(record, ensure_ascii=False, indent=1, allow_nan=False)
    report_html = _TEMPLATES.get_template(f"{report_type}.html").render(template_context)
    with output.stage(_REPORT_FILENAME, _RESULTS_FILENAME) as staging_directory:
        (staging_directory / _REPORT_FILENAME).write_text(report_html, encoding="utf-8")
        (staging_directory / _RESULTS_FILENAME).write_text(results_json + "\n", encoding="utf-8")
    return output.path / _REPORT_FILENAME


def serialize_results(results: Mapping[str, MeasureResult], baseline_state: str | None = None) -> dict[str, Any]:
    """Convert results to JSON records. With `baseline_state`, each other state also gets its paired `change`."""
    records = {}
    for state, result in results.items():
        record: dict[str, Any] = {"scores": {name: score.to_dict() for name, score in result.scores.items()}}
        if baseline_state and state != baseline_state:
            changes = result.compute_changes(results[baseline_state])
            record["change"] = {name: change.to_dict() for name, change in changes.items()}
        records[state] = record | {**result.details, **({"by_word": result.by_word} if result.by_word else {})}
    return records


def _get_output(output_directory: str | Path, report_type: str) -> OutputDirectory:
    def is_legacy_file(path: Path) -> bool:
        return _has_results(path.parent, report_type) and (path.name == _RESULTS_FILENAME or is_legacy_page(path))

    filenames = (_REPORT_FILENAME, _RESULTS_FILENAME)
    return OutputDirectory(Path(output_directory).expanduser(), report_type, filenames, is_legacy_file)


def _has_results(directory: Path, report_type: str) -> bool:
    with suppress(OSError, ValueError):
        content = (directory / _RESULTS_FILENAME).read_text(encoding="utf-8")
        return content.startswith(f'{{\n "format": 1,\n "kind": "{report_type}",\n')
    return False
