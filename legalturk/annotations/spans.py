"""Convert annotated character spans into entities: detect the unit of their offsets, then validate and repair each."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from legalturk.annotations.diagnostics import InvalidSpanError, RepairLog, format_value
from legalturk.annotations.examples import Entity, Example
from legalturk.errors import UserError
from legalturk.text.segmentation import is_inside_word

_MAX_OFFSET_ERROR = 8  # characters
# A source is rejected if its spans with a boundary inside a word exceed both limits.
_MAX_MISALIGNED_FRACTION = 0.25
_MAX_MISALIGNED_COUNT = 2
_WHITESPACE = re.compile(r"[\s\xad\u200b-\u200d\u2060\ufeff]")  # including soft hyphens and zero-width characters
_SURROGATE_PAIR = re.compile("[\U00010000-\U0010ffff]")  # one code point, two UTF-16 code units


class RawSpan(NamedTuple):
    """A span as its source gives it, before validation."""

    start: int
    end: int
    label: str
    quote: str | None  # the covered text, if the source stores it
    location: str


class OffsetConversion(NamedTuple):
    """A text with spans whose offsets count its code points."""

    text: str
    spans: Sequence[RawSpan]
    description: str = ""  # for the repair log; empty if there is nothing to report


class ResolvedSpan(NamedTuple):
    entity: Entity
    location: str
    repairs: list[tuple[str, str]]  # description and detail, logged only if the record is kept


def score_utf16(annotated_texts: Iterable[tuple[str, Sequence[RawSpan]]]) -> int:
    """Return the number of spans that are aligned as UTF-16 code units, minus the number aligned as code points."""
    return sum(
        _count_misaligned(text, spans) - _count_misaligned(text, converted_spans)
        for text, spans in annotated_texts
        if (converted_spans := _convert_utf16(text, spans)) != spans
    )


def convert_offsets(text: str, spans: Sequence[RawSpan], prefer_utf16: bool = False) -> OffsetConversion:
    """Select the offset convention under which the fewest spans are misaligned. `prefer_utf16` breaks a tie."""
    error_count = _count_misaligned(text, spans)
    utf16 = OffsetConversion(text, _convert_utf16(text, spans), "texts whose offsets were converted from UTF-16")
    utf16_error_count = _count_misaligned(text, utf16.spans) if utf16.spans != spans else None
    if error_count:
        best = min(
            [*_generate_text_variants(text, spans, error_count), utf16],
            key=lambda conversion: _count_misaligned(conversion.text, conversion.spans),
        )
        if 2 * _count_misaligned(best.text, best.spans) < error_count:  # a smaller improvement may be a coincidence
            return best
    if utf16_error_count is not None and utf16_error_count <= error_count:
        if prefer_utf16:
            return utf16
        if any(span.quote is None for span in spans):
            return OffsetConversion(text, spans, "texts whose offsets are also valid as UTF-16, read as code points")
    return OffsetConversion(text, spans)


def _generate_text_variants(text: str, spans: Sequence[RawSpan], error_count: int) -> Iterator[OffsetConversion]:
    newline_description = "texts whose line endings were converted to match their offsets"
    yield OffsetConversion(text.replace("\r\n", "\n"), spans, newline_description)
    # Any multi-line text has this variant, so a single span without a quote could align with it by chance.
    if error_count > 1 or any(span.quote for span in spans):
        yield OffsetConversion(text.replace("\n", "\r\n"), spans, newline_description)
    yield OffsetConversion(unicodedata.normalize("NFC", text), spans, "texts normalized to NFC to match their offsets")


def _convert_utf16(text: str, spans: Sequence[RawSpan]) -> Sequence[RawSpan]:
    pair_offsets = [match.start() + index for index, match in enumerate(_SURROGATE_PAIR.finditer(text))]
    if not pair_offsets:
        return spans
    return [
        span._replace(
            start=span.start - bisect_left(pair_offsets, span.start), end=span.end - bisect_left(pair_offsets, span.end)
        )
        for span in spans
    ]


def _count_misaligned(text: str, spans: Sequence[RawSpan]) -> int:
    return sum(not _is_aligned(text, span) for span in spans)


def _is_aligned(text: str, span: RawSpan) -> bool:
    """A span must match its quote. If it has none, it must start and end at word boundaries."""
    if span.quote is not None:
        return _is_quote_match(text, span, span.quote)
    return (
        0 <= span.start < span.end <= len(text)
        and not _has_boundary_in_word(text, span)
        and not (text[span.start].isspace() or text[span.end - 1].isspace())
    )


def _is_quote_match(text: str, span: RawSpan, quote: str) -> bool:
    covered_text = text[span.start : span.end] if span.start >= 0 else ""
    return covered_text == quote or _split_quote(covered_text) == _split_quote(quote)


def _split_quote(quote: str) -> list[str]:
    """Label Studio escapes the newlines in a quote as a backslash and an n."""
    return unicodedata.normalize("NFC", quote).replace("\\n", " ").split()


def _has_boundary_in_word(text: str, span: Entity | RawSpan) -> bool:
    return is_inside_word(text, span.start) or is_inside_word(text, span.end)


def resolve_span(text: str, span: RawSpan) -> ResolvedSpan:
    """Validate `span`, and move, clip or trim it. Raise `InvalidSpanError` if it has no unambiguous repair."""
    start, end = span.start, span.end
    repairs: list[tuple[str, str]] = []
    offsets = f"offsets {start}-{end}"
    if not span.label.strip():
        raise InvalidSpanError(span.location, f"the span at {offsets} has no label")
    if span.quote and not _is_quote_match(text, span, span.quote):
        start, end = _find_quote(text, span, span.quote)
        detail = f"{format_value(span.quote)}, {offsets} to {start}-{end}"
        repairs.append(("spans moved to the text that they quote", detail))
    elif 0 <= start < len(text) < end and (
        span.quote or (end - len(text) <= _MAX_OFFSET_ERROR and not is_inside_word(text, start))
    ):
        end = len(text)
        repairs.append(("spans clipped to the end of their text", f"{format_value(text[start:])}, {offsets}"))
    if not 0 <= start < end <= len(text):
        raise InvalidSpanError(span.location, f"{offsets} are not a valid span in a text of {len(text)} characters")

    untrimmed_length = end - start
    while start < end and _WHITESPACE.match(text, start):
        start += 1
    while start < end and _WHITESPACE.match(text, end - 1):
        end -= 1
    if start == end:
        raise InvalidSpanError(span.location, f"{offsets} cover only whitespace")
    if end - start < untrimmed_length:
        repairs.append(("spans trimmed of whitespace", ""))
    entity = Entity(start, end, span.label)
    if _has_boundary_in_word(text, entity):
        description = "spans that begin or end within a word, which training extends to the whole word"
        repairs.append((description, _format_entity(text, entity)))
    return ResolvedSpan(entity, span.location, repairs)


def _find_quote(text: str, span: RawSpan, quote: str) -> tuple[int, int]:
    """Return the offsets of the only occurrence of `quote` near `span.start`, or else of the only one in `text`."""
    nearby_starts = range(max(span.start - _MAX_OFFSET_ERROR, 0), min(span.start + _MAX_OFFSET_ERROR + 1, len(text)))
    starts = [start for start in nearby_starts if text.startswith(quote, start)]
    if len(starts) == 1:
        return starts[0], starts[0] + len(quote)
    # A match that starts a word but does not end one, such as a name with a suffix, makes the repair ambiguous.
    all_matches = re.finditer(r"\s+".join(map(re.escape, _split_quote(quote))), text)
    matches = list(islice((match for match in all_matches if not is_inside_word(text, match.start())), 2))
    if len(matches) == 1 and not is_inside_word(text, matches[0].end()):
        return matches[0].span()
    covered_text = text[max(span.start, 0) : span.end]
    raise InvalidSpanError(
        span.location,
        f"offsets {span.start}-{span.end} cover {format_value(covered_text)}, not {format_value(quote)}, "
        f"which {'occurs more than once' if len(matches) > 1 else 'does not occur as whole words'} in the text",
    )


def build_example(
    conversion: OffsetConversion, spans: Sequence[ResolvedSpan], line: int, location: str, repairs: RepairLog
) -> Example:
    """Create an example of `conversion.text` from the distinct `spans`, and log their repairs."""
    text = conversion.text
    entity_locations: dict[Entity, str] = {}
    if conversion.description:
        repairs.add(conversion.description, location)
    for span in spans:
        if span.entity in entity_locations:
            repairs.add("duplicate spans removed", span.location)
            continue
        entity_locations[span.entity] = span.location
        for description, detail in span.repairs:
            repairs.add(description, span.location, detail)
    example = Example(text, tuple(sorted(entity_locations)), line=line, record_location=location)
    for entity in sorted(entity_locations.keys() - remove_overlapping_entities(example).entities):
        description = "spans that overlap a longer one, which training and evaluation ignore"
        repairs.add(description, entity_locations[entity], _format_entity(text, entity))
    return example


def _format_entity(text: str, entity: Entity) -> str:
    start, end, label = entity
    return f"{format_value(text[start:end])} as {format_value(label)}, offsets {start}-{end}"


def remove_overlapping_entities(example: Example) -> Example:
    """Keep the longer of two overlapping entities, since BIO assigns one tag per word."""
    if all(first.end <= second.start for first, second in pairwise(example.entities)):
        return example
    coverage_mask, kept_entities = bytearray(len(example.text)), []
    for entity in sorted(example.entities, key=lambda entity: (entity.start - entity.end, entity)):
        if coverage_mask.find(1, entity.start, entity.end) < 0:
            coverage_mask[entity.start : entity.end] = b"\1" * (entity.end - entity.start)
            kept_entities.append(entity)
    return example._replace(entities=tuple(sorted(kept_entities)))


def check_word_alignment(examples: Sequence[Example]) -> None:
    """Raise `UserError` if many entities have a boundary inside a word, which indicates a systematic offset error."""
    locations = [
        example.source_location
        for example in examples
        for entity in example.entities
        if _has_boundary_in_word(example.text, entity)
    ]
    entity_count = sum(len(example.entities) for example in examples)
    if len(locations) > max(_MAX_MISALIGNED_FRACTION * entity_count, _MAX_MISALIGNED_COUNT):
        raise UserError(
            f"{locations[0]}: a span begins or ends within a word, as do {len(locations):,} of {entity_count:,}. "
            "Offsets must count characters from 0, and the end offset is exclusive."
        )
