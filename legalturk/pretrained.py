"""Resolving the name of a model or tokenizer to a local directory or a Hugging Face Hub repository."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from legalturk.errors import UserError, get_first_line
from legalturk.run_directory import is_run_directory

_PRETRAINED_FILENAMES = ("config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt")


@contextmanager
def resolve_pretrained_path(key: str, name: str, advice: str = "") -> Iterator[str]:
    """Yield the argument of `from_pretrained` for the setting `key=name`, and turn a failure into a `UserError`.

    A run directory resolves to its `model/` directory. `advice` is appended to the message of a failure.
    """
    if not name:
        raise UserError(f"The name of the {key} is empty.")
    directory = Path(name).expanduser()
    if directory.is_file():
        raise UserError(f"{key}={name} is a file. Name the directory that contains it.")
    if (directory / "model" / "config.json").is_file():
        directory /= "model"
    # Any other name is requested from the Hub, which must not receive the names of local directories.
    is_local = name.startswith(".") or len(directory.parts) > 2 or Path(directory.parts[0]).exists()
    if is_local and not directory.is_dir():
        raise UserError(f"{key}={name}: no such directory.")
    if is_run_directory(directory):
        raise UserError(
            f"{key}={name} is an unfinished run. Resume it, or name a checkpoint in {directory / 'checkpoints'}."
        )
    if directory.is_dir() and not any((directory / filename).exists() for filename in _PRETRAINED_FILENAMES):
        raise UserError(f"{key}={name} contains no model or tokenizer. Name a run directory, or one with config.json.")
    try:
        yield str(directory) if directory.is_dir() else name
    except Exception as error:  # the Hub client, safetensors and tokenizers share no narrower class
        failure = "cannot be loaded" if directory.is_dir() else "is not a directory, and cannot be downloaded"
        raise UserError(f"{key}={name} {failure}: {get_first_line(error)} {advice}".strip()) from error
