"""Readers of tagged tokens in text files: CoNLL, and a pair of `NAME.words.txt` and `NAME.tags.txt`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from legalturk.annotations.diagnostics import LineError, format_value
from legalturk.annotations.examples import AnnotationReaderContext, Example
from legalturk.annotations.records import TAG_COLUMNS, TOKEN_COLUMNS, normalize_name
from legalturk.annotations.tags import TaggedSentence, convert_tagged_sentences, parse_tag
from legalturk.documents.decoding import read_lines

_SPACES = re.compile(" +")  # excludes the no-break space, which may be a token
_DOCUMENT_START = re.compile(r"-DOCSTART-|# ?newdoc\b", re.IGNORECASE)
_COMMENT = re.compile(r"# ?\w+ ?=")
_TAG_WITHOUT_SPACES = re.compile(r"O|[BI]-\S+")
_SAMPLE_LINE_COUNT = 10_000  # to detect the column count
_TOKEN = re.compile(r"[^ \t]+")
_TAG_SEPARATOR = re.compile(r"[ \t]+(?=[BIESLU]-\S|O(?!\S))")


def read_conll(file: Path, context: AnnotationReaderContext) -> Iterator[Example]:
    """Read one token per line, with its tag in the last column and an empty line between sentences."""
    return convert_tagged_sentences(_parse_conll(file, context), context.repair_log)


def _parse_conll(file: Path, context: AnnotationReaderContext) -> Iterator[TaggedSentence]:
    column_count = _detect_column_count(file)
    rows: list[list[str]] = []
    start_line = document_count = 0
    for line_number, line in enumerate(read_lines(file), 1):
        line = line.strip(" \t")
        cells = [line] if _COMMENT.match(line) and not rows else _split_line(line, column_count)
        is_document_start = bool(_DOCUMENT_START.match(line))
        if len(cells) > 1 and parse_tag(cells[-1]) and not is_document_start:
            start_line = start_line if rows else line_number
            rows.append(cells)
            if len(cells) > 2:
                _log_unread_columns(cells, context)
            continue
        is_header = (
            not start_line and normalize_name(cells[0]) in TOKEN_COLUMNS and normalize_name(cells[-1]) in TAG_COLUMNS
        )
        if line.strip() and not (is_document_start or is_header or (line.startswith("#") and not rows)):
            reason = f"{format_value(line)} is not a token followed by a tag such as O, B-PER or I-PER"
            raise LineError(line_number, reason)
        if rows:
            yield _create_sentence(rows, start_line, document_count)
        rows, document_count = [], document_count + is_document_start
    if rows:
        yield _create_sentence(rows, start_line, document_count)


def _detect_column_count(file: Path) -> int:
    """A label may contain spaces, so only the lines with the tag O are counted."""
    rows = (_SPACES.split(line.strip(" ")) for line in islice(read_lines(file), _SAMPLE_LINE_COUNT))
    frequencies = Counter(
        len(cells) for cells in rows if cells[-1] in ("O", "o") and not _DOCUMENT_START.match(cells[0])
    )
    return max(frequencies, key=frequencies.__getitem__, default=2)


def _split_line(line: str, column_count: int) -> list[str]:
    """Cells beyond `column_count` are either the rest of a label with spaces, or additional feature columns."""
    if "\t" in line:
        return line.split("\t")
    cells = _SPACES.split(line, column_count - 1)
    if column_count > 2 and " " in cells[-1]:
        all_cells = _SPACES.split(line)
        if _TAG_WITHOUT_SPACES.fullmatch(all_cells[-1]) or not parse_tag(cells[-1]):
            return all_cells
    return cells


def _log_unread_columns(cells: Sequence[str], context: AnnotationReaderContext) -> None:
    context.add_note("tags: the last column; not read: the columns between the token and the tag")
    for column_number, cell in enumerate(cells[1:-1], 2):
        if cell.startswith("B-"):
            context.add_note(f"Warning: column {column_number} also contains tags, which are not read")


def _create_sentence(rows: Sequence[list[str]], start_line: int, document_number: int) -> TaggedSentence:
    has_id_column = len(rows) > 1 and all(
        len(cells) > 2 and cells[0] == str(token_number) for token_number, cells in enumerate(rows, 1)
    )
    token_column = int(has_id_column)
    tokens, tags = [cells[token_column] for cells in rows], [cells[-1] for cells in rows]
    document = str(document_number) if document_number else None
    return TaggedSentence(tokens, tags, start_line, has_token_per_line=True, document=document)


def read_words_and_tags(words_file: Path, tags_file: Path, context: AnnotationReaderContext) -> Iterator[Example]:
    """Read two parallel files with one sentence per line."""
    return convert_tagged_sentences(_parse_words_and_tags(words_file, tags_file), context.repair_log)


def _parse_words_and_tags(words_file: Path, tags_file: Path) -> Iterator[TaggedSentence]:
    line_pairs = zip_longest(_read_nonempty_lines(words_file), _read_nonempty_lines(tags_file), fillvalue=(0, ""))
    for (words_line_number, words_line), (tags_line_number, tags_line) in line_pairs:
        if not (words_line_number and tags_line_number):
            shorter_file = tags_file if words_line_number else words_file
            reason = f"{shorter_file.name} has fewer sentences, and ends here"
            raise LineError(words_line_number or tags_line_number, reason)
        tokens, tags = _TOKEN.findall(words_line), tags_line.split()
        if len(tags) > len(tokens):  # a label may contain spaces
            tags = _TAG_SEPARATOR.split(tags_line.strip())
        if len(tags) != len(tokens):
            reason = f"has {len(tokens)} words, and line {tags_line_number} of {tags_file.name} has {len(tags)} tags"
            raise LineError(words_line_number, reason)
        yield TaggedSentence(tokens, tags, words_line_number)


def _read_nonempty_lines(file: Path) -> Iterator[tuple[int, str]]:
    return ((line_number, line) for line_number, line in enumerate(read_lines(file), 1) if line.strip())
