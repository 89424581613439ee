"""Words, sentences, paragraphs and clauses as character offsets into unmodified text."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from legalturk.text.languages import LOWERCASE, UPPERCASE, Language
from legalturk.text.normalization import normalize_text
from legalturk.text.paragraphs import (
    ITEM_LABEL,
    detect_paragraph_starts,
    estimate_remaining_widths,
    remove_double_spacing,
)
from legalturk.text.sentences import split_sentences

Span = tuple[int, int]  # start and exclusive end

# The units of text on which a classifier is trained and predicts.
SENTENCE, CLAUSE, DOCUMENT = UNITS = ("sentence", "clause", "document")

_WORD_INTERNAL = "\u0300-\u036f\xad\u200b-\u200d\u2060"  # combining marks and invisible characters
# "O'Brien", "O'BRIEN" and an opening quotation mark do not match.
_SUFFIX = rf"""['’](?<=[^\s(\["“]['’])(?:{LOWERCASE}|(?<=\S\S['’]){UPPERCASE}(?!{LOWERCASE}))[\w{_WORD_INTERNAL}]*"""
_WORD = re.compile(rf"(?:\w[\w{_WORD_INTERNAL}]*|[^\s\ufeff{_WORD_INTERNAL}])(?:{_SUFFIX})?")
_FINAL_SUFFIX = re.compile(rf"{_SUFFIX}$")

_LINE = re.compile(r"(?:^|(?<=[\n\f\u2028\u2029])|(?<=\r)(?!\n))[^\r\n\f\u2028\u2029]*")
# More permissive than `ITEM_LABEL`, since it alone determines the clause boundaries of a contract.
_ARTICLE_PREFIX = r"(?i:(?:ek|geçici|mükerrer)\s+)*"
_ARTICLE = re.compile(
    rf"""{_ARTICLE_PREFIX}(?i:madde|article|section|clause)[\s:.–-]*(?:\d+(?:\.\d+)*(?:/\w)?|[IVXL]+\b)
        (?=\s*(?:[-–—:()]|\.(?!\d)|$|{UPPERCASE}))
      | \d+\s*\.\s*(?:MADDE|Madde)\b""",
    re.VERBOSE,
)
_SECTION = re.compile(rf"(\d\d?)\s*([.)-])\s*({UPPERCASE}.?)")
_DIVISION = re.compile(r"\b(?:BÖLÜM|KISIM|AYIRIM|KİTAP|CHAPTER|PART)\b", re.IGNORECASE)
_MAX_HEADING_LENGTH = 120
_MIN_SECTION_COUNT = 3
_MAX_SECTION_INCREMENT = 2  # a section may have been repealed
_UNIT_SAMPLE_SIZE = 2000
_MIN_DOCUMENT_LENGTH = 1000


def find_word_spans(text: str) -> np.ndarray:
    """Return the start and end of each word, as an int32 array of shape (word count, 2).

    A word is a run of letters and digits, or one other character. A suffix after an apostrophe belongs to its word,
    so "Ankara'da" gets one tag.
    """
    return np.fromiter(chain.from_iterable(map(re.Match.span, _WORD.finditer(text))), np.int32).reshape(-1, 2)


def find_stem_end(text: str, start: int, end: int) -> int:
    """Return `end`, or the offset of the final suffix of `text[start:end]`, such as "'da" in "Ankara'da"."""
    suffix = _FINAL_SUFFIX.search(text, start + 1, end)
    return suffix.start() if suffix else end


def is_inside_word(text: str, offset: int) -> bool:
    """Return whether the characters on both sides of `offset` are alphanumeric."""
    return 0 < offset < len(text) and text[offset - 1 : offset + 1].isalnum()


def find_sentence_spans(text: str, language: Language) -> list[Span]:
    """Return the span of each sentence. The spans cover every non-whitespace character of `text`."""
    spans = []
    for start, end in find_paragraph_spans(text):
        # `split_sentences` needs collapsed whitespace, so offsets are recovered by counting the other characters.
        offsets, position = [offset for offset in range(start, end) if not text[offset].isspace()], 0
        for sentence in split_sentences(" ".join(text[start:end].split()), language):
            character_count = len(sentence) - sentence.count(" ")
            spans.append((offsets[position], offsets[position + character_count - 1] + 1))
            position += character_count
    return spans


def find_document_spans(text: str) -> list[Span]:
    """Return the span of `text` without its surrounding whitespace, or no span if it is blank."""
    return [(len(text) - len(text.lstrip()), len(text.rstrip()))] if text.strip() else []


def find_paragraph_spans(text: str) -> list[Span]:
    """Return the span of each paragraph, which may include wrapped lines."""
    matches = list(_LINE.finditer(text))
    lines = [" ".join(normalize_text(match[0]).split()) or match[0].strip() for match in matches]
    line_spans = [
        (match.end() - len(match[0].lstrip()), match.start() + len(match[0].rstrip()))
        for match, line in zip(matches, lines, strict=True)
        if line
    ]
    lines = remove_double_spacing(lines)
    is_start = detect_paragraph_starts(lines, estimate_remaining_widths(lines, detached_punctuation_count=0))
    line_pairs = pairwise([".", *filter(None, lines)])
    is_article = (_ARTICLE.match(line) and previous_line[-1] in ".:" for previous_line, line in line_pairs)
    start_indices = [index for index, flags in enumerate(zip(is_start, is_article, strict=True)) if any(flags)]
    return _merge_spans(line_spans, start_indices)


def find_clause_spans(text: str) -> list[Span]:
    """Return the span of the preamble and of each article with its heading.

    A text without articles is split into its numbered sections, or else into its paragraphs.
    """
    spans = find_paragraph_spans(text)
    paragraphs = [unicodedata.normalize("NFC", text[start:end]) for start, end in spans]
    article_indices = [index for index, paragraph in enumerate(paragraphs) if _ARTICLE.match(paragraph)]
    section_indices = _find_section_indices(paragraphs)
    # In a text with sections, a few paragraphs may start with a reference to an article.
    are_references = (
        len(article_indices) < _MIN_SECTION_COUNT and section_indices and section_indices[:1] < article_indices[:1]
    )
    indices = section_indices if are_references or not article_indices else article_indices
    if not indices:
        return spans
    # A document puts its headings either above the clause numbers or on the same line.
    heading_count = sum(_is_heading(paragraphs[index - 1]) for index in indices if index)
    has_headings_above = heading_count > sum(_has_inline_title(paragraphs[index]) for index in indices)
    start_indices = {
        _find_clause_start(paragraphs, previous_index + 1, index, has_headings_above)
        for previous_index, index in pairwise([-1, *indices])
    }
    return _merge_spans(spans, sorted({0, *start_indices}))


def infer_unit(texts: Sequence[str], language: Language) -> str:
    """Return the element of `UNITS` that describes most of the examples `texts`."""
    sample = texts[:: len(texts) // _UNIT_SAMPLE_SIZE + 1]
    if sum(len(find_sentence_spans(text, language)) == 1 for text in sample) >= 2 / 3 * len(sample):
        return SENTENCE
    document_count = sum(len(text) > _MIN_DOCUMENT_LENGTH and len(find_clause_spans(text)) > 1 for text in sample)
    return DOCUMENT if document_count > len(sample) / 2 else CLAUSE


def _merge_spans(spans: Sequence[Span], start_indices: Sequence[int]) -> list[Span]:
    """Merge the consecutive `spans` from each of `start_indices` up to the next."""
    return [(spans[start][0], spans[stop - 1][1]) for start, stop in pairwise([*start_indices, len(spans)])]


def _find_clause_start(paragraphs: Sequence[str], min_index: int, clause_index: int, has_heading_above: bool) -> int:
    """Extend the clause at `clause_index` backward over its heading and the heading of a chapter that it opens."""
    start_index = clause_index
    for index in reversed(range(max(min_index, clause_index - 4), clause_index)):
        if not _is_heading(paragraphs[index]):
            break
        if _DIVISION.search(paragraphs[index]) or (has_heading_above and index == clause_index - 1):
            start_index = index
    return start_index


def _find_section_indices(paragraphs: Sequence[str]) -> list[int]:
    """Return the indices of the items of the outermost numbered list, which may skip a number or restart at 1."""
    matches = [(index, match) for index, paragraph in enumerate(paragraphs) if (match := _SECTION.match(paragraph))]
    styles = [(match[2], match[3].isupper(), _has_inline_title(paragraphs[index])) for index, match in matches]
    section_indices: list[int] = []
    section_number = nested_number = 0
    for (index, match), style in zip(matches, styles, strict=True):
        number, has_outer_style = int(match[1]), style == styles[0]
        if not has_outer_style and number in (1, nested_number + 1):
            nested_number = number
        elif 0 < number - section_number <= _MAX_SECTION_INCREMENT or (number == 1 and has_outer_style):
            section_indices.append(index)
            section_number, nested_number = number, 0
    return section_indices if len(section_indices) >= _MIN_SECTION_COUNT else []


def _has_inline_title(paragraph: str) -> bool:
    label = _ARTICLE.match(paragraph) or ITEM_LABEL.match(paragraph)
    title = paragraph[label.end() if label else 0 :].strip(" -–—:.")
    return _is_heading(title) and paragraph[-1] != "."


def _is_heading(paragraph: str) -> bool:
    """A heading is short and unpunctuated, and is neither a list item nor a field such as "Aylık kira: 10.000 TL"."""
    is_item = paragraph[:1].islower() or not paragraph[:1].isalnum() or ":" in paragraph[:-1]
    return len(paragraph) <= _MAX_HEADING_LENGTH and not is_item and paragraph[-1] not in ".,;!?"
