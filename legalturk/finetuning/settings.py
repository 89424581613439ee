"""The settings of a fine-tuning run. Each field is a Hydra key."""

from dataclasses import dataclass, field
from typing import Any

from legalturk.data_paths import DataPaths
from legalturk.errors import UserError, require_choice
from legalturk.tasks import TASKS
from legalturk.text.languages import LANGUAGES
from legalturk.text.segmentation import UNITS
from legalturk.training.settings import MIN_LENGTH, RunSettings, require_at_least, require_non_empty


@dataclass
class FinetuningModelSettings:
    init_from: str = "dbmdz/bert-base-turkish-cased"
    # Whether to keep the labels of `init_from` that the data lacks. None keeps them if the data shares any label.
    keep_labels: bool | None = None


@dataclass
class FinetuningDataSettings(DataPaths):
    PATH_KEYS = (*DataPaths.PATH_KEYS, "test")

    test: Any = None  # None holds out 10% of `path`, as for `validation`
    split_seed: int = 0  # independent of `seed`, so that runs with different seeds are scored on the same examples
    text_field: str | None = None  # this field and the next three are the options of `legalturk annotations`
    label_field: str | None = None
    document_field: str | None = None
    label_separator: str | None = None
    language: str = "tr"
    unit: str | None = None  # what an example is; prediction splits documents into this unit
    max_length: int | None = None  # tokens per window

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("data.language", self.language, LANGUAGES)
        require_at_least("data.max_length", self.max_length, MIN_LENGTH)
        if self.unit is not None:
            require_choice("data.unit", self.unit, UNITS)


@dataclass
class FinetuningRecipe:
    """Hyperparameters. If the batch size, epochs or learning rate are unset, `recipe.py` derives them."""

    name: str = "custom"
    rows_per_step: int | None = None  # the batch size, unless `tokens_per_step` is set
    head_rate_factor: float = 1.0  # the learning rate multiplier of newly initialized parameters
    freeze_embeddings: bool | None = False  # the word embeddings; None decides by the hidden size
    label_balance: float = 0.0  # pos_weight = (negatives / positives) ** label_balance
    keep_best: bool = False  # load the checkpoint with the best validation score at the end

    def __post_init__(self) -> None:
        require_at_least("recipe.rows_per_step", self.rows_per_step, 1)
        require_at_least("recipe.head_rate_factor", self.head_rate_factor, 0)
        require_at_least("recipe.label_balance", self.label_balance, 0)


@dataclass
class FinetuningSettings(RunSettings):
    task: str | None = None
    model: FinetuningModelSettings = field(default_factory=FinetuningModelSettings)
    data: FinetuningDataSettings = field(default_factory=FinetuningDataSettings)
    recipe: FinetuningRecipe = field(default_factory=FinetuningRecipe)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_non_empty({"model.init_from": self.model.init_from})
        if self.task is None:
            raise UserError(f"Name the task and its data: task={'|'.join(TASKS)} data.path=FILE.")
        require_choice("task", self.task, TASKS)
