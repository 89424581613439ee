"""Rendering shared by the word-processor formats and HTML: the order of parts, notices, tables and list numbers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from string import ascii_lowercase
from typing import Any

from legalturk.documents.document import Document
from legalturk.text.normalization import format_table_row, join_paragraphs

PAGE_FIELD = "\ufdd0"  # a Unicode noncharacter that readers insert before the cached value of a page number field

_PAGE_LABEL = re.compile(
    rf"(?:\b(?:sayfa|page)[ :]{{0,3}})?{PAGE_FIELD}(?:\d+|[ivx]+\b)?(?: ?(?:/|of) ?{PAGE_FIELD}\d*)?", re.IGNORECASE
)
_SUPERSCRIPT_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_MAX_ICON_POINTS = 72
_MIN_TEXT_POINTS = 5

# A list number format is named by its first values, as in HTML and OpenDocument.
TURKISH_LOWER, TURKISH_UPPER = "a, b, c, ç", "A, B, C, Ç"
ORDINAL, ORDINAL_WORDS, CARDINAL_WORDS = "1st", "First", "One"

_ALPHABETS = {
    "a": ascii_lowercase,
    "A": ascii_lowercase.upper(),
    TURKISH_LOWER: "abcçdefgğhıijklmnoöprsştuüvyz",
    TURKISH_UPPER: "ABCÇDEFGĞHIİJKLMNOÖPRSŞTUÜVYZ",
}
_ROMAN_NUMERALS = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN_NUMERALS |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_DECIMAL_FORMATS = ("1", "01", "001", "0001", "00001")
_MAX_NONDECIMAL_NUMBER = 4000

NUMBER_FORMATS = {"", "i", "I", ORDINAL, ORDINAL_WORDS, CARDINAL_WORDS, *_DECIMAL_FORMATS, *_ALPHABETS}


class Notice(StrEnum):
    """Visible content that is missing from the output. Each value completes "FILE: ..."."""

    TRACKED_CHANGES = "has tracked changes, which were accepted"
    STRUCK_TEXT = "has struck-out text, which is left out"
    IMAGE = "has an image, whose text is not read"
    EMBEDDED_OBJECT = "holds an embedded document, chart or object, which is not read"
    COMMENTS = "has comments, which are left out"
    FORM_VALUES = "has form values that are not read"
    LIST_NUMBERS = "has automatic numbers in an unsupported format, which are missing or written as digits"
    SYMBOLS = "has characters of a symbol font, which are left out"
    NAVIGATION = "has a navigation menu, which is left out"
    HIDDEN_TEXT = "has more hidden than visible text, and the hidden text is left out"
    TRUNCATED = "is truncated: the end of the document is missing"


@dataclass(frozen=True)
class RunFormat:
    """The character formatting that affects the extracted text."""

    is_hidden: bool = False
    is_struck: bool = False
    is_superscript: bool = False


class DocumentBuilder:
    """Collects the paragraphs outside the body, and the notices, while a reader traverses one file.

    Attributes:
        headers: The paragraphs of page headers.
        notes: The paragraphs of footnotes and endnotes.
        footers: The paragraphs of page footers.
        notices: The kinds of visible content that were omitted.

    Example:
        >>> builder = DocumentBuilder()
        >>> builder.headers.append("T.C.")
        >>> builder.build_document(["Karar"]).text.split()
        ['T.C.', 'Karar']
    """

    def __init__(self) -> None:
        self.headers: list[str] = []
        self.notes: list[str] = []
        self.footers: list[str] = []
        self.notices: set[Notice] = set()

    def render_run(self, text: str, run_format: RunFormat) -> str:
        """Return the visible text of a run, and add a notice if it is struck out."""
        if run_format.is_hidden:
            return ""
        if run_format.is_struck and text.strip():
            self.notices.add(Notice.STRUCK_TEXT)
            return " " if text != text.strip() else ""  # struck-out spaces still separate the adjacent words
        return convert_to_superscript(text) if run_format.is_superscript else text

    def add_image(self, width: float | None, height: float | None) -> None:
        """Report an image unless it is an icon or a rule. `width` and `height` are in points, or None if unknown."""
        sizes = [size for size in (width, height) if size is not None]
        is_icon = len(sizes) == 2 and max(sizes) <= _MAX_ICON_POINTS
        if not is_icon and all(size >= _MIN_TEXT_POINTS for size in sizes):
            self.notices.add(Notice.IMAGE)

    def build_document(self, body: Iterable[str]) -> Document:
        """Concatenate the headers, `body`, the notes and the footers. Headers and footers are deduplicated."""
        body = [paragraph.replace(PAGE_FIELD, "") for paragraph in [*body, *self.notes]]
        headers, footers = _deduplicate_margins(self.headers), _deduplicate_margins(self.footers)
        text = join_paragraphs([*headers, *body, *(footer for footer in footers if footer not in headers)])
        return Document(text, tuple(notice.value for notice in Notice if notice in self.notices))


def render_row(cells: Sequence[Iterable[str]]) -> list[str]:
    """Render a table row as one paragraph, unless a cell has several: such tables are used for page layout."""
    cell_paragraphs = [list(filter(str.strip, cell)) for cell in cells]
    paragraphs = [paragraph for cell in cell_paragraphs for paragraph in cell]
    return (
        paragraphs
        if any(len(cell) > 1 for cell in cell_paragraphs)
        else [format_table_row(map("".join, cell_paragraphs))]
    )


def render_checkbox(is_checked: bool) -> str:
    return " ☒ " if is_checked else " ☐ "


def convert_to_superscript(text: str) -> str:
    """Use superscript characters, so that 5.000¹ does not become 5.0001."""
    return text.translate(_SUPERSCRIPT_DIGITS)


def parse_points(length: str | None) -> float | None:
    """Convert a CSS or OpenDocument length to points. A bare number is in pixels, and a relative length is None."""
    points_per_unit = {"": 0.75, "px": 0.75, "pt": 1, "in": 72, "cm": 72 / 2.54, "mm": 72 / 25.4}
    match = re.fullmatch(r"(\d+(?:\.\d+)?|\.\d+)(px|pt|in|cm|mm|)", (length or "").strip().lower())
    return float(match[1]) * points_per_unit[match[2]] if match else None


def parse_css_size(style: str) -> tuple[float | None, float | None]:
    """Return the width and height in points that the inline CSS `style` declares."""
    declarations = dict(re.findall(r"(?<![\w-])(width|height)\s*:([^;]*)", style.lower()))
    return parse_points(declarations.get("width")), parse_points(declarations.get("height"))


def _deduplicate_margins(paragraphs: Iterable[str]) -> dict[str, None]:
    """Return the distinct paragraphs of headers or footers, without page numbers."""
    collapsed = (" ".join(paragraph.split()) for paragraph in paragraphs)
    return dict.fromkeys(_PAGE_LABEL.sub("", text).strip(" |-–") if PAGE_FIELD in text else text for text in collapsed)


def format_number(number: int, number_format: str, language: str = "tr", repeats_letters: bool = True) -> str:
    """Write `number` in one of `NUMBER_FORMATS`, or in digits for any other `number_format`.

    Words are English if the tag `language` is, and otherwise Turkish. After "z" follow "aa, bb" with
    `repeats_letters`, and "aa, ab" without.
    """
    if not number_format:
        return ""
    if number_format in _DECIMAL_FORMATS:
        return str(number).zfill(len(number_format))
    if not 0 < number < _MAX_NONDECIMAL_NUMBER:
        return str(number)
    if alphabet := _ALPHABETS.get(number_format):
        cycle_count, index = divmod(number - 1, len(alphabet))
        if repeats_letters or not cycle_count:
            return alphabet[index] * (cycle_count + 1)
        return format_number(cycle_count, number_format, repeats_letters=False) + alphabet[index]
    if number_format in ("i", "I"):
        text = ""
        for numeral, value in _ROMAN_NUMERALS.items():
            count, number = divmod(number, value)
            text += numeral * count
        return text.upper() if number_format == "I" else text
    is_english = language.lower().startswith("en")
    if number_format == ORDINAL:
        return f"{number}{_spell_number(number, 'en', 'ordinal')[-2:] if is_english else '.'}"
    if number_format in (ORDINAL_WORDS, CARDINAL_WORDS):
        rules = "ordinal" if number_format == ORDINAL_WORDS else "cardinal"
        words = _spell_number(number, "en" if is_english else "tr", rules)
        return ("İ" if words[0] == "i" else words[0].upper()) + words[1:]
    return str(number)


def _spell_number(number: int, language: str, rules: str) -> str:
    return _load_engine(language).format_number(number, ruleset_names=[f"spellout-{rules}"]).text


@cache
def _load_engine(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)
