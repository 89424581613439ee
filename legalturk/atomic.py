"""Atomic writes through unique, private temporary directories. `legalturk.outputs` decides what may be replaced."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX, _SUFFIX = ".legalturk-", ".partial"
_MAX_LABEL_LENGTH = 40  # characters, so that a temporary name stays under the limit of 255 bytes


@contextmanager
def create_temporary_directory(parent: Path, label: str) -> Iterator[Path]:
    """Yield an empty directory of mode 0700 under `parent`. A lock marks it as in use until it is deleted."""
    root = Path(tempfile.mkdtemp(_SUFFIX, _get_prefix(label), parent))
    try:
        with FileLock(root / "lock"):
            (directory := root / "content").mkdir(0o700, parents=True)
            yield directory
    finally:
        shutil.rmtree(root, ignore_errors=True)


def delete_stale_directories(parent: Path, label: str | None = None) -> None:
    """Delete the temporary directories of killed processes in `parent`: those with `label`, or all."""
    prefix = _PREFIX if label is None else _get_prefix(label)
    for root in parent.glob(f"{glob.escape(prefix)}*{_SUFFIX}"):
        with suppress(Timeout, OSError):  # it is in use, or belongs to another account
            if not root.is_symlink():
                with FileLock(root / "lock", blocking=False):
                    shutil.rmtree(root, ignore_errors=True)
                shutil.rmtree(root, ignore_errors=True)  # NFS keeps the lock file while it is open


@contextmanager
def stage_path(destination: Path, private: bool = True) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `destination` if the block succeeds.

    A file at `destination` is replaced. A non-empty directory raises OSError.
    """
    with create_temporary_directory(destination.parent, destination.name) as directory:
        yield (temporary_path := directory / destination.name)
        sync_tree(temporary_path, private)
        temporary_path.replace(destination)


def write_text(path: Path, text: str, private: bool = False) -> None:
    """Replace `path` atomically with `text` in UTF-8. With `private`, its mode is 0600."""
    with stage_path(path, private) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def sync_tree(root: Path, private: bool) -> None:
    """Flush a file or directory to disk. With `private`, restrict it to its owner before it gets its final name."""
    for path in (root, *root.rglob("*")):
        if is_file := path.is_file():
            with path.open("r+b") as handle:
                os.fsync(handle.fileno())
        if private:
            with suppress(PermissionError):  # FAT and some SMB mounts have fixed modes
                path.chmod(0o600 if is_file else 0o700)


def delete_directory(directory: Path) -> None:
    """Delete `directory` atomically: it is renamed first, so a killed process leaves no partial content at its path."""
    with create_temporary_directory(directory.parent, directory.name) as temporary_directory:
        directory.rename(temporary_directory / directory.name)


def _get_prefix(label: str) -> str:
    return f"{_PREFIX}{label[:_MAX_LABEL_LENGTH]}-"
