"""Convert JSON, Parquet, Arrow and fastText files, and data in memory, into records."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from legalturk.annotations.diagnostics import LineError, RecordError
from legalturk.annotations.examples import AnnotationReaderContext
from legalturk.annotations.records import Record, convert_to_builtin
from legalturk.documents.decoding import decode_text, read_bytes, read_lines
from legalturk.documents.document import UnreadableError
from legalturk.documents.formats import get_format

if TYPE_CHECKING:
    from datasets import Dataset
    from pandas import DataFrame

type InMemoryData = Dataset | DataFrame | Sequence[Mapping[str, Any]]

_JSON_SEPARATOR = re.compile(r"[\s,\ufeff]*")
_JSON_LIST_START = re.compile(r"\s*\[(?!\s*\")")  # a spaCy record is a list too, but its first element is a string
_FASTTEXT_LABEL_PREFIX = re.compile(r"(?<!\S)__label__")


def read_json_records(file: Path, context: AnnotationReaderContext) -> list[Record]:
    """Read JSON Lines, or one JSON list."""
    return list(_parse_json(re.sub(r"\r\n?", "\n", decode_text(read_bytes(file)))))


def _parse_json(text: str) -> Iterator[Record]:
    """Decode one value at a time, so that each record has its line number."""
    list_start, decoder = _JSON_LIST_START.match(text), json.JSONDecoder(strict=False)
    offset, end_offset = list_start.end() if list_start else 0, len(text.rstrip())
    if list_start and text[end_offset - 1] == "]":
        end_offset -= 1
    elif list_start:
        raise LineError(text.count("\n", 0, end_offset) + 1, "the JSON list is not closed: the file is truncated")
    is_multiline = "\n" in text.strip()
    line_number, previous_offset, record_count = 1, 0, 0
    while (offset := next(_JSON_SEPARATOR.finditer(text, offset)).end()) < end_offset:
        line_number, previous_offset = line_number + text.count("\n", previous_offset, offset), offset
        record_count += 1
        if is_multiline:
            position = f"record {record_count} at line {line_number}" if list_start else f"line {line_number}"
        else:
            position = f"record {record_count}" if list_start or record_count > 1 else f"line {line_number}"
        try:
            value, offset = decoder.raw_decode(text, offset)
        except json.JSONDecodeError as error:
            raise RecordError(
                position, f"is not valid JSON ({error.msg}: line {error.lineno}, column {error.colno})"
            ) from error
        except (RecursionError, ValueError) as error:
            raise RecordError(position, "is nested too deeply, or contains a number with too many digits") from error
        yield _create_record(value, line_number, position)


def _create_record(value: Any, line_number: int, position: str) -> Record:
    match value:
        case dict():
            return Record(line_number, value, position)
        case [str(text), dict(annotations)]:  # spaCy's training format
            return Record(line_number, {"text": text, **annotations}, position)
    raise RecordError(position, 'is not an object such as {"text": "..."}')


def read_arrow_records(file: Path, context: AnnotationReaderContext) -> list[Record]:
    """Read Parquet, or an Arrow file of `datasets`. The IDs of `ClassLabel` features are replaced with their names."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    buffer = pa.BufferReader(read_bytes(file))
    table = pa.ipc.open_stream(buffer).read_all() if get_format(file) == ".arrow" else pq.read_table(buffer)
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    context.class_names_by_column.update(_get_class_names(features))
    return [
        _decode_record(Record(number, row, f"record {number}"), features)
        for number, row in enumerate(table.to_pylist(), 1)
    ]


def _get_item_feature(feature: Any) -> Any:
    """Return the feature of a list's items. Any other feature is returned unchanged."""
    feature = feature[0] if isinstance(feature, list) else feature or {}
    return feature.get("feature", feature)


def _get_class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the names of each column that is a `ClassLabel` or a list of them."""
    item_features = {column: _get_item_feature(feature) for column, feature in features.items()}
    return {column: item["names"] for column, item in item_features.items() if item.get("_type") == "ClassLabel"}


def _decode_record(record: Record, features: Mapping[str, Any]) -> Record:
    """`features` is the result of `datasets.Features.to_dict`."""

    def decode_value(value: Any, feature: Any) -> Any:
        feature = _get_item_feature(feature)
        if isinstance(value, list):
            return [decode_value(item, feature) for item in value]
        if isinstance(value, dict):
            return {key: decode_value(item, feature.get(key)) for key, item in value.items()}
        if feature.get("_type") != "ClassLabel" or not isinstance(value, int):
            return value
        if not 0 <= value < len(feature["names"]):
            hint = ". Test sets use -1 for unpublished labels" if value == -1 else ""
            raise RecordError(record.location, f"the ClassLabel ID {value} has no name{hint}")
        return feature["names"][value]

    return record._replace(
        fields={name: decode_value(cell, features.get(name)) for name, cell in record.fields.items()}
    )


def convert_to_records(data: InMemoryData, context: AnnotationReaderContext) -> list[Record]:
    """Return the records that the equivalent file has. They are copies, and their positions are indices from 0."""
    if isinstance(data, Sequence):
        return [_create_record(convert_to_builtin(row), index + 1, f"index {index}") for index, row in enumerate(data)]

    import pandas as pd

    if isinstance(data, pd.DataFrame):
        if not data.columns.is_unique:
            raise UnreadableError(f'has two columns named "{data.columns[data.columns.duplicated()][0]}"')
        rows = data.astype(object).where(data.notna(), None).to_dict("records")
        # As in a CSV file, an empty row is a record without fields.
        return convert_to_records(
            [row if any(cell is not None for cell in row.values()) else {} for row in rows], context
        )

    from datasets import Dataset

    if not isinstance(data, Dataset):
        hint = ". If it contains splits, pass one of them" if isinstance(data, Mapping) else ""
        raise UnreadableError(f"is not a path, a datasets.Dataset, a pandas.DataFrame or a list of dicts{hint}")
    features = data.features.to_dict()
    context.class_names_by_column.update(_get_class_names(features))
    return [
        _decode_record(Record(index + 1, row, f"index {index}"), features) for index, row in enumerate(data.to_list())
    ]


def is_fasttext(first_lines: Sequence[str]) -> bool:
    """A tab-separated table is not fastText, even if a row after its header contains `__label__`."""
    return any(
        _FASTTEXT_LABEL_PREFIX.search(line) and (index == 0 or "\t" not in first_lines[0])
        for index, line in enumerate(first_lines)
    )


def read_fasttext_records(file: Path, context: AnnotationReaderContext) -> list[Record]:
    """Read one text per line, with `__label__NAME` words before or after it."""
    records = []
    for line_number, line in enumerate(read_lines(file), 1):
        if not line.strip():
            continue
        segments: list[str] = [segment.strip() for segment in _FASTTEXT_LABEL_PREFIX.split(line)]
        text, labels = segments[0], segments[1:]
        if not labels:
            context.repair_log.add("lines without __label__, read as examples without a label", f"line {line_number}")
        elif not text:  # the labels come first, and the text starts after the last one
            if any(len(label.split()) > 1 for label in labels[:-1]):
                reason = "has a label with a space, which fastText cannot delimit. Export JSON Lines"
                raise LineError(line_number, reason)
            labels[-1], text = [*labels[-1].split(maxsplit=1), "", ""][:2]
        fields = {context.columns.text or "text": text, context.columns.label or "labels": labels}
        records.append(Record(line_number, fields))
    return records
