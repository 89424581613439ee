"""Running headers, page numbers and footnotes, which interrupt the sentences of paginated text.

A number attached to a word is a footnote mark only if a footnote with the same number follows.
"""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from legalturk.text.languages import LOWERCASE

PAGE_LABEL = re.compile(
    r"(?:sayfa|page) ?:? ?\d{1,4}(?: ?(?:/|of) ?\d{1,4})?|[-–—] ?\d{1,4} ?[-–—]|\d{1,4} ?\| ?(?:s ?a ?y ?f ?a|page)",
    re.IGNORECASE,
)
PAGE_LENGTH_RANGE = range(600, 12_000)
_PAGE_NUMBER = re.compile(r"(\d{1,4})(?: ?/ ?\d{1,3})?|(?=[ivxl])(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3})", re.IGNORECASE)
# A number in a running line that is a page number: in a label, in "2/5", or at either end of the line.
_EMBEDDED_PAGE_NUMBER = re.compile(
    rf"{PAGE_LABEL.pattern}|(?<!\S)\d{{1,3}} ?/ ?\d{{1,3}}(?!\S)|^\d+ |(?<!:)(?<!no)(?<!no\.) \d+$", re.IGNORECASE
)
_TOKEN = re.compile(r"\d{1,5}|[^\W\d]+")
_NUMBERED_HEADING = re.compile(
    r"(?:\w+ )?(?:madde|article) \d|(?:ek|tablo|şekil|cetvel|annex|table|figure)[ :-]*\d", re.IGNORECASE
)
_PAGE_OF_TOTAL = re.compile(r"\n[ ]*(?:Sayfa )?(\d{1,4}) ?/ ?(\d{1,4})[ ]*(?=\n)")
_MAX_DEPTH = 10  # lines from the top or the bottom; the header that UYAP prints has seven
_INITIAL_DEPTH = 3  # enough for most documents, and faster
_NEIGHBOR_PAGE_COUNT = 4  # on either side: headers alternate, and change between chapters
_MAX_COUNTERS = 16  # numbers of one line that are tried as its page number
_MAX_HEIGHT_DIFFERENCE = 12.0  # points

_MAX_NOTES = 30  # per page
_MAX_NOTE_DISTANCE = 6000  # characters from a mark to its note
# A number before one of these is a date, an amount, a duration or an ordinal.
_QUANTITY_WORD = r"""(?i:ocak|şubat|mart|nisan|mayıs|haziran|temmuz|ağustos|eylül|ekim|kasım|aralık
    |tl|usd|eur|euro|avro|lira|kuruş|bin|milyon|adet|saat|gün|hafta|ay|yıl|sene|hukuk|ceza|daire|asliye|sulh|ağır)\b"""
_NOTE = re.compile(
    rf"""(\d{{1,3}})[ ]+(?!{_QUANTITY_WORD})(?:[“"(]?(?!{LOWERCASE})[^\W\d]|\d+[./]\d|\d+[ ]sayılı[ ]|https?:|www\.)""",
    re.VERBOSE,
)
_NOTE_AFTER_LINE_END = re.compile(rf"\n[ ]*{_NOTE.pattern}", re.VERBOSE)
_BEFORE_QUANTITY = re.compile(rf"[ ]+{_QUANTITY_WORD}", re.VERBOSE)
_NUMBERED_NOUN = re.compile(r"\b(?i:madde|maddesi|fıkra|bent|parsel|ada|pafta|daire|kat|no|numara|sayı|sayfa|ek)[.,]?$")
_ATTACHED_NUMBER = re.compile(
    r"\d(?:(?<=[^\W\d]{2}\d)|(?<=[^\W\d]{2}[.,]\d)|(?<=[”)]\d)|(?<=[”)][.,]\d))\d{0,2}+(?![./,]?\d|[^\W\d]|[-/])"
)
# In square brackets after a space, it is a placeholder in a draft, and at the start of a line it is a paragraph number.
_BRACKETED_MARK = re.compile(r"\[(?<![ %(₺$€]\[)(?:(?<=[^\n]\[)\d{1,3}\]|\d{1,3}\](?! *[\w(“\"]))")
# Only at the end of a paragraph: before more text, it is a paragraph number.
_PARENTHESIZED_MARK = re.compile(rf"\((?<={LOWERCASE}[.,;]\()\d\d?\)(?= *(?:\n *\n|$))")
_SUPERSCRIPT = re.compile(rf"(?:(?<={LOWERCASE}{{3}})(?<!metre)|(?<={LOWERCASE}[.,;:”]))[⁰¹²³⁴-⁹]+")

LinePosition = tuple[int, int]  # (page index, line index)


def join_pages(text: str) -> str:
    """Concatenate the pages of plain `text`. Running lines are deduplicated, and footnotes move to the end."""
    if len(page_texts := _split_pages(text)) == 1:
        return _remove_attached_marks(text)
    pages = [[line.strip() for line in page.split("\n")] for page in page_texts]
    nonempty_pages = [list(filter(None, page)) for page in pages]
    running_positions = find_running_lines([[(0, line) for line in page] for page in nonempty_pages])
    leading, trailing = deduplicate_running_lines(nonempty_pages, running_positions)
    body, notes = [], []
    for page_index, page in enumerate(pages):
        nonempty_indices = (index for index, line in enumerate(page) if line)
        body_indices = [
            index
            for line_index, index in enumerate(nonempty_indices)
            if (page_index, line_index) not in running_positions
        ]
        lines, footnotes = _split_footnotes(page[body_indices[0] : body_indices[-1] + 1] if body_indices else [])
        body += lines
        notes += footnotes
    return "\n\n".join([*leading, "\n".join(body + notes), *trailing])


def _split_pages(text: str) -> list[str]:
    """Split text that was extracted from a PDF at its form feeds, or else at page labels such as "2/5"."""
    labels = [] if "\f" in text else list(_PAGE_OF_TOTAL.finditer(text))
    page_counts = {
        first[2]
        for first, second in pairwise(labels)
        if (int(first[1]) + 1, first[2]) == (int(second[1]), second[2])
        and second.start() - first.end() in PAGE_LENGTH_RANGE  # excludes fractions such as inheritance shares
    }
    if page_counts:
        text = _PAGE_OF_TOTAL.sub(lambda label: "\f" if label[2] in page_counts else label[0], text)
    return text.split("\f")


def find_running_lines(pages: Sequence[Sequence[tuple[float, str]]]) -> set[LinePosition]:
    """Find the running headers, running footers and page numbers.

    Args:
        pages: For each page, the (height, text) of its lines from top to bottom. A height of NaN marks a body line.

    Returns:
        The (page index, line index) of each running line.
    """
    positions = _search_page_edges(pages, _INITIAL_DEPTH)
    counts_by_page = Counter(page_index for page_index, _ in positions)
    if max(counts_by_page.values(), default=0) >= _INITIAL_DEPTH:
        positions = _search_page_edges(pages, _MAX_DEPTH)
    # If most of the text repeats, the pages are copies of one form letter, and the repeated lines are its body.
    repeated = [position for position, is_page_number in positions.items() if not is_page_number]
    repeated_length = sum(len(pages[page_index][line_index][1]) for page_index, line_index in repeated)
    total_length = sum(len(text) for lines in pages for _, text in lines)
    return set(positions).difference(repeated if repeated_length > total_length / 2 else ())


def _search_page_edges(pages: Sequence[Sequence[tuple[float, str]]], depth: int) -> dict[LinePosition, bool]:
    """Search `depth` lines from each edge. Map each running line to whether it matches a page number pattern."""
    edges = [(page_index, edge) for page_index, page in enumerate(pages) for edge in _get_edges(len(page), depth)]
    heights_by_key: dict[tuple[int, object], dict[int, float]] = defaultdict(dict)  # then by page index
    for page_index, edge in edges:
        for height, text in (pages[page_index][line_index] for line_index in edge):
            if math.isnan(height):
                break
            for key in _compute_keys(text, page_index):
                heights_by_key[edge.step, key][page_index] = height

    def is_repeated(page_index: int, direction: int, height: float, text: str) -> bool:
        neighbors = range(page_index - _NEIGHBOR_PAGE_COUNT, page_index + _NEIGHBOR_PAGE_COUNT + 1)
        occurrences = (heights_by_key[direction, key] for key in _compute_keys(text, page_index))
        counts = (
            sum(index in heights and abs(heights[index] - height) < _MAX_HEIGHT_DIFFERENCE for index in neighbors)
            for heights in occurrences
        )
        return max(counts, default=0) >= (3 if len(pages) > 5 else 2)

    positions = {}
    for page_index, edge in edges:
        for line_index in edge:
            height, text = pages[page_index][line_index]
            if math.isnan(height):
                break
            number = _PAGE_NUMBER.fullmatch(text) if line_index == edge.start else None
            if PAGE_LABEL.fullmatch(text) or (number and int(number[1] or 0) <= page_index + 1):
                positions[page_index, line_index] = True
            elif is_repeated(page_index, edge.step, height, text):
                positions.setdefault((page_index, line_index), False)
            else:
                break
    return positions


def deduplicate_running_lines(
    pages: Sequence[Sequence[str]], running_positions: set[LinePosition]
) -> tuple[list[str], list[str]]:
    """Select the distinct running lines that are not page numbers and do not also occur in the body.

    Args:
        pages: The lines of each page, top to bottom.
        running_positions: The result of `find_running_lines` for `pages`.

    Returns:
        The headers of the first page, and the other running lines.
    """
    body = {
        text
        for page_index, page in enumerate(pages)
        for line_index, text in enumerate(page)
        if (page_index, line_index) not in running_positions
    }
    occurrences = {(page_index, pages[page_index][line_index]) for page_index, line_index in running_positions}
    leading: list[str] = []
    trailing: list[str] = []
    seen: set[object] = set()
    for page_index, line_index in sorted(running_positions):
        text = pages[page_index][line_index]
        if (PAGE_LABEL.fullmatch(text) or _PAGE_NUMBER.fullmatch(text)) and (page_index + 1, text) not in occurrences:
            continue
        keys = list(_compute_keys(text, page_index))
        if not _EMBEDDED_PAGE_NUMBER.search(text):  # the number that changes may be content, as in "Dosya No: 12"
            del keys[1:]
        if text not in body and seen.isdisjoint(keys):
            seen.update(keys)
            is_first_header = page_index == 0 and all((0, index) in running_positions for index in range(line_index))
            (leading if is_first_header else trailing).append(text)
    return leading, trailing


def _get_edges(line_count: int, depth: int) -> tuple[range, range]:
    """Return the indices of the first and of the last `depth` lines, each ordered from the page edge inward."""
    return range(min(depth, line_count)), range(line_count - 1, max(line_count - 1 - depth, -1), -1)


def _compute_keys(text: str, page_index: int) -> Iterator[object]:
    """Yield the page-invariant keys of a line: its tokens, then each number relative to `page_index` with the rest.

    The tokens are sorted, because odd and even pages mirror their headers.
    """
    if _NUMBERED_HEADING.match(text) or (text[0].islower() and text.endswith(".")):  # body text that happens to repeat
        return
    tokens = sorted(_TOKEN.findall(text))
    yield " ".join(tokens) or text
    for index, token in enumerate(tokens[:_MAX_COUNTERS]):  # digits sort before letters
        if token.isdecimal():
            yield int(token) - page_index, " ".join(tokens[:index] + tokens[index + 1 :])


def remove_footnote_marks(text: str) -> str:
    """Remove the marks whose typography identifies them: "word[1]", "word.(1)" and "word¹"."""
    text = _PARENTHESIZED_MARK.sub("", _BRACKETED_MARK.sub("", text))
    return _SUPERSCRIPT.sub("", text) if any(digit in text for digit in "¹²³⁴⁵⁶⁷⁸⁹") else text


def _remove_attached_marks(text: str) -> str:
    """Remove the "1" of "word1" if a note with that number follows within a page. Each note removes one mark."""
    note_offsets = defaultdict[str, list[int]](list)
    for note in _NOTE_AFTER_LINE_END.finditer(text):
        note_offsets[note[1]].append(note.start())

    def replace_number(number: re.Match[str]) -> str:
        offsets = note_offsets.get(number[0], [])
        index = bisect_left(offsets, number.end())
        if index == len(offsets) or offsets[index] - number.end() > _MAX_NOTE_DISTANCE or not _is_mark(number):
            return number[0]
        del offsets[index]
        return ""

    return _ATTACHED_NUMBER.sub(replace_number, text) if note_offsets else text


def _split_footnotes(page: list[str]) -> tuple[list[str], list[str]]:
    """Return the body and the notes of a page. The notes begin at a line whose number is a mark further up."""
    numbers = {index: note[1] for index, line in enumerate(page) if (note := _NOTE.match(line))}
    if not numbers:
        return page, []
    text = "\n".join(page)
    mark_offsets = {mark[0]: mark.start() for mark in list(_ATTACHED_NUMBER.finditer(text))[::-1] if _is_mark(mark)}
    for first_index, number in list(numbers.items())[-_MAX_NOTES:]:
        if number in mark_offsets and text.count("\n", 0, mark_offsets[number]) < first_index:
            lines = _remove_attached_marks(text).split("\n")
            notes = []
            for index, line in enumerate(lines[first_index:], first_index):
                notes += ["", line] if index in numbers else [line]
            return "\n".join(lines[:first_index]).rstrip().split("\n"), notes
    return page, []


def _is_mark(number: re.Match[str]) -> bool:
    text, start = number.string, number.start()
    return not (_BEFORE_QUANTITY.match(text, number.end()) or _NUMBERED_NOUN.search(text, max(start - 9, 0), start))
