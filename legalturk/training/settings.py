"""The keys that pre-training and fine-tuning share."""

import re
from dataclasses import dataclass, field
from typing import Any

from legalturk.errors import UserError
from legalturk.models import EngineSettings

MIN_LENGTH = 8  # tokens per sequence: enough for a pair and its three special tokens


@dataclass
class HubSettings:
    repo_id: str | None = None
    private: bool = True

    def __post_init__(self) -> None:
        if self.repo_id is not None and not re.fullmatch(r"(?:\w[\w.-]*/)?\w[\w.-]*", self.repo_id, re.ASCII):
            raise UserError(f"{self.repo_id!r} is not a valid repository name. Write OWNER/NAME, in ASCII.")


@dataclass
class RunSettings:
    tokens_per_step: int | None = None  # `None` uses the recipe's batch size
    engine: EngineSettings = field(default_factory=EngineSettings)
    trainer: dict[str, Any] = field(default_factory=dict)  # `TrainingArguments` fields
    hub: HubSettings = field(default_factory=HubSettings)
    output_dir: str | None = None  # `None` creates a directory under runs/
    seed: int = 0
    resume: bool = False

    def __post_init__(self) -> None:
        require_at_least("tokens_per_step", self.tokens_per_step, MIN_LENGTH)
        require_non_empty({"output_dir": self.output_dir})
        if not 0 <= self.seed < 2**31:
            raise UserError(f"seed={self.seed} must be at least 0 and below {2**31}.")
        if self.resume and not self.output_dir:
            raise UserError("resume=true needs the output_dir of the run to continue.")

    def get_unused_keys(self) -> set[str]:
        """Return the `recipe.*` keys that have no effect on this run, and are not compared with stored values."""
        return set()


def require_at_least(key: str, value: float | None, minimum: float) -> None:
    if value is not None and value < minimum:
        raise UserError(f"{key}={value} must be at least {minimum}.")


def require_non_empty(values: dict[str, str | None]) -> None:
    for key, value in values.items():
        if value == "":  # most likely a shell variable that was not set
            raise UserError(f"{key}= is empty.")
