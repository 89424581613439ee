"""The input of prediction: reading documents, and repairing their text while tracking source offsets."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from legalturk.corpus.markup import remove_markup
from legalturk.corpus.sources import HIDDEN_REASON, SourceFile, resolve_sources
from legalturk.documents.document import EMPTY_MESSAGE, Document, UnreadableError
from legalturk.documents.formats import ReaderOptions, get_format, read_documents
from legalturk.errors import UserError
from legalturk.text.alignment import Alignment
from legalturk.text.normalization import normalize_text
from legalturk.text.paragraphs import estimate_remaining_widths, join_lines, remove_double_spacing
from legalturk.text.segmentation import Span

_LINE_END_HYPHEN = re.compile(r"-(?<=\w-)[^\S\n\f]*[\n\f]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # cannot be encoded for the HTML parser


def read_inputs(
    sources: Sequence[str | Path], reader_options: ReaderOptions, output_paths: Sequence[Path] = ()
) -> Iterator[Document]:
    """Read documents as `legalturk text` prints them: unfiltered and unredacted. `output_paths` are skipped.

    A document without an ID gets its file's name, followed by the line number if the file holds several documents.
    """
    resolved_sources = resolve_sources(list(map(str, sources)))
    if resolved_sources.corpora:
        raise UserError(
            f"{resolved_sources.corpora[0].directory} is a corpus, whose text is masked. Name the documents themselves."
        )
    excluded_paths = {path.resolve() for path in output_paths}
    source_files = [
        source_file
        for source_file in resolved_sources.files
        if source_file.skip_reason != HIDDEN_REASON and source_file.path.resolve() not in excluded_paths
    ]
    if not source_files:
        raise UserError(f"{', '.join(resolved_sources.names)}: no document to read.")
    return (document for source_file in source_files for document in _read_file(source_file, reader_options))


def _read_file(source_file: SourceFile, reader_options: ReaderOptions) -> Iterator[Document]:
    if source_file.skip_reason:
        documents = iter([Document(errors=(source_file.skip_reason,))])
    else:
        documents = read_documents(source_file.path, reader_options)
    if get_format(source_file.path) == ".txt":  # a long file is read in chunks, but offsets count from its start
        chunks = list(documents)
        messages = tuple(message for chunk in chunks for message in chunk.errors if message != EMPTY_MESSAGE)
        documents = iter([Document("".join(chunk.text for chunk in chunks), messages)])
    for document in documents:
        location = source_file.name if document.line is None else f"{source_file.name}:{document.line}"
        yield replace(document, id=location if document.id is None else document.id)


class RepairedText:
    """An `AlignedText` with the repairs of HTML, encoding and hyphenation that a corpus gets.

    Unlike a corpus, it keeps page headers, page numbers and footnote marks, which may contain entities.
    """

    def __init__(self, source: str) -> None:
        self.source = source
        source = _SURROGATE.sub(" ", source)
        visible = _remove_markup(source)
        self.messages = visible.errors  # about content that the removal of markup omitted
        self._wrapped_text = _discard_whitespace_changes(source, normalize_text(visible.text))
        self.text = _join_hyphenated_words(self._wrapped_text)
        self._wrapped_to_text = Alignment(self.text, self._wrapped_text)
        self._text_to_source = Alignment(source, self.text)

    def find_spans(self, split_text: Callable[[str], list[Span]]) -> list[Span]:
        """`split_text` gets the original line breaks, on which sentence and clause boundaries depend."""
        return [self._wrapped_to_text.map_span(*span) for span in split_text(self._wrapped_text)]

    def map_to_source(self, start: int, end: int) -> Span:
        return self._text_to_source.map_span(start, end)


def _remove_markup(text: str) -> Document:
    try:
        return remove_markup(text)
    except UnreadableError:  # the HTML reader rejects binary content, which must not abort the other documents
        return Document(text)


def _join_hyphenated_words(text: str) -> str:
    if not _LINE_END_HYPHEN.search(text):
        return text
    lines = remove_double_spacing([" ".join(line.split()) for line in text.splitlines()])
    return _discard_whitespace_changes(text, "\n".join(join_lines(lines, estimate_remaining_widths(lines, 0))))


def _discard_whitespace_changes(original: str, repaired: str) -> str:
    """Whitespace changes do not affect the tokens, and an unchanged text needs no alignment."""
    return original if repaired == original or repaired.split() == original.split() else repaired
