"""Validation and atomic writing of the output paths of every command.

A file is replaced or deleted only if it is empty, or if a checksum shows that legalturk wrote it and that it is
unmodified. Output of legalturk 0.1.0, which stored no checksums, is recognized by its content.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from legalturk import atomic
from legalturk.errors import UserError

METADATA_DIRECTORY = ".legalturk"

type PathPredicate = Callable[[Path], bool]
type Checksums = dict[str, list[str]]  # SHA-256 digests by relative path: before and after the last write


def check_writable(directory: Path) -> None:
    """Raise UserError unless files can be created in `directory`, which need not exist yet. Creates nothing."""
    try:
        if (ancestor := next(filter(_exists, (directory, *directory.parents)))).is_file():
            raise UserError(f"{ancestor} is a file, so the output directory {directory} cannot be created.")
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise UserError(f"The output directory {directory} is not writable: {error.strerror}.") from error


def check_directory(directory: Path, description: str = "", is_expected: bool = False, hint: str = "") -> None:
    """Raise UserError unless `directory` is writable, and either has no visible entry or `is_expected`.

    `description` names the expected content in the error message, and `hint` is appended to the suggested fix.
    """
    check_writable(directory)
    if not is_expected and any(directory.glob("[!.]*")):
        mismatch = description and f", and is not {description}"
        raise UserError(f"{directory} is not empty{mismatch}. Choose another output directory{hint}.")


def check_not_input(output_path: Path, input_paths: Iterable[str | Path]) -> None:
    """Raise UserError if an input is `output_path` or is inside it, after resolving symbolic links."""
    resolved_output = output_path.resolve()
    for input_path in input_paths:
        resolved_input = Path(input_path).expanduser().resolve()
        if resolved_input == resolved_output:
            raise UserError(f"{output_path} is both the input and the output. Choose another output path.")
        if resolved_input.is_relative_to(resolved_output) and resolved_input.exists():
            raise UserError(f"The input {input_path} is inside the output directory {output_path}. Move it out.")


@contextmanager
def create_directory(directory: Path, private: bool = True) -> Iterator[Path]:
    """Yield a temporary directory that becomes `directory`, which must be missing or empty, if the block succeeds."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    atomic.delete_stale_directories(directory.parent, directory.name)
    with atomic.stage_path(directory, private) as temporary_path:
        temporary_path.mkdir()
        yield temporary_path


def check_new_directory(directory: Path) -> None:
    """Raise UserError unless `create_directory` can create `directory`."""
    check_directory(directory)
    if any(directory.glob("*")):
        raise UserError(f"{directory} is not empty: it has hidden files. Choose another output directory.")
    if directory.resolve() == Path.cwd() or directory.is_mount():  # neither can be replaced by a rename
        raise UserError(f"{directory} is the working directory or a mount point. Name a new directory in it.")
    check_writable(directory.resolve().parent)


def _reject_all(_path: Path) -> bool:
    return False


@dataclass(frozen=True)
class OutputFile:
    """A single file of mode 0600 in a directory that legalturk does not manage."""

    path: Path
    conflict_message: str  # follows the path in the error for an existing file that is not replaceable
    is_replaceable: PathPredicate = _reject_all

    def check(self) -> None:
        """Raise UserError if `stage` would. Call it before the work starts."""
        check_writable(self.path.resolve().parent)
        if _exists(self.path.resolve()):
            if not self.path.is_file():
                raise UserError(f"{self.path} is a directory or a special file. Name a regular file as the output.")
            if self.path.stat().st_size and not self.is_replaceable(self.path):
                raise UserError(f"{self.path} {self.conflict_message}")

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield a temporary path to write to. If the block succeeds, the destination is checked again and written."""
        self.check()
        destination = self.path.resolve()
        destination.parent.mkdir(parents=True, exist_ok=True)
        atomic.delete_stale_directories(destination.parent, destination.name)
        with atomic.create_temporary_directory(destination.parent, destination.name) as directory:
            (temporary_path := directory / self.path.name).touch(0o600)
            yield temporary_path
            atomic.sync_tree(temporary_path, private=True)
            try:
                os.link(
                    temporary_path, destination
                )  # unlike a rename, it fails if another process created the destination
            except OSError:  # the destination exists, or the file system has no hard links
                self.check()
                temporary_path.replace(destination)


@dataclass(frozen=True)
class OutputDirectory:
    """A directory in which legalturk's files are recorded by checksum. All other files in it are left as they are."""

    path: Path
    output_type: str  # each type has a separate record, so that an audit cannot replace a run's report.html
    patterns: Sequence[str]  # globs for the files that this type writes
    is_legacy_file: PathPredicate = _reject_all  # whether 0.1.0 wrote it. Used only where there is no record
    is_truncated_file: PathPredicate = _reject_all  # whether a recorded file is truncated, and may be rebuilt

    @property
    def record_path(self) -> Path:
        return self.path / METADATA_DIRECTORY / f"{self.output_type}.checksums"

    def has_output(self) -> bool:
        """Whether output of this type was written here."""
        return self.record_path.exists() or bool(self._find_legacy_files())

    def check_files(self) -> None:
        """Raise UserError unless all files that match `patterns` can be written. Call it before the work starts."""
        check_writable(self.path)
        self._check_replaceable(self._find_files(), self._read_checksums())
        for directory in {(self.path / pattern).parent for pattern in self.patterns} - {self.path}:
            self._check_subdirectory(directory)

    @contextmanager
    def stage(self, *names: str, private: bool = True) -> Iterator[Path]:
        """Yield a temporary directory in which to create the files or directories `names`.

        If the block succeeds, they replace their earlier versions in order, and those that it did not create are
        deleted. Of several, the last is deleted first, so that its presence shows that the others are complete.
        """
        self.record_path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.delete_temporary_files()
        with atomic.create_temporary_directory(self.path, self.output_type) as staging_directory:
            yield staging_directory
            atomic.sync_tree(staging_directory, private)
            with FileLock(self.record_path.with_name("lock")):
                self._commit(staging_directory, names)

    def write_text(self, name: str, text: str, private: bool = True) -> None:
        with self.stage(name, private=private) as staging_directory:
            (staging_directory / name).write_text(text, encoding="utf-8")

    def delete_temporary_files(self) -> None:
        """Delete the temporary directories that a killed process left."""
        atomic.delete_stale_directories(self.path, self.output_type)
        atomic.delete_stale_directories(self.record_path.parent)

    def _commit(self, staging_directory: Path, names: Sequence[str]) -> None:
        checksums = self._read_checksums()
        new_files = {
            path.relative_to(staging_directory).as_posix(): path
            for name in names
            for path in _list_files(staging_directory / name)
        }
        for name in names:
            if (staging_directory / name).is_dir():
                self._check_subdirectory(self.path / name)
        old_digests = self._check_replaceable((self.path / name for name in new_files), checksums)
        obsolete_paths = [
            path
            for name in names
            for path in _list_files(self.path / name)
            if (key := self._get_key(path)) not in new_files
            and key in checksums
            and self._get_verified_digest(path, checksums)
        ]

        # The record is written first and has both versions, so that it is valid wherever the process is killed.
        checksums = {key: digests for key, digests in checksums.items() if (self.path / key).exists()}
        for key, path in new_files.items():
            checksums[key] = [*([old_digests[key]] if key in old_digests else []), _compute_digest(path)]
        atomic.write_text(self.record_path, json.dumps({"format": 1, "sha256": checksums}, indent=1), private=True)

        if len(names) > 1 and names[-1] in old_digests:
            (self.path / names[-1]).unlink()
        for path in obsolete_paths:
            path.unlink()
        for name in names:
            if (staging_directory / name).exists():
                _move_tree(staging_directory / name, self.path / name)

    def _check_replaceable(self, paths: Iterable[Path], checksums: Checksums) -> dict[str, str]:
        """Return the digests of those `paths` that exist."""
        digests = {}
        for path in filter(os.path.lexists, paths):
            key = self._get_key(path)
            if not (digest := self._get_verified_digest(path, checksums)):
                cause = (
                    "was modified after legalturk wrote it"
                    if key in checksums
                    else f"was not written by legalturk as {self.output_type} output"
                )
                raise UserError(f"{path} {cause}, and would be replaced. Move it, or choose another output directory.")
            digests[key] = digest
        return digests

    def _check_subdirectory(self, directory: Path) -> None:
        if directory.is_symlink():
            raise UserError(f"{directory} is a symbolic link. Move it, or choose another output directory.")
        check_writable(directory)

    def _get_verified_digest(self, path: Path, checksums: Checksums) -> str | None:
        """Return the digest of `path`, or None if it must not be replaced."""
        if not _is_regular_file(path):
            return None
        digest, recorded_digests = _compute_digest(path), checksums.get(self._get_key(path), [])
        if digest in recorded_digests or not path.stat().st_size:
            return digest
        return digest if recorded_digests and self.is_truncated_file(path) else None

    def _read_checksums(self) -> Checksums:
        if not self.record_path.exists():
            return {self._get_key(path): [_compute_digest(path)] for path in self._find_legacy_files()}
        try:
            return dict(json.loads(self.record_path.read_bytes())["sha256"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.record_path} is corrupt. Restore it, or choose another directory.") from error

    def _find_files(self) -> list[Path]:
        return [path for pattern in self.patterns for path in sorted(self.path.glob(pattern))]

    def _find_legacy_files(self) -> list[Path]:
        return [path for path in self._find_files() if _is_regular_file(path) and self.is_legacy_file(path)]

    def _get_key(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def has_json_keys(path: Path, *keys: str) -> bool:
    """Whether `path` is a JSON object with all of `keys`."""
    with suppress(OSError, ValueError):
        return isinstance(content := json.loads(path.read_bytes()), dict) and content.keys() >= set(keys)
    return False


def is_legacy_page(path: Path, title_prefix: str = "") -> bool:
    """Whether `path` starts and ends as the HTML template of 0.1.0 does."""
    header = (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1">\n<title>{title_prefix}'
    )
    style = "</title>\n<style>\n  body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;"
    with path.open(encoding="utf-8", errors="replace") as page:
        start = page.read(4096)
        return start.startswith(header) and style in start and (start + page.read()).endswith("</body>\n</html>\n")


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, it raises OSError for a name that is too long or a parent that is not accessible."""
    with suppress(FileNotFoundError, NotADirectoryError):
        path.lstat()
        return True
    return False


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _list_files(root: Path) -> list[Path]:
    return [] if root.is_symlink() else list(filter(_is_regular_file, (root, *root.rglob("*"))))


def _compute_digest(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def _move_tree(source: Path, destination: Path) -> None:
    """Rename `source` to `destination`. Two directories are merged, so other entries of `destination` are kept."""
    if source.is_dir() and destination.is_dir():
        for path in sorted(source.iterdir()):
            _move_tree(path, destination / path.name)
    else:
        source.replace(destination)
