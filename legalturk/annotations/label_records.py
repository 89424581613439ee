"""Parse records into classification examples, from lists of labels or from one 0/1 indicator column per label.

An indicator column is named after a label, and its booleans state which texts have that label. A placeholder is a
string such as "N/A" or "yok" that stands for an empty cell. Each correction of the input is counted in a `RepairLog`.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise
from string import digits
from typing import Any

from legalturk.annotations.diagnostics import RecordError, RepairLog, format_value
from legalturk.annotations.examples import AnnotationReaderContext, Example
from legalturk.annotations.records import (
    LABEL_COLUMNS,
    METADATA_COLUMNS,
    TEXT_COLUMNS,
    Record,
    find_column,
    find_document_column,
    get_cell_error,
    get_document_ids,
    get_field_names,
    is_merged_cell_copy,
    is_missing_value,
    normalize_name,
    require_column,
)
from legalturk.annotations.tool_exports import is_label_studio_flat_export

_BOOLEANS = dict.fromkeys("1 true yes y x + ✓ ✔ √ evet e doğru var".split(), True)
_BOOLEANS |= dict.fromkeys([*"0 false no n - hayir h yanliş yok".split(), ""], False)
_MAX_BOOLEAN_LENGTH = 12
_LABEL_SEPARATOR = re.compile(r"[\n|;]|(?<=\S)#")  # doccano joins labels with "#"
_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]{0,200}\))")
_SHEET_ERROR = re.compile(r"#(?:N/A|YOK|[A-ZĞŞ/0]+[!?])")
_ARTICLE_NUMBER = re.compile(r"(?i:madde|article|clause)?[\s\d./-]+")
_SAMPLE_RECORD_COUNT = 100
_MAX_MISTYPED_INTEGER_COUNT = 2  # a column with more distinct integers besides 0 and 1 contains class IDs or counts
_MISSING_VALUE_REPAIR = "placeholders for a missing value, read as no label"


def parse_label_records(records: Sequence[Record], context: AnnotationReaderContext) -> list[Example]:
    """Detect the text, label and document columns, and return one example per text."""
    columns, records = context.columns, [record for record in records if record.fields]
    location, names = records[0].location, get_field_names(records)
    text_column = require_column(names, TEXT_COLUMNS, columns.text, "text", location)
    candidates = [name for name in names if name != text_column and normalize_name(name) not in METADATA_COLUMNS]
    indicator_columns = [name for name in candidates if name != columns.document and _is_indicator(records, name)]
    if context.schema.is_single_label:  # its class names may be 0 and 1
        class_columns = [find_column(candidates, LABEL_COLUMNS)]
        if context.is_in_memory and columns.label in context.class_names_by_column:
            class_columns.append(columns.label)
        indicator_columns = [name for name in indicator_columns if name not in class_columns]
    # An indicator column may have the name of a document column, such as "Contract".
    document_candidates = (name for name in names if name not in indicator_columns)
    document_column = find_document_column(document_candidates, columns.document, location)
    other_columns = [name for name in candidates if name not in (*indicator_columns, document_column)]
    if not columns.text:
        _check_text_column(records, text_column, other_columns)

    if columns.label in indicator_columns or (indicator_columns and not columns.label):
        # In Label Studio's flat exports, each <Choices> tag has a column of labels, with an arbitrary name.
        choice_columns = other_columns if is_label_studio_flat_export(names) else []
        list_column = find_column(other_columns, LABEL_COLUMNS) or next(iter(choice_columns), None)
        if list_column and not columns.label:
            raise RecordError(
                location,
                f'has labels both in "{list_column}" and in 0/1 columns such as "{indicator_columns[0]}". '
                "Select one of the two with --label-field or data.label_field",
            )
        label_columns, labels = _read_indicator_columns(records, indicator_columns, context)
    else:
        first_column = require_column(names, LABEL_COLUMNS, columns.label, "label", location)
        label_columns = _find_numbered_columns(first_column, other_columns)
        labels = _read_list_columns(records, label_columns, context)
    unread_columns = [name for name in other_columns + indicator_columns if name not in label_columns]
    context.log_columns(text_column, label_columns, document_column, unread_columns)

    examples: list[Example] = []
    document_ids = get_document_ids(records, document_column)
    for record, record_labels, document_id in zip(records, labels, document_ids, strict=True):
        if any(is_merged_cell_copy(record.fields.get(name)) for name in label_columns):
            context.repair_log.add("rows that take their label from a merged cell", record.location)
        if examples and is_merged_cell_copy(record.fields.get(text_column)):
            context.repair_log.add("rows that add their labels to the text in a merged cell", record.location)
            examples[-1] = examples[-1]._replace(labels=(*examples[-1].labels, *record_labels))
            continue
        text = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", record.get_text(text_column))).strip()
        examples.append(
            Example(
                text,
                labels=tuple(record_labels),
                document=document_id,
                line=record.line,
                record_location=record.location,
            )
        )
    if context.schema.is_single_label:
        _require_single_labels(examples)
    return examples


def _require_single_labels(examples: Sequence[Example]) -> None:
    for example in examples:
        if example.text and (label_count := len({label.strip() for label in example.labels} - {""})) != 1:
            raise RecordError(example.location, f"has {label_count} labels, and needs one. Is the task multilabel?")


def _check_text_column(records: Sequence[Record], text_column: str, other_columns: Sequence[str]) -> None:
    """A column named "Madde" may contain the numbers of the articles instead of their texts."""
    sample = records[:_SAMPLE_RECORD_COUNT]
    if other_columns and all(_ARTICLE_NUMBER.fullmatch(str(record.fields.get(text_column))) for record in sample):
        longest_column = max(other_columns, key=lambda name: sum(len(str(row.fields.get(name))) for row in sample))
        raise RecordError(
            sample[0].location,
            f'"{text_column}" contains only numbers. If "{longest_column}" is the text, select it with --text-field or '
            "data.text_field",
        )


def _is_indicator(records: Sequence[Record], name: str) -> bool:
    """Whether the column `name` is an indicator column.

    It may have invalid values, so that a typo raises an error instead of hiding the whole column.
    """
    cells = [value for record in records if (value := record.fields.get(name)) not in (None, "")]
    is_default_label_column = bool(find_column([name], LABEL_COLUMNS))

    def is_ignored(value: Any) -> bool:
        # "yok" and "-" are also booleans. In a column such as "labels", they may outnumber the label names.
        is_placeholder = (is_default_label_column or _parse_boolean(value) is None) and is_missing_value(value)
        return is_placeholder or _is_sheet_error(value)

    values = [str(value) for value in cells if not is_ignored(value)]
    non_booleans = [value for value in values if _parse_boolean(value) is None]
    if not values or len(set(filter(str.isdigit, non_booleans))) > _MAX_MISTYPED_INTEGER_COUNT:
        return False
    is_mostly_boolean = len(non_booleans) <= len(values) / 2
    is_mostly_empty = len(values) <= len(records) / 2
    # A sparse column of one-character values, such as "*", uses an unsupported symbol for true.
    has_only_single_characters = all(len(value) == 1 for value in values)
    return is_mostly_boolean or (is_mostly_empty and has_only_single_characters and not is_default_label_column)


def _parse_boolean(value: Any) -> bool | None:
    text = "" if value is None else str(value)
    if text in _BOOLEANS or len(text) > _MAX_BOOLEAN_LENGTH:
        return _BOOLEANS.get(text)
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return _BOOLEANS.get(unicodedata.normalize("NFC", text).strip().replace("İ", "i").replace("ı", "i").lower())


def _is_sheet_error(value: object) -> bool:
    """Matches an error cell of a workbook, and its text in a CSV export."""
    return isinstance(value, str) and bool(get_cell_error(value) or _SHEET_ERROR.fullmatch(value.strip()))


def _read_indicator_columns(
    records: Sequence[Record], names: list[str], context: AnnotationReaderContext
) -> tuple[list[str], list[list[str]]]:
    """Return the columns that are used, and the labels of each record."""
    labels = [[name for name in names if _read_indicator(record, name, context.repair_log)] for record in records]
    if context.schema.is_single_label and (context.columns.label or len(names) == 1):  # binary classification
        name = context.columns.label or names[0]
        return [name], [[name if name in record_labels else f"not {name}"] for record_labels in labels]
    return names, labels


def _read_indicator(record: Record, name: str, repair_log: RepairLog) -> bool:
    value = record.get(name) if name in record.fields else None
    if (boolean := _parse_boolean(value)) is not None:
        return boolean
    if not is_missing_value(value):
        raise RecordError(record.location, f'"{name}" is {format_value(value)}, and must be 0 or 1')
    repair_log.add(_MISSING_VALUE_REPAIR, record.location, format_value(value))
    return False


def _find_numbered_columns(first_column: str, names: Sequence[str]) -> list[str]:
    """Return `first_column` and the columns that differ from it only in a final number: "Etiket 1", "Etiket 2"."""
    stem = normalize_name(first_column).rstrip(digits)
    matches = [name for name in names if name != first_column and normalize_name(name).rstrip(digits) == stem]
    return [first_column, *matches]


def _read_list_columns(
    records: Sequence[Record], names: Sequence[str], context: AnnotationReaderContext
) -> list[list[str]]:
    """Return the labels of each record."""
    cells = {value for record in records for name in names if isinstance(value := record.get_parsed(name), str)}
    split_cell = _create_label_splitter(cells, context)
    multi_hot_columns = {name for name in names if _may_be_multi_hot(record.get_parsed(name) for record in records)}
    results = []
    for record in records:
        record_labels = []
        for name in names:
            labels = _read_label_list(record, name, split_cell, name in multi_hot_columns, context.repair_log)
            is_typed = name in context.class_names_by_column or (
                context.is_in_memory and isinstance(record.fields[name], list)
            )
            record_labels += labels if is_typed else _remove_placeholders(labels, record, context)
        results.append(record_labels)
    return results


def _may_be_multi_hot(values: Iterable[Any]) -> bool:
    """Whether the lists among a column's `values` have equal lengths, and contain only 0 and 1."""
    lengths = set()
    for value in values:
        if isinstance(value, list):
            lengths.add(len(value))
            if len(lengths) > 1 or any(item not in (0, 1) for item in value):
                return False
    return True


def _read_label_list(
    record: Record, name: str, split_cell: Callable[[str], list[str]], may_be_multi_hot: bool, repair_log: RepairLog
) -> list[str]:
    value = record.get_parsed(name)
    match value:
        case None:
            return []
        case str() if _is_sheet_error(value):
            raise RecordError(record.location, f'"{name}" contains the spreadsheet error {value.strip()}')
        case str() | float() if is_missing_value(value):  # checked before a separator can split "N/A"
            return [str(value)]
        case str():
            return split_cell(value)
        case {"choices": list(choices)}:
            value = choices
        case dict():
            indicators = Record(record.line, value, record.position, record.get_id())
            return [label for label in value if _read_indicator(indicators, label, repair_log)]
        case int() | float():
            value = [value]
    if isinstance(value, list):
        value = [_convert_float_id(label, record, name) if isinstance(label, float) else label for label in value]
    if not (isinstance(value, list) and all(isinstance(label, str | int) for label in value)):
        reason = f'"{name}" must be a list of labels, not {format_value(value)}. Is the task ner?'
        raise RecordError(record.location, reason)
    # A list of label IDs has no duplicates.
    if len(value) > 1 and set(value) <= {0, 1} and (may_be_multi_hot or len(set(value)) < len(value)):
        reason = f'"{name}" is a multi-hot vector without label names. Use one 0/1 column per label'
        raise RecordError(record.location, reason)
    return list(map(str, value))


def _convert_float_id(label: float, record: Record, name: str) -> int:
    """pandas stores an integer column that has missing values as floats."""
    if not label.is_integer():
        raise RecordError(record.location, f'"{name}" contains {label}. A label must be a string or an integer')
    return int(label)


def _remove_placeholders(labels: list[str], record: Record, context: AnnotationReaderContext) -> list[str]:
    """In single-label data a placeholder such as "yok" is kept, as the class of the texts that have no other."""
    is_single_label = context.schema.is_single_label
    description = "placeholders for a missing value, read as a class" if is_single_label else _MISSING_VALUE_REPAIR
    placeholders = [label for label in labels if is_missing_value(label)]
    for label in placeholders:
        context.repair_log.add(description, record.location, format_value(label.strip()))
    return labels if is_single_label else [label for label in labels if label not in placeholders]


def _create_label_splitter(cells: Collection[str], context: AnnotationReaderContext) -> Callable[[str], list[str]]:
    """Return a function that splits each of `cells` into labels.

    A comma is ambiguous. It belongs to a label if the phrases on its two sides always occur together, and either the
    cells use another separator or only the first phrase is capitalized.
    """
    if separator := context.columns.label_separator:
        return lambda cell: cell.split(separator)
    if context.schema.is_single_label:  # every comma belongs to the label
        return _LABEL_SEPARATOR.split

    segments = {segment for cell in cells for segment in _LABEL_SEPARATOR.split(cell)}
    has_other_separator = any(_LABEL_SEPARATOR.search(cell.strip()) for cell in cells)
    # The empty strings mark the start and the end of a segment.
    phrases = {segment: ["", *map(str.strip, _COMMA_OUTSIDE_PARENTHESES.split(segment)), ""] for segment in segments}
    successors, predecessors = defaultdict(set), defaultdict(set)
    for segment_phrases in phrases.values():
        for first, second in pairwise(segment_phrases):
            successors[first].add(second)
            predecessors[second].add(first)

    def split_segment(segment: str) -> list[str]:
        labels: list[str] = []
        for first, second in pairwise(phrases[segment]):
            always_co_occur = first and second and successors[first] == {second} and predecessors[second] == {first}
            if always_co_occur and (has_other_separator or (second[0].islower() and labels[-1][:1].isupper())):
                labels[-1] += f", {second}"
            else:
                labels.append(second)
        return labels

    labels_by_cell = {
        cell: [label for segment in _LABEL_SEPARATOR.split(cell) for label in split_segment(segment)] for cell in cells
    }
    for label in sorted({label for labels in labels_by_cell.values() for label in labels if "," in label}):
        context.repair_log.add("distinct labels that contain a comma", detail=format_value(label))
    return labels_by_cell.__getitem__
