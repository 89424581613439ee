"""Read the cells of an XLSX workbook as strings, with numbers and dates formatted for the Turkish locale.

`tables` runs this module in the parser subprocess. calamine reads the values, errors and merged ranges. It exposes
neither number formats nor formulas, so openpyxl reads those.
"""

import io
import re
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import get_column_letter
from python_calamine import CalamineError, CalamineWorkbook, CellError

from legalturk.annotations.records import SheetCell
from legalturk.documents.document import translate_parser_errors
from legalturk.errors import get_first_line

type Sheets = dict[str, list[list[Any]]]  # the rows of each sheet, by its name

# Excel displays the built-in formats 14 and 22 as the system's short date.
_SYSTEM_FORMATS = {"mm-dd-yy": "dd.mm.yyyy", "m/d/yy h:mm": "dd.mm.yyyy hh:mm"}
_MONTHS = "Ocak Şubat Mart Nisan Mayıs Haziran Temmuz Ağustos Eylül Ekim Kasım Aralık".split()
_WEEKDAYS = "Pazartesi Salı Çarşamba Perşembe Cuma Cumartesi Pazar".split()
_SHORT_WEEKDAYS = "Pzt Sal Çar Per Cum Cmt Paz".split()
_FORMAT_TOKEN = re.compile(
    r'"[^"]*"|\[[^\[\]]*\]|[\\_*].|general|am/pm|y+|m+|d+|h+|s+|[#0](?:[#0,.]*[#0])?|.', re.IGNORECASE
)
_DIGIT_PATTERN = re.compile(r"([#0,]+)(?:\.(0*)(#*))?")
_TURKISH_SEPARATORS = str.maketrans(",.", ".,")


def read(content: bytes) -> tuple[Sheets, list[str]]:
    """Return the rows of each sheet, and a list of warnings."""
    values: Sheets = {}
    merged_ranges, warnings = {}, []
    with translate_parser_errors(CalamineError):
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name)
            values[name] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            merged_ranges[name] = sheet.merged_cell_ranges
    sheets: Sheets = {
        name: [
            [_convert_value(value, row_index, column_index) for column_index, value in enumerate(row)]
            for row_index, row in enumerate(rows)
        ]
        for name, rows in values.items()
    }
    try:
        _apply_formats(content, values, sheets)
    except Exception as error:  # openpyxl rejects some style sheets that Excel and calamine accept
        warnings.append(
            f"Warning: the cell formats are unreadable, so numbers are read as stored ({get_first_line(error)})"
        )
    for name, rows in sheets.items():
        _fill_merged_ranges(rows, merged_ranges[name])
    return sheets, warnings


def _fill_merged_ranges(rows: list[list[str]], ranges: list[tuple[tuple[int, int], tuple[int, int]]]) -> None:
    """Copy each value to the rows below. Only one-character values are copied across columns: others are titles."""
    for (first_row, first_column), (last_row, last_column) in ranges:
        if first_row >= len(rows) or first_column >= len(rows[first_row]):
            continue
        cell = rows[first_row][first_column]
        end_column = last_column + 1 if len(cell) == 1 and first_column else first_column + 1
        for row_offset, row in enumerate(rows[first_row : last_row + 1]):
            value = SheetCell.copy_for_merged_row(cell) if row_offset else cell
            row += [""] * (end_column - len(row))
            row[first_column:end_column] = [value] * (end_column - first_column)


def _convert_value(value: object, row_index: int, column_index: int) -> str:
    if isinstance(value, CellError):
        reference = f"{get_column_letter(column_index + 1)}{row_index + 1}"
        return SheetCell(value.value, error=f"cell {reference} contains the spreadsheet error {value.value}")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _apply_formats(content: bytes, values: Sheets, sheets: Sheets) -> None:
    """Set the displayed text of formatted cells, and mark formulas that were saved without a result."""
    empty_formulas = {}
    for name, cell in _iterate_cells(content, data_only=False):
        rows, row_index, column_index = sheets[name], cell.row - 1, cell.column - 1
        is_in_range = row_index < len(rows) and column_index < len(rows[row_index])
        value = values[name][row_index][column_index] if is_in_range else ""
        if cell.data_type == "f" and value == "":
            empty_formulas[name, cell.coordinate] = row_index, column_index
        elif not isinstance(value, str) and (displayed_text := _format_cell(value, cell.number_format)):
            rows[row_index][column_index] = SheetCell(rows[row_index][column_index], displayed_text=displayed_text)
    if not empty_formulas:
        return
    for name, cell in _iterate_cells(content, data_only=True):
        # A formula whose result is the empty string has the type "str".
        if (name, cell.coordinate) in empty_formulas and cell.data_type == "n":
            row_index, column_index = empty_formulas[name, cell.coordinate]
            if row_index < len(sheets[name]):
                row = sheets[name][row_index]
                row += [""] * (column_index + 1 - len(row))
                error = f"cell {cell.coordinate} contains a formula without a result. Open and save the workbook"
                row[column_index] = SheetCell("", error=error)


def _iterate_cells(content: bytes, data_only: bool) -> Iterator[tuple[str, Any]]:
    for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=data_only).worksheets:
        sheet.reset_dimensions()  # some writers store a wrong size
        for row in sheet.iter_rows():
            yield from ((sheet.title, cell) for cell in row if hasattr(cell, "row"))  # an EmptyCell has no row


def _format_cell(value: object, format_code: str) -> str | None:
    """Return the displayed text, or None for General and for fractions, exponents, durations and conditions."""
    sections: list[list[str]] = [[]]
    for token in _FORMAT_TOKEN.findall(_SYSTEM_FORMATS.get(format_code, format_code)):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if isinstance(value, time):
        value = datetime.combine(date.min, value)
    elif type(value) is date:
        value = datetime.combine(value, time.min)
    if isinstance(value, datetime):
        return _format_datetime(value, sections[0])
    if isinstance(value, bool) or not isinstance(value, int | float) or re.search(r"\[[<>=]", format_code):
        return None
    if value < 0 and len(sections) > 1:
        return _format_number(-value, sections[1])
    return _format_number(value, sections[0])


def _format_literal(token: str) -> str:
    match token[0]:
        case '"':
            return token.strip('"')
        case "\\":
            return token[1:]
        case "[":  # a currency such as [$₺-41F], or else a locale or a color
            return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
        case "_" | "*":  # padding
            return ""
    return token


def _format_number(value: float, tokens: list[str]) -> str | None:
    placeholders = [token for token in tokens if token[0] in "#0"]
    if (
        len(placeholders) != 1
        or {"?", "/", ","} & set(tokens)
        or not (match := _DIGIT_PATTERN.fullmatch(placeholders[0]))
    ):
        return None
    integer_pattern, required_decimals, optional_decimals = match.groups("")
    number = Decimal(repr(abs(value))) * 100 ** tokens.count("%")
    grouping = "," if "," in integer_pattern else ""
    with localcontext(rounding=ROUND_HALF_UP):
        integer, _, decimals = f"{number:{grouping}.{len(required_decimals + optional_decimals)}f}".partition(".")
    decimals = decimals.rstrip("0").ljust(len(required_decimals), "0")
    digits = integer.zfill(integer_pattern.count("0")) + (f".{decimals}" if decimals else "")
    parts = (
        digits.translate(_TURKISH_SEPARATORS) if token in placeholders else _format_literal(token) for token in tokens
    )
    return "-" * (value < 0) + "".join(parts).strip()


def _format_datetime(value: datetime, tokens: list[str]) -> str:
    codes = [token.lower() for token in tokens]
    field_indices = [index for index, code in enumerate(codes) if code[0] in "ymdhs"]
    units = f" {''.join(codes[index][0] for index in field_indices)} "
    hour = (value.hour % 12 or 12) if "am/pm" in codes else value.hour
    numbers = {"y": value.year % 100, "m": value.month, "d": value.day, "h": hour, "s": value.second}
    month_name = _MONTHS[value.month - 1]
    names = {"mmm": month_name[:3], "mmmm": month_name, "mmmmm": month_name[0], "yyyy": str(value.year)}
    names |= {"ddd": _SHORT_WEEKDAYS[value.weekday()], "dddd": _WEEKDAYS[value.weekday()]}
    parts = [
        ("ÖÖ" if value.hour < 12 else "ÖS") if code == "am/pm" else _format_literal(token)
        for token, code in zip(tokens, codes, strict=True)
    ]
    for position, index in enumerate(field_indices, 1):
        code = codes[index]
        is_minute = code[0] == "m" and (units[position - 1] == "h" or units[position + 1] == "s")
        parts[index] = names.get(code) or str(value.minute if is_minute else numbers[code[0]]).zfill(len(code))
    return "".join(parts).strip()
