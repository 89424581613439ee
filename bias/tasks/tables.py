"""Read the records of a dataset from CSV, TSV, XLSX or JSON Lines, and parse their values."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from legalturk.annotations.diagnostics import LineError, MissingColumnError, format_value
from legalturk.annotations.examples import MULTILABEL_SCHEMA, AnnotationReaderContext, ColumnOptions
from legalturk.annotations.record_formats import read_json_records
from legalturk.annotations.records import Record, find_column
from legalturk.annotations.tables import read_table_records
from legalturk.documents.decoding import decode_text, read_bytes
from legalturk.documents.document import UnreadableError
from legalturk.documents.formats import get_format

_FEMALE_LABELS = {"female", "f", "woman", "kadın", "kadin", "k"}
_MALE_LABELS = {"male", "m", "man", "erkek", "e"}


def read_table(path: Path, *schemas: Sequence[str]) -> list[Record]:
    """Like `try_read_table`, but raises UnreadableError if no schema matches."""
    if (records := try_read_table(path, *schemas)) is None:
        raise UnreadableError(f"requires rows with the columns {' or '.join(', '.join(schema) for schema in schemas)}")
    return records


def try_read_table(path: Path, *schemas: Sequence[str]) -> list[Record] | None:
    """Return the records under the first schema (list of column names) that matches, with its field names, or None."""
    read_records = read_json_records if get_format(path) in (".json", ".jsonl", ".ndjson") else read_table_records
    for schema in schemas:
        with suppress(MissingColumnError):
            rows = [
                row
                for row in read_records(path, AnnotationReaderContext(MULTILABEL_SCHEMA, ColumnOptions(schema[0])))
                if row.fields
            ]
            columns = [find_column(rows[0].fields, (), name) or "" for name in schema] if rows else [""]
            if all(columns):
                return [Record(row.line, dict(zip(schema, map(row.get, columns), strict=True))) for row in rows]
    return None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (line number, line) for each non-empty line of a file without a header."""
    lines = decode_text(read_bytes(path)).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return ((line_number, line) for line_number, line in enumerate(lines, 1) if line.strip(" \t,;"))


def parse_number(value: object, line_number: int) -> float:
    """Parse a finite number with a decimal point or a decimal comma."""
    with suppress(ValueError):
        if math.isfinite(number := float(str(value).replace(",", "."))):
            return number
    raise LineError(line_number, f"{format_value(value)} is not a number")


def parse_is_female(value: object) -> bool | None:
    """Return True for a female label, False for a male one, and None otherwise."""
    label = str(value).strip().lower()
    return label in _FEMALE_LABELS if label in _FEMALE_LABELS | _MALE_LABELS else None


def require_is_female(record: Record, column: str) -> bool:
    """Like `parse_is_female`, but raises LineError for any other value."""
    if (is_female := parse_is_female(record.get(column))) is None:
        raise LineError(record.line, f'"{column}" must be female or male, not {format_value(record.get(column))}')
    return is_female
