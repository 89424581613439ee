"""Readers for JSON and JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from legalturk.documents.decoding import LineBlock, decode_text, read_bytes, read_line_blocks
from legalturk.documents.document import (
    Document,
    DocumentBlock,
    UnreadableError,
    convert_record,
    find_field,
    remove_surrogates,
    require_field,
)

_BLOCK_CHARACTERS = 2**21
_BLOCK_RECORDS = 10_000
_METADATA = object()  # replaces a value such as "OK" or a timestamp
_PARSER_LIMIT_MESSAGE = "is nested too deeply, or holds too long a number"
_VALUE_START = re.compile(r"[^\s\ufeff]")


class _JsonObject(dict[str, Any]):
    """Keeps the pairs with a repeated key, since each may be a document."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def read_json_blocks(file: Path, text_field: str) -> Iterator[DocumentBlock]:
    """Read a list of records or texts, or a map from id to either. A document's `line` is its record number."""
    values = _parse_values(decode_text(read_bytes(file), allow_mixed=True))
    records = (record for value in values for record in _find_records(value, text_field))
    documents: list[Document] = []
    character_count = 0
    try:
        for record_number, (key, value) in enumerate(records, 1):
            documents.append(_convert_json_record(key, value, text_field, record_number))
            character_count += len(documents[-1].text)
            if character_count >= _BLOCK_CHARACTERS or len(documents) >= _BLOCK_RECORDS:
                yield partial(iter, documents)
                documents, character_count = [], 0
    except UnreadableError:
        if documents:  # the values before the syntax error are intact
            yield partial(iter, documents)
        raise
    if documents:
        yield partial(iter, documents)


def _parse_values(text: str) -> Iterator[Any]:
    """Yield each top-level value: JSON Lines is often saved as .json."""
    decoder, position = json.JSONDecoder(strict=False, object_pairs_hook=_JsonObject), 0
    while start := _VALUE_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise UnreadableError(
                f"is not valid JSON ({error.msg}: line {error.lineno}, column {error.colno})"
            ) from error
        except (RecursionError, ValueError) as error:
            raise UnreadableError(_PARSER_LIMIT_MESSAGE) from error
        yield value


def _find_records(value: Any, text_field: str) -> list[tuple[str | None, Any]]:
    """Return the records of a top-level `value`, each with its key if `value` is a map."""
    if isinstance(value, list):
        return [(None, item) for item in value]
    if not isinstance(value, _JsonObject) or find_field(text_field, value):
        return [(None, value)]
    id_field = find_field("id", value)
    list_items = [item for _, member in value.pairs if _is_record_list(member) for item in member]
    if id_field and not any(isinstance(item, dict) and find_field(text_field, item) for item in list_items):
        return [(None, value)]
    if not list_items:
        return list(value.pairs)

    # An API response wraps its records, as in {"total": 2, "data": [...]}. Numbers and empty values hold no text.
    members = [
        (key, member)
        for key, member in value.pairs
        if member and not isinstance(member, int | float) and not (key == id_field and isinstance(member, str))
    ]
    has_one_list = sum(_is_record_list(member) for _, member in members) == 1
    records: list[tuple[str | None, Any]] = []
    for key, member in members:
        if _is_record_list(member):
            is_field_name = has_one_list and key.replace("_", "").isalpha()
            records += [(None if is_field_name else key, item) for item in member]
        elif isinstance(member, str) and len(member.split(maxsplit=1)) < 2:
            records.append((key, _METADATA))
        else:
            records.append((key, member))
    return records


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _convert_json_record(key: str | None, value: Any, text_field: str, record_number: int) -> Document:
    if value is _METADATA:
        error_message = remove_surrogates(
            f'"{key}" is a single word beside a list of records, and is skipped as metadata'
        )
        return replace(convert_record(None, key, text_field, record_number), errors=(error_message,))
    if not isinstance(value, dict):
        return convert_record(value, key, text_field, record_number)
    record_id = value.get(find_field("id", value), key)
    try:
        field = require_field(text_field, value)
    except UnreadableError as error:
        return replace(convert_record(None, record_id, text_field, record_number), errors=(str(error),))
    return convert_record(value[field], record_id, field, record_number)


def read_jsonl_blocks(file: Path, text_field: str) -> Iterator[DocumentBlock]:
    """Read one document per line. An invalid line does not affect the others."""
    return (partial(_parse_lines, block, text_field) for block in read_line_blocks(file))


def _parse_lines(block: LineBlock, text_field: str) -> Iterator[Document]:
    for line_number, line in enumerate(block.lines, block.first_line):
        try:
            if text := decode_text(line, line_number, allow_mixed=True).strip(" \t\r\n\ufeff"):
                yield _parse_line(text, text_field, line_number)
        except UnreadableError as error:
            yield Document(errors=(str(error),), line=line_number)


def _parse_line(line: str, text_field: str, line_number: int) -> Document:
    try:
        record = json.loads(line, strict=False)
    except json.JSONDecodeError as error:
        cause = f"{error.msg}: column {error.colno}"
        raise UnreadableError(f"is not valid JSON ({cause}). Each line must be one whole object") from error
    except (RecursionError, ValueError) as error:
        raise UnreadableError(_PARSER_LIMIT_MESSAGE) from error
    if not isinstance(record, dict):
        raise UnreadableError(f'is not an object such as {{"{text_field}": "..."}}')
    field = require_field(text_field, record)
    return convert_record(record[field], record.get(find_field("id", record)), field, line_number)
