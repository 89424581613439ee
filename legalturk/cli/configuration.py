"""Compose the Hydra configs in `conf/`, and convert them to typed settings."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from legalturk.cli.hydra_workarounds import normalize_override, translate_config_error
from legalturk.finetuning.settings import FinetuningSettings
from legalturk.pretraining.objectives import CONF_DIRECTORY
from legalturk.pretraining.settings import SIZE_KEYS, PretrainingSettings
from legalturk.run_directory import generate_run_id
from legalturk.tasks import get_task
from legalturk.training.settings import RunSettings

_MAX_NARROW_HIDDEN_SIZE = 256


@dataclass(frozen=True)
class ConfigSpec:
    """A primary config, `config_directory/config_name.yaml`, and the dataclass that validates it."""

    config_name: str
    config_directory: Path
    schema: type

    def register_schema(self) -> None:
        ConfigStore.instance().store(f"{self.config_name}_schema", self.schema)

    @contextmanager
    def compose_config(self, overrides: Sequence[str]) -> Iterator[DictConfig]:
        """Yield the composed config. Hydra and OmegaConf errors become UserError, also inside the block."""
        try:
            with initialize_config_dir(str(self.config_directory), version_base="1.3"):
                config = compose(self.config_name, [normalize_override(item, is_sweep=False) for item in overrides])
            yield config
        except (HydraException, OmegaConfBaseException) as error:
            raise self.translate_error(error) from error

    def instantiate_schema(self, config: DictConfig) -> Any:
        """Validate `config`, and return it as an instance of `schema`."""
        container = OmegaConf.to_container(config, resolve=True)  # otherwise a key added with "+" is not validated
        return OmegaConf.to_object(OmegaConf.merge(self.schema, container))

    def translate_error(self, error: Exception) -> Exception:
        """Return a UserError for a Hydra or OmegaConf `error`, and any other exception unchanged."""
        if isinstance(error, HydraException | OmegaConfBaseException):
            return translate_config_error(error, self.config_directory, self.schema)
        return error


@dataclass(frozen=True)
class TrainingCommand(ConfigSpec):
    """What differs between `pretrain` and `finetune`."""

    module_name: str  # defines the training function, whose name is `config_name`
    get_run_name: Callable[[Any], str]  # the suffix of the default output_dir
    get_sweep_metric: Callable[[Any], str]  # the validation metric that a sweeper optimizes
    sweep_direction: str
    apply_defaults: Callable[[Any], None] | None = None  # sets the defaults that depend on other keys


def _apply_pretraining_defaults(settings: PretrainingSettings) -> None:
    if settings.model.init_from is None:
        uses_sample = settings.data.path is None
        model_config = OmegaConf.load(CONF_DIRECTORY / "model" / ("tiny.yaml" if uses_sample else "base.yaml"))
        sizes = {key: getattr(settings.model, key) or cast(DictConfig, model_config)[key] for key in SIZE_KEYS}
        settings.model = dataclasses.replace(settings.model, **sizes)
        settings.tokenizer = settings.tokenizer or ("train" if uses_sample else "berturk")


def _resolve_conditional(condition: str, if_true: Any, if_false: Any, *, _root_: DictConfig) -> Any:
    """Resolve `${when:condition,if_true,if_false}`."""
    predicates = {
        "sample": lambda: _root_.data.path is None,
        "continued": lambda: _root_.model.init_from is not None,
        "narrow": lambda: (
            _root_.model.hidden_size <= _MAX_NARROW_HIDDEN_SIZE
            if _root_.model.hidden_size
            else _root_.data.path is None
        ),
        "muon": lambda: _root_.trainer.get("optim") == "muon",
    }
    return if_true if predicates[condition]() else if_false


PRETRAIN_COMMAND = TrainingCommand(
    config_name="pretrain",
    config_directory=CONF_DIRECTORY,
    schema=PretrainingSettings,
    module_name="legalturk.pretraining.run",
    get_run_name=attrgetter("objective.name"),
    get_sweep_metric=lambda _: "mlm_loss",
    sweep_direction="minimize",
    apply_defaults=_apply_pretraining_defaults,
)
FINETUNE_COMMAND = TrainingCommand(
    config_name="finetune",
    config_directory=CONF_DIRECTORY / "finetuning",
    schema=FinetuningSettings,
    module_name="legalturk.finetuning.run",
    get_run_name=attrgetter("task"),
    get_sweep_metric=lambda settings: get_task(settings.task).primary_metric,
    sweep_direction="maximize",
)

OmegaConf.register_new_resolver("when", _resolve_conditional, replace=True)
PRETRAIN_COMMAND.register_schema()
FINETUNE_COMMAND.register_schema()


def pretraining_settings(*overrides: str) -> PretrainingSettings:
    """Compose the settings that `train_pretrain.py` would use for the same arguments.

    Args:
        *overrides: Hydra overrides of the form `key=value`, as on the command line.

    Returns:
        Validated settings for `pretrain`. `output_dir` defaults to a new directory under `runs/`.

    Raises:
        UserError: If a key is unknown or a value is invalid.

    Example:
        >>> pretraining_settings("objective=sop", "model=small").model.hidden_size
        256
    """
    settings = _compose_run_settings(PRETRAIN_COMMAND, overrides)
    settings.recompose = partial(pretraining_settings, *overrides)
    return settings


def finetuning_settings(*overrides: str) -> FinetuningSettings:
    """Compose the settings that `train_finetune.py` would use for the same arguments.

    Args:
        *overrides: Hydra overrides of the form `key=value`, as on the command line.

    Returns:
        Validated settings for `finetune`. `output_dir` defaults to a new directory under `runs/`.

    Raises:
        UserError: If a key is unknown or a value is invalid.

    Example:
        >>> finetuning_settings("task=ner", "data.path=train.conll", "trainer.max_steps=100").trainer["max_steps"]
        100
    """
    return _compose_run_settings(FINETUNE_COMMAND, overrides)


def _compose_run_settings(command: TrainingCommand, overrides: Sequence[str]) -> Any:
    with command.compose_config(overrides) as config:
        return build_run_settings(command, config, generate_run_id())


def build_run_settings(command: TrainingCommand, config: DictConfig, run_id: str, job_name: str = "") -> RunSettings:
    """Validate `config`, and set `output_dir`. `job_name` is the subdirectory of a sweep job: INDEX-VALUES."""
    settings: RunSettings = command.instantiate_schema(config)
    if command.apply_defaults:
        command.apply_defaults(settings)
    default_directory = Path("runs", run_id if job_name else f"{run_id}-{slugify(command.get_run_name(settings))}")
    settings.output_dir = str(Path(settings.output_dir or default_directory, job_name))
    if job_name and settings.hub.repo_id:  # only the job index, since a swept value may be a local path
        settings.hub.repo_id += f"-{job_name.partition('-')[0]}"
    return settings


def slugify(text: str) -> str:
    """Return a directory name that is safe in an override, where `=` and `,` are syntax."""
    return re.sub(r"[^\w.]+", "_", text).strip("_")
