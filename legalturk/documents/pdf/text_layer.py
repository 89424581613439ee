"""Lines of text with their position and font size, from PDFium's characters."""

import ctypes
import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

import pypdfium2 as pdfium
from pypdfium2 import raw

from legalturk.documents.builder import convert_to_superscript
from legalturk.documents.pdf.page_objects import Box, PageAnnotations, get_loose_char_box

_LINE = re.compile(r"[^\s\ufffe][^\r\n\ufffe]*\ufffe?")  # PDFium puts U+FFFE in place of a hyphen and its line end
_MARK = re.compile(r"[\d*](?:(?<=\d)\d*|\**)")
_MAX_MARK_DIGITS = 3
_UNIT = re.compile(r"(?:\b[kcdm]?m|metre)$")
_MARGIN_FRACTION = 0.22  # of the page height, at the top and at the bottom: the region of headers and footers
# In font sizes: the heights above the baseline at which a rule crosses lowercase letters, and how far it may extend
# beyond them. A table border or a chart's grid line extends further.
_STRIKE_BOTTOM, _STRIKE_TOP, _MAX_STRIKE_OVERHANG = 0.15, 0.55, 1.5


@dataclass(slots=True, eq=False)
class TextLine:
    text: str  # without footnote marks
    left: float
    right: float
    baseline: float
    size: float  # the font size
    is_in_margin: bool  # within `_MARGIN_FRACTION` of the top or the bottom
    is_footnote_start: bool = False  # the line began with a superscript number


class TextLayer:
    """The text of one page. Coordinates follow the text direction, so a rotated page needs no special handling."""

    def __init__(self, page: pdfium.PdfPage) -> None:
        self._text_page = page.get_textpage()
        self._handle = self._text_page.raw
        character_count = self._text_page.count_chars()
        self._text = self._text_page.get_text_range(errors="replace")
        if len(self._text) != character_count:  # `get_text_range` skips some glyphs, which shifts the indices
            codes = (raw.FPDFText_GetUnicode(self._handle, index) for index in range(character_count))
            self._text = "".join(
                chr(code) if 0 < code < 0xD800 or 0xE000 <= code <= 0x10FFFF else "\ufffd" for code in codes
            )
            self._text = re.sub("\x02", self._restore_hyphen, self._text)
        # If each character is a separate text object, PDFium misses narrow spaces.
        self._has_object_per_character = raw.FPDFPage_CountObjects(page) > character_count / 2
        self._box, self._matrix = raw.FS_RECTF(), raw.FS_MATRIX()
        self._box_pointer = ctypes.byref(self._box)
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._spans = [(line.start(), line.start() + len(line[0].rstrip())) for line in _LINE.finditer(self._text)]
        start, _ = max(self._spans, key=lambda span: span[1] - span[0], default=(0, 0))
        raw.FPDFText_GetMatrix(self._handle, start, self._matrix)
        angle = math.atan2(self._matrix.b, self._matrix.a)
        quarter_turns = 0 if math.isnan(angle) else round(angle / (math.pi / 2)) % 4
        self._cos, self._sin = [(1, 0), (0, 1), (-1, 0), (0, -1)][quarter_turns]
        self.is_upside_down = (90 * quarter_turns - page.get_rotation()) % 360 == 180
        self.box = self.convert_to_text_coordinates(Box(*page.get_bbox()))
        self._body_range = (
            self.box.bottom + _MARGIN_FRACTION * self.box.height,
            self.box.top - _MARGIN_FRACTION * self.box.height,
        )

    def convert_to_text_coordinates(self, box: Box) -> Box:
        return box.rotate(self._cos, self._sin)

    def extract_lines(self, annotations: PageAnnotations, rules: Sequence[Box]) -> tuple[list[TextLine], bool]:
        """Return the lines with their form values, and whether any struck-out text was removed from them."""
        lines = [self._measure_line(start, end) for start, end in self._spans]
        inline_values, separate_lines = self._assign_values(annotations.values, lines)
        strikeouts = list(map(self.convert_to_text_coordinates, annotations.strikeouts))
        rules = sorted(
            (rule for rule in map(self.convert_to_text_coordinates, rules) if rule.width > rule.height),
            key=_get_center_y,
        )
        rule_heights = list(map(_get_center_y, rules))

        output_lines, has_struck_text = separate_lines.get(None, []), False
        for line, (start, end) in zip(lines, self._spans, strict=True):
            edits = dict(self._edit_superscript_marks(line, start, end))  # replacements by character index
            if self._has_object_per_character:
                for index in self._find_missed_spaces(start, end, line.size):
                    edits[index] = edits.get(index, self._text[index]) + " "
            if rules or strikeouts:
                first = bisect_left(rule_heights, line.baseline + _STRIKE_BOTTOM * line.size)
                last = bisect_left(rule_heights, line.baseline + _STRIKE_TOP * line.size)
                for index in self._find_struck_characters(line, start, end, rules[first:last], strikeouts):
                    edits[index], has_struck_text = " " if self._text[index] == " " else "", True
            characters = [*self._text[start:end], ""] if edits or line in inline_values else None
            if characters:
                for index, replacement in edits.items():
                    characters[index - start] = replacement
                for box, value in sorted(inline_values.get(line, []), reverse=True):
                    offset = self._find_insertion_index(box, start, end) - start
                    characters[offset] = f" {value} {characters[offset]}"
                    line.left, line.right = min(line.left, box.left), max(line.right, box.left)
            line.text = " ".join(("".join(characters) if characters else line.text).replace("\ufffe", "-").split())
            if line.text:
                output_lines.append(line)
            output_lines += separate_lines.get(line, [])
        return output_lines, has_struck_text

    def _restore_hyphen(self, match: re.Match[str]) -> str:
        """Code 2 is a line-end hyphen, or a glyph of a broken font."""
        return "\ufffe" if raw.FPDFText_IsHyphen(self._handle, match.start()) == 1 else match[0]

    def _measure_line(self, start: int, end: int) -> TextLine:
        middle = (start + end) // 2
        while middle > start and not self._text[middle].isalpha():
            middle -= 1
        left, right, baseline = self._get_extent(start)[0], self._get_extent(end - 1)[1], self._get_baseline(middle)
        return TextLine(
            self._text[start:end], left, right, baseline, self._get_size(middle), self._is_in_margin(baseline)
        )

    def _is_in_margin(self, baseline: float) -> bool:
        return not self._body_range[0] < baseline < self._body_range[1]

    def _assign_values(
        self, values: Sequence[tuple[Box, str]], lines: Sequence[TextLine]
    ) -> tuple[dict[TextLine, list[tuple[Box, str]]], dict[TextLine | None, list[TextLine]]]:
        """Return the values beside each line, and the values that follow each line (or None) as separate lines."""
        inline_values, separate_lines = defaultdict(list), defaultdict[TextLine | None, list[TextLine]](list)
        boxes = ((self.convert_to_text_coordinates(box), value) for box, value in values)
        for box, value in sorted(boxes, key=lambda item: (-item[0].top, item[0].left)):
            adjacent_lines = [line for line in lines if box.bottom <= line.baseline + 0.3 * line.size <= box.top]
            lines_above = [line for line in lines if line.baseline + 0.3 * line.size > box.top]
            distances = {
                line: max(line.left - box.right, box.left - line.right, 0) + abs(line.baseline + line.size - box.top)
                for line in adjacent_lines or lines_above
            }
            nearest = min(distances, key=distances.__getitem__, default=None)
            if nearest and adjacent_lines:
                inline_values[nearest].append((box, value))
            else:
                size = nearest.size if nearest else 10.0
                separate_lines[nearest].append(TextLine(value, box.left, box.right, box.top - size, size, False))
        return inline_values, separate_lines

    def _find_insertion_index(self, box: Box, start: int, end: int) -> int:
        """Return the index of the first character of the line that is right of the left edge of `box`."""
        indices = (index for index in range(start, end) if self._text[index] != " ")
        return next((index for index in indices if sum(self._get_extent(index)) / 2 > box.left), end)

    def _edit_superscript_marks(self, line: TextLine, start: int, end: int) -> Iterator[tuple[int, str]]:
        """Delete footnote marks. Other superscript digits, as in "14³⁰", become superscript characters."""
        text = self._text
        for run in _MARK.finditer(text, start, end):
            first = last = run.end()
            while first > run.start() and self._is_superscript(first - 1, line):
                first -= 1
            mark = text[first:last]
            prefix = text[max(first - 6, start) : first]
            # Adjacent marks form one long run, but they are attached to a word.
            if not mark or _UNIT.search(prefix) or (len(mark) > _MAX_MARK_DIGITS and not prefix[-1:].strip()):
                continue
            if text.startswith(("/", "⁄"), last):  # a numerator
                yield first, f" {text[first]}"
            elif first > run.start() and not re.search(rf"\n{re.escape(mark)}(?!\d)", text):  # no note has its number
                yield from enumerate(convert_to_superscript(mark), first)
            else:
                line.is_footnote_start |= first == start
                yield from ((index, "") for index in range(first, last))

    def _is_superscript(self, index: int, line: TextLine) -> bool:
        return self._get_baseline(index) > line.baseline + 0.15 * line.size and self._get_size(index) < 0.85 * line.size

    def _find_struck_characters(
        self, line: TextLine, start: int, end: int, rules: Sequence[Box], strikeouts: Sequence[Box]
    ) -> Iterator[int]:
        if line.size <= 0:
            return
        height = line.baseline + 0.3 * line.size
        strikeouts = [box for box in strikeouts if box.bottom <= height <= box.top]
        overhang = _MAX_STRIKE_OVERHANG * line.size
        rules = [rule for rule in rules if rule.left > line.left - overhang and rule.right < line.right + overhang]
        if not (rules or strikeouts):
            return
        centers = {index: sum(self._get_extent(index)) / 2 for index in range(start, end)}
        for box in strikeouts:
            yield from (index for index, center in centers.items() if box.left <= center <= box.right)
        for rule in rules:
            crossed = [
                index
                for index, center in centers.items()
                if rule.left <= center <= rule.right
                and self._text[index] != " "
                and _STRIKE_BOTTOM <= (_get_center_y(rule) - self._get_baseline(index)) / line.size <= _STRIKE_TOP
            ]
            has_word = any(self._text[index].isalnum() for index in crossed)
            if has_word and max(centers[crossed[0]] - rule.left, rule.right - centers[crossed[-1]]) < overhang:
                yield from crossed

    def _find_missed_spaces(self, start: int, end: int, size: float) -> list[int]:
        """Return the indices of the characters that a space should follow."""
        gaps, previous_right = {}, None
        for index, character in enumerate(self._text[start:end], start):
            if character == " ":
                previous_right = None
                continue
            left, right = self._get_extent(index)
            if previous_right is not None:
                gaps[index - 1] = left - previous_right
            previous_right = right
        threshold = max(median(gaps.values()) if gaps else 0.0, 0) + 0.11 * size
        return [index for index, gap in gaps.items() if gap > threshold]

    def _get_extent(self, index: int) -> tuple[float, float]:
        box = self._box
        get_loose_char_box(self._handle, index, self._box_pointer)
        if self._cos == 1:
            return box.left, box.right
        low, high = (box.left, box.right) if self._cos else (box.bottom, box.top)
        return (low, high) if self._cos + self._sin > 0 else (-high, -low)

    def _get_baseline(self, index: int) -> float:
        raw.FPDFText_GetCharOrigin(self._handle, index, self._x, self._y)
        return self._y.value * self._cos - self._x.value * self._sin

    def _get_size(self, index: int) -> float:
        raw.FPDFText_GetMatrix(self._handle, index, self._matrix)
        return abs(raw.FPDFText_GetFontSize(self._handle, index)) * math.hypot(self._matrix.c, self._matrix.d)


def _get_center_y(rule: Box) -> float:
    return (rule.bottom + rule.top) / 2
