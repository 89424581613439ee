"""The reader of Parquet files and of the Arrow files of Hugging Face datasets. Each row is one document."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from legalturk.documents.decoding import is_gzipped, read_bytes
from legalturk.documents.document import (
    Document,
    DocumentBlock,
    UnreadableError,
    convert_record,
    find_field,
    require_field,
    translate_parser_errors,
)

_BLOCK_BYTES = 2**21
_BATCH_SIZE = 256
_ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
# pyarrow raises OSError for corrupt metadata, UnicodeDecodeError for an invalid column name, and OverflowError for
# a timestamp outside the range of `datetime`.
_ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError, OverflowError)


def read_table_blocks(file: Path, text_field: str) -> Iterator[DocumentBlock]:
    """Stream the `text_field` and id columns of `file`. A document's `line` is its row number."""
    with pa.BufferReader(read_bytes(file)) if is_gzipped(file) else pa.OSFile(str(file)) as source:
        first_row = 1
        for batches in _group_batches(_read_batches(source, text_field)):
            yield partial(_convert_batches, batches, text_field, first_row)
            first_row += sum(map(len, batches))


def _read_batches(source: pa.NativeFile, text_field: str) -> Iterator[pa.RecordBatch]:
    is_arrow_stream = source.read(4) == _ARROW_STREAM_MAGIC
    source.seek(0)
    with translate_parser_errors(*_ARROW_ERRORS):
        if is_arrow_stream:
            stream = pa.ipc.open_stream(source)
            columns = _select_columns(stream.schema.names, text_field)
            for batch in stream:
                batch.validate()
                yield batch.select(columns)
        else:
            table = pq.ParquetFile(source, buffer_size=_BLOCK_BYTES)
            columns = _select_columns(table.schema_arrow.names, text_field)
            yield from table.iter_batches(_BATCH_SIZE, columns=columns, use_threads=False)


def _select_columns(names: list[str], text_field: str) -> list[str]:
    """Return the name of the text column, followed by that of the id column if there is one."""
    columns = list(dict.fromkeys(filter(None, [require_field(text_field, names), find_field("id", names)])))
    if duplicate := next((column for column in columns if names.count(column) > 1), None):
        raise UnreadableError(f'has two columns named "{duplicate}"')
    return columns


def _group_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """Split and combine `batches` into groups of about `_BLOCK_BYTES`."""
    group, byte_count = [], 0
    for batch in batches:
        row_count = max(1, len(batch) * _BLOCK_BYTES // max(batch.nbytes, _BLOCK_BYTES))
        for start in range(0, len(batch), row_count):
            group.append(batch.slice(start, row_count))
            if (byte_count := byte_count + group[-1].nbytes) >= _BLOCK_BYTES // 2:
                yield group
                group, byte_count = [], 0
    if group:
        yield group


def _convert_batches(batches: list[pa.RecordBatch], text_field: str, first_row: int) -> Iterator[Document]:
    text_column, *id_columns = _select_columns(batches[0].schema.names, text_field)
    with translate_parser_errors(*_ARROW_ERRORS):
        for batch in batches:
            batch.validate(full=True)  # `to_pylist` trusts the offsets, and a corrupt one would crash the process
        rows = [row for batch in batches for row in batch.to_pylist()]
    for row_number, row in enumerate(rows, first_row):
        yield convert_record(row[text_column], row[id_columns[0]] if id_columns else None, text_column, row_number)
