"""Maps character offsets in a normalized text back to its source text."""

import html
import re
import unicodedata
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from legalturk.text.segmentation import Span

_TOKEN = re.compile(r"\S+(?:(?<=[-\xad])[^\S\n]*\n\s*\S+)*")  # a word hyphenated across lines is one token
_NOT_ASCII_ALPHANUMERIC = re.compile(r"[^0-9A-Za-z]+")
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1>|\Z)|<[/!?]?[a-z][^<>]*>|&#?\w{2,32};", re.DOTALL | re.IGNORECASE
)
_CONTINUATION = "\0"  # placeholder for the second and later characters of a character reference


class _AlignedSegment(NamedTuple):
    """A pair of matching tokens, or the unmatched text between two such pairs."""

    target_start: int
    target_end: int
    source_start: int
    source_end: int


class Alignment:
    """Maps spans of `target` to `source`, by a diff of their tokens and then of the characters in a token."""

    def __init__(self, source: str, target: str) -> None:
        self._is_identity = source == target
        self._target, self._source = target, source if self._is_identity else _mask_markup(source, target)
        self._segments = [] if self._is_identity else _align_tokens(self._source, target)
        self._source_spans: dict[_AlignedSegment, dict[int, Span]] = {}

    def map_span(self, start: int, end: int) -> Span:
        """Return the span in `source` of `target[start:end]`, which must not start or end with whitespace."""
        return (start, end) if self._is_identity else (self._map_character(start)[0], self._map_character(end - 1)[1])

    def _map_character(self, index: int) -> Span:
        segment = self._segments[bisect_right(self._segments, index, key=lambda segment: segment.target_start) - 1]
        if segment not in self._source_spans:
            self._source_spans[segment] = _align_characters(self._source, self._target, segment)
        return self._source_spans[segment][index]


def _mask_markup(source: str, target: str) -> str:
    """Blank or decode the markup that `target` lacks, so that no word matches it. Offsets do not change."""
    retained = set(map(_get_markup_key, _MARKUP.finditer(target)))

    def mask_match(match: re.Match[str]) -> str:
        markup = match[0]
        if _get_markup_key(match) in retained:
            return markup
        decoded = html.unescape(markup) if markup[0] == "&" else " "
        return decoded.ljust(len(markup), " " if decoded.isspace() else _CONTINUATION)

    return _MARKUP.sub(mask_match, source)


def _get_markup_key(match: re.Match[str]) -> str:
    """Return a key that normalization preserves, to identify text that resembles markup, such as "<Ayşe Örnek>"."""
    markup = match[0]
    if markup.startswith("<!--") or match[1]:  # it may extend to the end of the text
        return markup[:4].lower()
    return markup if markup[0] == "&" else _get_token_key(html.unescape(markup))


def _get_token_key(token: str) -> str:
    """Return the ASCII letters and digits of `token`, which encoding repair and dehyphenation preserve."""
    return _NOT_ASCII_ALPHANUMERIC.sub("", unicodedata.normalize("NFC", token)) or token


def _align_tokens(source: str, target: str) -> list[_AlignedSegment]:
    (source_spans, source_keys), (target_spans, target_keys) = _tokenize_text(source), _tokenize_text(target)
    segments, source_position, target_position = [], 0, 0
    # With `score_hint`, the time is proportional to the length times the number of keys that differ.
    for block in Levenshtein.opcodes(source_keys, target_keys, score_hint=64).as_matching_blocks():
        for offset in range(block.size):
            source_span, target_span = source_spans[block.a + offset], target_spans[block.b + offset]
            if offset == 0:
                segments.append(_AlignedSegment(target_position, target_span[0], source_position, source_span[0]))
            segments.append(_AlignedSegment(*target_span, *source_span))
            source_position, target_position = source_span[1], target_span[1]
    return [*segments, _AlignedSegment(target_position, len(target), source_position, len(source))]


def _tokenize_text(text: str) -> tuple[list[Span], list[str]]:
    """Return the span and the comparison key of each token."""
    spans = [match.span() for match in _TOKEN.finditer(text)]
    tokens = [text[start:end] for start, end in spans]
    keys = {token: _get_token_key(token) for token in set(tokens)}
    return spans, [keys[token] for token in tokens]


def _align_characters(source: str, target: str, segment: _AlignedSegment) -> dict[int, Span]:
    """Map the index of each non-whitespace character of `segment` in `target` to its span in `source`."""
    indices = [index for index in range(segment.target_start, segment.target_end) if not target[index].isspace()]
    pattern = re.compile(rf"[^\s{_CONTINUATION}]{_CONTINUATION}*")
    spans = [match.span() for match in pattern.finditer(source, segment.source_start, segment.source_end)]
    if not spans:  # text extracted from markup, such as the value of a form field
        return dict.fromkeys(indices, (segment.source_start, segment.source_end))

    source_characters = "".join(source[start] for start, _ in spans)
    target_characters = "".join(target[index] for index in indices)
    ranges: list[Span] = []  # for each target character, indices into `spans`
    source_position = target_position = 0
    for block in Levenshtein.opcodes(source_characters, target_characters).as_matching_blocks():
        ranges += _distribute_range(source_position, block.a, target_characters[target_position : block.b])
        ranges += [(index, index + 1) for index in range(block.a, block.a + block.size)]
        source_position, target_position = block.a + block.size, block.b + block.size
    return {
        index: (spans[min(first, len(spans) - 1)][0], spans[min(max(stop - 1, first), len(spans) - 1)][1])
        for index, (first, stop) in zip(indices, ranges, strict=True)
    }


def _distribute_range(start: int, end: int, characters: str) -> list[Span]:
    """Distribute the source range [`start`, `end`) over `characters`, which replaced it.

    Each gets a part proportional to its length in UTF-8, since mojibake has one character for each byte.
    """
    if not characters:
        return []
    is_one_to_one = len(characters) == end - start
    totals = [0, *accumulate(1 if is_one_to_one else len(character.encode()) for character in characters)]
    boundaries = [start + round(total * (end - start) / totals[-1]) for total in totals]
    return list(pairwise(boundaries))
