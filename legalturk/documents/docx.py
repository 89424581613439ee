"""The DOCX reader. It accepts all tracked changes, and reads headers, tables, text boxes, notes and list numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from posixpath import basename, dirname, join, normpath
from xml.etree.ElementTree import Element

from legalturk.documents.archives import Archive, parse_integer
from legalturk.documents.builder import (
    CARDINAL_WORDS,
    NUMBER_FORMATS,
    ORDINAL,
    ORDINAL_WORDS,
    PAGE_FIELD,
    TURKISH_LOWER,
    TURKISH_UPPER,
    DocumentBuilder,
    Notice,
    RunFormat,
    format_number,
    parse_css_size,
    render_checkbox,
    render_row,
)
from legalturk.documents.document import Document

_CHARACTERS = {"tab": " ", "ptab": " ", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_SKIPPED_TAGS = {"del", "moveFrom", "pPr", "rPr", "Fallback"}  # a fallback repeats its text box for older programs
_NOTES = {"footnoteReference": "footnote", "endnoteReference": "endnote"}
_NOTICES = {
    **dict.fromkeys(["ins", "del", "moveFrom", "moveTo", "cellIns", "cellDel"], Notice.TRACKED_CHANGES),
    **dict.fromkeys(["altChunk", "object", "chart", "relIds"], Notice.EMBEDDED_OBJECT),  # relIds is SmartArt
    "commentReference": Notice.COMMENTS,
}
_PAGE_INSTRUCTION = re.compile(r"\s*(?:PAGE|NUMPAGES|SECTIONPAGES)\b", re.IGNORECASE)
_EMUS_PER_POINT = 12_700
_MAX_STYLE_DEPTH = 20
_NUMBER_FORMAT_NAMES = {
    "none": "",
    "bullet": "",
    "decimal": "1",
    "decimalZero": "01",
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
    "ordinal": ORDINAL,
    "ordinalText": ORDINAL_WORDS,
    "cardinalText": CARDINAL_WORDS,
    "a, ç, ĝ, ...": TURKISH_LOWER,  # Word's identifier for the Turkish alphabet, despite the ĝ
    "A, Ç, Ĝ, ...": TURKISH_UPPER,
    **{f"{zeros}1, {zeros}2, {zeros}3, ...": f"{zeros}1" for zeros in ("00", "000", "0000")},
}


def read_document(content: bytes) -> Document:
    package, builder = _DocxPackage(content), DocumentBuilder()
    root, styles = package.archive.read_xml(package.main_path), _StyleSheet(package.read_part("styles.xml"))
    renderer = _DocxRenderer(
        builder, styles, _ListNumbering(package.read_part("numbering.xml"), styles, builder.notices)
    )
    body = renderer.render_part(root)
    notes = {(note.tag, note.get("id")): note for tag in _NOTES.values() for note in package.read_part(f"{tag}s.xml")}
    for key in list(renderer.cited_notes):
        if key in notes:
            builder.notes += renderer.render_part(notes[key])
    for target in _find_margin_targets(package, root):
        part = package.read_part(target)
        (builder.footers if part.tag == "ftr" else builder.headers).extend(renderer.render_part(part))
    return builder.build_document(body)


class _DocxPackage:
    def __init__(self, content: bytes) -> None:
        self.archive = Archive(content)
        relationships = (
            self.archive.read_xml("_rels/.rels") if "_rels/.rels" in self.archive else Element("Relationships")
        )
        targets = (
            relationship.get("Target", "")
            for relationship in relationships
            if relationship.get("Type", "").endswith("/officeDocument")
        )
        self.main_path = next(targets, "word/document.xml").lstrip("/")

    def read_part(self, target: str) -> Element:
        """`target` is relative to the main part. A missing part is an empty element."""
        path = normpath(join(dirname(self.main_path), target)).lstrip("/")
        return self.archive.read_xml(path) if path in self.archive else Element("missing")


def _find_margin_targets(package: _DocxPackage, root: Element) -> list[str]:
    """Return the header and footer parts that a section displays. A section inherits those of the previous one."""
    relationships = package.read_part(f"_rels/{basename(package.main_path)}.rels")
    targets = {relationship.get("Id"): relationship.get("Target", "") for relationship in relationships}
    has_even_pages = _is_enabled(package.read_part("settings.xml").find("evenAndOddHeaders"))
    references: dict[tuple[str, str], str | None] = {}
    displayed_ids: dict[str | None, None] = {}
    for section in root.iter("sectPr"):
        references |= {(child.tag, child.get("type", "default")): child.get("id") for child in section}
        page_types = {"first": _is_enabled(section.find("titlePg")), "default": True, "even": has_even_pages}
        for page_type in filter(page_types.get, page_types):
            for tag in ("headerReference", "footerReference"):
                displayed_ids[references.get((tag, page_type))] = None
    return [
        targets[relationship_id] for relationship_id in displayed_ids if relationship_id and relationship_id in targets
    ]


class _StyleSheet:
    """Resolves formatting properties through the style hierarchy."""

    def __init__(self, styles: Element) -> None:
        self._styles = {style.get("styleId"): style for style in styles.findall("style")}
        self._defaults = styles.findall("docDefaults/rPrDefault")
        default_ids = (style.get("styleId") for style in styles.findall("style[@type='paragraph'][@default='1']"))
        self._default_id = next(default_ids, None)

    def get_paragraph_styles(self, paragraph: Element) -> list[Element]:
        """Return the style of `paragraph`, its ancestors and the document defaults, in order of precedence."""
        return self.get_style_chain(_get_value(paragraph, "pPr/pStyle") or self._default_id) + self._defaults

    def get_style_chain(self, style_id: str | None) -> list[Element]:
        chain: list[Element] = []
        while style_id and style_id in self._styles and len(chain) < _MAX_STYLE_DEPTH:
            chain.append(self._styles[style_id])
            style_id = _get_value(chain[-1], "basedOn")
        return chain

    def get_run_format(self, run: Element, paragraph_styles: list[Element]) -> RunFormat:
        direct = run.find("rPr")
        character_styles = [] if direct is None else self.get_style_chain(_get_value(direct, "rStyle"))
        sources = reversed([run, *character_styles, *paragraph_styles])
        properties = {child.tag: child for source in sources for group in source.findall("rPr") for child in group}
        return RunFormat(
            is_hidden=_is_enabled(properties.get("vanish")),
            is_struck=_is_enabled(properties.get("strike")) or _is_enabled(properties.get("dstrike")),
            is_superscript="vertAlign" in properties and properties["vertAlign"].get("val") == "superscript",
        )


class _ListNumbering:
    """Computes automatic numbers such as "MADDE 3", which are not stored in the text, from the list definitions."""

    def __init__(self, numbering: Element, styles: _StyleSheet, notices: set[Notice]) -> None:
        self._lists = {item.get("numId"): item for item in numbering.findall("num")}
        self._definitions = {item.get("abstractNumId"): item for item in numbering.findall("abstractNum")}
        self._styles, self._notices = styles, notices
        self._counts: dict[Element, dict[int, int]] = defaultdict(dict)  # lists of one definition count together
        self._started_levels: set[tuple[str | None, int]] = set()

    def generate_label(self, paragraph: Element, paragraph_styles: list[Element]) -> str:
        """Advance the counters: call it once for each paragraph, in document order."""
        sources = [paragraph, *paragraph_styles]
        list_id = _get_first_value(sources, "pPr/numPr/numId")
        if list_id not in self._lists:
            return ""
        instance, definition = self._lists[list_id], self._get_definition(list_id)
        level_elements = [*definition.findall("lvl"), *instance.findall("lvlOverride/lvl")]
        levels = {parse_integer(level.get("ilvl", 0), "ilvl"): level for level in level_elements}
        depth = _get_depth(sources, levels)
        if depth not in levels:
            return ""

        counts = self._counts[definition]
        start_override = _get_value(instance, f"lvlOverride[@ilvl='{depth}']/startOverride")
        if start_override and (list_id, depth) not in self._started_levels:
            counts[depth] = parse_integer(start_override, "startOverride")
        else:
            counts[depth] = counts[depth] + 1 if depth in counts else _get_start(levels[depth])
        self._started_levels.add((list_id, depth))
        for index, level in levels.items():
            # lvlRestart is the deepest level, counted from 1, that restarts this one. 0 means never.
            if depth < min(index, parse_integer(_get_value(level, "lvlRestart") or index, "lvlRestart")):
                counts.pop(index, None)

        if _get_format_name(levels[depth]) == "bullet":
            return "•"
        language_sources = [levels[depth], *paragraph.findall("pPr"), *paragraph_styles]
        language = _get_first_value(language_sources, "rPr/lang") or "tr"

        def replace_placeholder(placeholder: re.Match[str]) -> str:
            index = int(placeholder[1]) - 1
            level = levels.get(index, levels[depth])
            name = "decimal" if _is_enabled(levels[depth].find("isLgl")) else _get_format_name(level)
            if (number_format := _NUMBER_FORMAT_NAMES.get(name, name)) not in NUMBER_FORMATS:
                self._notices.add(Notice.LIST_NUMBERS)
            return format_number(counts.setdefault(index, _get_start(level)), number_format, language)

        return re.sub(r"%(\d)", replace_placeholder, _get_value(levels[depth], "lvlText") or "")

    def _get_definition(self, list_id: str | None) -> Element:
        """A definition with `numStyleLink` has no levels: they belong to the list that the linked style names."""
        definition = self._definitions.get(_get_value(self._lists[list_id], "abstractNumId"), Element("abstractNum"))
        linked_id = _get_first_value(
            self._styles.get_style_chain(_get_value(definition, "numStyleLink")), "pPr/numPr/numId"
        )
        if linked_id in self._lists:
            return self._definitions.get(_get_value(self._lists[linked_id], "abstractNumId"), definition)
        return definition


def _get_depth(sources: list[Element], levels: dict[int, Element]) -> int:
    """Return the level that the paragraph or its style states, or else the level that names the style."""
    depth_by_style = {_get_value(level, "pStyle"): index for index, level in levels.items()}
    for source in sources:
        if depth := _get_value(source, "pPr/numPr/ilvl"):
            return parse_integer(depth, "ilvl")
        if (style_id := source.get("styleId")) and style_id in depth_by_style:
            return depth_by_style[style_id]
    return 0


def _get_start(level: Element) -> int:
    return parse_integer(_get_value(level, "start") or 0, "start")


def _get_format_name(level: Element) -> str:
    element = level.find(".//numFmt")  # in AlternateContent, the custom format precedes its fallback
    return "decimal" if element is None else element.get("format") or element.get("val", "decimal")


class _DocxRenderer:
    def __init__(self, builder: DocumentBuilder, styles: _StyleSheet, numbering: _ListNumbering) -> None:
        self._builder, self._styles, self._numbering = builder, styles, numbering
        self.cited_notes: dict[tuple[str, str | None], None] = {}  # those whose marks were not deleted, in order

    def render_part(self, part: Element) -> list[str]:
        self._builder.notices.update(_NOTICES[element.tag] for element in part.iter() if element.tag in _NOTICES)
        return list(self._render_paragraphs(part))

    def _render_paragraphs(self, container: Element) -> Iterator[str]:
        pending_runs: list[str] = []
        for element in _find_outermost_elements(container, {"p", "tr"}):
            if element.tag == "tr":
                if element.find("trPr/del") is None:
                    yield from render_row(
                        [self._render_paragraphs(cell) for cell in _find_outermost_elements(element, {"tc"})]
                    )
                continue
            text_boxes: list[Element] = []
            paragraph_styles = self._styles.get_paragraph_styles(element)
            pending_runs += self._render_inline(element, paragraph_styles, RunFormat(), text_boxes)
            # A paragraph whose mark was deleted continues in the next one.
            if element.find("pPr/rPr/del") is None and element.find("pPr/rPr/moveFrom") is None:
                label, text = self._numbering.generate_label(element, paragraph_styles), "".join(pending_runs)
                if label and not text.strip():  # the label has the format of the paragraph mark
                    mark = next(element.iterfind("pPr"), element)
                    label = self._builder.render_run(label, self._styles.get_run_format(mark, paragraph_styles))
                yield f"{label} {text}"
                pending_runs = []
            for text_box in text_boxes:
                yield from self._render_paragraphs(text_box)
        yield "".join(pending_runs)

    def _render_inline(
        self, parent: Element, paragraph_styles: list[Element], run_format: RunFormat, text_boxes: list[Element]
    ) -> Iterator[str]:
        for element in parent:
            if element.tag == "r":
                child_format = self._styles.get_run_format(element, paragraph_styles)
                if not child_format.is_hidden:
                    yield from self._render_inline(element, paragraph_styles, child_format, text_boxes)
            elif element.tag in _NOTES:
                self.cited_notes[_NOTES[element.tag], element.get("id")] = None
            elif element.tag == "txbxContent":
                text_boxes.append(element)
            elif element.tag not in _SKIPPED_TAGS:
                self._report_image(element)
                if text := self._get_text(element):
                    yield self._builder.render_run(text, run_format)
                yield from self._render_inline(element, paragraph_styles, run_format, text_boxes)

    def _get_text(self, element: Element) -> str:
        """Return the text that `element` displays before its children."""
        match element.tag:
            case "t":
                return element.text or ""
            case "instrText" | "fldSimple":
                return PAGE_FIELD if _PAGE_INSTRUCTION.match(element.get("instr") or element.text or "") else ""
            case "checkBox":
                states = [*element.findall("checked"), *element.findall("default"), None]
                return render_checkbox(_is_enabled(states[0]))
            case "ddList":
                entries = [entry.get("val", "") for entry in element.findall("listEntry")]
                index = parse_integer(_get_value(element, "result") or _get_value(element, "default") or 0, "result")
                return "".join(entries[index : index + 1])
            case "textpath":  # WordArt and watermarks
                return f" {element.get('string', '')} "
            case "den":  # the denominator of a fraction in an equation
                return "/"
            case "sym":
                return self._decode_symbol(element)
        return _CHARACTERS.get(element.tag, "")

    def _decode_symbol(self, symbol: Element) -> str:
        code, font = parse_integer(symbol.get("char", "20"), "char", base=16), symbol.get("font", "")
        is_character = 0 <= code < 0xD800 or 0xE000 <= code < 0xF000  # symbol fonts use the codes from U+F000
        if is_character and not font.startswith(("Symbol", "Wingdings", "Webdings")):
            return chr(code)
        self._builder.notices.add(Notice.SYMBOLS)
        return " "

    def _report_image(self, element: Element) -> None:
        if element.tag == "drawing" and element.find(".//blip") is not None:
            extent = next(element.iter("extent"), element)
            sizes = (extent.get(axis) for axis in ("cx", "cy"))
            self._builder.add_image(
                *(parse_integer(size, "extent") / _EMUS_PER_POINT if size else None for size in sizes)
            )
        elif element.find("imagedata") is not None:
            self._builder.add_image(*parse_css_size(element.get("style", "")))


def _find_outermost_elements(parent: Element, tags: set[str]) -> Iterator[Element]:
    """Yield the descendants with one of `tags`, through tables, content controls and tracked insertions."""
    for element in parent:
        if element.tag in tags:
            yield element
        elif element.tag not in _SKIPPED_TAGS:
            yield from _find_outermost_elements(element, tags)


def _is_enabled(toggle: Element | None) -> bool:
    return toggle is not None and toggle.get("val") not in ("0", "false", "off")


def _get_value(parent: Element, path: str) -> str | None:
    element = parent.find(path)
    return None if element is None else element.get("val")


def _get_first_value(sources: Iterable[Element], path: str) -> str | None:
    return next((value for source in sources if (value := _get_value(source, path)) is not None), None)
