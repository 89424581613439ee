"""The HTML reader. It extracts the text that a browser would render, without running scripts."""

import re

from selectolax.lexbor import LexborHTMLParser, LexborNode

from legalturk.documents.builder import (
    DocumentBuilder,
    Notice,
    RunFormat,
    convert_to_superscript,
    format_number,
    parse_css_size,
    parse_points,
    render_checkbox,
)
from legalturk.documents.decoding import decode_text
from legalturk.documents.document import Document
from legalturk.text.normalization import format_table_row

# The last two are Word's note marks.
_NOT_RENDERED = "script, style, template, noscript, datalist, svg title, svg desc, svg metadata, "
_NOT_RENDERED += "a[href^='#_ftn'], a[href^='#_edn']"
_POSSIBLY_HIDDEN = "[hidden], [style*='none' i], [style*='hidden' i], input[type='hidden' i]"
_HIDING_STYLE = re.compile(r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_STRUCK = ["s", "strike", "del", "[style*='line-through' i]"]
_SIMPLE_SELECTOR = re.compile(r"(?:[a-z][a-z\d]*)?[.#][a-z_][\w-]*", re.IGNORECASE | re.ASCII)
_BLOCKS = "address, article, aside, blockquote, caption, center, dd, details, div, dt, fieldset, figcaption, figure, "
_BLOCKS += "footer, form, h1, h2, h3, h4, h5, h6, header, hr, legend, li, main, ol, p, pre, section, summary, table, "
_BLOCKS += "text, tr, ul"  # `text` is SVG's
_MARKUP = re.compile(r"</(?:html|body|p|div|table|font|span|b)>|<br ?/?>", re.IGNORECASE)
_NOTE_MARK = re.compile(r"(?:\d{1,3}|\[\d{1,3}\]|\(\d{1,3}\)|\*+)")
_WORD_END = re.compile(r"[^\W\d]{3}[.,;:”\"')]{0,2}$")
_UNIT = re.compile(r"\b[kcdm]?m$")
_LIST_STYLE = re.compile(r"list-style(?:-type)?\s*:\s*([a-z-]+)")
_NUMBER_FORMATS = {"none": "", "decimal-leading-zero": "01", "lower-roman": "i", "upper-roman": "I"}
_NUMBER_FORMATS |= {"lower-alpha": "a", "lower-latin": "a", "upper-alpha": "A", "upper-latin": "A"}

# Unicode noncharacters, which mark the layout while the source's whitespace is collapsed.
_PARAGRAPH, _LINE, _CELL, _LABEL_END = "\ufdd1", "\ufdd2", "\ufdd3", "\ufdd4"


def read_document(content: bytes) -> Document:
    builder = DocumentBuilder()
    return builder.build_document(_render_page(decode_text(content, allow_mixed=True), builder))


def _render_page(markup: str, builder: DocumentBuilder) -> list[str]:
    page = LexborHTMLParser(markup)
    if (body := page.body) is None:  # a frameset
        builder.notices.add(Notice.EMBEDDED_OBJECT)
        return []
    struck_selector = ", ".join([*_STRUCK, *_find_struck_selectors(page)])
    for node in _select_nodes(body, _NOT_RENDERED):
        node.decompose()
    hidden_texts = _remove_hidden_nodes(body)
    _insert_list_labels(body)
    _replace_form_controls(body)
    _remove_omitted_nodes(body, struck_selector, builder)
    _replace_superscripts(body)
    paragraphs = _split_paragraphs(body)

    # Sites such as the Council of State's keep the document as escaped HTML in a hidden element, which a script shows.
    visible_text, hidden_length = "".join("".join(paragraphs).split()), 0
    for text in hidden_texts:
        if not _MARKUP.search(text):
            hidden_length += len("".join(text.split()))
            continue
        hidden_paragraphs = _render_page(text, builder)
        if (
            "".join("".join(hidden_paragraphs).split()) not in visible_text
        ):  # a page saved after the script ran has both
            paragraphs += hidden_paragraphs
    if hidden_length > sum(map(len, paragraphs)):
        builder.notices.add(Notice.HIDDEN_TEXT)
    return paragraphs


def _select_nodes(body: LexborNode, selector: str) -> list[LexborNode]:
    """Return the distinct descendants that match `selector`, inner ones first, so that each may be removed."""
    nodes = {node.mem_id: node for node in body.css(selector) if node.tag != "body"}
    return list(reversed(nodes.values()))


def _get_attribute(node: LexborNode, name: str) -> str:
    return node.attributes.get(name) or ""


def _find_struck_selectors(page: LexborHTMLParser) -> list[str]:
    """Word processors export struck-out text as a CSS class."""
    rules = (rule.rpartition("{") for style in page.css("style") for rule in style.text().split("}"))
    selectors = (
        selector.removeprefix("<!--").strip()
        for selector_list, _, declarations in rules
        if "line-through" in declarations
        for selector in selector_list.strip().split(",")
    )
    return list(filter(_SIMPLE_SELECTOR.fullmatch, selectors))


def _remove_hidden_nodes(body: LexborNode) -> list[str]:
    """Return the text of each removed element, in document order."""
    texts: list[str] = []
    for node in _select_nodes(body, _POSSIBLY_HIDDEN):
        if node.tag == "input" and _get_attribute(node, "type").lower() == "hidden":
            texts += filter(_MARKUP.search, [_get_attribute(node, "value")])  # other values are tokens, not text
            node.decompose()
        elif "hidden" in node.attributes or _HIDING_STYLE.search(_get_attribute(node, "style")):
            texts.append(node.text())
            node.decompose()
    return texts[::-1]


def _insert_list_labels(body: LexborNode) -> None:
    for ordered_list in body.css("ol"):
        items = [child for child in ordered_list.iter() if child.tag == "li"]
        step, first = (-1, len(items)) if "reversed" in ordered_list.attributes else (1, 1)
        number = _get_integer(ordered_list, "start", first)
        for item in items:
            number = _get_integer(item, "value", number)
            label = format_number(number, _get_number_format(item, ordered_list), repeats_letters=False)
            if label and item.child and item.text(strip=True):
                item.child.insert_before(f"{label}.{_LABEL_END}")
            number += step


def _get_integer(node: LexborNode, name: str, default: int) -> int:
    match = re.match(r"\s*-?\d{1,9}", _get_attribute(node, name))
    return int(match[0]) if match else default


def _get_number_format(item: LexborNode, ordered_list: LexborNode) -> str:
    for node in (item, ordered_list):
        if list_style := _LIST_STYLE.search(_get_attribute(node, "style").lower()):
            return _NUMBER_FORMATS.get(list_style[1], "1")
        if list_type := _get_attribute(node, "type"):
            return list_type
    return "1"


def _replace_form_controls(body: LexborNode) -> None:
    for node in _select_nodes(body, "input, select, textarea, button"):
        input_type = _get_attribute(node, "type").lower()
        if node.tag == "select":
            options = node.css("option[selected]") or node.css("option")[:1]
            value = ", ".join(option.text().strip() for option in options)
        elif node.tag != "input":
            value = node.text().strip().replace("\n", _LINE)
        elif input_type in ("checkbox", "radio"):
            value = render_checkbox("checked" in node.attributes)
        else:
            value = "" if input_type in ("password", "file", "image") else _get_attribute(node, "value")
        node.insert_before(f" {value} ")
        node.decompose()


def _remove_omitted_nodes(body: LexborNode, struck_selector: str, builder: DocumentBuilder) -> None:
    """Remove visible content that is not output, and add a notice for it."""
    for node in _select_nodes(body, "nav"):
        if node.text(strip=True):
            builder.notices.add(Notice.NAVIGATION)
        node.decompose()
    for node in _select_nodes(body, struck_selector):
        node.insert_before(builder.render_run(node.text(), RunFormat(is_struck=True)))
        node.decompose()
    for node in _select_nodes(body, "iframe, object, embed, canvas"):
        builder.notices.add(Notice.EMBEDDED_OBJECT)
        if node.tag == "iframe":  # its content is unparsed markup
            node.decompose()
    for image in body.css("img"):
        width, height = parse_css_size(_get_attribute(image, "style"))
        width = width or parse_points(_get_attribute(image, "width"))
        builder.add_image(width, height or parse_points(_get_attribute(image, "height")))


def _replace_superscripts(body: LexborNode) -> None:
    """Remove footnote marks after words. Other digits become superscript characters, except in units and fractions."""
    for node in _select_nodes(body, "sup"):
        preceding_text = node.prev.text()[-8:] if node.prev else ""
        is_fraction = node.next and node.next.text().startswith(("/", "⁄"))
        if _UNIT.search(preceding_text) or (is_fraction and not preceding_text[-1:].isdigit()):
            continue
        if not (_NOTE_MARK.fullmatch(node.text(strip=True)) and _WORD_END.search(preceding_text)):
            node.insert_before(convert_to_superscript(node.text()))
        elif node.text() != node.text(strip=True):
            node.insert_before(" ")
        node.decompose()


def _split_paragraphs(body: LexborNode) -> list[str]:
    for node in body.css("br"):
        node.insert_after(_LINE)
    for node in _select_nodes(body, "pre"):
        node.insert_before(_PARAGRAPH + node.text().replace("\n", _LINE) + _PARAGRAPH)
        node.decompose()
    for cell in _select_nodes(body, "td, th"):
        cell.insert_after(_CELL)
        if len(inner_blocks := cell.css(_BLOCKS)) == 1:  # a cell of one paragraph stays in its row
            inner_blocks[0].insert_before(" ")
            inner_blocks[0].insert_after(" ")
            inner_blocks[0].unwrap()
    for node in body.css(_BLOCKS):
        node.insert_before(_PARAGRAPH)
        node.insert_after(_PARAGRAPH)
    text = re.sub(f"{_LABEL_END}[ {_PARAGRAPH}]*", " ", " ".join(body.text().split()))
    paragraphs = text.replace(_LINE, "\n").split(_PARAGRAPH)
    return [format_table_row(paragraph.rstrip().removesuffix(_CELL).split(_CELL)) for paragraph in paragraphs]
