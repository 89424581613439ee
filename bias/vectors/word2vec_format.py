"""Parsers and writers for the word2vec formats.

Binary: a header line "vocab_size embedding_dim", then each word, a space and its float32 values.
Text, which includes GloVe and fastText `.vec`: an optional header, then a word and its values on each line.
"""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from legalturk.annotations.diagnostics import LineError, format_value
from legalturk.documents.decoding import decode_text, open_bytes, read_line_blocks
from legalturk.documents.document import EMPTY_MESSAGE, UnreadableError

_MAX_EMBEDDING_DIM = 8192
_MAX_ELEMENT_COUNT = 2**31  # 8 GiB of float32, and a debiased copy doubles that
_MAX_KEY_BYTES = 4096
_READ_CHUNK_SIZE = 2**22

_HEADER = re.compile(rb"(\d{1,12})[ \t]+(\d{1,12})")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")  # absent from text, and almost certain in a few dozen floats
_TEXT_LINE_ENDING = re.compile(rb"[ \t,;][-+.,\w]+$")
_DECIMAL_NUMBER = re.compile(rb"-?\d*\.\d{3,}(e-?\d+)?")

# The word2vec tools truncate a key at a fixed byte length, even inside a UTF-8 sequence.
_MIN_TRUNCATED_KEY_BYTES = 48
# The lead bytes of Turkish letters in UTF-8. In Windows-1254 they are Ã, Ä and Å, which end no Turkish word.
_TURKISH_LEAD_BYTES = (b"\xc3", b"\xc4", b"\xc5")
_INCOMPLETE_SEQUENCE = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")


def has_binary_format(file_prefix: bytes) -> bool:
    header, _, body = file_prefix.partition(b"\n")
    first_record = body.strip().partition(b"\n")[0].rstrip()
    is_text = not _CONTROL_BYTE.search(body) and (not first_record or _TEXT_LINE_ENDING.search(first_record))
    return bool(_HEADER.fullmatch(header.strip())) and not is_text


def read_binary(path: Path, limit: int | None) -> tuple[list[str], np.ndarray]:
    with open_bytes(path) as file:
        declared_count, embedding_dim = map(int, file.readline().split())
        word_count, row_bytes = min(declared_count, limit or declared_count), 4 * embedding_dim
        _check_shape(word_count, embedding_dim)
        matrix, keys = np.empty((word_count, embedding_dim), "<f4"), list[bytes]()
        matrix_bytes, buffer, offset = matrix.reshape(-1).view(np.uint8).data, b"", 0
        while len(keys) < word_count:
            key_end = buffer.find(b" ", offset, offset + _MAX_KEY_BYTES)
            if 0 <= key_end < len(buffer) - row_bytes:
                key = buffer[offset:key_end].lstrip(b"\n")
                if not key or b"\n" in key or b"\0" in key:
                    raise _create_misalignment_error(len(keys))
                offset = key_end + 1 + row_bytes
                matrix_bytes[len(keys) * row_bytes : (len(keys) + 1) * row_bytes] = buffer[key_end + 1 : offset]
                keys.append(key)
            elif key_end < 0 and len(buffer) - offset >= _MAX_KEY_BYTES:
                raise _create_misalignment_error(len(keys))
            elif chunk := file.read(_READ_CHUNK_SIZE):
                buffer, offset = buffer[offset:] + chunk, 0
            else:
                raise _create_count_error(len(keys), declared_count)
        if word_count == declared_count and (buffer[offset:] + file.read(_READ_CHUNK_SIZE)).strip():
            raise UnreadableError(
                f"has trailing data after the {declared_count:,} words that its header declares. "
                "A word may contain a space"
            )
    return decode_keys(keys), matrix


def write_binary(file: BinaryIO, keys: Sequence[str], matrix: np.ndarray) -> None:
    rows = matrix.astype("<f4", copy=False)
    file.write(b"".join(b"%b %b\n" % (key.encode(), row.tobytes()) for key, row in zip(keys, rows, strict=True)))


def read_text(path: Path, limit: int | None) -> tuple[list[str], np.ndarray]:
    keys: list[bytes] = []
    matrix_blocks, declared_count, embedding_dim = [], None, 0
    for block in read_line_blocks(path):
        stripped_lines = (line.removeprefix(codecs.BOM_UTF8).strip() for line in block.lines)
        lines = [(line_number, line) for line_number, line in enumerate(stripped_lines, block.first_line) if line]
        if lines and not embedding_dim:
            if header := _HEADER.fullmatch(lines[0][1]):
                declared_count, embedding_dim, lines = int(header[1]), int(header[2]), lines[1:]
            else:
                embedding_dim = Counter(len(line.split()) for _, line in lines[:100]).most_common(1)[0][0] - 1
            if not embedding_dim:
                raise LineError(lines[0][0] if lines else 1, "expected a word and its values, separated by spaces")
        lines = lines[: limit and limit - len(keys)]
        _check_shape(len(keys) + len(lines), embedding_dim)
        if lines:
            block_keys, matrix_block = _parse_lines(lines, embedding_dim)
            keys += block_keys
            matrix_blocks.append(matrix_block)
        if len(keys) == limit:
            break
    if not keys:
        raise UnreadableError(EMPTY_MESSAGE)
    if all(map(_DECIMAL_NUMBER.fullmatch, keys[:3])):
        raise UnreadableError("has no words: each line must start with one")
    if declared_count is not None and len(keys) not in (declared_count, limit):
        raise _create_count_error(len(keys), declared_count)
    return decode_keys(keys), np.concatenate(matrix_blocks)


def _parse_lines(numbered_lines: Sequence[tuple[int, bytes]], embedding_dim: int) -> tuple[list[bytes], np.ndarray]:
    """The last `embedding_dim` fields of a line are its vector, so its key may contain spaces."""
    line_numbers, lines = zip(*numbered_lines, strict=True)
    fields = pc.ascii_split_whitespace(pa.array(lines, pa.binary()).view(pa.string()))
    offsets, keys = fields.offsets.to_numpy(), []
    for line_number, line, field_count in zip(line_numbers, lines, np.diff(offsets).tolist(), strict=True):
        value_count = field_count - 1
        key = line.split(maxsplit=1)[0] if value_count == embedding_dim else line.rsplit(maxsplit=embedding_dim)[0]
        if value_count < embedding_dim or (value_count > embedding_dim and _DECIMAL_NUMBER.fullmatch(key.split()[-1])):
            raise LineError(line_number, f"has {value_count} values after its word; expected {embedding_dim}")
        keys.append(key)
    values = fields.values.take((offsets[1:, None] - np.arange(embedding_dim, 0, -1)).ravel())
    try:
        return keys, _parse_floats(values).reshape(-1, embedding_dim)
    except pa.ArrowInvalid:
        rows = (values[start : start + embedding_dim] for start in range(0, len(values), embedding_dim))
        index = next(index for index, row in enumerate(rows) if not _is_numeric(row))
        row_fields = lines[index].split()[-embedding_dim:]
        invalid_value = next(value for value in row_fields if not _is_numeric(pa.array([value], pa.binary())))
        raise LineError(line_numbers[index], f"{format_value(decode_text(invalid_value))} is not a number") from None


def _parse_floats(values: pa.Array) -> np.ndarray:
    return values.view(pa.binary()).cast(pa.float32()).to_numpy()


def _is_numeric(values: pa.Array) -> bool:
    try:
        return bool(len(_parse_floats(values)))
    except pa.ArrowInvalid:
        return False


def write_text(file: BinaryIO, keys: Sequence[str], matrix: np.ndarray) -> None:
    """Each value is written in the shortest form that round-trips."""
    values = pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()).cast(pa.string()), matrix.shape[1])
    rows = pc.binary_join(values.cast(pa.list_(pa.string())), " ").to_pylist()
    file.write("".join(f"{key} {row}\n" for key, row in zip(keys, rows, strict=True)).encode())


def decode_keys(keys: Sequence[bytes]) -> list[str]:
    """Decode each key separately, so that an invalid byte in one cannot change the encoding detected for the others."""
    words: list[str] = []
    try:
        for key in keys:
            words.append(
                key.decode("ascii") if key.isascii() else decode_text(_escape_truncation(key), allow_mixed=True)
            )
    except UnreadableError as error:
        raise UnreadableError(f"word {len(words) + 1:,} {error}") from error
    return words


def _escape_truncation(key: bytes) -> bytes:
    if len(key) < _MIN_TRUNCATED_KEY_BYTES and not key.endswith(_TURKISH_LEAD_BYTES):
        return key
    return _INCOMPLETE_SEQUENCE.sub(lambda match: b"".join(b"\\x%02x" % byte for byte in match[0]), key)


def _check_shape(word_count: int, embedding_dim: int) -> None:
    if not 2 <= embedding_dim <= _MAX_EMBEDDING_DIM:
        raise UnreadableError(f"has vectors of dimension {embedding_dim:,}; expected 2 to {_MAX_EMBEDDING_DIM:,}")
    if word_count * embedding_dim > _MAX_ELEMENT_COUNT:
        max_word_count = _MAX_ELEMENT_COUNT // embedding_dim
        raise UnreadableError(
            f"exceeds the limit of {_MAX_ELEMENT_COUNT:,} values. Add --limit {max_word_count} or less"
        )


def _create_count_error(word_count: int, declared_count: int) -> UnreadableError:
    return UnreadableError(f"has {word_count:,} words, but its header declares {declared_count:,}. It may be truncated")


def _create_misalignment_error(word_count: int) -> UnreadableError:
    return UnreadableError(
        f"is corrupt after word {word_count:,}: the dimension in the header is wrong, or a word contains a space, "
        "which only the text format supports"
    )
