"""The graphics and annotations of a page, read through PDFium's raw API."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from legalturk.documents.builder import render_checkbox

_MAX_RULE_THICKNESS = 3.0  # points
_MAX_GLYPH_HEIGHT = 30.0  # points
_MIN_GLYPH_SEGMENTS = 14  # a circle has 13
_HIDDEN_FLAGS = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_IGNORED_SUBTYPES = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP)


def _bind_without_argtypes(function: Any) -> Any:
    """Rebind a PDFium function that is called for every object or character of a page.

    The result takes half the time, because ctypes neither converts its arguments nor releases the GIL.
    Pass it only raw handles, `int` values and `ctypes.byref` results.
    """
    binding: Any = ctypes.cast(function, ctypes.PYFUNCTYPE(function.restype))
    binding.argtypes = None
    return binding


_get_page_object = _bind_without_argtypes(raw.FPDFPage_GetObject)
_get_object_type = _bind_without_argtypes(raw.FPDFPageObj_GetType)
get_loose_char_box = _bind_without_argtypes(raw.FPDFText_GetLooseCharBox)


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def area(self) -> float:
        return self.width * self.height

    def rotate(self, cos: int, sin: int) -> "Box":
        """Return the box in the coordinates of text whose direction is (`cos`, `sin`)."""
        return self if cos == 1 else Box(*pdfium.PdfMatrix(cos, -sin, sin, cos).on_rect(*self))


@dataclass
class PageGraphics:
    """The images and paths of a page, which can contain text or strike it out. Boxes are in page coordinates."""

    images: list[Box] = field(default_factory=list)
    rules: list[Box] = field(default_factory=list)  # thin paths: underlines, table borders and strikethroughs
    path_count: int = 0
    outline_segment_count: int = 0  # in paths with the height and complexity of glyphs


def read_graphics(page: pdfium.PdfPage) -> PageGraphics:
    """Use the raw API, because `page.get_objects` takes longer than extracting the page's text."""
    graphics = PageGraphics()
    objects = map(_get_page_object, repeat(page.raw), range(raw.FPDFPage_CountObjects(page)))
    _collect_objects(objects, None, graphics)
    return graphics


def _collect_objects(objects: Iterable[Any], matrix: pdfium.PdfMatrix | None, graphics: PageGraphics) -> None:
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for handle in objects:
        if (object_type := _get_object_type(handle)) == raw.FPDF_PAGEOBJ_TEXT:
            continue
        if object_type == raw.FPDF_PAGEOBJ_FORM:  # PDFium limits the nesting depth
            raw.FPDFPageObj_GetMatrix(handle, raw_matrix := raw.FS_MATRIX())
            form_matrix = pdfium.PdfMatrix.from_raw(raw_matrix)
            children = map(raw.FPDFFormObj_GetObject, repeat(handle), range(raw.FPDFFormObj_CountObjects(handle)))
            _collect_objects(children, form_matrix.multiply(matrix) if matrix else form_matrix, graphics)
            continue
        raw.FPDFPageObj_GetBounds(handle, left, bottom, right, top)
        box = Box(left.value, bottom.value, right.value, top.value)
        if matrix:
            box = Box(*matrix.on_rect(*box))
        if object_type == raw.FPDF_PAGEOBJ_IMAGE:
            graphics.images.append(box)
        elif object_type == raw.FPDF_PAGEOBJ_PATH:
            graphics.path_count += 1
            thickness = min(box.width, box.height)
            if thickness <= _MAX_RULE_THICKNESS:
                graphics.rules.append(box)
            elif (
                thickness <= _MAX_GLYPH_HEIGHT and (count := raw.FPDFPath_CountSegments(handle)) >= _MIN_GLYPH_SEGMENTS
            ):
                graphics.outline_segment_count += count


@dataclass
class PageAnnotations:
    """Form values, free text and markup, which are stored outside the content stream. Boxes are in page coordinates."""

    values: list[tuple[Box, str]] = field(default_factory=list)
    strikeouts: list[Box] = field(default_factory=list)
    has_unread_text: bool = False  # in a comment, a stamp or the appearance of a signature


class AnnotationReader:
    """Reads the annotations of one document's pages. `resources` must be closed before the document is."""

    def __init__(self, document: pdfium.PdfDocument, resources: ExitStack) -> None:
        self._document, self._resources = document, resources
        self._form_config = raw.FPDF_FORMFILLINFO(version=2)  # PDFium keeps a pointer to it
        self._form: Any = None

    def read_page(self, page: pdfium.PdfPage) -> PageAnnotations:
        annotations, is_form_loaded = PageAnnotations(), False
        with ExitStack() as page_resources:
            for index in range(raw.FPDFPage_GetAnnotCount(page)):
                handle = raw.FPDFPage_GetAnnot(page, index)
                page_resources.callback(raw.FPDFPage_CloseAnnot, handle)
                subtype = raw.FPDFAnnot_GetSubtype(handle)
                if subtype in _IGNORED_SUBTYPES or raw.FPDFAnnot_GetFlags(handle) & _HIDDEN_FLAGS:
                    continue
                if subtype == raw.FPDF_ANNOT_WIDGET and not is_form_loaded:
                    page_resources.enter_context(self._load_form(page))
                    is_form_loaded = True
                self._read_annotation(handle, subtype, annotations)
        return annotations

    @contextmanager
    def _load_form(self, page: pdfium.PdfPage) -> Iterator[None]:
        """`document.init_forms` skips a file without an /AcroForm entry, which merging tools leave out."""
        if self._form is None:
            self._form = raw.FPDFDOC_InitFormFillEnvironment(self._document, self._form_config)
            self._resources.callback(raw.FPDFDOC_ExitFormFillEnvironment, self._form)
        raw.FORM_OnAfterLoadPage(page, self._form)
        try:
            yield
        finally:
            raw.FORM_OnBeforeClosePage(page, self._form)

    def _read_annotation(self, handle: Any, subtype: int, annotations: PageAnnotations) -> None:
        raw.FPDFAnnot_GetRect(handle, rect := raw.FS_RECTF())
        box = _get_bounding_box([rect.left, rect.right], [rect.bottom, rect.top])
        if not box.area:
            return
        if subtype == raw.FPDF_ANNOT_STRIKEOUT:
            annotations.strikeouts += list(_read_quadrilaterals(handle)) or [box]
            return
        contents = _read_string(raw.FPDFAnnot_GetStringValue, handle, b"Contents")
        if subtype == raw.FPDF_ANNOT_WIDGET:
            value = self._read_field_value(handle)
        elif subtype == raw.FPDF_ANNOT_FREETEXT:
            value = contents or None
        else:
            value = None
        if value is None:
            has_appearance_text = subtype == raw.FPDF_ANNOT_STAMP or _has_text_object(handle)
            annotations.has_unread_text |= bool(contents) or has_appearance_text
        elif value:
            annotations.values.append((box, value))

    def _read_field_value(self, handle: Any) -> str | None:
        """Return the displayed value, or None for a signature or a field of unknown type."""
        form = self._form
        match raw.FPDFAnnot_GetFormFieldType(form, handle):
            case raw.FPDF_FORMFIELD_CHECKBOX | raw.FPDF_FORMFIELD_RADIOBUTTON:
                return render_checkbox(bool(raw.FPDFAnnot_IsChecked(form, handle))).strip()
            case raw.FPDF_FORMFIELD_COMBOBOX | raw.FPDF_FORMFIELD_LISTBOX:
                labels = [
                    _read_string(raw.FPDFAnnot_GetOptionLabel, form, handle, index)
                    for index in range(raw.FPDFAnnot_GetOptionCount(form, handle))
                    if raw.FPDFAnnot_IsOptionSelected(form, handle, index)
                ]
                return ", ".join(labels) or _read_string(raw.FPDFAnnot_GetFormFieldValue, form, handle)
            case raw.FPDF_FORMFIELD_TEXTFIELD:
                is_password = raw.FPDFAnnot_GetFormFieldFlags(form, handle) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
                return "" if is_password else _read_string(raw.FPDFAnnot_GetFormFieldValue, form, handle)
            case raw.FPDF_FORMFIELD_PUSHBUTTON:
                return ""
        return None


def _read_string(getter: Callable[..., int], *arguments: object) -> str:
    """Call a PDFium function whose last parameters are a UTF-16 buffer and its size. Whitespace is collapsed."""
    byte_count = getter(*arguments, None, 0)
    buffer = ctypes.create_string_buffer(byte_count)
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), byte_count)
    return " ".join(buffer.raw[:-2].decode("utf-16-le", errors="replace").split())


def _read_quadrilaterals(handle: Any) -> Iterator[Box]:
    points = raw.FS_QUADPOINTSF()
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(handle)):
        raw.FPDFAnnot_GetAttachmentPoints(handle, index, points)
        yield _get_bounding_box(
            [points.x1, points.x2, points.x3, points.x4], [points.y1, points.y2, points.y3, points.y4]
        )


def _get_bounding_box(x_values: list[float], y_values: list[float]) -> Box:
    return Box(min(x_values), min(y_values), max(x_values), max(y_values))


def _has_text_object(handle: Any) -> bool:
    """Signature appearances nest their text in form XObjects, so one of those counts too."""
    objects = (raw.FPDFAnnot_GetObject(handle, index) for index in range(raw.FPDFAnnot_GetObjectCount(handle)))
    return any(raw.FPDFPageObj_GetType(item) in (raw.FPDF_PAGEOBJ_TEXT, raw.FPDF_PAGEOBJ_FORM) for item in objects)
