"""The help texts and the exit behavior of the commands."""

import re
import subprocess
import sys

import pytest
from click import Option

from bias.cli.commands import app as bias_app
from legalturk.cli.commands import app
from legalturk.cli.configuration import CONF_DIRECTORY

PROGRAM_WITHOUT_HEAVY_IMPORTS = """
import sys
sys.modules.update(dict.fromkeys(["hydra", "numpy", "torch"]))
from legalturk.cli.commands import app
app()
"""
PROGRAM_WITHOUT_TEARDOWN = """
import atexit, sys, threading
from legalturk.cli.process import skip_interpreter_teardown
instance = type("Finalized", (), {{"__del__": lambda _: print("finalizer")}})()
with skip_interpreter_teardown():
    atexit.register(print, "handler")
    print("body")
    threading.Timer(0.05, print, ["thread"]).start()
    {statement}
"""


@pytest.mark.parametrize(
    ("command", "groups"),
    [("pretrain", ["objective", "model", "recipe"]), ("finetune", ["finetuning/recipe"]), ("study", ["study/preset"])],
)
def test_help_lists_every_config_choice_without_heavy_imports(command, groups):
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM_WITHOUT_HEAVY_IMPORTS, command, "--help"], text=True
    )
    for group in map(CONF_DIRECTORY.joinpath, groups):
        (choices,) = re.findall(rf"  {group.name}=(\S+)", output)
        assert set(choices.split("|")) == {path.stem for path in group.glob("*.yaml")} - {"auto"}


def test_every_option_has_help_text(legalturk, bias_command):
    for group, run_command in ((app, legalturk), (bias_app, bias_command)):
        assert "Commands:" in run_command("-h")
        parameters = [parameter for command in group.commands.values() for parameter in command.params]
        assert [option.name for option in parameters if isinstance(option, Option) and not option.help] == []


@pytest.mark.parametrize(
    ("statement", "expected_status", "expected_stderr"),
    [
        ("pass", 0, ""),
        ("sys.exit()", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('Error: x')", 1, "Error: x"),
        ("1 / 0", 1, "ZeroDivisionError"),
    ],
)
def test_skipping_teardown_keeps_the_exit_status_output_and_exit_handlers(statement, expected_status, expected_stderr):
    program = PROGRAM_WITHOUT_TEARDOWN.format(statement=statement)
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == expected_status and expected_stderr in process.stderr
    assert process.stdout.split()[:3] == ["body", "thread", "handler"]
    assert ("finalizer" in process.stdout) == (statement == "1 / 0")
