"""The registry of file formats, and the functions that read a file or a Hugging Face dataset through it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from legalturk.documents.document import EMPTY_MESSAGE, Document, DocumentBlock, report_reader_error
from legalturk.documents.isolation import read_in_subprocess
from legalturk.errors import UserError, get_first_line

# Readers are registered as "module:function" and imported on first use, since their libraries are slow to import.
# For files of many documents: `(file: Path, text_field: str) -> Iterator[DocumentBlock]`.
STREAMING_READERS = {
    ".txt": "legalturk.documents.decoding:read_text_blocks",
    ".json": "legalturk.documents.json_records:read_json_blocks",
    ".jsonl": "legalturk.documents.json_records:read_jsonl_blocks",
    ".ndjson": "legalturk.documents.json_records:read_jsonl_blocks",
    ".parquet": "legalturk.documents.tables:read_table_blocks",
    ".arrow": "legalturk.documents.tables:read_table_blocks",
}
# For files of one document: `(content: bytes) -> Document`. These run in a subprocess.
ISOLATED_READERS = {
    ".pdf": "legalturk.documents.pdf:read_document",
    ".docx": "legalturk.documents.docx:read_document",
    ".odt": "legalturk.documents.odt:read_document",
    ".rtf": "legalturk.documents.rtf:read_document",
    ".udf": "legalturk.documents.udf:read_document",
    ".html": "legalturk.documents.html:read_document",
    ".htm": "legalturk.documents.html:read_document",
}
UNKNOWN_FORMAT_MESSAGE = (
    f"is in none of the formats that are read ({', '.join(ISOLATED_READERS | STREAMING_READERS)}, gzipped or not)"
)

HUB_PREFIX = "hf:"  # mandatory, so that a mistyped local path, which may be confidential, is never sent to the Hub

_DATASET_REFERENCE = re.compile(r"(?P<path>[^:]+)(?::(?P<config>[^:]*)(?::(?P<split>\w+))?)?")


@dataclass(frozen=True)
class ReaderOptions:
    """The options of `read_documents`.

    Args:
        text_field: The field of a JSON record, or the column of a table, that contains the text.
        timeout: The time limit in seconds for one file of a format in `ISOLATED_READERS`.

    Example:
        >>> ReaderOptions(text_field="metin")
        ReaderOptions(text_field='metin', timeout=120)
    """

    text_field: str = "text"
    timeout: float = 120


def get_format(file: Path) -> str:
    """Return the lowercased suffix of `file`, ignoring ".gz"."""
    return Path(file.name.lower().removesuffix(".gz")).suffix


def read_documents(file: Path, options: ReaderOptions) -> Iterator[Document]:
    """Read a file of any supported format, gzipped or not.

    Args:
        file: The file to read. Its suffix selects the reader.
        options: The text field and the timeout.

    Returns:
        At least one document. An unreadable file or record raises no exception, and yields a document with `errors`.

    Example:
        >>> [document.errors for document in read_documents(Path("missing.txt"), ReaderOptions())]
        [('cannot be read: No such file or directory',)]
    """
    return (document for block in read_blocks(file, options) for document in block())


def read_blocks(file: Path, options: ReaderOptions) -> Iterator[DocumentBlock]:
    """Yield at least one block. Neither the iteration nor a call of a block raises an exception."""
    suffix = get_format(file)
    if suffix in ISOLATED_READERS:
        yield partial(_parse_block, lambda: [read_in_subprocess(ISOLATED_READERS[suffix], file, options.timeout)], file)
        return
    if suffix not in STREAMING_READERS:
        yield partial(_build_error_documents, UNKNOWN_FORMAT_MESSAGE)
        return
    reader, is_empty = resolve_name(STREAMING_READERS[suffix]), True
    try:
        for block in reader(file, options.text_field):
            yield partial(_parse_block, block, file)
            is_empty = False
    except Exception as error:  # even a bug in a reader must not abort the other files
        message = report_reader_error(error, file)
        yield partial(_build_error_documents, message if is_empty else f"{message}. The rest of the file is lost")
    else:
        if is_empty:
            yield partial(_build_error_documents, EMPTY_MESSAGE)


def _parse_block(block: DocumentBlock, file: Path) -> list[Document]:
    try:
        return list(block()) or _build_error_documents(EMPTY_MESSAGE)
    except Exception as error:
        return _build_error_documents(report_reader_error(error, file))


def _build_error_documents(message: str) -> list[Document]:
    return [Document(errors=(message,))]


def download_dataset_files(name: str) -> list[Path]:
    """Download `hf:OWNER/NAME[:CONFIG[:SPLIT]]`, and return its Arrow files. The default split is `train`."""
    reference = _DATASET_REFERENCE.fullmatch(name.removeprefix(HUB_PREFIX).removeprefix("//datasets/"))
    if reference is None:
        raise UserError(f"{name}: a dataset is written {HUB_PREFIX}OWNER/NAME[:CONFIG[:SPLIT]].")
    from datasets import load_dataset

    try:
        dataset = load_dataset(
            reference["path"], reference["config"] or None, split=reference["split"] or "train", keep_in_memory=False
        )
    except Exception as error:  # the errors of the Hub client and the dataset builders have no narrower base class
        raise UserError(f"{name} cannot be loaded: {get_first_line(error)}") from error
    return [Path(file["filename"]) for file in dataset.cache_files]
