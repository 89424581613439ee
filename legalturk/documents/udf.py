"""The reader of UDF, the document format of UYAP, the information system of the Turkish courts.

The top-level `content` element holds all characters. The leaves of `elements` index it with `startOffset` and `length`,
and give it structure and formatting. In a form, `content` holds the field names and `data` holds their values.
"""

import base64
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from xml.etree.ElementTree import Element

from legalturk.documents.archives import Archive, parse_integer, parse_xml
from legalturk.documents.builder import (
    TURKISH_LOWER,
    TURKISH_UPPER,
    DocumentBuilder,
    Notice,
    RunFormat,
    format_number,
    render_row,
)
from legalturk.documents.document import Document, UnreadableError

_XML_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*<")
_NUMBER_FORMATS = {"NUMBER": "1", "CHAR_SMALL": TURKISH_LOWER, "CHAR_BIG": TURKISH_UPPER}
_NUMBER_FORMATS |= {"ROMAN_SMALL": "i", "ROMAN_BIG": "I"}
_PUNCTUATION = {"DOT": "{}.", "TRE": "{}-", "PAR": "{})", "D_PAR": "({})"}  # PAR: PARANTHESE or PARENTHESIS
_NUMBER_TYPE = re.compile(rf"({'|'.join(_NUMBER_FORMATS)})_({'|'.join(_PUNCTUATION)})")
_SUBLEVEL_TYPES = {2: "CHAR_SMALL_DOT", 3: "ROMAN_SMALL_DOT", 4: "NUMBER_D_PAR", 5: "CHAR_SMALL_D_PAR"}
_SUBLEVEL_TYPES |= {6: "ROMAN_SMALL_D_PAR"}


def read_document(content: bytes) -> Document:
    # UYAP serves some files unzipped.
    root = parse_xml(content, "XML") if _XML_START.match(content) else Archive(content).read_xml("content.xml")
    if root.find("content") is None:
        raise UnreadableError("is damaged: its XML has no content element")
    return _UdfRenderer(root).render_document()


class _FormRecord:
    """An element of `data`, with its descendants indexed by tag."""

    def __init__(self, element: Element, parent: "_FormRecord | None" = None) -> None:
        self._parent = parent
        self._descendants: dict[str, list[Element]] = defaultdict(list)
        for descendant in element.iter():
            self._descendants[descendant.tag].append(descendant)

    def find_elements(self, name: str) -> list[Element]:
        return self._descendants.get(name) or (self._parent.find_elements(name) if self._parent else [])

    def find_group(self, name: str) -> list["_FormRecord"]:
        """Return a record for each occurrence of the repeating group `name`, or else this record."""
        return [_FormRecord(element, self) for element in self._descendants.get(name, [])] or [self]


class _UdfRenderer:
    def __init__(self, root: Element) -> None:
        self._builder = DocumentBuilder()
        self._elements = next(root.iterfind("elements"), Element("elements"))
        self._data = next(root.iterfind("data"), Element("data"))
        self._unused_values = {element for element in self._data.iter() if (element.text or "").strip()}
        self._counts: dict[str | None, dict[int, int]] = defaultdict(dict)
        self._slices = _slice_content(root.findtext("content", ""), self._elements)

    def render_document(self) -> Document:
        body = [*self._slices[self._elements], *self._render_blocks(self._elements, _FormRecord(self._data))]
        if self._unused_values:
            self._builder.notices.add(Notice.FORM_VALUES)
        return self._builder.build_document(line for paragraph in body for line in paragraph.split("\n"))

    def _render_blocks(self, container: Element, parent_record: _FormRecord) -> Iterator[str]:
        for element in container:
            group_name = element.get("GroupName") or element.get("rowName") or ""
            for record in parent_record.find_group(group_name):
                if element.tag == "paragraph" or element in self._slices:
                    yield f"{self._generate_label(element)} {''.join(self._render_leaves(element, record))}".strip()
                elif element.tag == "row":
                    yield from render_row([self._render_blocks(cell, record) for cell in element])
                elif element.tag in ("header", "footer"):
                    margin = self._builder.headers if element.tag == "header" else self._builder.footers
                    margin.extend(self._render_blocks(element, record))
                else:
                    yield from self._render_blocks(element, record)

    def _render_leaves(self, paragraph: Element, record: _FormRecord) -> Iterator[str]:
        previous_name = None
        for leaf in paragraph.iter():
            text, tail = self._slices.get(leaf, ("", ""))
            name = leaf.get("fieldName")
            if leaf.tag in ("image", "barcode"):
                text = text[1:]  # the first character is a placeholder
                if image_data := leaf.get("imageData"):
                    self._builder.add_image(*_get_image_size(leaf, image_data))
            elif name and len(self._data) and (leaf.tag == "field" or text.strip() == name):
                values = record.find_elements(name)
                self._unused_values.difference_update(values)
                if values or text.strip() == name:
                    is_continuation = name == previous_name and text.strip() != name  # one field in several leaves
                    value = ", ".join(filter(None, (" ".join(element.itertext()).strip() for element in values)))
                    text = ("" if is_continuation else value) + text[len(text.rstrip()) :]
            previous_name = name
            attributes = paragraph.attrib | leaf.attrib
            is_struck, is_superscript = (attributes.get(key) == "true" for key in ("strikethrough", "superscript"))
            yield self._builder.render_run(text, RunFormat(is_struck=is_struck, is_superscript=is_superscript)) + tail

    def _generate_label(self, paragraph: Element) -> str:
        if paragraph.get("Numbered") != "true":
            return "•" if paragraph.get("Bulleted") == "true" else ""
        depth = max(parse_integer(paragraph.get("ListLevel", 1), "ListLevel"), 1)
        counts = self._counts[paragraph.get("ListId")]
        counts[depth] = parse_integer(paragraph.get("NumberSetted", counts.get(depth, 0)), "NumberSetted") + 1
        for deeper_level in [level for level in counts if level > depth]:
            del counts[deeper_level]
        # UYAP applies NumberType to the first level only.
        level_type = paragraph.get(f"SecListTypeLevel{depth}") or _SUBLEVEL_TYPES.get(depth)
        number_type = (paragraph.get("NumberType") if depth == 1 else None) or level_type or "NUMBER_DOT"
        if number_type.startswith("BULLET"):
            return "•"
        if match := _NUMBER_TYPE.search(number_type):
            return _PUNCTUATION[match[2]].format(format_number(counts[depth], _NUMBER_FORMATS[match[1]]))
        self._builder.notices.add(Notice.LIST_NUMBERS)
        return f"{counts[depth]}."


def _slice_content(content: str, elements: Element) -> dict[Element, tuple[str, str]]:
    """Map each leaf to its text and to the unindexed text after it, and `elements` to the text before the first leaf.

    The slices partition `content`, so wrong offsets neither lose nor repeat a character.
    """
    # Offsets count UTF-16 code units. The padding is removed with the other invisible characters.
    content = re.sub("[\U00010000-\U0010ffff]", "\\g<0>\ufeff", content)
    leaves = elements.iterfind(".//*[@startOffset]")
    starts = {leaf: max(parse_integer(leaf.attrib["startOffset"], "startOffset"), 0) for leaf in leaves}
    boundaries = [(elements, 0), *sorted(starts.items(), key=lambda item: item[1]), (elements, len(content))]
    slices = {}
    for (leaf, start), (_, end) in pairwise(boundaries):
        text, length = content[start:end], max(parse_integer(leaf.get("length", 0), "length"), 0)
        slices[leaf] = text[:length], text[length:]
    return slices


def _get_image_size(image: Element, image_data: str) -> tuple[float | None, float | None]:
    """Return the size in points. Without `width` and `height`, UYAP draws one point per pixel."""
    with suppress(ValueError):  # missing or not a number
        return float(image.get("width", "")), float(image.get("height", ""))
    with suppress(ValueError, struct.error):  # invalid Base64, or a truncated header
        header = base64.b64decode(image_data.lstrip()[:32])
        if header.startswith(b"\x89PNG"):
            return struct.unpack(">16xII", header)
    return None, None
