"""The configuration schema of a pre-training run. Hydra checks the types, and these classes check the values."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

from legalturk.data_paths import DataPaths
from legalturk.errors import UserError, require_choice
from legalturk.pretraining.objectives import Objective
from legalturk.text.languages import LANGUAGES
from legalturk.training.settings import MIN_LENGTH, RunSettings, require_at_least, require_non_empty

SIZE_KEYS = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "max_position_embeddings")


@dataclass
class PretrainingModelSettings:
    """The `model.*` keys. Sizes have the names of `BertConfig`; with `init_from`, they come from the checkpoint."""

    init_from: str | None = None
    num_hidden_layers: int | None = None
    hidden_size: int | None = None
    num_attention_heads: int | None = None
    intermediate_size: int | None = None
    max_position_embeddings: int | None = None
    vocab_size: int | None = None  # None: the tokenizer's size, or at most 32,000 with `tokenizer=train`

    def __post_init__(self) -> None:
        for key in SIZE_KEYS:
            require_at_least(f"model.{key}", getattr(self, key), 1)
        require_at_least("model.max_position_embeddings", self.max_position_embeddings, MIN_LENGTH)
        require_at_least("model.vocab_size", self.vocab_size, 100)
        if self.hidden_size and self.num_attention_heads and self.hidden_size % self.num_attention_heads:
            raise UserError(
                f"model.hidden_size={self.hidden_size} must be a multiple of "
                f"model.num_attention_heads={self.num_attention_heads}."
            )


@dataclass
class PretrainingDataSettings(DataPaths):
    """The `data.*` keys. The first six are options of `legalturk corpus`; a built corpus keeps its stored values."""

    text_field: str = "text"
    language: str = "tr"
    abbreviations: str | None = None
    filter: bool = True
    mask: bool = True  # redact personal data
    deduplicate: bool = True
    max_length: int | None = None  # None: the smaller of `max_position_embeddings` and `tokens_per_step`
    cache_dir: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("data.language", self.language, LANGUAGES)
        require_at_least("data.max_length", self.max_length, MIN_LENGTH)


@dataclass
class PretrainingRecipe:
    """The `recipe.*` keys, in which a "row" is a sequence. A recipe also sets `trainer.*`, but never `objective.*`."""

    name: str = "custom"
    rows: str = "packed"  # "packed": as many sentences as fit; "sentence": one sentence, or one pair
    rows_per_step: int | None = None  # the global batch size in sequences, unless `tokens_per_step` is set
    short_rows: float | None = None  # the fraction of tokens that is packed into sequences of about 128 tokens
    embedding_rate_factor: float | None = None  # the learning rate multiplier of the word embeddings
    initialisation: str = "stock"
    dropout: float | None = None  # None: the probability in the model's configuration

    def __post_init__(self) -> None:
        require_choice("recipe.rows", self.rows, ["packed", "sentence"])
        require_choice("recipe.initialisation", self.initialisation, ["stock", "local", "counted"])
        require_at_least("recipe.rows_per_step", self.rows_per_step, 1)
        require_at_least("recipe.embedding_rate_factor", self.embedding_rate_factor, 0)
        if not 0 <= (self.short_rows or 0) <= 1:
            raise UserError(f"recipe.short_rows={self.short_rows} must be at least 0 and at most 1.")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise UserError(f"recipe.dropout={self.dropout} must be at least 0 and below 1.")


@dataclass
class PretrainingSettings(RunSettings):
    """All keys of `train_pretrain.py`. `legalturk.cli.configuration.pretraining_settings` composes an instance."""

    objective: Objective = field(default_factory=Objective)
    model: PretrainingModelSettings = field(default_factory=PretrainingModelSettings)
    tokenizer: str | None = None  # None: the checkpoint's, `train` for the bundled sample, otherwise `berturk`
    data: PretrainingDataSettings = field(default_factory=PretrainingDataSettings)
    recipe: PretrainingRecipe = field(default_factory=PretrainingRecipe)

    # Set by `pretraining_settings`: composes the same overrides again, followed by its arguments.
    # It has no annotation, since it is not a configuration key.
    recompose = cast("Callable[..., PretrainingSettings] | None", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model.init_from and self.tokenizer == "train":
            raise UserError(
                "tokenizer=train is incompatible with model.init_from, whose embeddings belong to the checkpoint's "
                "tokenizer. Remove one of the two keys."
            )
        require_non_empty({"model.init_from": self.model.init_from, "tokenizer": self.tokenizer})


def apply_data_path(settings: PretrainingSettings, path: str) -> PretrainingSettings:
    """Return `settings` as if composed with `path` as `data.path`, which removes the bundled sample's defaults.

    Values that the caller changed after composing are kept.
    """
    if settings.data.path == path:
        return settings
    if settings.data.path is not None:
        raise UserError(f"Both `data` and data.path={settings.data.format_paths('path')} are given. Remove one.")
    if settings.recompose is None:
        raise UserError(
            "data.path is unset, so `settings` may hold the defaults for the bundled sample (a tiny model, 35 epochs). "
            f"Pass the object that `pretraining_settings` returned, or compose it with data.path={path}."
        )
    sample_defaults, corpus_defaults = asdict(settings.recompose()), asdict(settings.recompose(f"data.path={path}"))

    def get_updates(current: dict[str, Any], sample: dict[str, Any], corpus: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in corpus.items() if key in current and current[key] == sample[key]}

    model, recipe, trainer = (
        get_updates(asdict(settings)[group], sample_defaults[group], corpus_defaults[group])
        for group in ("model", "recipe", "trainer")
    )
    has_default_tokenizer = settings.tokenizer == sample_defaults["tokenizer"]
    return replace(
        settings,
        model=replace(settings.model, **model),
        recipe=replace(settings.recipe, **recipe),
        trainer={**settings.trainer, **trainer},
        tokenizer=corpus_defaults["tokenizer"] if has_default_tokenizer else settings.tokenizer,
        data=replace(settings.data, path=path),
    )
