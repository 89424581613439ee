"""Convert CSV, TSV and XLSX files into records. The header is the first row that names a text or token column."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from legalturk.annotations.diagnostics import LineError, MissingColumnError
from legalturk.annotations.examples import AnnotationReaderContext
from legalturk.annotations.records import (
    TEXT_COLUMNS,
    TOKEN_COLUMNS,
    Record,
    find_column,
    get_cell_error,
    is_merged_cell_copy,
    require_column,
)
from legalturk.annotations.tags import parse_tag
from legalturk.documents.decoding import decode_text, read_bytes
from legalturk.documents.document import MAX_CHARACTERS, UnreadableError
from legalturk.documents.formats import get_format
from legalturk.documents.isolation import read_in_subprocess

type NumberedRow = tuple[int, list[str]]  # the line number, from 1, and the cells

_DELIMITERS = "\t;,|"
_MAX_HEADER_LINE = 30  # the lines above the header may contain a title
_MAX_COLUMN_NAME_LENGTH = 40
_XLSX_TIMEOUT_SECONDS = 300


def read_table_records(file: Path, context: AnnotationReaderContext) -> list[Record]:
    """Return one record per row. An empty row is a record without fields, which ends a sentence in a token table."""
    if get_format(file) == ".xlsx":
        return _read_workbook(file, context)
    with _override_csv_field_limit():
        return _read_delimited(file, context)


@contextmanager
def _override_csv_field_limit() -> Iterator[None]:
    """A cell may contain a whole document. The limit is global to the `csv` module, so it is restored afterward."""
    previous_limit = csv.field_size_limit(MAX_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _read_delimited(file: Path, context: AnnotationReaderContext) -> list[Record]:
    lines = io.StringIO(decode_text(read_bytes(file)), newline="").readlines()
    first_rows = {
        delimiter: [(number, _split_line(line, delimiter)) for number, line in enumerate(lines[:_MAX_HEADER_LINE], 1)]
        for delimiter in _DELIMITERS
    }
    headers = {delimiter: header for delimiter, rows in first_rows.items() if (header := _find_header(rows, context))}
    if not headers:
        raise _create_header_error([row for rows in first_rows.values() for row in rows], context)
    # The earliest header wins, and then the one with the most columns.
    delimiter = min(headers, key=lambda delimiter: (headers[delimiter][0], -len(headers[delimiter][1])))
    header_line, names = headers[delimiter]

    is_token_table = context.schema.has_spans and any(
        parse_tag(cell) for _, cells in first_rows[delimiter][header_line:] for cell in cells[1:]
    )
    try:
        return _create_records(names, _parse_rows(lines, header_line, delimiter, csv.QUOTE_MINIMAL, is_token_table))
    except LineError as error:
        if not (is_token_table or delimiter == "\t"):
            raise
        try:  # such files are often written without quoting, so that a quotation mark is a literal character
            return _create_records(names, _parse_rows(lines, header_line, delimiter, csv.QUOTE_NONE, is_token_table))
        except LineError:
            raise error from None


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\r\n")], delimiter=delimiter, skipinitialspace=delimiter != "\t"))


def _parse_rows(
    lines: list[str], header_line: int, delimiter: str, quoting: int, is_token_table: bool
) -> Iterator[NumberedRow]:
    options: dict[str, Any] = {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": delimiter != "\t"}
    reader = csv.reader(islice(lines, header_line, None), strict=True, **options)
    line_number = header_line + 1
    try:
        for cells in reader:
            if is_token_table and header_line + reader.line_num > line_number:
                raise csv.Error("a token spans several lines")
            yield line_number, cells
            line_number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise LineError(line_number, f'has invalid quoting ({error}). In a quoted cell, write " as ""') from error


def _read_workbook(file: Path, context: AnnotationReaderContext) -> list[Record]:
    cells_by_sheet, warnings = read_in_subprocess(f"{__package__}.xlsx:read", file, _XLSX_TIMEOUT_SECONDS)
    for warning in warnings:
        context.add_note(warning)
    sheets = {name: list(enumerate(rows, 1)) for name, rows in cells_by_sheet.items()}
    headers = {
        name: header for name, rows in sheets.items() if (header := _find_header(rows[:_MAX_HEADER_LINE], context))
    }
    if not headers:
        raise _create_header_error([row for rows in sheets.values() for row in rows[:_MAX_HEADER_LINE]], context)
    if len(headers) > 1:
        raise UnreadableError(f"has examples on several sheets ({', '.join(headers)}). Save each as a separate file")
    ((sheet_name, (header_line, names)),) = headers.items()
    rows = sheets[sheet_name]
    # In a multi-row header, the upper rows name groups of columns, and the other cells are merged across all rows.
    while (
        0 < header_line < len(rows)
        and any(map(is_merged_cell_copy, rows[header_line][1]))
        and _find_header([rows[header_line]], context)
    ):
        header_line, names = header_line + 1, [cell.strip() for cell in rows[header_line][1]]
    records = []
    for record in _create_records(names, rows[header_line:]):
        record = record._replace(position=f"row {record.line}")
        if record.fields and all(get_cell_error(cell) or not cell.strip() for cell in record.fields.values()):
            context.repair_log.add("rows skipped because they contain only spreadsheet errors", record.location)
            record = record._replace(fields={})
        records.append(record)
    return records


def _find_header(rows: Iterable[NumberedRow], context: AnnotationReaderContext) -> NumberedRow | None:
    """A token table of two columns needs no header. It gets default names, on the line before its first row."""
    columns, has_spans = context.columns, context.schema.has_spans
    default_names = TOKEN_COLUMNS + TEXT_COLUMNS if has_spans else TEXT_COLUMNS
    candidates = [(line_number, cells) for line_number, cells in rows if sum(bool(cell.strip()) for cell in cells) > 1]
    for line_number, cells in candidates:
        names = list(filter(str.strip, cells))
        if find_column(names, default_names, columns.text) and not (has_spans and parse_tag(names[-1])):
            return line_number, [cell.strip() for cell in cells]
    if has_spans and candidates:
        line_number, cells = candidates[0]
        if len(cells) == 2 and parse_tag(cells[1]):
            return line_number - 1, [columns.text or "token", columns.label or "tag"]
    return None


def _create_header_error(rows: Sequence[NumberedRow], context: AnnotationReaderContext) -> MissingColumnError:
    """The error refers to the most likely header, which is the row with the most short cells."""
    line_number, cells = max(
        sorted(rows), key=lambda row: sum(0 < len(cell) < _MAX_COLUMN_NAME_LENGTH for cell in row[1]), default=(1, [])
    )
    location = f"line {line_number}"
    try:
        require_column(filter(None, cells), TEXT_COLUMNS, context.columns.text, "text", location)
    except MissingColumnError as error:
        return error
    return MissingColumnError(location, "has only a text column. The delimiter must be tab, semicolon, comma or |")


def _create_records(names: list[str], rows: Iterable[NumberedRow]) -> list[Record]:
    if duplicate_names := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UnreadableError(f'has two columns named "{duplicate_names[0]}"')
    column_count, records = max(number for number, name in enumerate(names, 1) if name), []
    for line_number, cells in rows:
        if not any(cell.strip() and not is_merged_cell_copy(cell) for cell in cells):
            records.append(Record(line_number, {}))
        elif len(cells) < column_count or "".join(cells[column_count:]).strip():
            raise LineError(
                line_number,
                f"has {len(cells)} cells, but the header has {column_count}. "
                "Is a delimiter unquoted, or a column unnamed?",
            )
        # Concatenated files repeat their header.
        elif [cell.strip() for cell in cells[:column_count]] != names[:column_count]:
            records.append(Record(line_number, dict(zip(names, cells, strict=False))))
    return records
