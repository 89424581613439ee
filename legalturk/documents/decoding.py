"""Reading files as bytes, decoding them, and streaming their lines. Also the reader of plain text."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from legalturk.documents.document import (
    EMPTY_MESSAGE,
    INPUT_ERRORS,
    MAX_CHARACTERS,
    Document,
    DocumentBlock,
    UnreadableError,
    translate_parser_errors,
)
from legalturk.text.normalization import UTF_8_MOJIBAKE

MAX_FILE_BYTES = 2**29  # for the formats that are not streamed

_GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
_ENCODINGS = ("utf-8", "utf-16le", "utf-16be", "windows-1254")
_BLOCK_WORDS = 250_000  # a word count, unlike a byte count, does not depend on the encoding
_NOT_TEXT_MESSAGE = "is not text in UTF-8, Windows-1254, or UTF-16 with a byte order mark"


def is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def open_bytes(file: Path) -> BinaryIO:
    """Open `file` for reading, and decompress it if its suffix is ".gz"."""
    return cast(BinaryIO, gzip.open(file)) if is_gzipped(file) else file.open("rb")


def read_bytes(file: Path) -> bytes:
    """Return the decompressed content of `file`. Raise `UnreadableError` if it is empty, corrupt or too large."""
    content, size = io.BytesIO(), file.stat().st_size
    with open_bytes(file) as handle, translate_parser_errors(*_GZIP_ERRORS):
        # In chunks, since a single read would allocate `MAX_FILE_BYTES`.
        while size <= MAX_FILE_BYTES and content.write(handle.read(2**20)):
            size = max(size, content.tell())
    if size > MAX_FILE_BYTES:
        raise UnreadableError(f"is larger than the limit of {MAX_FILE_BYTES:,} bytes, unzipped")
    if not content.tell():
        raise UnreadableError(EMPTY_MESSAGE)
    return content.getvalue()


def decode_text(content: bytes, first_line: int = 1, *, allow_mixed: bool = False) -> str:
    """Decode UTF-8, UTF-16 or Windows-1254. The byte order mark is removed, and newlines are not translated.

    Args:
        content: The encoded text.
        first_line: The number of the first line of `content`, for error messages.
        allow_mixed: Whether to return mojibake for UTF-8 with an invalid byte, for callers that normalize the text.
            Decoding line by line would not avoid it: "AŞ’nin" in Windows-1254 is also valid UTF-8.

    Raises:
        UnreadableError: If `content` is binary data, or mixes encodings without `allow_mixed`.
    """
    from bs4 import UnicodeDammit  # slow to import, and not needed for PDF or zipped XML

    if content in (b"", codecs.BOM_UTF8):  # UnicodeDammit logs a decoding failure for empty text
        return ""
    result = UnicodeDammit(content, user_encodings=["utf-8", "windows-1254"])
    if result.original_encoding not in _ENCODINGS or result.contains_replacement_characters:
        raise UnreadableError(_NOT_TEXT_MESSAGE)
    text = result.unicode_markup or ""
    if (index := text.find("\0")) >= 0:
        line_number = first_line + text.count("\n", 0, index)
        raise UnreadableError(f"{_NOT_TEXT_MESSAGE} (line {line_number} has a NUL character)")
    if not allow_mixed and result.original_encoding == "windows-1254" and (match := UTF_8_MOJIBAKE.search(text)):
        valid_line = first_line + text.count("\n", 0, match.start())
        invalid_line = first_line + content.decode(errors="replace").partition("\ufffd")[0].count("\n")
        raise UnreadableError(
            f"mixes encodings: line {valid_line} has UTF-8 characters, but line {invalid_line} is not valid UTF-8. "
            "Save all lines as UTF-8"
        )
    return text


@dataclass(frozen=True)
class LineBlock:
    """Consecutive undecoded lines of a file."""

    first_line: int  # counted from 1
    lines: list[bytes]  # with their newlines

    @property
    def next_line(self) -> int:
        return self.first_line + len(self.lines)


def read_line_blocks(file: Path) -> Iterator[LineBlock]:
    """Stream a text file of any size in blocks of a few megabytes. UTF-16 is transcoded to UTF-8."""
    block, word_count, character_count = LineBlock(1, []), 0, 0
    try:
        with open_bytes(file) as handle, translate_parser_errors(*_GZIP_ERRORS, UnicodeDecodeError):
            is_utf_16 = handle.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            handle.seek(0)
            # A round trip through Latin-1 finds the newlines and preserves every byte.
            input_encoding, output_encoding = ("utf-16", "utf-8") if is_utf_16 else ("latin-1", "latin-1")
            stream = io.TextIOWrapper(handle, input_encoding, newline="")
            while line := stream.readline(MAX_CHARACTERS + 1):
                if len(line) > MAX_CHARACTERS:
                    raise UnreadableError(
                        f"line {block.next_line} is longer than the limit of {MAX_CHARACTERS:,} characters"
                    )
                block.lines.append(line.encode(output_encoding))
                word_count, character_count = word_count + line.count(" ") + 1, character_count + len(line)
                if word_count >= _BLOCK_WORDS or character_count >= MAX_CHARACTERS // 2:
                    yield block
                    block, word_count, character_count = LineBlock(block.next_line, []), 0, 0
    except INPUT_ERRORS:
        if block.lines:  # the lines before the error are intact
            yield block
        raise
    if block.lines:
        yield block


def read_lines(file: Path) -> Iterator[str]:
    """Yield the decoded lines of `file`, without their newlines."""
    for block in read_line_blocks(file):
        text = decode_text(b"\n".join(line.rstrip(b"\r\n") for line in block.lines), block.first_line)
        yield from text.replace("\n\ufeff", "\n").split("\n")


def read_text_blocks(file: Path, text_field: str) -> Iterator[DocumentBlock]:
    """Read plain text as one document per `LineBlock`. `text_field` is unused."""
    return (partial(_decode_text_block, block) for block in read_line_blocks(file))


def _decode_text_block(block: LineBlock) -> list[Document]:
    text = decode_text(b"".join(block.lines), block.first_line, allow_mixed=True)
    return [Document(text, line=block.first_line if block.first_line > 1 else None)]
