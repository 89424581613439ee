"""The exceptions that commands report as a message without a traceback, and the checks that raise them."""

import difflib
from collections.abc import Collection
from importlib.util import find_spec


class UserError(Exception):
    """Invalid input or configuration. The message names the key, file or record, and the cause."""


class RunMismatchError(UserError):
    """An output directory contains a run with different settings or data, so it cannot be resumed."""

    def __init__(self, message: str, difference: str = "") -> None:
        super().__init__(message)
        self.difference = difference  # the changed values, without the suggested fixes of `message`


class RankFailureError(UserError):
    """Another process of a distributed run failed. Every surviving rank reports it, since rank 0 may have died."""


def require_choice(key: str, value: object, choices: Collection[object]) -> None:
    """Raise UserError unless `value`, the value of the setting `key`, is one of `choices`."""
    if value not in choices:
        raise UserError(f"{key}={value} is unknown. Choose from: {', '.join(map(str, choices))}.")


def check_run_arguments(
    function_name: str, factory_name: str, settings_class: type, settings: object, callbacks: object
) -> None:
    """Raise TypeError unless the positional arguments of `pretrain` or `finetune` have the expected types."""
    if not isinstance(settings, settings_class):
        raise TypeError(
            f"settings is of type {type(settings).__name__}, not {settings_class.__name__}. "
            f'Write {function_name}({factory_name}("key=value", ...), data=dataset).'
        )
    if not (isinstance(callbacks, list | tuple) and all(hasattr(callback, "on_init_end") for callback in callbacks)):
        raise TypeError(
            "callbacks, the second argument, must be a list of TrainerCallback objects. "
            f"Pass data by keyword: {function_name}(settings, data=dataset)."
        )


def require_module(module: str, install_command: str) -> None:
    """Raise UserError with `install_command` unless `module` is installed."""
    if not find_spec(module):
        raise UserError(f"{module} is not installed. In a clone of legalturk, run: {install_command}")


def require_extra(module: str, extra: str) -> None:
    """Raise UserError unless `module`, which the optional dependency group `extra` provides, is installed."""
    require_module(module, f"pip install '.[{extra}]'")


def build_unknown_key_error(key: str, known_keys: Collection[str]) -> UserError:
    """Return an error for `key` that suggests the most similar of `known_keys`."""
    matches = difflib.get_close_matches(key, known_keys, n=1)
    return UserError(f"Unknown key {key}. " + (f"Did you mean {matches[0]}?" if matches else "See --help."))


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its class name if the message is empty."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
