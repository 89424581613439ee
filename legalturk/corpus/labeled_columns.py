"""Detects the numbers that the header of a table column labels as personal."""

import re
from collections.abc import Iterable, Iterator

from legalturk.corpus.labeled_numbers import (
    LABEL_WINDOW,
    QUANTITY_NOUN,
    PiiLabel,
    PiiSpan,
    contains_label,
    find_labeled_numbers,
    parse_header,
)
from legalturk.text.normalization import normalize_text

MAX_SUBHEADING_COUNT = 3  # consecutive rows of one cell, after which the table has ended

# A prefilter for cells that hold only a number. Translating bytes is faster than a character class search.
_CELL_SHAPES = bytes.maketrans(b"123456789;", b"000000000,")
_NUMBER_DECORATION = b' "\r()*+.-ABCDEFGHIJKLMNOPQRSTUVWXYZ' + "\xa0–".encode()
_NUMBER_CELL = re.compile(rb"00000(?<!0{6})(?:(?<=,0{5})0*+[,\n]|(?<=\n0{5})0*+,|(?<=\t0{5})|0*+\t)")
# A line of short cells. The literal prefix makes the search fast.
_DELIMITED_LINE = re.compile(r"\n[^\n\t;,]{0,40}+[\t;,](?:[^\n\t;,]{0,40}+[\t;,])*+[^\n\t;,]{0,40}+(?=\n)")
_CELLS = {delimiter: re.compile(rf'((?: ?"[^"]*+")*+[^{delimiter}]*+)[{delimiter}]') for delimiter in "\t;,"}
_CELLS["|"] = re.compile(r"([^|]*+)\|")
_NUMBER_HINT = re.compile(r"\d(?:\D{0,3}\d){4}")
_WORD = re.compile(r"[a-zçğıöşü]{3}")
_NUMBER_TITLE = re.compile(r"\b(?:no|numarası|sayısı?)\b", re.IGNORECASE)
_TOTAL = re.compile(r"\W*(?:(?:genel|ara) )?(?:toplam|total)", re.IGNORECASE)


def detect_delimiters(text: str) -> list[str]:
    """Return the delimiters of the tab-, semicolon- and comma-separated tables in `text` that have a labeled column."""
    cell_shapes = text.encode(errors="replace").translate(_CELL_SHAPES, _NUMBER_DECORATION)
    if not _NUMBER_CELL.search(cell_shapes + b"\n"):
        return []
    lines = [line for line in _DELIMITED_LINE.findall(f"\n{text}") if _has_label(line)]
    return [
        delimiter
        for delimiter in "\t;,"
        if any(delimiter in line and any(map(parse_header, _split_titles(line, delimiter))) for line in lines)
    ]


def find_column_numbers(rows: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[PiiSpan]]]:
    """Yield the index of each row that has a number in a labeled column, and the spans of those numbers."""
    titles: list[str] = []
    labels: list[PiiLabel | None] = []
    subheading_count = 0
    for row_index, row in enumerate(rows):
        if delimiter in row:
            subheading_count = 0
        elif not labels or not row.strip():
            continue
        elif (subheading_count := subheading_count + 1) > MAX_SUBHEADING_COUNT or len(row) > LABEL_WINDOW:
            labels = []
            continue
        if not (labels or _has_label(row)):
            continue
        if _NUMBER_HINT.search(row):
            if labels and (spans := list(_find_row_numbers(row, delimiter, labels))):
                yield row_index, spans
        elif delimiter in row:
            cells = _split_titles(row, delimiter)
            if not labels or _is_new_header(cells, titles, labels):
                titles, labels = cells, list(map(parse_header, cells))
                labels = labels if any(labels) else []


def _has_label(row: str) -> bool:
    return contains_label(row.replace("\t", " ").replace("\n", " "))


def _split_cells(row: str, delimiter: str) -> list[str]:
    return _CELLS[delimiter].findall(row + delimiter)


def _split_titles(row: str, delimiter: str) -> list[str]:
    return [normalize_text(cell).strip(' \n"*') for cell in _split_cells(row, delimiter)]


def _is_new_header(cells: list[str], titles: list[str], labels: list[PiiLabel | None]) -> bool:
    """Whether `cells` start another table, instead of being a row without numbers under `titles`."""
    if cells[0] and cells[0] == titles[0]:
        return True
    if len(cells) == len(labels):
        cells = [cell for cell, label in zip(cells, labels, strict=True) if label or _NUMBER_TITLE.search(cell)]
    return any(QUANTITY_NOUN.search(cell) or _NUMBER_TITLE.search(cell) or parse_header(cell) for cell in cells)


def _find_row_numbers(row: str, delimiter: str, labels: list[PiiLabel | None]) -> Iterator[PiiSpan]:
    cells, offset = _split_cells(row, delimiter), 0
    is_aligned = len(cells) == len(labels)
    if not is_aligned and _TOTAL.match(row):
        return
    # With merged cells, any cell may belong to a labeled column, so only numbers of the usual length are labeled.
    implicit_labels = [] if is_aligned else sorted({PiiLabel(label.pii_type, False) for label in labels if label})
    for column_index, cell in enumerate(cells):
        # Commas and semicolons also separate the clauses of prose.
        is_prose = (delimiter in ",;" or len(cells) == 1) and _WORD.search(cell)
        for label in [] if is_prose else [labels[column_index]] if is_aligned else implicit_labels:
            if label and (spans := list(find_labeled_numbers(cell.replace("\xa0", " "), label))):
                yield from ((offset + start, offset + end, pii_type) for start, end, pii_type in spans)
                break
        offset += len(cell) + 1
