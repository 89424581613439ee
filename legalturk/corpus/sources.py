"""Resolves source names to the files to read and the corpora that are already built."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import batched, chain
from pathlib import Path

from legalturk.corpus.in_memory import IN_MEMORY_SOURCE, InMemoryDocuments, is_existing_path
from legalturk.corpus.store import METADATA_FILENAME, Corpus, is_corpus_directory
from legalturk.documents.formats import (
    HUB_PREFIX,
    ISOLATED_READERS,
    STREAMING_READERS,
    UNKNOWN_FORMAT_MESSAGE,
    download_dataset_files,
    get_format,
)
from legalturk.errors import UserError
from legalturk.run_directory import is_run_directory

# A skipped file has its reason as its digest, so a change to one of these strings invalidates cached corpora.
HIDDEN_REASON = "is hidden"
_NESTED_CORPUS_REASON = "is a built corpus among documents. Name it as a source to include it"
_IRREGULAR_FILE_REASON = "is not a regular file, or is a broken link"
_OS_ERROR_REASON = "cannot be read: {0.strerror}"
# Unlike the reason, it does not change when a format is added.
_UNKNOWN_FORMAT_DIGEST = (
    "is in none of the formats that are read "
    "(.pdf, .docx, .odt, .rtf, .udf, .html, .htm, .txt, .json, .jsonl, .ndjson, .parquet, .arrow, gzipped or not)"
)

_TEXT_HINT = ' In Python, pass texts as dicts such as [{"text": ...}]. Short strings are read as paths.'
_DIGEST_BATCH_SIZE = 64  # files per thread pool task
_MAX_QUOTED_WORDS, _MAX_QUOTED_CHARACTERS, _TRUNCATED_CHARACTERS = 8, 512, 30


@dataclass(frozen=True)
class SourceFile:
    name: str  # as the manifest shows it
    path: Path
    skip_reason: str = ""  # if set, the file is not opened

    @cached_property
    def size(self) -> int:
        return 0 if self.skip_reason else self.path.stat().st_size

    def compute_digest(self) -> str:
        """Return the SHA-256 of the content, or the reason why the file is not read."""
        if self.skip_reason:
            return _UNKNOWN_FORMAT_DIGEST if self.skip_reason == UNKNOWN_FORMAT_MESSAGE else self.skip_reason
        try:
            with self.path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            return _OS_ERROR_REASON.format(error)


@dataclass(frozen=True)
class ResolvedSources:
    """The inputs of a build: files and built corpora, or documents in memory."""

    names: list[str]
    files: list[SourceFile]
    corpora: list[Corpus]
    in_memory: InMemoryDocuments | None = None

    @cached_property
    def digests(self) -> list[tuple[str, str]]:
        """The name and content digest of each file, or of the documents in memory."""
        if self.in_memory:
            return [(IN_MEMORY_SOURCE, self.in_memory.compute_digest())]

        def compute_digests(files: Sequence[SourceFile]) -> list[tuple[str, str]]:
            return [(file.name, file.compute_digest()) for file in files]

        with ThreadPoolExecutor() as pool:
            return list(chain.from_iterable(pool.map(compute_digests, batched(self.files, _DIGEST_BATCH_SIZE))))


def resolve_sources(sources: Sequence[str] | InMemoryDocuments, outputs: Collection[Path] = ()) -> ResolvedSources:
    """Expand each name, which is a file, a directory or `hf:DATASET`. The directories in `outputs` are excluded."""
    if isinstance(sources, InMemoryDocuments):
        return ResolvedSources([IN_MEMORY_SOURCE], [], [], sources)
    output_directories = {path.resolve() for path in outputs}
    files: list[SourceFile] = []
    corpora: dict[Path, Corpus] = {}
    earlier_directories: set[Path] = set()
    resolve_path = cache(Path.resolve)
    for name in sources:
        # Each source is traversed separately, so that what it contains does not depend on the other sources.
        visited_directories = set(output_directories)
        items = _skip_nested_corpora(list(_walk_source(name, visited_directories)))
        if not items:
            is_output = Path(name).expanduser().resolve() in output_directories
            cause = "it is the output directory" if is_output else "it is empty, or holds only runs"
            raise UserError(f"{_escape_name(name)}: no text to read: {cause}.")
        is_directory = visited_directories != output_directories
        for item in items:
            if isinstance(item, Corpus):
                corpora.setdefault(resolve_path(item.directory), item)
            elif not (is_directory and resolve_path(item.path.parent) in earlier_directories):
                files.append(item)
        earlier_directories |= visited_directories
    files = [
        file for file in files if file.skip_reason != _NESTED_CORPUS_REASON or resolve_path(file.path) not in corpora
    ]
    _check_shards_complete(list(corpora.values()))
    return ResolvedSources([_escape_name(name) for name in sources], files, list(corpora.values()))


def _check_source_exists(name: str) -> None:
    """Raise UserError if `name` is neither an existing path nor a Hub dataset."""
    if name.startswith(HUB_PREFIX) or is_existing_path(name):
        return
    # The name may be a confidential text that was passed in place of a path.
    if "\n" in name.strip() or len(name.split()) > _MAX_QUOTED_WORDS or len(name) > _MAX_QUOTED_CHARACTERS:
        raise UserError(
            f"{name[:_TRUNCATED_CHARACTERS]!r}... ({len(name):,} characters): no such file or directory.{_TEXT_HINT}"
        )
    if " " in name and not re.search(r"\.[^\W\d]\w*$", name):  # it has no file extension
        raise UserError(f"{name}: no such file or directory.{_TEXT_HINT}")
    is_dataset_name = re.fullmatch(r"[\w-]+/[\w-]+", name) and not Path(name).parent.exists()
    hint = f" A dataset on the Hugging Face Hub is written {HUB_PREFIX}{name}." if is_dataset_name else ""
    raise UserError(f"{name}: no such file or directory.{hint}")


def _walk_source(name: str, visited_directories: set[Path]) -> Iterator[SourceFile | Corpus]:
    """Traverse one source depth first, and add its directories to `visited_directories`."""
    _check_source_exists(name)
    if name.startswith(HUB_PREFIX):
        paths = download_dataset_files(name)
        for part_number, path in enumerate(paths, 1):
            yield SourceFile(f"{name}#{part_number}" if len(paths) > 1 else name, path)
        return
    root = Path(name).expanduser()
    stack = [root]
    while stack:
        path = stack.pop()
        try:
            if path is not root and path.name.startswith("."):
                yield _create_source_file(path, HIDDEN_REASON)
            elif not path.is_dir():
                yield _create_source_file(path, _get_skip_reason(path))
            elif (real_path := path.resolve()) not in visited_directories and not is_run_directory(path):
                visited_directories.add(real_path)  # symbolic links may form a cycle
                if not is_corpus_directory(path):
                    stack += sorted(path.iterdir(), key=_get_sort_key, reverse=True)
                elif (path / METADATA_FILENAME).exists():
                    yield Corpus.load(path)
                else:
                    raise UserError(
                        f"{path} is an unfinished corpus. Repeat its `legalturk corpus` command, or delete it."
                    )
        except OSError as error:
            yield _create_source_file(path, _OS_ERROR_REASON.format(error))


def _skip_nested_corpora(items: list[SourceFile | Corpus]) -> list[SourceFile | Corpus]:
    """A corpus next to documents was probably built from them, and would restore those that were deleted since."""
    if all(isinstance(item, Corpus) or item.skip_reason for item in items):
        return items
    return [
        _create_source_file(item.directory, _NESTED_CORPUS_REASON) if isinstance(item, Corpus) else item
        for item in items
    ]


def _get_skip_reason(path: Path) -> str:
    if not path.is_file():
        return _IRREGULAR_FILE_REASON
    return (
        "" if get_format(path) in ISOLATED_READERS or get_format(path) in STREAMING_READERS else UNKNOWN_FORMAT_MESSAGE
    )


def _create_source_file(path: Path, skip_reason: str) -> SourceFile:
    return SourceFile(_escape_name(str(path)), path, skip_reason)


def _escape_name(name: str) -> str:
    """Escape the bytes that are not UTF-8, as in file names extracted from a Windows archive."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _get_sort_key(path: Path) -> tuple[str, str]:
    """The order is independent of the letter case and Unicode normalization form of the file system."""
    return unicodedata.normalize("NFC", path.name).replace("İ", "i").replace("ı", "i").lower(), path.name


def _check_shards_complete(corpora: Sequence[Corpus]) -> None:
    shards = [(corpus.shard, corpus.directory) for corpus in corpora if corpus.shard]
    for shard, directory in {shard.plan_fingerprint: (shard, directory) for shard, directory in shards}.values():
        present_numbers = {other.number for other, _ in shards if other.plan_fingerprint == shard.plan_fingerprint}
        if missing_numbers := sorted(set(range(1, shard.count + 1)) - present_numbers):
            raise UserError(
                f"{directory} is one of {shard.count} shards, and these are missing or were built from other files or "
                f"settings: {', '.join(map(str, missing_numbers))}. Put all shards in one directory, and pass that."
            )
