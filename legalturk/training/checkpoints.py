"""Checkpoint directories. Each lists the sizes of its files, so that damage and user changes can be detected."""

import json
import logging
import re
from contextlib import suppress
from pathlib import Path

from legalturk import atomic
from legalturk.errors import UserError

log = logging.getLogger(__name__)

_SIZES_FILENAME = "sizes.json"


def get_checkpoint_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoints in `directory`, oldest first."""
    checkpoints = (path for path in directory.glob("*") if re.fullmatch(r"checkpoint-\d+", path.name))
    return sorted(checkpoints, key=get_checkpoint_step)


def get_last_checkpoint(directory: Path) -> Path | None:
    """Return the newest checkpoint, and raise if it is damaged: the Trainer would resume without optimizer state."""
    if not (checkpoints := list_checkpoints(directory)):
        return None
    checkpoint = checkpoints[-1]
    sizes = _get_file_sizes(checkpoint)
    try:
        expected_sizes = json.loads((checkpoint / _SIZES_FILENAME).read_text())
        damaged_files = [name for name, size in expected_sizes.items() if sizes.get(name) != size]
    except (OSError, ValueError):
        damaged_files = [_SIZES_FILENAME]
    if damaged_files:
        raise UserError(
            f"{checkpoint / damaged_files[0]} is missing or truncated. Restore it, or delete {checkpoint} to resume "
            "from the previous checkpoint."
        )
    return checkpoint


def commit_checkpoint(staged_checkpoint: Path, checkpoint: Path) -> None:
    """Record the file sizes of `staged_checkpoint`, flush it to disk, and rename it atomically to `checkpoint`."""
    (staged_checkpoint / _SIZES_FILENAME).write_text(json.dumps(_get_file_sizes(staged_checkpoint)))
    atomic.sync_tree(staged_checkpoint, private=False)
    if checkpoint.exists():  # the Trainer can save a step twice
        delete_checkpoint(checkpoint)
    staged_checkpoint.rename(checkpoint)


def delete_checkpoints(directory: Path) -> None:
    """Delete the unmodified checkpoints in `directory`, and `directory` itself if it is then empty."""
    for checkpoint in list_checkpoints(directory):
        delete_checkpoint(checkpoint)
    with suppress(OSError):
        directory.rmdir()


def delete_checkpoint(checkpoint: Path) -> bool:
    """Delete `checkpoint` and return True, unless it has a file that its `sizes.json` does not list with that size."""
    try:
        sizes, expected_sizes = _get_file_sizes(checkpoint), json.loads((checkpoint / _SIZES_FILENAME).read_bytes())
        is_unmodified = all(expected_sizes[name] == size for name, size in sizes.items() if name != _SIZES_FILENAME)
    except (OSError, ValueError, KeyError, TypeError):
        is_unmodified = False
    if not is_unmodified or checkpoint.is_symlink():
        log.warning(f"Warning: {checkpoint} is not deleted, since it has added or modified files.")
        return False
    atomic.delete_directory(checkpoint)
    return True


def _get_file_sizes(checkpoint: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in checkpoint.iterdir()}
