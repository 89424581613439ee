"""Reads what earlier releases stored. No other module depends on an earlier format.

Records are upgraded in memory, so their files are never rewritten. Release 0.1.0 stored no checksums, so its output
files are adopted: they are recognized by content, and their checksums are recorded with the next write.
"""

import json
import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

_RENAMED_IDENTITY_KEYS = {
    "the batch": "batch_size",
    "the examples": "examples_digest",
    "the start": "initial_weights_digest",  # in a fine-tuning run
    "the start's fingerprint": "initial_weights_digest",
    "the tokenised corpus": "tokenized_corpus_digest",
}
_PAGE_HEADER = (
    '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n<title>'
)
_PAGE_STYLE = "</title>\n<style>\n  body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;"
_MANIFEST_PREFIX = re.compile(rb'\{"source": ".*", "status": "(kept|partial|skipped)", "reason": ')
_CORPUS_COLUMNS = [
    *(("source", "string"), ("line", "int64"), ("id", "string"), ("reason", "string"), ("text", "string")),
    *(("characters", "int64"), ("masks", "int64")),
    *(("digest", "fixed_size_binary[16]"), ("signature", "fixed_size_binary[128]")),
]
_CORPUS_WORK_FILE = re.compile(
    r"\d+/\.?[0-9a-f]{32}\.parquet(\.partial)?|draft/(manifest\.jsonl|documents/\d{5}\.parquet)"
)
_TABLE_SUFFIXES = (".csv", ".md", ".tex")


def upgrade_run_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a `run.json` in format 2. `stored` is not modified.

    The result's `unknown_keys` are the keys of `identity` whose values format 1 did not store.
    """
    if stored["format"] != 1:
        return dict(stored)
    identity, unknown_keys = dict(stored["identity"]), []
    if "task" in identity:
        # A run without "classes" took neither labels nor held-out sets from `model.init_from`.
        policy: dict[str, Any] = dict.fromkeys(
            ("inherits_labels", "inherits_splits", "validates_splits"), "classes" in identity
        )
        policy["preserves_label_ids"] = False
        if "classes" not in identity:
            unknown_keys.append("classes")
    else:
        policy = {"cleaning_rules_version": _get_cleaning_rules_version(stored), "allows_long_number_tokens": True}
        identity.setdefault("objective.whole_words", False)
        identity["from_pretrained"] = identity.pop("the start", None) == "a checkpoint"
        if identity["from_pretrained"]:
            identity.pop("recipe.initialisation", None)  # it had no effect
            if "the start's fingerprint" not in identity:
                unknown_keys.append("initial_weights_digest")
    identity = {_RENAMED_IDENTITY_KEYS.get(key, key): value for key, value in identity.items()}
    return {"format": 2, "identity": identity, "policy": policy, "unknown_keys": unknown_keys}


def upgrade_study_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a `study.json` with all current keys. `stored` is not modified."""
    return {"cleaning_rules_version": _get_cleaning_rules_version(stored), **stored}


def _get_cleaning_rules_version(stored: Mapping[str, Any]) -> int:
    return int(stored.get("revision", 1))  # development versions after 0.1.0 stored it as "revision"


def is_adoptable_file(output_type: str, path: Path, is_truncated_file: Callable[[Path], bool]) -> bool:
    """Whether 0.1.0 wrote `path`, which has the name of a file of `output_type` and no recorded checksum."""
    match output_type:
        case "corpus":
            return _is_corpus_file(path, is_truncated_file)
        case "run":
            return _is_run_file(path)
        case "study":
            return _is_study_file(path)
        case "sweep":
            return path.read_bytes().startswith(b"name: optuna\n")
        case "mitigation-corpus":
            return all((path.parents[1] / "run" / name).exists() for name in ("run.json", "config.yaml"))
        case _:
            return _is_bias_result(path, output_type)


def is_adoptable_review_page(path: Path) -> bool:
    """Whether `path` is a review page of 0.1.0, which has no checksum line."""
    return _is_page(path, "Review of ")


def is_obsolete_corpus_work_file(relative_path: str) -> bool:
    """Whether an interrupted build of 0.1.0 left `relative_path` in a corpus's `.building/`."""
    return bool(_CORPUS_WORK_FILE.fullmatch(relative_path))


def back_up_adopted_files(output_type: str, directory: Path, names: Iterable[str]) -> None:
    """Copy the tables of a study to `tables-backup-*/`. Without checksums, edits to them cannot be detected."""
    if output_type == "study" and (table_names := [name for name in names if name.endswith(_TABLE_SUFFIXES)]):
        backup_directory = tempfile.mkdtemp(prefix="tables-backup-", dir=directory)
        for name in table_names:
            shutil.copy2(directory / name, backup_directory)
        log.info(f"The earlier tables are copied to {backup_directory}")


def _is_corpus_file(path: Path, is_truncated_file: Callable[[Path], bool]) -> bool:
    if path.name == "manifest.jsonl":
        with path.open("rb") as manifest:
            return bool(_MANIFEST_PREFIX.match(manifest.readline(2**16)))
    if path.name == "corpus.json":
        return _read_json(path).keys() >= {"format", "cleaning", "inputs", "digest", "files"} or is_truncated_file(path)
    filenames = _read_json(path.parents[1] / "corpus.json").get("files")
    if not isinstance(filenames, list):  # the build was killed before it wrote corpus.json
        return _has_corpus_columns(path)
    is_listed = any(Path(str(filename)).name == path.name for filename in filenames)
    return is_listed and (_has_corpus_columns(path) or is_truncated_file(path))


def _has_corpus_columns(path: Path) -> bool:
    import pyarrow as pa  # deferred, since every command imports this module
    import pyarrow.parquet as pq

    with suppress(OSError, pa.ArrowException):
        return [(column.name, str(column.type)) for column in pq.read_schema(path)] == _CORPUS_COLUMNS
    return False


def _is_run_file(path: Path) -> bool:
    """0.1.0 wrote no result before the end of training, and then started with `model/`."""
    if path.suffix == ".html":
        return _is_page(path)
    directory = path.parent if path.name in ("keywords.txt", "history.json") else path.parents[1]
    report_path = directory / "report.html"
    return (directory / "model" / "config.json").is_file() or (report_path.is_file() and _is_page(report_path))


def _is_study_file(path: Path) -> bool:
    if not _read_json(path.with_name("study.json")).keys() >= {"format", "objectives", "seeds"}:
        return False
    if path.name == "results.json":
        return _read_json(path).keys() >= {"objectives", "corpora", "failures"}
    return path.suffix != ".html" or _is_page(path)


def _is_bias_result(path: Path, report_type: str) -> bool:
    with suppress(OSError, ValueError):
        results = path.with_name("results.json").read_text(encoding="utf-8")
        if results.startswith(f'{{\n "format": 1,\n "kind": "{report_type}",\n'):
            return path.name == "results.json" or _is_page(path)
    return False


def _is_page(path: Path, title_prefix: str = "") -> bool:
    """Whether `path` starts and ends as the HTML template of 0.1.0 does."""
    with path.open(encoding="utf-8", errors="replace") as page:
        start = page.read(4096)
        has_header = start.startswith(_PAGE_HEADER + title_prefix) and _PAGE_STYLE in start
        return has_header and (start + page.read()).endswith("</body>\n</html>\n")


def _read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty one if the file is missing or has other content."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
