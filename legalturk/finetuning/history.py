"""The texts that the weights of `model.init_from` were trained or tuned on, through any chain of runs.

They are stored as hashes in the run directory, beside `model/` and `checkpoints/`, so they are never uploaded.
"""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from legalturk import atomic
from legalturk.annotations.checks import get_text_key
from legalturk.annotations.examples import Example
from legalturk.annotations.split import get_duplicate_key
from legalturk.errors import UserError, get_first_line
from legalturk.run_directory import RunDirectory, is_run_directory

log = logging.getLogger(__name__)

HISTORY_FILENAME = "text_hashes.json"
SPLIT_NAMES = ("train", "validation", "test")


@dataclass
class TextHistory:
    """For each split name, two hashes per text: one of the text itself, and one that its near-duplicates share."""

    hashes: dict[str, set[str]] = field(default_factory=lambda: {name: set() for name in SPLIT_NAMES})

    def __bool__(self) -> bool:
        return any(self.hashes.values())

    def add_examples(self, split_name: str, examples: Iterable[Example]) -> None:
        for example in examples:
            self.hashes[split_name].update((_hash_text(example), _hash_duplicate_key(example)))

    def contains_text(self, split_name: str, example: Example) -> bool:
        return bool(self.hashes[split_name]) and _hash_text(example) in self.hashes[split_name]

    def find_split(self, example: Example) -> str | None:
        """The name of the earliest split that held `example` or a near-duplicate."""
        key_hash = _hash_duplicate_key(example)
        return next((name for name in SPLIT_NAMES if key_hash in self.hashes[name]), None)


def write_history(run_directory: Path, inherited: TextHistory, splits: Mapping[str, list[Example]]) -> None:
    history = TextHistory({name: set(hashes) for name, hashes in inherited.hashes.items()})
    for name, examples in splits.items():
        history.add_examples(name, examples)
    content = json.dumps({name: sorted(hashes) for name, hashes in history.hashes.items()})
    atomic.write_text(run_directory / HISTORY_FILENAME, content, private=True)  # hashes allow membership tests


def read_history(init_from: str) -> TextHistory:
    """Empty unless `init_from` is a run directory, its `model/` or one of its checkpoints.

    A run without a history file (a pre-training run, or one of version 0.1.0) contributes its `splits/`, and the
    history of its own `model.init_from`.
    """
    history, visited = TextHistory(), set()
    run_directory = _find_run_directory(Path(init_from).expanduser())
    while run_directory and run_directory not in visited:
        visited.add(run_directory)
        try:
            if (history_file := run_directory / HISTORY_FILENAME).exists():
                stored = json.loads(history_file.read_bytes())
                return TextHistory({name: {*history.hashes[name], *stored[name]} for name in SPLIT_NAMES})
            run_directory = _add_stored_splits(history, RunDirectory(run_directory))
        except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
            raise UserError(
                f"model.init_from={init_from}: the record of training texts in {run_directory} cannot be read "
                f"({get_first_line(error)}). Restore it, or name a copy of the model outside the run directory."
            ) from error
    return history


def _add_stored_splits(history: TextHistory, run: RunDirectory) -> Path | None:
    """Add the texts in `splits/` of `run` to `history`, and return the run directory of its `model.init_from`."""
    config = yaml.safe_load(run.config.read_bytes())
    if run.splits.is_dir():
        for name in SPLIT_NAMES:
            history.add_examples(name, _read_texts(run.splits / f"{name}.jsonl"))
    elif "task" in config:
        log.warning(f"Warning: {run.path} has no splits/, so its training texts may be in the held-out sets.")
    if not (init_from := config["model"]["init_from"]):
        return None
    # A relative path was relative to that run's working directory, which is not stored.
    paths = (base / Path(init_from).expanduser() for base in (*run.path.parents, Path.cwd()))
    return next(filter(None, map(_find_run_directory, paths)), None)


def _read_texts(split_file: Path) -> Iterator[Example]:
    with split_file.open("rb") as lines:
        yield from (Example(json.loads(line)["text"]) for line in lines)


def _find_run_directory(model_path: Path) -> Path | None:
    path = model_path.resolve()
    if path.name == "model" and not is_run_directory(path):
        path = path.parent
    elif path.parent.name == "checkpoints" and not is_run_directory(path):
        path = path.parents[1]
    return path if is_run_directory(path) else None


def _hash_text(example: Example) -> str:
    return _compute_hash(f"text:{get_text_key(example)}")


def _hash_duplicate_key(example: Example) -> str:
    return _compute_hash(f"key:{get_duplicate_key(example)}")


def _compute_hash(value: str) -> str:
    return hashlib.blake2b(value.encode(errors="surrogatepass"), digest_size=8).hexdigest()
