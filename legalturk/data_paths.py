"""The `data.*` keys that take one path or a list of paths."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from legalturk.documents.formats import HUB_PREFIX
from legalturk.errors import UserError

type Paths = str | list[str] | None


@dataclass
class DataPaths:
    """The path keys that the `data` configs of pre-training and fine-tuning share."""

    PATH_KEYS: ClassVar[tuple[str, ...]] = ("path", "validation")

    # The type is `Paths`, but OmegaConf 2.3 rejects a union that contains a list.
    path: Any = None  # in pre-training, None selects the bundled sample
    validation: Any = None  # None holds out a part of `path`

    def __post_init__(self) -> None:
        for key in self.PATH_KEYS:
            setattr(self, key, _normalize_paths(f"data.{key}", getattr(self, key)))

    def get_paths(self, key: str) -> list[str]:
        """Return the paths of `data.<key>`, or an empty list if the key is unset."""
        value: Paths = getattr(self, key)
        return [value] if isinstance(value, str) else value or []

    def format_paths(self, key: str) -> str:
        return ", ".join(self.get_paths(key))

    def validate_path_lists(self) -> None:
        """Raise UserError for a missing or duplicate list item. The readers report a missing single path."""
        for key in self.PATH_KEYS:
            if not isinstance(items := getattr(self, key), list):
                continue
            items_by_source: dict[str, str] = {}
            for item in items:
                source = item
                if not item.startswith(HUB_PREFIX):
                    source = os.path.realpath(Path(item).expanduser())
                    if not Path(source).exists():
                        raise UserError(f"data.{key}: {item}: no such file or directory.")
                if source in items_by_source:
                    raise UserError(f"data.{key} lists the same source twice: {items_by_source[source]} and {item}.")
                items_by_source[source] = item


def _normalize_paths(key: str, value: object) -> Paths:
    """Convert to strings, since YAML parses a directory name such as 2024 as a number."""
    if value is None:
        return None
    is_list = isinstance(value, list | tuple)
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items:
        raise UserError(f"{key}=[] is empty. List at least one path.")
    for position, item in enumerate(items, 1):
        if item in (None, ""):  # typically an unset shell variable
            raise UserError(f"{key}: item {position} is empty." if is_list else f"{key}= is empty.")
        if not isinstance(item, str | os.PathLike | int | float):
            raise UserError(f"{key}: {item} is not a path. Expected a path or a list of paths.")
    return list(map(str, items)) if is_list else str(value)
