"""Every workaround for Hydra 1.3 and its plugins, and every use of their private API. Review it on each upgrade."""

import dataclasses
import os
import re
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from legalturk.errors import UserError, build_unknown_key_error, get_first_line

# Hydra passes argparse a help text that is not a string, which Python 3.14 rejects.
_disable_help_check = patch.object(ArgumentParser, "_check_help", lambda *_: None, create=True)

_OVERRIDE_PATTERN = re.compile(r"(?P<prefix>\+{0,2})(?P<key>[\w.]+)=(?P<value>.*)", re.DOTALL)
_PATH_LIST_KEYS = {"data.path", "data.validation", "data.test"}
_STRING_KEYS = {
    *_PATH_LIST_KEYS,
    "data.label_field",
    "data.document_field",
    "data.label_separator",
    "hub.repo_id",
    "data.cache_dir",
    "data.text_field",
    "data.abbreviations",
    "model.init_from",
    "tokenizer",
}
_KEY_ALIASES = {"hydra.run.dir": "output_dir", "hydra.sweep.dir": "output_dir"}
_HYDRA_SYNTAX_PATTERN = re.compile(r"""null|['"].*|.*\$\{.*|choice\(.*\)""", re.DOTALL)
# A quote opens a string only at the start of an item. Elsewhere it is an apostrophe, as in Ankara'da.txt.
_QUOTED_ITEM_PATTERN = re.compile(r"""(?<![^\[,])\s*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")\s*(?![^\],])""")
_LIST_PATTERN = re.compile(rf"\s*\[(?:{_QUOTED_ITEM_PATTERN.pattern}|\[[^][]*\]|[^][])*+\]\s*")
# A comma inside quotes, brackets or an interpolation is not a separator.
_ITEM_PATTERN = re.compile(rf"(?:^|,)((?:{_QUOTED_ITEM_PATTERN.pattern}|{_LIST_PATTERN.pattern}|\$\{{[^}}]*\}}|[^,])*)")


def run_hydra(
    task_function: Callable[[DictConfig], Any],
    arguments: Sequence[str],
    output_directory: str | Path,
    config_directory: str | None = None,
    config_name: str | None = None,
) -> None:
    """Call `hydra.main` with `arguments` in place of `sys.argv`, and propagate its exceptions.

    Hydra configures no logging, and writes only under `output_directory` unless `arguments` override that.
    """
    defaults = [format_output_override(mode, output_directory) for mode in ("run", "sweep")]
    defaults += ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # otherwise Hydra prints the exception and exits
    with patch.object(sys, "argv", [sys.argv[0], *defaults, *arguments]), _disable_help_check:
        hydra.main(config_directory, config_name, version_base="1.3")(task_function)()


@contextmanager
def register_sweep_hook(hook: Callable[[DictConfig], Sequence[str]]) -> Iterator[None]:
    """Call `hook` with a sweep's config before any job is launched, and append the overrides that it returns.

    A Hydra callback can neither add overrides nor raise an exception.
    """
    original_multirun = Hydra.multirun

    def run_sweep(self: Hydra, config_name: str | None, task_function: Any, overrides: list[str]) -> Any:
        config = self.compose_config(config_name, overrides, RunMode.MULTIRUN)
        HydraConfig.instance().set_config(config)
        return original_multirun(self, config_name, task_function, [*overrides, *hook(config)])

    with patch.object(Hydra, "multirun", run_sweep):
        yield


def split_arguments(arguments: Sequence[str], is_sweep: bool) -> tuple[list[str], list[str]]:
    """Return the normalized overrides and the flags, since Hydra's parser needs the overrides to be contiguous."""
    flags = [argument for argument in arguments if "=" not in argument or argument.startswith("-")]
    return [normalize_override(argument, is_sweep) for argument in arguments if argument not in flags], flags


def normalize_flags(flags: list[str]) -> list[str]:
    """Reject an unknown flag, for which Hydra would print its own usage, and add `--resolve` to `--cfg job`."""
    with _disable_help_check:
        parser = get_args_parser()
    namespace, unparsed_arguments = parser.parse_known_args(flags)
    if unknown_flags := [flag for flag in unparsed_arguments if flag.startswith("-")]:
        raise UserError(
            f"{unknown_flags[0]} is not an option. Settings are written key=value, such as resume=true. See --help."
        )
    return [*flags, "--resolve"] if namespace.cfg == "job" else flags


def parse_overrides(overrides: Sequence[str]) -> list[Override]:
    """Parse `overrides` with the parser of the running Hydra instance."""
    return OverridesParser.create(GlobalHydra.instance().config_loader()).parse_overrides(list(overrides))


def format_output_override(mode: str, directory: str | Path) -> str:
    """Return the override that sets Hydra's own output directory for `mode`, which is "run" or "sweep"."""
    return f"hydra.{mode}.dir={_quote_string(str(directory))}"


def normalize_override(argument: str, is_sweep: bool) -> str:
    """Convert a command-line `argument` to Hydra's override grammar.

    Paths and non-ASCII values are quoted, since the grammar rejects them otherwise. `trainer.*` keys get the `++`
    prefix, since they are not declared in the config.
    """
    if not (override := _OVERRIDE_PATTERN.fullmatch(argument)):
        return argument
    prefix, key, value = override.groups()
    key = _KEY_ALIASES.get(key, key)
    if key.startswith("trainer."):
        prefix = "++"
    if key in _PATH_LIST_KEYS and not value.startswith("choice(") and not _is_existing_path(value):
        choices = _ITEM_PATTERN.findall(value)
        # Without -m, Hydra reports several comma-separated lists as an ambiguous sweep.
        if (any if is_sweep else all)(map(_is_path_list, choices)):
            return f"{prefix}{key}={','.join(map(_quote_paths, choices))}"
    is_string = key in _STRING_KEYS or key == "output_dir" or not (value.isascii() or value.startswith(("[", "{")))
    if is_string and not _HYDRA_SYNTAX_PATTERN.fullmatch(value):
        value = ",".join(map(_quote_string, value.split(",") if is_sweep else [value]))
    return f"{prefix}{key}={value}"


def _is_existing_path(value: str) -> bool:
    """Before Python 3.14, `Path.exists` raises OSError if `value` exceeds the maximum length of a file name."""
    return os.path.exists(value)  # noqa: PTH110


def _is_path_list(value: str) -> bool:
    return bool(_LIST_PATTERN.fullmatch(value)) and not _is_existing_path(value)


def _quote_paths(value: str) -> str:
    """Quote `value` if it is a single path, or each of its items if it is a list."""
    if not _is_path_list(value):
        return _quote_item(value)
    content = value.strip()[1:-1].strip()
    return f"[{','.join(map(_quote_item, _ITEM_PATTERN.findall(content))) if content else ''}]"


def _quote_item(item: str) -> str:
    return item.strip() if _QUOTED_ITEM_PATTERN.fullmatch(item) else _quote_string(item.strip())


def _quote_string(text: str) -> str:
    """Quote `text`. Inside quotes, Hydra treats a backslash as an escape only before a quote character."""
    return "'" + re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + match[2].replace("'", r"\'"), text) + "'"


def translate_config_error(error: Exception, config_directory: Path, schema: type) -> UserError:
    """Convert a Hydra or OmegaConf `error` to a one-line UserError. Some details exist only in its message text."""
    if isinstance(error, MissingConfigException) and "/" in str(error.missing_cfg_file):
        group, _, name = str(error.missing_cfg_file).partition("/")
        choices = error.options or sorted(path.stem for path in (config_directory / group).glob("*.yaml"))
        hint = " To load a checkpoint, set model.init_from." if group == "model" else ""
        return UserError(f"{group}={name} is unknown. Choose from: {', '.join(choices)}.{hint}")
    cause = next((item for item in (error, error.__cause__) if isinstance(item, OmegaConfBaseException)), None)
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):
        match = re.search(r"(?:override '|override \+*)([\w.]+)", str(error))
        return build_unknown_key_error(match[1] if match else str(cause.full_key), list(_iter_schema_keys(schema)))
    if cause is not None and cause.full_key:
        if child_keys := [key for key in _iter_schema_keys(schema) if key.startswith(f"{cause.full_key}.")]:
            return UserError(f"{cause.full_key} is a group. Set one of its keys: {', '.join(child_keys)}.")
        return UserError(f"{cause.full_key}: {get_first_line(cause)}")
    if "Ambiguous value" in str(error):
        return UserError(f"{get_first_line(error)}. To sweep over several values, add -m.")
    if override := getattr(error, "override", None):
        return UserError(f"Cannot parse {override!r}. Settings are written key=value.")
    return UserError(get_first_line(error))


def _iter_schema_keys(schema: Any, prefix: str = "") -> Iterator[str]:
    for field in dataclasses.fields(schema):
        yield prefix + field.name
        if dataclasses.is_dataclass(field.type):
            yield from _iter_schema_keys(field.type, f"{prefix}{field.name}.")


def initialize_optuna_storage(url: str) -> None:
    """Create the schema with autocommit: under SQLAlchemy 2, Optuna 2 never commits its schema version."""
    from optuna.storages import RDBStorage
    from sqlalchemy.engine import make_url

    try:
        parsed_url = make_url(url)
        if parsed_url.get_backend_name() == "sqlite":
            if parsed_url.database in (None, "", ":memory:"):
                raise ValueError("the URL names no database file")
            Path(str(parsed_url.database)).parent.mkdir(parents=True, exist_ok=True)
        storage = RDBStorage(url, engine_kwargs={"isolation_level": "AUTOCOMMIT"})
    except Exception as error:  # SQLAlchemy, Optuna and the database drivers share no narrower class
        raise UserError(
            f"hydra.sweeper.storage cannot be opened: {get_first_line(error.__cause__ or error).rstrip('.')}. "
            "It takes a database URL, such as sqlite:///trials.db."
        ) from error
    storage.remove_session()
    storage.engine.dispose()
