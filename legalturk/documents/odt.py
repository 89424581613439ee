"""The ODT reader, based on odfdo. It accepts all tracked changes."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import odfdo
from odfdo import Element
from odfdo.security import SecurityError

from legalturk.documents.archives import ZIP_ERRORS, Archive
from legalturk.documents.builder import (
    NUMBER_FORMATS,
    PAGE_FIELD,
    DocumentBuilder,
    Notice,
    RunFormat,
    format_number,
    parse_points,
    render_checkbox,
    render_row,
)
from legalturk.documents.document import ENCRYPTED_MESSAGE, Document, UnreadableError, translate_parser_errors

_MANIFEST = "META-INF/manifest.xml"
_MAX_STYLE_DEPTH = 20
_MAX_REPEATS = 100
_WHITESPACE = re.compile(r"[ \t\r\n]+")
_CHARACTERS = {"text:s": " ", "text:tab": " ", "text:line-break": "\n"}
_NOTICES = {
    "text:changed-region": Notice.TRACKED_CHANGES,
    "office:annotation": Notice.COMMENTS,
    "draw:object": Notice.EMBEDDED_OBJECT,
    "draw:object-ole": Notice.EMBEDDED_OBJECT,
}
# Deleted text is stored in text:tracked-changes. text:number is a cached list label.
_SKIPPED_TAGS = {*_NOTICES, "text:tracked-changes", "text:note-citation", "text:number", "text:script", "office:forms"}
_SKIPPED_TAGS |= {"table:covered-table-cell", "office:binary-data", "svg:title", "svg:desc"}


def read_document(content: bytes) -> Document:
    archive = Archive(content)
    if _MANIFEST in archive and archive.read_xml(_MANIFEST).find(".//encryption-data") is not None:
        raise UnreadableError(ENCRYPTED_MESSAGE)
    archive.check_part("mimetype")
    names = ["content.xml", *(["styles.xml"] if "styles.xml" in archive else [])]
    for name in names:
        archive.check_part(name)
    # lxml's parse errors derive from SyntaxError. odfdo raises TypeError for an invalid zip directory, ValueError for
    # an unknown MIME type, and KeyError for a missing part.
    with translate_parser_errors(*ZIP_ERRORS, SecurityError, SyntaxError, TypeError, KeyError):
        package = odfdo.Document(io.BytesIO(content))
        roots = [package.content.root, *([package.styles.root] if "styles.xml" in names else [])]
    if (body := roots[0].document_body) is None:
        raise UnreadableError("is damaged: content.xml has no office:body")
    return _OdtRenderer(roots).render_document(body)


@dataclass
class _ListState:
    style_name: str | None
    counts: dict[int, int] = field(default_factory=dict)  # by level, from 1


class _OdtRenderer:
    def __init__(self, roots: list[Element]) -> None:
        self._builder = DocumentBuilder()
        self._roots = roots
        self._styles = {
            (style.get_attribute_string("style:family"), style.get_attribute_string("style:name")): style
            for style in self._select_elements("//style:style")
        }
        self._list_levels = {
            (style.get_attribute_string("style:name"), level.get_attribute_integer("text:level")): level
            for style in self._select_elements("//text:list-style")
            for level in style.get_elements("*")
        }
        self._outline_levels = {
            level.get_attribute_integer("text:level"): level
            for level in self._select_elements("//text:outline-level-style")
        }
        self._controls = {
            control.get_attribute_string("form:id") or control.get_attribute_string("xml:id"): control
            for control in self._select_elements("//form:form/*")
        }
        self._outline_counts: dict[int, int] = {}
        self._lists: dict[str | None, _ListState] = {}  # by xml:id and by style name
        self._master_page_names: set[str | None] = set()
        self._pending_label: str | None = None  # of the list item whose first paragraph is next

    def render_document(self, body: Element) -> Document:
        self._builder.notices.update(notice for tag, notice in _NOTICES.items() if self._select_elements(f"//{tag}"))
        paragraphs = list(self._render_blocks(body))
        for page in self._find_master_pages():
            for margin in page.get_elements("*[not(@style:display='false')]"):
                if (tag := _get_tag(margin)).startswith(("style:header", "style:footer")):
                    target = self._builder.headers if tag.startswith("style:header") else self._builder.footers
                    target.extend(self._render_blocks(margin))
        return self._builder.build_document(paragraphs)

    def _select_elements(self, xpath: str) -> list[Element]:
        """Search styles.xml and then content.xml, so that the latter takes precedence in a dictionary."""
        return [element for root in reversed(self._roots) for element in root.get_elements(xpath)]

    def _find_master_pages(self) -> list[Element]:
        """Return the default page style, those that the body names, and their successors. Others are unused."""
        pages = {page.get_attribute_string("style:name"): page for page in self._select_elements("//style:master-page")}
        names = ["Standard" if "Standard" in pages else next(iter(pages), None), *self._master_page_names]
        used_names = set()
        for name in names:
            while name in pages and name not in used_names:
                used_names.add(name)
                name = pages[name].get_attribute_string("style:next-style-name")
        return [page for name, page in pages.items() if name in used_names]

    def _render_blocks(
        self, container: Element, parent_list: _ListState | None = None, depth: int = 0
    ) -> Iterator[str]:
        for element in container.get_elements("*"):
            yield from self._render_block(element, parent_list, depth)

    def _render_block(self, element: Element, parent_list: _ListState | None = None, depth: int = 0) -> Iterator[str]:
        match tag := _get_tag(element):
            case "text:p" | "text:h":
                yield from self._render_paragraph(element)
            case "text:list":
                yield from self._render_blocks(element, parent_list or self._get_list(element), depth + 1)
            case "text:list-item" | "text:list-header" if parent_list:
                is_numbered = tag == "text:list-item" and element.get_elements("*[1][self::text:p or self::text:h]")
                levels = [self._list_levels.get((parent_list.style_name, level)) for level in range(1, depth + 1)]
                self._pending_label = self._generate_label(element, levels, parent_list.counts) if is_numbered else ""
                yield from self._render_blocks(element, parent_list, depth)
                self._pending_label = None
            case "table:table-row":
                cells = [
                    list(self._render_blocks(cell)) * _get_repeat_count(cell, "table:number-columns-repeated")
                    for cell in element.get_elements("table:table-cell")
                ]
                yield from render_row(cells) * _get_repeat_count(element, "table:number-rows-repeated")
            case "draw:control":
                yield self._render_control(element)
            case _ if tag not in _SKIPPED_TAGS and element.get_attribute_string("text:display") != "none":
                if tag == "table:table":
                    self._resolve_style("table", element.get_attribute_string("table:style-name"))
                elif tag == "draw:frame" and element.get_elements("draw:image"):
                    sizes = (element.get_attribute_string(name) for name in ("svg:width", "svg:height"))
                    self._builder.add_image(*map(parse_points, sizes))
                yield from self._render_blocks(element)

    def _render_paragraph(self, paragraph: Element) -> Iterator[str]:
        label, self._pending_label = self._pending_label, None
        styles = self._resolve_style("paragraph", paragraph.get_attribute_string("text:style-name"))
        depth = paragraph.get_attribute_integer("text:outline-level") or 1
        if label is None and _get_tag(paragraph) == "text:h" and depth in self._outline_levels:
            is_unnumbered = any(style.get_attribute_string("style:list-style-name") == "" for style in styles)
            if not (is_unnumbered or paragraph.get_attribute("text:is-list-header")):
                levels = [self._outline_levels.get(level) for level in range(1, depth + 1)]
                label = self._generate_label(paragraph, levels, self._outline_counts)
        shapes: list[Element] = []
        text = "".join(self._render_inline(paragraph, _apply_styles(styles, RunFormat()), shapes))
        yield f"{label or ''} {text}"
        for shape in shapes:
            yield from self._render_block(shape)

    def _render_inline(self, parent: Element, run_format: RunFormat, shapes: list[Element]) -> Iterator[str]:
        yield self._builder.render_run(_WHITESPACE.sub(" ", parent.text), run_format)
        for element in parent.children:
            tag = _get_tag(element)
            if tag in _CHARACTERS:
                yield _CHARACTERS[tag]
            elif tag == "text:note":
                self._builder.notes.extend(list(self._render_blocks(element)))
            elif tag == "draw:control":
                yield f" {self._render_control(element)} "
            elif tag.startswith("draw:"):
                shapes.append(element)
            elif tag in ("text:page-number", "text:page-count"):
                yield PAGE_FIELD + element.text
            elif tag and tag not in _SKIPPED_TAGS:
                styles = self._resolve_style("text", element.get_attribute_string("text:style-name"))
                yield from self._render_inline(element, _apply_styles(styles, run_format), shapes)
            yield self._builder.render_run(_WHITESPACE.sub(" ", element.tail or ""), run_format)

    def _render_control(self, shape: Element) -> str:
        control = self._controls.get(shape.get_attribute_string("draw:control"), shape)
        tag, get_attribute = _get_tag(control), control.get_attribute_string
        label = get_attribute("form:label") or ""
        if tag in ("form:checkbox", "form:radio"):
            state = get_attribute("form:current-state") or get_attribute("form:current-selected")
            return render_checkbox(state in ("checked", "true")) + label
        options = control.get_elements("form:option[@form:current-selected='true']")
        selection = ", ".join(option.get_attribute_string("form:label") or "" for option in options)
        value = get_attribute("form:current-value") or get_attribute("form:value") or control.text_content
        return "" if tag == "form:password" else selection or label or value

    def _resolve_style(self, family: str, name: str | None) -> list[Element]:
        """Return the style `name` and its ancestors in order of precedence, and record their page styles."""
        chain: list[Element] = []
        while name and (family, name) in self._styles and len(chain) < _MAX_STYLE_DEPTH:
            chain.append(self._styles[family, name])
            self._master_page_names.add(chain[-1].get_attribute_string("style:master-page-name"))
            name = chain[-1].get_attribute_string("style:parent-style-name")
        return chain

    def _get_list(self, element: Element) -> _ListState:
        """Return the list that the top-level text:list `element` continues, or a new one."""
        style_name = element.get_attribute_string("text:style-name")
        for paragraph in [] if style_name else element.get_elements("(.//text:p | .//text:h)[1]"):
            styles = self._resolve_style("paragraph", paragraph.get_attribute_string("text:style-name"))
            style_name = next(
                filter(None, (style.get_attribute_string("style:list-style-name") for style in styles)), None
            )
        current_list = _ListState(style_name)
        if continued_id := element.get_attribute_string("text:continue-list"):
            current_list.counts = self._lists.get(f"#{continued_id}", current_list).counts
        elif element.get_attribute("text:continue-numbering"):
            current_list.counts = self._lists.get(style_name, current_list).counts
        self._lists[style_name] = self._lists[f"#{element.get_attribute_string('xml:id')}"] = current_list
        return current_list

    def _generate_label(self, item: Element, levels: list[Element | None], counts: dict[int, int]) -> str:
        """Advance `counts` for `item`, whose level is the last of `levels`."""
        depth, level = len(levels), levels[-1]
        for deeper_level in [index for index in counts if index > depth]:
            del counts[deeper_level]
        counts[depth] = _get_start(item, counts[depth] + 1 if depth in counts else _get_start(level))
        if level is None or _get_tag(level) in ("text:list-level-style-bullet", "text:list-level-style-image"):
            return "•"
        numbers = []
        for index, ancestor in list(enumerate(levels, 1))[-(level.get_attribute_integer("text:display-levels") or 1) :]:
            # Formats other than 1, a, A, i and I are written as "First, Second, Third, ...".
            name = "1" if ancestor is None else ancestor.get_attribute_string("style:num-format") or ""
            if (number_format := name.partition(",")[0]) not in NUMBER_FORMATS:
                self._builder.notices.add(Notice.LIST_NUMBERS)
            number = counts.setdefault(index, _get_start(ancestor))
            repeats_letters = bool(level.get_attribute("style:num-letter-sync"))
            numbers.append(format_number(number, number_format, repeats_letters=repeats_letters))
        prefix, suffix = (level.get_attribute_string(f"style:num-{affix}") or "" for affix in ("prefix", "suffix"))
        return prefix + ".".join(filter(None, numbers)) + suffix


def _apply_styles(styles: list[Element], run_format: RunFormat) -> RunFormat:
    for properties in (child for style in reversed(styles) for child in style.get_elements("style:text-properties")):
        if line_style := properties.get_attribute_string("style:text-line-through-style"):
            run_format = replace(run_format, is_struck=line_style != "none")
        if display := properties.get_attribute_string("text:display"):
            run_format = replace(run_format, is_hidden=display == "none")
        if position := properties.get_attribute_string("style:text-position"):  # such as "super 58%" or "-33% 58%"
            run_format = replace(run_format, is_superscript=bool(re.match(r"super|[1-9]", position)))
    return run_format


def _get_tag(element: Element) -> str:
    """Return the tag, or "" for an XML comment, or "foreign" for a namespace that odfdo does not know."""
    try:
        return element.tag
    except TypeError:
        return ""
    except ValueError:
        return "foreign"


def _get_start(element: Element | None, default: int = 1) -> int:
    start = None if element is None else element.get_attribute_integer("text:start-value")
    return default if start is None else start


def _get_repeat_count(element: Element, attribute: str) -> int:
    return min(max(element.get_attribute_integer(attribute) or 1, 1), _MAX_REPEATS)
