"""Layout analysis: reading order, running headers, footnotes and paragraphs, from the positions of lines."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from legalturk.documents.pdf.text_layer import TextLine
from legalturk.text.pages import deduplicate_running_lines, find_running_lines
from legalturk.text.paragraphs import is_continuation_line, is_wrapped, join_lines

Pages = Sequence[Sequence[TextLine]]
LinePair = tuple[TextLine, TextLine]

_NOTE_NUMBER = re.compile(r"\(?\d{1,3}\)? ")
_MARK = re.compile(r"\d{1,3}|\*+")
_FOOTNOTE_SIZE_RATIO = 0.95  # to the body font size, at most
_PARAGRAPH_SPACING_RATIO = 1.4  # to the median line spacing, at least
_MIN_SEPARATION = 2.5  # font sizes between the body and a header or a footnote that nothing else identifies
_MAX_LINE_DISTANCE = 3.0  # font sizes between the baselines of one group


def extract_paragraphs(pages: Pages) -> list[str]:
    """Return the first page's running headers, the body, the footnotes, and then the other distinct running lines."""
    character_counts = Counter[float]()  # by font size
    for line in (line for page in pages for line in page):
        character_counts[round(line.size, 1)] += len(line.text)
    body_size = max(character_counts, key=character_counts.__getitem__)

    pages, leading, trailing = _split_running_lines([_remove_detached_marks(page, body_size) for page in pages])
    bodies: list[list[TextLine]] = []
    notes: list[list[TextLine]] = []
    for page in map(_sort_lines, pages):
        if bodies and bodies[-1] and (line_count := _count_header_lines(page, bodies[-1][-1])):
            trailing += [line.text for line in page[:line_count]]
            page = page[line_count:]
        note_lines = _find_footnotes(page, body_size, is_continued=bool(notes and notes[-1]))
        bodies.append([line for line in page if line not in note_lines])
        notes.append([line for line in page if line in note_lines])
    return [
        *leading,
        *_join_page_lines(bodies),
        *_join_page_lines(notes),
        *join_lines(trailing, [math.inf] * len(trailing)),
    ]


def _remove_detached_marks(page: Sequence[TextLine], body_size: float) -> Sequence[TextLine]:
    """Remove the footnote marks that are drawn separately from their line, and set `is_footnote_start`."""
    note_numbers, references = set(), set()
    for mark in (line for line in page if line.size < 0.8 * body_size and _MARK.fullmatch(line.text)):
        for line in page:
            rise = mark.baseline - line.baseline
            is_raised = mark.size < 0.85 * line.size and 0.15 * line.size < rise < 0.8 * line.size
            if is_raised and abs(line.left - mark.right) < line.size:
                line.is_footnote_start = True
                note_numbers.add(mark)
            elif is_raised and line.left < mark.left < line.right + line.size:
                references.add(mark)
    if references and not any(line.is_footnote_start or _NOTE_NUMBER.match(line.text) for line in page):
        references.clear()  # without a note, a raised number is content
    marks = note_numbers | references
    return [line for line in page if line not in marks] if marks else page


def _split_running_lines(pages: Pages) -> tuple[list[list[TextLine]], list[str], list[str]]:
    """Return the pages without running lines, and the distinct ones to put before and after the text."""
    sorted_pages = [sorted(page, key=lambda line: -line.baseline) for page in pages]
    positions = find_running_lines(
        [[(line.baseline if line.is_in_margin else math.nan, line.text) for line in page] for page in sorted_pages]
    )
    leading, trailing = deduplicate_running_lines([[line.text for line in page] for page in sorted_pages], positions)
    running = {sorted_pages[page_index][line_index] for page_index, line_index in positions}
    return [[line for line in page if line not in running] for page in pages], leading, trailing


@dataclass(slots=True)
class _LineGroup:
    lines: list[TextLine]
    top: float
    bottom: float


def _sort_lines(lines: Sequence[TextLine]) -> list[TextLine]:
    """Convert the drawing order of `lines` to reading order.

    A group with no other group beside it, such as a masthead that is drawn after the body, is sorted by height.
    Columns and table cells are side by side, and keep their drawing order.
    """
    groups: list[_LineGroup] = []
    index = -1  # of the group that was inserted last
    for group in _group_lines(lines):
        if any(other.bottom < group.top and group.bottom < other.top for other in reversed(groups)):
            index += 1
        else:
            index = len(groups)
            while index and groups[index - 1].top <= group.bottom:
                index -= 1
        groups.insert(index, group)
    return [line for group in groups for line in group.lines]


def _group_lines(lines: Sequence[TextLine]) -> list[_LineGroup]:
    groups: list[_LineGroup] = []
    for line in lines:
        if groups and 0 <= groups[-1].bottom - line.baseline <= _MAX_LINE_DISTANCE * line.size:
            groups[-1].lines.append(line)
            groups[-1].bottom = line.baseline
        else:
            groups.append(_LineGroup([line], line.baseline + line.size, line.baseline))
    return groups


def _count_header_lines(page: Sequence[TextLine], previous_line: TextLine) -> int:
    """Count the lines of a nonrepeating header, below which a sentence from the previous page continues."""
    if not page or is_continuation_line(page[0].text) or previous_line.text[-1] in ".:;!?":
        return 0
    for line_count, (line, next_line) in enumerate(pairwise(page), 1):
        if not line.is_in_margin:
            break
        if is_continuation_line(next_line.text):
            return line_count if line.baseline - next_line.baseline > _MIN_SEPARATION * next_line.size else 0
    return 0


def _find_footnotes(page: Sequence[TextLine], body_size: float, is_continued: bool) -> set[TextLine]:
    """Return the small text below the body, if it has a note number or `is_continued` from the previous page.

    Footnotes in `body_size` must begin with a superscript number, after a gap, in the bottom margin.
    """
    body_bottom = min(
        (line.baseline for line in page if line.size >= _FOOTNOTE_SIZE_RATIO * body_size), default=-math.inf
    )
    small_lines = [line for line in page if line.baseline < body_bottom]
    if small_lines and (
        is_continued or any(line.is_footnote_start or _NOTE_NUMBER.match(line.text) for line in small_lines)
    ):
        return set(small_lines)
    for index, (previous_line, line) in enumerate(pairwise(page), 1):
        if line.is_footnote_start and previous_line.baseline - line.baseline > _MIN_SEPARATION * line.size:
            return set(page[index:]) if all(note_line.is_in_margin for note_line in page[index:]) else set()
    return set()


@dataclass(frozen=True)
class _TextColumn:
    left: float  # where continuation lines start
    right: float

    @classmethod
    def from_wrapped_pairs(cls, pairs: Sequence[LinePair]) -> "_TextColumn":
        return cls(median(next_line.left for _, next_line in pairs), median(line.right for line, _ in pairs))

    def is_aligned_with(self, line: TextLine) -> bool:
        """False for a line that is centered or belongs to another column."""
        return self.left - 20 < line.left < self.left + (self.right - self.left) / 4


def _join_page_lines(pages: Pages) -> list[str]:
    """Join lines into paragraphs. Margins and line spacing are estimated from the lines that break in mid-sentence."""
    pairs_by_page = [
        [(line, next_line) for line, next_line in pairwise(page) if is_wrapped(line.text, next_line.text)]
        for page in pages
    ]
    all_pairs = [pair for pairs in pairs_by_page for pair in pairs]
    if not all_pairs:
        return [line.text for page in pages for line in page]
    default_column = _TextColumn.from_wrapped_pairs(all_pairs)
    line_spacing = median(abs(line.baseline - next_line.baseline) for line, next_line in all_pairs)
    measured_lines = [
        measured_line
        for page, pairs in zip(pages, pairs_by_page, strict=True)
        for measured_line in _measure_remaining_widths(page, pairs, default_column, line_spacing)
    ]
    return join_lines([text for text, _ in measured_lines], [width for _, width in measured_lines])


def _measure_remaining_widths(
    page: Sequence[TextLine], wrapped_pairs: list[LinePair], default_column: _TextColumn, line_spacing: float
) -> Iterator[tuple[str, float]]:
    """Yield each line's text and remaining width in characters, and an empty line before an indent or a gap."""
    pair_columns = [(_TextColumn(next_line.left, line.right), (line, next_line)) for line, next_line in wrapped_pairs]
    columns: dict[int, _TextColumn] = {}  # by the left edge of a line, in bins of 10 points
    for previous_line, line in zip([None, *page], page, strict=False):
        if (bin_index := round(line.left / 10)) not in columns:
            aligned_pairs = [pair for pair_column, pair in pair_columns if pair_column.is_aligned_with(line)]
            columns[bin_index] = _TextColumn.from_wrapped_pairs(aligned_pairs) if aligned_pairs else default_column
        column = columns[bin_index]
        if previous_line is None or previous_line.baseline < line.baseline:  # a new page or column
            is_separated = line.left - column.left > line.size
        else:
            is_indented = line.left - previous_line.left > line.size and previous_line.text[-1] in ".:"
            has_gap = previous_line.baseline - line.baseline > _PARAGRAPH_SPACING_RATIO * line_spacing
            is_separated = is_indented or has_gap
        if is_separated or line.is_footnote_start:
            yield "", 0.0
        character_width = max((line.right - line.left) / len(line.text), 0.1)
        remaining_width = (column.right - line.right) / character_width - 3  # a tolerance for proportional fonts
        yield line.text, remaining_width if column.is_aligned_with(line) else math.inf
