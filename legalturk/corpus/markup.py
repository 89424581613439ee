"""Removes the HTML that scraping leaves in a text, and keeps the angle brackets that are not markup."""

import html
import re
from html.entities import html5

from legalturk.documents.document import Document

_HTML_MARKER = re.compile(r"</(?:p|div|td|li|body|font|span)>|<br ?/?>", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"</([A-Za-z][\w:-]*+)\s*>")
_BLOCK_TAGS = frozenset({"p", "div", "td", "li", "body"})
_OPTIONAL_END_TAGS = frozenset("body br col dd dt head hr html li meta option p tbody td th thead tr wbr".split())
_HTML_ELEMENTS = _OPTIONAL_END_TAGS | frozenset(
    """a abbr acronym address area article aside audio b base basefont bdi bdo big blockquote button canvas caption
    center cite code colgroup data datalist del details dfn dialog dir div dl em embed fieldset figcaption figure font
    footer form frame frameset h1 h2 h3 h4 h5 h6 header hgroup i iframe img input ins kbd label legend link main map
    mark marquee math menu meter nav nobr noscript object ol optgroup output param picture pre progress q rp rt ruby s
    samp script section select small source span strike strong style sub summary sup svg table template textarea tfoot
    time title track tt u ul var video""".split()
)
_PREFIXED_NAME = re.compile(r"[a-z][a-z\d]*:[a-z][\w-]*", re.ASCII)  # such as Word's v:imagedata
_ATTRIBUTE = r"""[\w:-]++\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++)"""
_BOOLEAN_ATTRIBUTE = r"(?:async|checked|compact|defer|disabled|hidden|multiple|noshade|nowrap|readonly|selected)\b"
_TOKEN = re.compile(
    rf"""<!--(?:(?!<!--).)*?--> | <(?:!doctype|!\[|\?xml)[^<>]*+>
      | </?(?P<name>[a-z][\w:-]*+)(?P<attributes>(?:\s*+(?:{_ATTRIBUTE}|{_BOOLEAN_ATTRIBUTE}))*+\s*+/?)>
      | (?P<bracket><)
      | &(?P<entity>[a-z]++\d*+;|[a-z]++)
      | (?P<line_breaks>\n\s*+)""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_CHARACTER_REFERENCE = re.compile(r"&(?:([A-Za-z]{2,6};)|#\d{2,5};|#x[\dA-Fa-f]{2,4};)")


def remove_markup(text: str) -> Document:
    """Return `text` without tags and character references, with any warnings of the HTML reader."""
    if "<" in text and _HTML_MARKER.search(text):
        from legalturk.documents.html import read_document

        return read_document(_escape_text(text).encode())
    return Document(_CHARACTER_REFERENCE.sub(_unescape_reference, text) if "&" in text else text)


def _escape_text(text: str) -> str:
    """Escape what is not markup. A parser would read "<Ayşe Örnek>", and everything after "<a gün", as a tag."""
    closed_tags = {name.lower() for name in _CLOSING_TAG.findall(text)}
    has_blocks = not _BLOCK_TAGS.isdisjoint(closed_tags)

    def replace_token(token: re.Match[str]) -> str:
        if token["line_breaks"]:
            is_blank_line = token[0].count("\n") > 1
            if has_blocks:  # line breaks only format the HTML source
                is_between_words = text[token.start() - 1] != ">" and not text.startswith("<", token.end())
                return "<br><br>" if is_blank_line and is_between_words else token[0]
            has_break = text[max(token.start() - 8, 0) : token.start()].rstrip(" \r/>").lower().endswith("<br")
            return "<br><br>" if is_blank_line else "" if has_break else "<br>"
        if token["entity"]:
            return token[0] if token["entity"] in html5 else html.escape(token[0])
        name = (token["name"] or "").lower()
        is_element = name in _HTML_ELEMENTS or _PREFIXED_NAME.fullmatch(name)
        is_tag = name in closed_tags or name in _OPTIONAL_END_TAGS or (is_element and token["attributes"].strip())
        return html.escape(token[0]) if token["bracket"] or (name and not is_tag) else token[0]

    return _TOKEN.sub(replace_token, text)


def _unescape_reference(reference: re.Match[str]) -> str:
    """`html.unescape` alone would turn "&notlar;" into "¬lar;"."""
    return html5.get(reference[1], reference[0]) if reference[1] else html.unescape(reference[0])
