"""Records, which are JSON objects or table rows, and the lookup of their columns by English or Turkish names."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple, Self

from legalturk.annotations.diagnostics import MissingColumnError, RecordError, format_value
from legalturk.documents.document import remove_surrogates

# The default names of each column, in order of priority, as `normalize_name` returns them.
TEXT_COLUMNS = tuple(
    "text metin maddemetni clausetext sentence cumle content icerik paragraph paragraf clause madde".split()
)
TOKEN_COLUMNS = tuple("token tokens word words kelime sozcuk form".split())
TAG_COLUMNS = tuple("nertags nertag ner tags tag bio iob label labels etiket etiketler entity".split())
SPAN_COLUMNS = tuple("entities spans label labels annotations ner varliklar".split())
LABEL_COLUMNS = tuple(
    "labels label etiketler etiket label1 etiket1 tags categories category kategori sinif cats accept".split()
)
SENTENCE_ID_COLUMNS = tuple("sentenceid sentence sentid sentenceno cumleid cumleno cumle".split())
DOCUMENT_COLUMNS = tuple(
    stem + suffix
    for stem in ("document", "doc", "contract", "belge", "dokuman", "sozlesme", "dosya", "file")
    for suffix in ("id", "no", "numarasi", "number", "name", "adi", "")
)
RECORD_ID_COLUMNS = tuple("id recordid exampleid taskid uid uuid no sirano".split())
# These are never read as label columns. The second line is Label Studio's.
METADATA_COLUMNS = {"", *"id no index sira sirano madde maddeno unnamed0 kontroledildi checked reviewed".split()}
METADATA_COLUMNS |= {"annotator", "annotationid", "leadtime", "createdat", "updatedat"}

# Placeholders for an empty cell, as `get_label_key` returns them.
_MISSING_VALUES = {*"- -- --- – — n/a na n.a. nan <na> none null yok yoktur boş hiçbiri".split(), "etiket yok"}
_MAX_ID_LENGTH = 200


class SheetCell(str):
    """A workbook cell with state beyond its stored value. The string itself is the stored value."""

    displayed_text: str  # with the number format applied
    error: str  # why the cell has no value
    is_merged_cell_copy: bool  # whether it repeats the value of a merged range, below the range's first row

    def __new__(cls, value: str, displayed_text: str = "", error: str = "", is_merged_cell_copy: bool = False) -> Self:
        cell = super().__new__(cls, value)
        cell.displayed_text, cell.error, cell.is_merged_cell_copy = (
            displayed_text or str(value),
            error,
            is_merged_cell_copy,
        )
        return cell

    @classmethod
    def copy_for_merged_row(cls, cell: str) -> Self:
        return cls(cell, get_displayed_value(cell), get_cell_error(cell), is_merged_cell_copy=True)


def get_displayed_value(value: Any) -> Any:
    return value.displayed_text if isinstance(value, SheetCell) else value


def get_cell_error(value: object) -> str:
    return value.error if isinstance(value, SheetCell) else ""


def is_merged_cell_copy(value: object) -> bool:
    return isinstance(value, SheetCell) and value.is_merged_cell_copy


class Record(NamedTuple):
    """A JSON object or a table row. Its getters raise `RecordError` if a field is absent or has the wrong type.

    Args:
        line: The number of the line or row at which the record starts, from 1.
        fields: The values by column name. Empty for an empty table row.
        position: Replaces the line number in `location`: "record 3", "row 5" or "index 2".
        record_id: Overrides the ID in `fields`.

    Example:
        >>> record = Record(3, {"id": 17, "labels": "['Fesih']"})
        >>> record.location, record.get_parsed("labels")
        ('line 3 (id 17)', ['Fesih'])
    """

    line: int
    fields: dict[str, Any]
    position: str = ""
    record_id: str = ""

    @property
    def location(self) -> str:
        """Identifies the record in its source, for messages."""
        position, record_id = self.position or f"line {self.line}", self.get_id()
        return f"{position} (id {record_id})" if record_id else position

    def get_id(self) -> str:
        """Return the record's ID in printable form, or "" if it has none."""
        value = self.record_id or self.fields.get(_find_id_field(tuple(self.fields)))
        if isinstance(value, float) and value.is_integer():  # pandas stores integers with missing values as floats
            value = int(value)
        if not isinstance(value, str | int):
            return ""
        return str(value) if str(value).isprintable() and len(str(value)) <= _MAX_ID_LENGTH else format_value(value)

    def get(self, name: str) -> Any:
        """Return the stored value of the field `name`."""
        if name not in self.fields:
            raise RecordError(self.location, f'has no "{name}" field')
        if error := get_cell_error(self.fields[name]):
            raise RecordError(self.location, f'"{name}" in {error}')
        return self.fields[name]

    def get_text(self, name: str) -> str:
        """Return a string field as it is displayed, or "" if it is null."""
        value = get_displayed_value(self.get(name))
        if not isinstance(value, str | None):
            raise RecordError(self.location, f'"{name}" must be text, not {format_value(value)}')
        return replace_surrogates(value or "")

    def get_identifier(self, name: str | None) -> str | None:
        """Return a field such as a document ID as a string, or None if it is absent or empty."""
        value = self.get(name) if name and name in self.fields else None
        return None if value is None else remove_surrogates(str(value)).strip() or None

    def get_parsed(self, name: str) -> Any:
        """Return a field. A string that holds a list or a dict, in JSON or Python syntax, is parsed."""
        value = get_displayed_value(self.get(name))
        if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
            return value
        python_literal = re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", value)  # NumPy prints arrays without commas
        for parse, literal in ((json.loads, value), (ast.literal_eval, python_literal)):
            try:
                return parse(literal.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
        raise RecordError(self.location, f'"{name}" starts like a list, but {format_value(value)} cannot be parsed')


@lru_cache(maxsize=256)
def _find_id_field(field_names: tuple[str, ...]) -> str:
    return find_column(field_names, RECORD_ID_COLUMNS) or "id"


def get_field_names(records: Sequence[Record]) -> list[str]:
    """Return the union over all records, since annotation tools omit empty fields."""
    return list(dict.fromkeys(name for record in records for name in record.fields))


def get_document_ids(records: Sequence[Record], column: str | None) -> Iterator[str | None]:
    """Forward-fill `column`, since a CSV export has the value of merged cells only in their first row."""
    document_ids = (record.get_identifier(column) for record in records)
    return accumulate(document_ids, lambda previous_id, document_id: document_id or previous_id)


def convert_to_builtin(value: Any) -> Any:
    """Return a deep copy of `value` in the types of decoded JSON: tuples and NumPy arrays become lists."""
    if type(value) is str:
        return value
    if isinstance(value, Mapping):
        return {str(key): convert_to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(convert_to_builtin, value))
    return convert_to_builtin(value.tolist()) if hasattr(value, "tolist") else value


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate with "?", which preserves character offsets."""
    return text.encode(errors="replace").decode()


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Lowercase `name`, and remove its accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFD", name.replace("ı", "i")).lower())


def find_column(names: Iterable[str], default_names: Sequence[str], requested_name: str | None = None) -> str | None:
    """Find a column, ignoring case, accents, spaces and punctuation.

    Args:
        names: The names of the available columns.
        default_names: Normalized names to search for, in order of priority.
        requested_name: The user's name for the column. If it is given, `default_names` are not searched.

    Returns:
        The matching element of `names`, or None.

    Example:
        >>> find_column(["No", "Madde Metni"], TEXT_COLUMNS)
        'Madde Metni'
    """
    names = list(names)
    if requested_name in names:
        return requested_name
    candidates = [normalize_name(requested_name)] if requested_name else default_names
    return next((name for candidate in candidates for name in names if normalize_name(name) == candidate), None)


def require_column(
    names: Iterable[str], default_names: Sequence[str], requested_name: str | None, role: str, location: str
) -> str:
    """Like `find_column`, but raise `MissingColumnError` at `location` if no column matches.

    `role` is "text", "label" or "document", and selects the option that the message suggests.
    """
    names = list(names)
    if (name := find_column(names, default_names, requested_name)) is None:
        raise MissingColumnError(
            location,
            f'has no "{requested_name or default_names[0]}" column or field (it has: {", ".join(names)[:200]}). '
            f"Set its name with --{role}-field or data.{role}_field",
        )
    return name


def find_document_column(names: Iterable[str], requested_name: str | None, location: str) -> str | None:
    """The column is optional unless it is requested. The name "none" disables it."""
    if requested_name == "none":
        return None
    if requested_name:
        return require_column(names, DOCUMENT_COLUMNS, requested_name, "document", location)
    return find_column(names, DOCUMENT_COLUMNS)


def normalize_label(label: str) -> str:
    """Apply NFC, remove lone surrogates and collapse whitespace."""
    return " ".join(unicodedata.normalize("NFC", remove_surrogates(label)).split())


def get_label_key(label: str) -> str:
    """Return a key that is equal for labels that differ only in case or whitespace, in Turkish or English."""
    return normalize_label(label).replace("İ", "i").replace("ı", "i").lower()


def is_missing_value(value: object) -> bool:
    """Whether `value` is NaN, or a placeholder such as "N/A", "-" or "yok"."""
    return isinstance(value, str | float) and len(text := str(value)) < 20 and get_label_key(text) in _MISSING_VALUES
