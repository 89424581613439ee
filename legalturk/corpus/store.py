"""The storage format of a corpus: `documents/*.parquet`, `manifest.jsonl`, and `corpus.json`, which is written last."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from legalturk import atomic
from legalturk.corpus.config import CleaningConfig, Shard
from legalturk.corpus.deduplication import SIGNATURE_BYTES
from legalturk.errors import UserError, get_first_line
from legalturk.outputs import OutputDirectory, has_json_keys

FORMAT_VERSION = 1
METADATA_FILENAME = "corpus.json"
MANIFEST_FILENAME = "manifest.jsonl"
DOCUMENTS_DIRECTORY = "documents"
WORK_DIRECTORY = ".building"  # the finished jobs of an unfinished build
DIGEST_BYTES = 16

# In the order of the fields of `DocumentRow`.
SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "line": pa.int64(),
        "id": pa.string(),
        "reason": pa.string(),
        "text": pa.string(),
        "characters": pa.int64(),
        "masks": pa.int64(),
        "digest": pa.binary(DIGEST_BYTES),
        "signature": pa.binary(SIGNATURE_BYTES),
    }
)

_PARQUET_GLOB = f"{'[0-9]' * 5}.parquet"
_MANIFEST_PREFIX = re.compile(rb'\{"source": ".*", "status": "(kept|partial|skipped)", "reason": ')
# Relative to `WORK_DIRECTORY`: the results of jobs, and the temporary files of 0.1.0.
_WORK_FILE = re.compile(
    r"\d+/\.?[0-9a-f]{32}\.parquet(\.partial)?|rows\.parquet|manifest\.jsonl"
    r"|draft/(manifest\.jsonl|documents/\d{5}\.parquet)"
)


class DocumentRow(NamedTuple):
    """One input document. The field names are the column names of `SCHEMA`."""

    source: str
    line: int | None
    id: str | None
    reason: str  # why the document, or a part of it, was dropped
    text: str = ""  # one sentence per line, with a blank line between paragraphs; empty for a skipped document
    characters: int = 0
    masks: int = 0  # the number of redactions
    digest: bytes = bytes(DIGEST_BYTES)
    signature: bytes = bytes(SIGNATURE_BYTES)


@dataclass(frozen=True)
class DocumentIndex:
    """The columns that deduplication and the validation split hold in memory: 152 bytes per document."""

    character_counts: np.ndarray  # [documents]
    digests: np.ndarray  # [documents]
    signatures: np.ndarray  # [documents, SIGNATURE_BYTES]

    @classmethod
    def from_parquet(cls, paths: Iterable[Path]) -> Self:
        columns = ["characters", "digest", "signature"]
        table = pa.concat_tables([SCHEMA.empty_table().select(columns), *read_tables(paths, columns)])

        def concatenate_bytes(column: str) -> bytes:
            return b"".join(b"".join(chunk.to_pylist()) for chunk in table[column].chunks)

        digests = np.frombuffer(concatenate_bytes("digest"), f"S{DIGEST_BYTES}")
        signatures = np.frombuffer(concatenate_bytes("signature"), np.uint8).reshape(-1, SIGNATURE_BYTES)
        return cls(table["characters"].to_numpy(), digests, signatures)


@dataclass(frozen=True)
class Corpus:
    """A built corpus. Iterating over it yields the text of each document, with one sentence per line.

    Args:
        directory: The directory that contains `corpus.json`.
        cleaning: The options that the documents were cleaned with.
        sources: The names of the sources, as they were given.
        fingerprint: Identifies the content of the sources and all options.
        digest: Identifies the cleaned text alone.
        filenames: The Parquet files in `documents/`.
        shard: The shard that this corpus is, or None.
        summary: The numbers of documents, sentences, words, redactions and skipped inputs.

    Example:
        >>> corpus = Corpus.load(Path("corpus"))
        >>> texts = list(corpus)
        >>> len(texts) == corpus.summary["documents"]
        True
    """

    directory: Path
    cleaning: CleaningConfig
    sources: list[str]
    fingerprint: str
    digest: str
    filenames: list[str]
    shard: Shard | None
    summary: dict[str, Any]

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read `corpus.json` in `directory`. Documents are read on iteration."""
        path = directory / METADATA_FILENAME
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            if stored["format"] > FORMAT_VERSION:
                raise UserError(f"{directory} was built by a newer legalturk. Upgrade to read it.")
            return cls(
                directory=directory,
                cleaning=CleaningConfig(**stored["cleaning"]),
                sources=stored["sources"],
                fingerprint=stored["inputs"],
                digest=stored["digest"],
                filenames=stored["files"],
                shard=stored["shard"] and Shard.from_dict(stored["shard"]),
                summary=stored["summary"],
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path}: is damaged ({get_first_line(error)}). Copy or build the corpus again.") from error

    def to_json(self) -> str:
        """Return the content of `corpus.json`."""
        stored = {
            "format": FORMAT_VERSION,
            "cleaning": asdict(self.cleaning),
            "sources": self.sources,
            "inputs": self.fingerprint,
            "digest": self.digest,
            "files": self.filenames,
            "shard": self.shard and self.shard.to_dict(),
            "summary": self.summary,
        }
        return json.dumps(stored, indent=2) + "\n"

    @property
    def manifest_path(self) -> Path:
        return self.directory / MANIFEST_FILENAME

    @property
    def parquet_paths(self) -> list[Path]:
        return [self.directory / DOCUMENTS_DIRECTORY / Path(filename).name for filename in self.filenames]

    @cached_property
    def index(self) -> DocumentIndex:
        return DocumentIndex.from_parquet(self.parquet_paths)

    def is_complete(self) -> bool:
        """Whether the manifest exists and the Parquet files contain every document."""
        try:
            row_count = sum(pq.read_metadata(path).num_rows for path in self.parquet_paths)
        except (OSError, pa.ArrowException):
            return False
        return row_count == self.summary["documents"] and self.manifest_path.is_file()

    def iter_batches(self) -> Iterator[pa.Array]:
        """Yield the texts in arrays of several megabytes."""
        return (table["text"].combine_chunks() for table in read_tables(self.parquet_paths, ["text"]))

    def __iter__(self) -> Iterator[str]:
        return (text for batch in self.iter_batches() for text in batch.to_pylist())


def is_corpus_directory(directory: Path) -> bool:
    """Whether `directory` has a finished or unfinished corpus. A `corpus.json` alone may be the user's own file."""
    is_finished = (directory / METADATA_FILENAME).is_file() and (directory / MANIFEST_FILENAME).is_file()
    return is_finished or (directory / WORK_DIRECTORY).is_dir()


def rows_to_table(rows: Sequence[DocumentRow]) -> pa.Table:
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=SCHEMA) if rows else SCHEMA.empty_table()


def write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write a Parquet file with one row group per non-empty table."""
    with pq.ParquetWriter(path, SCHEMA, compression="zstd", use_dictionary=False, write_statistics=False) as writer:
        for table in tables:
            if len(table):
                writer.write_table(table)


def read_tables(paths: Iterable[Path], columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Yield one table per row group of the Parquet files."""
    for path in paths:
        try:
            with pq.ParquetFile(path) as parquet:
                yield from (parquet.read_row_group(index, columns) for index in range(parquet.num_row_groups))
        except (OSError, pa.ArrowException) as error:
            raise UserError(
                f"{path}: is missing or damaged ({get_first_line(error)}). Copy or build it again."
            ) from error


def filter_tables(tables: Iterable[pa.Table], keep_mask: np.ndarray) -> Iterator[pa.Table]:
    """Filter consecutive tables by one boolean mask over all their rows."""
    start = 0
    for table in tables:
        yield table.filter(keep_mask[start : start + len(table)])
        start += len(table)


def get_corpus_output(directory: Path) -> OutputDirectory:
    """Return the `OutputDirectory` that tells the files of a build from the user's files in `directory`."""
    patterns = (f"{DOCUMENTS_DIRECTORY}/{_PARQUET_GLOB}", MANIFEST_FILENAME, METADATA_FILENAME)
    return OutputDirectory(directory, "corpus", patterns, _is_legacy_file, _is_truncated_file)


def delete_work_files(directory: Path) -> None:
    """Delete the intermediate files of the build in `directory`, whose lock the caller holds."""
    get_corpus_output(directory).delete_temporary_files()
    work_directory = directory / WORK_DIRECTORY
    for parent in (work_directory, *work_directory.glob("[0-9]*/")):
        atomic.delete_stale_directories(parent)
    for path in (*sorted(work_directory.rglob("*"), reverse=True), work_directory):
        if path.is_dir():
            with suppress(OSError):  # it contains the user's files
                path.rmdir()
        elif _WORK_FILE.fullmatch(path.relative_to(work_directory).as_posix()):
            path.unlink()


def _is_legacy_file(path: Path) -> bool:
    if path.name == MANIFEST_FILENAME:
        with path.open("rb") as manifest:
            return bool(_MANIFEST_PREFIX.match(manifest.readline(2**16)))
    if path.name == METADATA_FILENAME:
        return has_json_keys(path, "format", "cleaning", "inputs", "digest", "files") or _is_truncated_file(path)
    schema = _read_schema(path)
    with suppress(UserError, OSError):
        is_listed = path in Corpus.load(path.parents[1]).parquet_paths
        return is_listed and (schema == SCHEMA or _is_truncated_file(path))
    return schema == SCHEMA  # the build was killed before it wrote corpus.json


def _is_truncated_file(path: Path) -> bool:
    """Whether `path` has the header that a build writes, and cannot be parsed."""
    with path.open("rb") as file:
        header = file.read(64)
    if path.name == METADATA_FILENAME:
        return header.startswith(b'{\n  "format": 1,\n  "cleaning": {') and not has_json_keys(path)
    return header.startswith(b"PAR1") and _read_schema(path) is None


def _read_schema(path: Path) -> pa.Schema | None:
    with suppress(OSError, pa.ArrowException):
        return pq.read_schema(path)
    return None
