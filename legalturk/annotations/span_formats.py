"""Readers of character spans in text files: brat standoff, and WebAnno TSV 3, which INCEpTION exports."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from legalturk.annotations.diagnostics import InvalidSpanError, LineError, RepairLog, format_value
from legalturk.annotations.examples import AnnotationReaderContext, Example
from legalturk.annotations.records import normalize_name
from legalturk.annotations.spans import (
    OffsetConversion,
    RawSpan,
    ResolvedSpan,
    build_example,
    convert_offsets,
    resolve_span,
)
from legalturk.documents.decoding import decode_text, read_bytes, read_lines
from legalturk.documents.document import UnreadableError

_BRAT_TEXT_BOUND = re.compile(r"(T\S*)\s+(.+?) (-?\d{1,9} -?\d{1,9}(?:;\d{1,9} \d{1,9})*)(?:\t(.*))?")
_BRAT_EXAMPLE_LOCATION = "whole document"

WEBANNO_SIGNATURE = "#FORMAT=WebAnno TSV"
_WEBANNO_TOKEN_COLUMN_COUNT = 3  # ID, offsets and text
_WEBANNO_TOKEN_ROW = re.compile(r"\d+-\d+(\.\d+)?\t(\d{1,9})-\d{1,9}\t")  # the first group marks a subtoken
_WEBANNO_STACKED_VALUE = re.compile(r"((?:\\.|[^\\|\[])+)(?:\[(\d+)\])?")  # the tokens of one span share the ID
_WEBANNO_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}


def read_brat(annotation_file: Path, text_file: Path, context: AnnotationReaderContext) -> Iterator[Example]:
    """Read one document as one example. An invalid annotation is skipped, and the others are kept."""
    text, repairs = decode_text(read_bytes(text_file)), context.repair_log
    spans = list(_parse_brat_spans(annotation_file, repairs))
    if not spans:
        repairs.add("brat documents without a span, read as examples without entities", _BRAT_EXAMPLE_LOCATION)
    conversion = convert_offsets(text, spans)
    resolved_spans: list[ResolvedSpan] = []
    for _, annotation_spans in groupby(conversion.spans, key=lambda span: span.location):
        with repairs.skip_on_invalid_span():
            resolved_spans += [resolve_span(conversion.text, span) for span in annotation_spans]
    yield build_example(conversion, resolved_spans, 1, _BRAT_EXAMPLE_LOCATION, repairs)


def _parse_brat_spans(file: Path, repairs: RepairLog) -> Iterator[RawSpan]:
    """Yield each fragment of each text-bound annotation. Relations, events, attributes and notes are ignored."""
    for line_number, line in enumerate(read_lines(file), 1):
        if not line.strip() or re.match(r"[REAMN#*]\S*\t", line):
            continue
        if not (match := _BRAT_TEXT_BOUND.fullmatch(line)):
            reason = "is not an annotation such as T1<TAB>Person 0 5<TAB>text"
            if not (id_match := re.match(r"T\d{1,9}\b", line)):
                raise LineError(line_number, reason)
            with repairs.skip_on_invalid_span():
                raise InvalidSpanError(f"line {line_number} (id {id_match[0]})", reason)
            continue
        annotation_id, label, offsets, quote = match.groups()
        location, fragments = f"line {line_number} (id {annotation_id})", offsets.split(";")
        if len(fragments) > 1:
            repairs.add("discontinuous spans, read as one entity per fragment", location)
        for fragment_number, fragment in enumerate(fragments, 1):  # `quote` joins the fragments with a space
            start, end = map(int, fragment.split())
            fragment_quote = quote and (quote if fragment_number == len(fragments) else quote[: end - start])
            yield RawSpan(start, end, label, fragment_quote or None, location)
            quote = quote and quote[end - start + 1 :]


def read_webanno(file: Path, context: AnnotationReaderContext) -> Iterator[Example]:
    """Read each sentence as one example."""
    lines = list(enumerate(read_lines(file), 1))
    if not any(line.startswith(f"{WEBANNO_SIGNATURE} 3") for _, line in lines):
        raise UnreadableError("is not version 3 of WebAnno TSV. Export it as WebAnno TSV v3.3")
    column_index = _select_webanno_column([line for _, line in lines if line.startswith("#T_SP=")], context)
    for _, group in groupby(lines, key=lambda numbered_line: bool(numbered_line[1].strip())):
        block = list(group)
        token_rows = [(number, line) for number, line in block if line.strip() and not line.startswith("#")]
        if not token_rows:
            continue
        text = "\n".join(_unescape(line.removeprefix("#Text=")) for _, line in block if line.startswith("#Text="))
        start_line, sentence_number = block[0][0], token_rows[0][1].partition("-")[0]
        location = f"line {start_line} (sentence {sentence_number})"
        if not (spans := _parse_webanno_spans(text, token_rows, column_index, location)):
            yield Example(text, line=start_line, record_location=location)
            continue
        with context.repair_log.skip_on_invalid_span():
            resolved_spans = [resolve_span(text, span) for span in spans]
            yield build_example(OffsetConversion(text, spans), resolved_spans, start_line, location, context.repair_log)


def _select_webanno_column(layer_lines: Sequence[str], context: AnnotationReaderContext) -> int:
    """Return the index of the label column. Span layers come first, with one column per feature and at least one."""
    names = []
    for line in layer_lines:
        layer, *features = line.rstrip().split("|")
        names += [f"{layer.rpartition('.')[2]}.{feature}" for feature in features or [""]]
    if label_field := context.columns.label:
        requested_name = normalize_name(label_field)
        candidates = [name for name in names if requested_name in map(normalize_name, [name, *name.split(".")])]
    else:
        candidates = [name for name in names if name == "NamedEntity.value"] or names
    if len(candidates) > 1:
        candidates = [name for name in candidates if name != "NamedEntity.identifier"]
    if len(candidates) != 1:
        raise UnreadableError(
            f"requires one feature of a span layer as the label (it has: {', '.join(names) or 'none'}). "
            "Select it with --label-field or data.label_field"
        )
    context.log_columns("#Text", candidates, None, [name for name in names if name not in candidates])
    return _WEBANNO_TOKEN_COLUMN_COUNT + names.index(candidates[0])


def _parse_webanno_spans(
    text: str, token_rows: Sequence[tuple[int, str]], column_index: int, location: str
) -> list[RawSpan]:
    """The file's offsets are UTF-16 code units from the start of the document, so each token is searched in `text`."""
    spans: dict[tuple[int, str], RawSpan] = {}
    token_start = token_end = token_file_offset = 0
    for line_number, line in token_rows:
        cells = line.split("\t")
        if not (match := _WEBANNO_TOKEN_ROW.match(line)) or len(cells) <= column_index:
            reason = f"{format_value(line)} is not a token row with {column_index + 1} or more columns"
            raise LineError(line_number, reason)
        token, is_subtoken, file_offset = _unescape(cells[2]), bool(match[1]), int(match[2])
        if is_subtoken:
            prefix = text[token_start:token_end].encode("utf-16-le")[: 2 * (file_offset - token_file_offset)]
            start = token_start + len(prefix.decode("utf-16-le", errors="ignore"))
        elif (start := text.find(token, token_end)) < 0:
            raise LineError(line_number, f"the token {format_value(token)} is not in the #Text line of its sentence")
        else:
            token_start, token_end, token_file_offset = start, start + len(token), file_offset
        if cells[column_index] == "_":
            continue
        for value, span_id in _WEBANNO_STACKED_VALUE.findall(cells[column_index]):
            key = (0, span_id) if span_id else (line_number, value)
            span = RawSpan(start, start + len(token), "" if value == "*" else _unescape(value), None, location)
            previous_span = spans.get(key, span)
            spans[key] = span._replace(start=min(previous_span.start, span.start), end=max(previous_span.end, span.end))
    return list(spans.values())


def _unescape(value: str) -> str:
    return re.sub(r"\\(.)", lambda match: _WEBANNO_ESCAPES.get(match[1], match[1]), value)
