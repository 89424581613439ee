"""The configuration schema of a study."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from legalturk.errors import UserError, require_choice
from legalturk.training.settings import require_at_least, require_non_empty

_BYTES_PER_UNIT = {"KB": 10**3, "MB": 10**6, "GB": 10**9}


@dataclass
class StudySettings:
    """The keys of `legalturk study`. The field names are also the keys of study.json."""

    objectives: list[str] = field(default_factory=list)  # compared at the first size, as in Table 8
    sizes: list[str] = field(default_factory=lambda: ["all"])  # corpus sizes, such as 50MB, 25% or all
    grow: Any = "best"  # the objectives to train at the other sizes, as in Table 10: best, all, or a list of names
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    baselines: list[str] = field(default_factory=list)  # existing pre-trained models, which are only fine-tuned
    pretrain: list[str] = field(default_factory=list)  # overrides for every pre-training run
    finetune: list[str] = field(default_factory=list)  # overrides for every fine-tuning run
    tasks: dict[str, Any] = field(default_factory=dict)  # fine-tuning overrides by task name
    workers: int | None = None  # default: one per GPU, or up to four on a CPU
    output_dir: str | None = None  # default: a new directory under runs/

    def __post_init__(self) -> None:
        require_at_least("workers", self.workers, 1)
        require_non_empty({"output_dir": self.output_dir})
        for key in ("objectives", "sizes", "seeds", "baselines"):
            values = getattr(self, key)
            if len(set(values)) < len(values):
                raise UserError(f"{key}={values} has duplicate values.")
            if not values and key != "baselines":
                raise UserError(f"{key}=[] must have at least one value.")
        for objective in self.scaling_objectives or ():
            require_choice("grow", objective, self.objectives)
        for size in self.sizes:
            parse_size(size, total_bytes=1)

    @property
    def scaling_objectives(self) -> list[str] | None:
        """The objectives that `grow` names, or None if validation F1 is to select them."""
        names = [self.grow] if isinstance(self.grow, str) else list(self.grow or [])
        if names == ["best"]:
            return None
        return self.objectives if names == ["all"] else names


def parse_size(size: str, total_bytes: int) -> float:
    """Convert `size` to bytes. A percentage, or "all", is relative to `total_bytes`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(%|[KMG]B)", "100%" if size.lower() == "all" else size.upper())
    if not match or not float(match[1]):
        raise UserError(f"sizes: {size} is not a size such as 50MB, 2GB, 25% or all.")
    return float(match[1]) * _BYTES_PER_UNIT.get(match[2], total_bytes / 100)


def deduplicate_overrides(overrides: Iterable[str]) -> list[str]:
    """Keep the last value of each key, at the position of the key's first occurrence."""
    return list({override.partition("=")[0]: override for override in overrides}.values())
