"""The RTF reader, based on striprtf.

striprtf discards headers, footers and notes, and ignores character formatting. So the control words for those are first
replaced by markers, which pass through striprtf as text and are interpreted afterwards.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from striprtf.striprtf import rtf_to_text

from legalturk.documents.builder import PAGE_FIELD, DocumentBuilder, Notice, RunFormat
from legalturk.documents.decoding import decode_text
from legalturk.documents.document import Document, UnreadableError, remove_surrogates, translate_parser_errors
from legalturk.text.normalization import format_table_row

# Unicode noncharacters. _STATE encloses the index of a `_GroupState`.
_PARAGRAPH, _CELL, _STATE = "\ufdd1", "\ufdd2", "\ufdd3"
_SEGMENT = re.compile(rf"{_STATE}(\d{{1,9}}){_STATE}|([{_PARAGRAPH}{_CELL}])|([^{_PARAGRAPH}-{_STATE}]+)")
_TOKEN = re.compile(rb"(?:\\\*\s*)?\\([a-zA-Z]{1,32})(-?\d{1,10})? ?|\\[^a-zA-Z]|[{}]")
_PAGE_INSTRUCTION = re.compile(rb"(?:\\[a-z]+-?\d*|[\s{}]){0,80}?(?:PAGE|NUMPAGES|SECTIONPAGES)\b")
_SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?=\{\\rtf)")

_SEPARATORS = dict.fromkeys(["par", "row", "nestrow", "sect", "page", "column"], _PARAGRAPH)
_SEPARATORS |= {"cell": _CELL, "nestcell": _CELL, "chpgn": PAGE_FIELD}
_PARTS = {f"{part}{suffix}": part for part in ("header", "footer") for suffix in ("", "l", "r", "f")}
_PARTS |= dict.fromkeys(["footnote", "shptxt", "dptxbxtext"], "note")
_REQUIRED_WORDS = {"headerf": b"\\titlepg", "footerf": b"\\titlepg", "headerl": b"\\facingp", "footerl": b"\\facingp"}
_TOGGLES = {"v": "is_hidden", "strike": "is_struck", "striked": "is_struck", "super": "is_superscript"}
_TOGGLES |= {"deleted": "is_deleted"}
_NOTICES = {"revised": Notice.TRACKED_CHANGES, "deleted": Notice.TRACKED_CHANGES, "annotation": Notice.COMMENTS}
_NOTICES |= {"object": Notice.EMBEDDED_OBJECT, "mmath": Notice.EMBEDDED_OBJECT}
_TWIPS_PER_POINT = 20


class _GroupState(NamedTuple):
    part: str = "body"
    is_deleted: bool = False
    is_hidden: bool = False
    is_struck: bool = False
    is_superscript: bool = False


def read_document(content: bytes) -> Document:
    builder = DocumentBuilder()
    inserter = _MarkerInserter(content, builder)
    source = decode_text(b"".join(inserter.insert_markers()), allow_mixed=True)
    # A font charset without a Python codec raises LookupError, and an overlong number ValueError.
    with translate_parser_errors(LookupError, ValueError):
        text = rtf_to_text(source, encoding="cp1254", errors="replace")

    parts: dict[str, list[str]] = {part: [] for part in ("body", "header", "footer", "note", "unused")}
    states, state = dict(enumerate(inserter.state_indices)), _GroupState()
    for state_index, separator, run in _SEGMENT.findall(remove_surrogates(text)):
        if state_index:
            state = states.get(int(state_index), state)
        elif not state.is_deleted or separator == _CELL:
            run_format = RunFormat(state.is_hidden, state.is_struck, state.is_superscript)
            parts[state.part].append(separator or builder.render_run(run, run_format))
    paragraphs = {
        part: [
            format_table_row(row.rstrip().removesuffix(_CELL).split(_CELL)) for row in "".join(runs).split(_PARAGRAPH)
        ]
        for part, runs in parts.items()
    }
    builder.headers, builder.notes, builder.footers = paragraphs["header"], paragraphs["note"], paragraphs["footer"]
    return builder.build_document(paragraphs["body"])


class _MarkerInserter:
    """Replaces the control words that striprtf ignores by markers, and adds notices to `builder`."""

    def __init__(self, content: bytes, builder: DocumentBuilder) -> None:
        self._content, self._builder = content, builder
        self._unused_parts = {word for word, required in _REQUIRED_WORDS.items() if required not in content}
        self._stack = [_GroupState()]  # an entry per open group
        self._pictures: list[dict[str, int]] = []
        self._words: set[str] = set()
        self._is_page_field = False
        self.state_indices: dict[_GroupState, int] = {}

    def insert_markers(self) -> Iterator[bytes]:
        """Yield the outermost group with markers, and without binary data."""
        if (signature := _SIGNATURE.match(self._content)) is None:
            raise UnreadableError("is damaged: it does not start with {\\rtf")
        position = signature.end()
        while token := _TOKEN.search(self._content, position):
            yield self._content[position : token.start()]
            position, previous_state = token.end(), self._stack[-1]
            if token[1] == b"bin":
                position += max(int(token[2] or 0), 0)
                continue
            replacement, marker = self._process_token(token)
            yield replacement
            if len(self._stack) == 1:
                break
            if (state := self._stack[-1]) != previous_state:
                marker = f"{_STATE}{self.state_indices.setdefault(state, len(self.state_indices))}{_STATE}{marker}"
            if marker:
                yield b"{\\uc0" + b"".join(b"\\u%d" % ord(character) for character in marker) + b"}"
        else:
            yield self._content[position:]
            self._builder.notices.add(Notice.TRUNCATED)
        self._add_notices()

    def _process_token(self, token: re.Match[bytes]) -> tuple[bytes, str]:
        """Update the state, and return the replacement of `token` and the marker to insert after it."""
        if token[0] == b"{":
            self._stack.append(self._stack[-1])
        elif token[0] == b"}":
            self._stack.pop()
        elif token[0] in (b"\\\n", b"\\\r"):
            return b"", _PARAGRAPH
        elif token[1]:
            return self._process_word(token[1].decode(), int(token[2] or 1), token)
        return token[0], ""

    def _process_word(self, word: str, value: int, token: re.Match[bytes]) -> tuple[bytes, str]:
        state = self._stack[-1]
        if word != "ls" or "pard" in self._words:  # before the first paragraph, \ls belongs to the list table
            self._words.add(word)
        if word in _SEPARATORS:
            return b"{}", _SEPARATORS[word]
        if word in _PARTS:
            self._stack[-1] = state._replace(part="unused" if word in self._unused_parts else _PARTS[word])
            return b"{}", _PARAGRAPH
        if word in ("pntext", "upr"):  # a list label and a legacy-encoded text, which striprtf would discard
            return b"{}", ""
        if word == "fldinst":  # renamed, or striprtf would append the URL of each hyperlink
            self._is_page_field = bool(_PAGE_INSTRUCTION.match(self._content, token.end(), token.end() + 1000))
            return b"\\*\\instruction ", ""
        if word == "fldrslt" and self._is_page_field:
            return token[0], PAGE_FIELD
        if word in _TOGGLES:
            changes: dict[str, Any] = {_TOGGLES[word]: value != 0}
            self._stack[-1] = state._replace(**changes)
        elif word in ("nosupersub", "sub"):
            self._stack[-1] = state._replace(is_superscript=False)
        elif word == "plain":
            self._stack[-1] = _GroupState(state.part)
        elif word == "fftype" and value:  # a check box or a drop-down list
            self._builder.notices.add(Notice.FORM_VALUES)
        elif word == "pict":
            self._pictures.append({})
        elif word.startswith("pic") and self._pictures:
            self._pictures[-1][word] = value
        return token[0], ""

    def _add_notices(self) -> None:
        self._builder.notices.update(notice for word, notice in _NOTICES.items() if word in self._words)
        if self._words & {"ls", "pnlvlbody"} and not self._words & {"listtext", "pntext"}:
            self._builder.notices.add(Notice.LIST_NUMBERS)
        for picture in self._pictures:
            sizes = (
                picture[size] * picture.get(scale, 100) / 100 / _TWIPS_PER_POINT if picture.get(size) else None
                for size, scale in (("picwgoal", "picscalex"), ("pichgoal", "picscaley"))
            )
            self._builder.add_image(*sizes)
