"""The PDF reader, based on PDFium. Every page with missing or garbled text is reported."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import pypdfium2 as pdfium

from legalturk.documents.document import ENCRYPTED_MESSAGE, Document, UnreadableError, format_error
from legalturk.documents.pdf.layout import extract_paragraphs
from legalturk.documents.pdf.page_objects import AnnotationReader, Box, PageGraphics, read_graphics
from legalturk.documents.pdf.text_layer import TextLayer, TextLine
from legalturk.text.languages import LOWERCASE
from legalturk.text.normalization import compute_symbol_ratio, compute_unreadable_ratio, join_paragraphs, normalize_text

MAX_PAGES = 10_000

_ENCRYPTION_ERROR_CODES = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)

_STAMP_MARGIN_FRACTION = 0.12  # of the page height; even a scan has electronic signature stamps there
_MIN_BODY_CHARACTERS = 200
_MIN_OUTLINE_PATHS = 30  # on a page without text, this many paths suggest text converted to outlines
_MIN_OUTLINE_SEGMENTS = 1000  # about one line of text
_MIN_IMAGE_AREA = 0.05  # of the page, for all its images; less is a logo, a signature or a QR code
_MIN_IMAGE_WIDTH = 0.3  # of the page; an image this wide is reported whatever its area
_MIN_IMAGE_HEIGHT = 8.0  # points; less is a decorative rule
_MIN_TEXT_COVERAGE = 0.1  # of an image that is a background, or a scan with recognized text

_DOT_LEADER = re.compile(r"[_.]{4,}")
_UNMAPPED_LETTER = re.compile(rf"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd](?<={LOWERCASE}.){LOWERCASE}")
_LOWERCASE_WORD = re.compile(f"{LOWERCASE}{{2,}}")
# The lower of each letter's frequencies in Turkish and English prose.
_LETTER_FREQUENCIES = {"a": 0.08, "e": 0.085, "i": 0.075, "n": 0.065, "r": 0.06, "l": 0.035}
_DOTLESS_I_FREQUENCY = 0.025  # half of its usual frequency, since vowel harmony makes it vary more
_MIN_EXPECTED_COUNT = 10
_MAX_OBSERVED_RATIO = 1 / 15  # of the expected count; a heading in another font may still have the letter


@dataclass(frozen=True)
class _PageText:
    lines: list[TextLine]
    errors: tuple[str, ...] = ()
    is_unreadable: bool = False


_CORRUPT_PAGE = _PageText([], ("damage",), is_unreadable=True)


def read_document(content: bytes) -> Document:
    try:
        document = pdfium.PdfDocument(content)
    except pdfium.PdfiumError as error:
        is_encrypted = error.err_code in _ENCRYPTION_ERROR_CODES
        raise UnreadableError(ENCRYPTED_MESSAGE if is_encrypted else format_error(error)) from error
    with document, ExitStack() as resources:
        if len(document) > MAX_PAGES:
            raise UnreadableError(f"has more than the limit of {MAX_PAGES:,} pages")
        annotation_reader = AnnotationReader(document, resources)
        pages = [_read_page(document, index, annotation_reader) for index in range(len(document))]
        is_dynamic_form = document.get_formtype() == pdfium.raw.FORMTYPE_XFA_FULL
    has_text = any(page.lines and not page.is_unreadable for page in pages)
    text = join_paragraphs(extract_paragraphs([page.lines for page in pages])) if has_text else ""
    form_errors = ("is a dynamic XFA form, whose fields are not read",) if is_dynamic_form else ()
    return Document(text, form_errors + _summarize_errors(pages))


def _summarize_errors(pages: Sequence[_PageText]) -> tuple[str, ...]:
    page_numbers_by_error = defaultdict(list)
    for page_number, page in enumerate(pages, 1):
        for message in page.errors:
            page_numbers_by_error[message].append(page_number)
    return tuple(
        f"{message} on {len(page_numbers)} of {len(pages)} pages ({_format_ranges(page_numbers)})"
        for message, page_numbers in page_numbers_by_error.items()
    )


def _format_ranges(numbers: list[int]) -> str:
    """Format [1, 2, 3, 7] as "1-3, 7"."""
    number_set = set(numbers)
    starts, ends = ([number for number in numbers if number + step not in number_set] for step in (-1, 1))
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))


def _read_page(document: pdfium.PdfDocument, index: int, annotation_reader: AnnotationReader) -> _PageText:
    try:
        page = document[index]
        layer = TextLayer(page)
        if layer.is_upside_down:  # PDFium would order each line's text objects from right to left
            page.set_rotation((page.get_rotation() + 180) % 360)
            layer = TextLayer(page)
    except pdfium.PdfiumError:
        return _CORRUPT_PAGE
    graphics, annotations = read_graphics(page), annotation_reader.read_page(page)
    lines, has_struck_text = layer.extract_lines(annotations, graphics.rules)
    page.close()
    if not all(math.isfinite(line.left + line.right + line.baseline + line.size) for line in lines):
        return _CORRUPT_PAGE  # a transformation matrix overflowed

    text = " ".join(line.text for line in lines)
    readable_lines = [] if _is_garbled(text) else [line for line in lines if _is_readable(line.text)]
    margin = _STAMP_MARGIN_FRACTION * layer.box.height
    body = [line for line in lines if layer.box.bottom + margin < line.baseline < layer.box.top - margin]
    if _is_scan(graphics, layer.box, body, has_text=bool(lines) or has_struck_text):
        return _PageText(readable_lines, ("a scan or image instead of text",), is_unreadable=True)
    if lines and not readable_lines:
        return _PageText([], ("garbled text from a broken font",), is_unreadable=True)
    images = list(map(layer.convert_to_text_coordinates, graphics.images))
    has_outlines = graphics.outline_segment_count >= _MIN_OUTLINE_SEGMENTS
    errors = {
        "some garbled lines": len(readable_lines) < len(lines) or _has_unmapped_letters(text),
        "an image whose text is not read": has_outlines or _has_unread_image(images, layer.box, body),
        "struck-out text left out": has_struck_text,
        "a comment, stamp or signature whose text is not read": annotations.has_unread_text,
    }
    return _PageText(readable_lines, tuple(message for message, is_present in errors.items() if is_present))


def _is_readable(text: str) -> bool:
    return len(text) < 5 or (text.isprintable() and "\ufffd" not in text) or compute_unreadable_ratio(text) < 0.25


def _is_scan(graphics: PageGraphics, page_box: Box, body: list[TextLine], has_text: bool) -> bool:
    if not has_text:
        return bool(graphics.images) or graphics.path_count >= _MIN_OUTLINE_PATHS
    is_covered = sum(image.area for image in graphics.images) >= 0.5 * page_box.area
    return is_covered and sum(len(line.text) for line in body) < _MIN_BODY_CHARACTERS


def _has_unread_image(images: list[Box], page_box: Box, body: list[TextLine]) -> bool:
    """Without OCR, any image that is large enough for a line of text may contain one."""
    unread_images = [image for image in images if not _is_behind_text(image, body)]
    return sum(image.area for image in unread_images) >= _MIN_IMAGE_AREA * page_box.area or any(
        image.width >= _MIN_IMAGE_WIDTH * page_box.width and image.height >= _MIN_IMAGE_HEIGHT
        for image in unread_images
    )


def _is_behind_text(image: Box, body: list[TextLine]) -> bool:
    text_area = character_count = 0.0
    for line in body:
        if image.bottom <= line.baseline <= image.top:
            overlap = min(line.right, image.right) - max(line.left, image.left)
            if overlap > 0:
                text_area += overlap * line.size
                character_count += len(line.text) * overlap / (line.right - line.left)
    return character_count >= _MIN_BODY_CHARACTERS or text_area >= _MIN_TEXT_COVERAGE * image.area


def _is_garbled(text: str) -> bool:
    """Return whether the `text` of a page comes from a font whose character map is missing or wrong."""
    if "...." in text or "____" in text:
        text = _DOT_LEADER.sub("", text)
    if not text.isprintable() and compute_unreadable_ratio(text) > 0.1:
        return True
    return (len(text) > 50 and compute_symbol_ratio(text) > 0.25) or _is_common_letter_missing(text)


def _has_unmapped_letters(text: str) -> bool:
    """Return whether a word contains a character code that stands for no letter."""
    return not text.isprintable() and bool(_UNMAPPED_LETTER.search(text))


def _is_common_letter_missing(text: str) -> bool:
    """A wrong map can turn one letter into another, as in "temytz tstemt", which leaves no invalid character."""
    frequencies = _LETTER_FREQUENCIES
    if text.count("ş") + text.count("ğ") >= 3:
        frequencies = {**frequencies, "ı": _DOTLESS_I_FREQUENCY}

    def find_rare_letters(sample: str) -> list[str]:
        limit = _MAX_OBSERVED_RATIO * len(sample)
        return [letter for letter, frequency in frequencies.items() if sample.count(letter) <= frequency * limit]

    if not find_rare_letters(text):
        return False
    # Distinct words only: a table that repeats a few words can lack any letter.
    letters = "".join(set(_LOWERCASE_WORD.findall(normalize_text(text))))
    return any(frequencies[letter] * len(letters) >= _MIN_EXPECTED_COUNT for letter in find_rare_letters(letters))
