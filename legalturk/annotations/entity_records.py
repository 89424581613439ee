"""Parse records into NER examples. A record is one tagged token, a list of tagged tokens, or a text with spans."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from legalturk.annotations.diagnostics import InvalidSpanError, RecordError, RepairLog, format_value
from legalturk.annotations.examples import AnnotationReaderContext, Example
from legalturk.annotations.records import (
    SENTENCE_ID_COLUMNS,
    SPAN_COLUMNS,
    TAG_COLUMNS,
    TEXT_COLUMNS,
    TOKEN_COLUMNS,
    Record,
    find_column,
    find_document_column,
    get_document_ids,
    get_field_names,
    is_merged_cell_copy,
    is_missing_value,
    replace_surrogates,
    require_column,
)
from legalturk.annotations.spans import RawSpan, build_example, convert_offsets, resolve_span, score_utf16
from legalturk.annotations.tags import TaggedSentence, convert_tagged_sentences, format_tag_error, parse_tag
from legalturk.annotations.tool_exports import is_doccano_export

# The keys of a span object, as `normalize_name` returns them.
_START_KEYS = ("start", "startoffset", "begin", "startchar")
_END_KEYS = ("end", "endoffset", "endchar")
_LABEL_KEYS = ("label", "labels", "type", "entity", "entitygroup", "tag")
_QUOTE_KEYS = ("text", "word", "quote")
_OPTIONAL_QUOTE_KEYS = ("val", "value", "surface", "mention", "span", "spantext", "entitytext", "coveredtext")
_OFFSET = re.compile(r"-?[0-9]{1,15}(?:\.0)?")


def parse_entity_records(records: Sequence[Record], context: AnnotationReaderContext) -> Iterator[Example]:
    """Detect the layout from the first record, and parse all records in it."""
    columns, nonempty_records = context.columns, [record for record in records if record.fields]
    first_record, names = nonempty_records[0], get_field_names(nonempty_records)
    document_field = find_document_column(names, columns.document, first_record.location)
    token_field = find_column(names, TOKEN_COLUMNS + TEXT_COLUMNS, columns.text)
    tag_field = find_column(names, TAG_COLUMNS, columns.label)
    if not (token_field and tag_field and tag_field in first_record.fields):
        return _parse_span_records(nonempty_records, document_field, context)

    other_names = [name for name in names if name not in (token_field, tag_field)]
    match first_record.get_parsed(tag_field):
        case str(tag) if parse_tag(tag) or find_column([token_field], TOKEN_COLUMNS):
            sentence_field = find_column(other_names, SENTENCE_ID_COLUMNS)
            sentences = _group_token_rows(records, token_field, tag_field, sentence_field, document_field)
        case [str() | int(), *_] if find_column([token_field], TOKEN_COLUMNS, columns.text):
            sentences = (
                _parse_token_lists(record, token_field, tag_field, document_field) for record in nonempty_records
            )
        case _:
            return _parse_span_records(nonempty_records, document_field, context)
    unread_tag_fields = [name for name in other_names if find_column([name], TAG_COLUMNS)]
    context.log_columns(token_field, [tag_field], document_field, unread_tag_fields)
    return convert_tagged_sentences(sentences, context.repair_log)


def _group_token_rows(
    records: Sequence[Record], token_field: str, tag_field: str, sentence_field: str | None, document_field: str | None
) -> Iterator[TaggedSentence]:
    """A sentence ends where its sentence ID or document ID changes. Without sentence IDs, an empty row ends it."""
    rows: list[Record] = []
    sentence_id: str | None = None
    document_id: str | None = None

    def create_sentence() -> TaggedSentence:
        tokens, tags = [row.get_text(token_field) for row in rows], [row.get_text(tag_field) for row in rows]
        for index, row in enumerate(rows):  # a tag in a merged cell covers the tokens of all its rows
            if index and is_merged_cell_copy(row.fields[tag_field]) and tags[index][:2] == "B-":
                tags[index] = f"I-{tags[index][2:]}"
        return TaggedSentence(
            tokens,
            tags,
            rows[0].line,
            has_token_per_line=True,
            document=document_id,
            record_location=rows[0].position and rows[0].location,
        )

    for record in records:
        row_ids = (  # an empty cell repeats the ID above it
            record.get_identifier(sentence_field) or sentence_id,
            record.get_identifier(document_field) or document_id,
        )
        if rows and (row_ids != (sentence_id, document_id) or not (record.fields or sentence_field)):
            yield create_sentence()
            rows = []
        sentence_id, document_id = row_ids
        if not record.fields:
            continue
        if not record.get_text(token_field) or is_merged_cell_copy(record.fields[token_field]):
            raise RecordError(record.location, f'"{token_field}" is empty')
        if not parse_tag(tag := record.get_text(tag_field)):
            raise RecordError(record.location, format_tag_error(tag))
        rows.append(record)
    if rows:
        yield create_sentence()


def _parse_token_lists(record: Record, token_field: str, tag_field: str, document_field: str | None) -> TaggedSentence:
    tokens, tags = record.get_parsed(token_field), record.get_parsed(tag_field)
    for name, values in ((token_field, tokens), (tag_field, tags)):
        if not (isinstance(values, list) and all(isinstance(value, str) for value in values)):
            hint = ". Integer tags require a ClassLabel feature with their names" if name == tag_field else ""
            raise RecordError(record.location, f'"{name}" must be a list of strings{hint}')
    return TaggedSentence(
        list(map(replace_surrogates, tokens)),
        tags,
        record.line,
        document=record.get_identifier(document_field),
        record_location=record.location,
    )


def _parse_span_records(
    records: Sequence[Record], document_field: str | None, context: AnnotationReaderContext
) -> Iterator[Example]:
    names, location, repairs = get_field_names(records), records[0].location, context.repair_log
    text_field = require_column(names, TEXT_COLUMNS, context.columns.text, "text", location)
    span_field = require_column(names, SPAN_COLUMNS, context.columns.label, "label", location)
    aliases, unread_fields = _find_other_span_fields(records, span_field, text_field, context)
    context.log_columns(text_field, [span_field, *aliases], document_field, unread_fields)

    # All spans are parsed first, since the whole file breaks ties between UTF-16 and code point offsets.
    parsed_records: list[tuple[str, list[RawSpan] | InvalidSpanError]] = []
    for record in records:
        text = record.get_text(text_field)
        values = [value for name in (span_field, *aliases) if (value := _get_span_list(record, name))]
        try:
            parsed_records.append((text, _parse_spans(values[0], text, record.location, repairs) if values else []))
        except InvalidSpanError as error:
            parsed_records.append((text, error))
    utf16_score = score_utf16((text, spans) for text, spans in parsed_records if isinstance(spans, list))
    prefer_utf16 = utf16_score > 0 or (utf16_score == 0 and is_doccano_export(names))

    document_ids = get_document_ids(records, document_field)
    for record, (text, spans), document_id in zip(records, parsed_records, document_ids, strict=True):
        if not spans:
            yield Example(text, document=document_id, line=record.line, record_location=record.location)
            continue
        with repairs.skip_on_invalid_span():
            if isinstance(spans, InvalidSpanError):
                raise spans
            conversion = convert_offsets(text, spans, prefer_utf16)
            resolved_spans = [resolve_span(conversion.text, span) for span in conversion.spans]
            example = build_example(conversion, resolved_spans, record.line, record.location, repairs)
            yield example._replace(document=document_id)


def _find_other_span_fields(
    records: Sequence[Record], span_field: str, text_field: str, context: AnnotationReaderContext
) -> tuple[list[str], list[str]]:
    """Return the aliases of `span_field`, as in a concatenation of exports, and the span fields that are not read.

    An alias has one of the default names, and no record has different spans under two aliases.
    """
    aliases: list[str] = []
    unread_fields, records_by_field = [], dict[str, list[Record]]()
    for record in records:
        for name in record.fields:
            if name not in (span_field, text_field) and _has_spans(record, name):
                records_by_field.setdefault(name, []).append(record)
    for name, field_records in records_by_field.items():
        has_conflict = any(
            _get_span_list(record, other_name) not in (None, record.get_parsed(name))
            for record in field_records
            for other_name in (span_field, *aliases)
        )
        if find_column([name], SPAN_COLUMNS, context.columns.label) and not has_conflict:
            aliases.append(name)
        else:
            unread_fields.append(name)
    for name in unread_fields if not context.columns.label else ():
        for record in records_by_field[name]:
            if all(record.fields.get(other_name) is None for other_name in (span_field, *aliases)):
                raise RecordError(
                    record.location,
                    f'has spans in "{name}", but other records have them in "{span_field}". '
                    "Use one name, or select one with --label-field or data.label_field",
                )
    return aliases, unread_fields


def _get_span_list(record: Record, name: str) -> Any:
    """Return None if the field is absent or empty."""
    value = record.get_parsed(name) if name in record.fields else None
    return None if is_missing_value(value) else value or None


def _has_spans(record: Record, name: str) -> bool:
    with suppress(RecordError):
        items = record.get_parsed(name)
        return isinstance(items, list) and any(_parse_span(item, "", "") for item in items[:3])
    return False


def _parse_spans(items: Any, text: str, location: str, repairs: RepairLog) -> list[RawSpan]:
    if not isinstance(items, list):
        raise InvalidSpanError(location, f"{format_value(items)} is not a list of spans. Is the task multilabel?")
    spans = []
    for item in items:
        if isinstance(item, dict) and item.get("answer") in ("reject", "ignore"):
            repairs.add("spans skipped because Prodigy's answer is reject or ignore", location)
        elif item_spans := _parse_span(item, text, location):
            spans += item_spans
        else:
            hint = ". Is the task multilabel?" if isinstance(item, str) else ""
            raise InvalidSpanError(location, f'{format_value(item)} is not a span such as [0, 6, "LOC"]{hint}')
    return spans


def _parse_span(item: Any, text: str, location: str) -> list[RawSpan]:
    """Return one span per label of `item`, or an empty list if it is malformed."""
    values = item
    if isinstance(item, dict):
        values = [item.get(find_column(item, keys)) for keys in (_START_KEYS, _END_KEYS, _LABEL_KEYS, _QUOTE_KEYS)]
    match values:
        case [start, end, str() | [str(), *_] as labels, *rest] if _is_offset(start) and _is_offset(end):
            quote = rest[0] if rest and isinstance(rest[0], str) and rest[0].strip() else None
            start, end = int(float(start)), int(float(end))
            if quote is None and isinstance(item, dict):
                quote = _get_optional_quote(item, text, text[start:end])
            labels = [labels] if isinstance(labels, str) else labels
            return [RawSpan(start, end, str(label), quote, location) for label in labels]
    return []


def _get_optional_quote(item: dict[str, Any], text: str, covered_text: str) -> str | None:
    """These keys may hold a normalized value, which is not a quote: one that is not in `text`, or a word's stem."""
    value = item.get(find_column(item, _OPTIONAL_QUOTE_KEYS) or "val")
    if not isinstance(value, str) or not value.strip():
        return None
    return value if value == covered_text or (value not in covered_text and value in text) else None


def _is_offset(value: object) -> bool:
    """pandas and spreadsheets convert integers into floats and strings."""
    return isinstance(value, int | float | str) and bool(_OFFSET.fullmatch(str(value)))
