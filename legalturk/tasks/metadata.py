"""The `legalturk` entry of a fine-tuned model's `config.json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from legalturk.errors import UserError
from legalturk.tasks import TASKS, get_task
from legalturk.tasks.base import Task

CONFIG_KEY = "legalturk"
FORMAT_VERSION = 1
DEFAULT_MAX_LENGTH = 512  # tokens


@dataclass(frozen=True)
class TaskMetadata:
    """What prediction needs to know about a model, apart from its weights and tokenizer."""

    task: Task
    classes: Sequence[str]  # the name of each logit
    unit: str  # what the model was trained on: "sentence", "clause" or "document"
    language: str
    max_length: int  # tokens per window
    thresholds: Mapping[str, float] = field(default_factory=dict)  # by class

    @classmethod
    def from_config(cls, config: Mapping[str, Any], model_name: str) -> Self:
        """Read the content of a `config.json`. A model that was not trained with legalturk gets default values."""
        stored = config.get(CONFIG_KEY, {})
        if stored.get("format", FORMAT_VERSION) > FORMAT_VERSION:
            raise UserError(f"{model_name} was written by a newer legalturk. Upgrade to use it.")
        id2label = {int(index): label for index, label in config.get("id2label", {}).items()}
        classes = [id2label[index] for index in sorted(id2label)]
        architecture = "".join(config.get("architectures") or [])
        task_name = stored.get("task") or _infer_task_name(architecture, config.get("problem_type"), classes)
        if task_name is None:
            raise UserError(
                f"{model_name} has no head for any of the tasks {', '.join(TASKS)}. A token classifier needs BIO "
                "labels, and a sequence classifier needs a problem_type. Fine-tune it first."
            )
        task = get_task(task_name)
        position_count = config.get("max_position_embeddings", DEFAULT_MAX_LENGTH)
        return cls(
            task,
            classes,
            unit=stored.get("unit", "sentence"),
            language=stored.get("language", "tr"),
            max_length=stored.get("max_length") or min(DEFAULT_MAX_LENGTH, position_count),
            thresholds={
                name: stored.get("thresholds", {}).get(name, default)
                for name, default in task.get_default_thresholds(classes).items()
            },
        )

    @property
    def labels(self) -> list[str]:
        return self.task.get_labels(self.classes)

    def to_config(self) -> dict[str, Any]:
        """Return the entries to add to `config.json`. The task is named only if the head does not identify it."""
        stored: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "unit": self.unit,
            "language": self.language,
            "max_length": self.max_length,
        }
        if self.thresholds:
            stored["thresholds"] = dict(self.thresholds)
        if _infer_task_name(self.task.head_type, self.task.problem_type, self.classes) != self.task.name:
            stored["task"] = self.task.name
        return {CONFIG_KEY: stored}


def _infer_task_name(architecture: str, problem_type: str | None, classes: Sequence[str]) -> str | None:
    """Return the first registered task that matches the model."""
    return next((name for name in TASKS if get_task(name).matches_model(architecture, problem_type, classes)), None)
