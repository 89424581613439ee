"""The click group and option factories that `legalturk` and `legalturk-bias` share."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click  # not typer, whose import of pydantic slows the start of every command

from legalturk.cli.process import configure_process, handle_cli_errors, skip_interpreter_teardown

option = partial(click.option, show_default=True)
flag_option = partial(click.option, is_flag=True)
file_option = partial(click.option, type=Path, metavar="FILE")
directory_option = partial(click.option, type=Path, metavar="DIR")
count_option = partial(option, type=click.IntRange(min=1), metavar="N")

TEXT_FIELD_OPTION = option(
    "--text-field", default="text", metavar="NAME", help="The text column of JSON Lines, Parquet and datasets."
)


class _CommandGroup(click.Group):
    def __call__(self, *args: Any, standalone_mode: bool = True, **kwargs: Any) -> Any:
        with skip_interpreter_teardown() if standalone_mode else nullcontext():
            return super().__call__(*args, standalone_mode=standalone_mode, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in definition order, which is the order of the pipeline."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        configure_process()
        with handle_cli_errors():
            return super().invoke(ctx)


def create_command_group(callback: Callable[[], None]) -> click.Group:
    """Decorate `callback` as a click group with `-h`, `--version` and the shared error handling."""
    group = click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})(callback)
    return click.version_option(package_name="legalturk")(group)
