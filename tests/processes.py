"""Training commands in real processes. Each is forked from one that has already imported the libraries."""

import multiprocessing
import os
import sys
from pathlib import Path

from runs import find_free_port
from transformers import TrainerCallback

from legalturk.cli.commands import run_pretrain_command as pretrain_main
from legalturk.training import run_trainer

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "legalturk.pretraining.run",
        "legalturk.finetuning.run",
        "legalturk.tasks.metrics",
        "legalturk.cli.commands",
        "pytest",
    ]
)


def start_process(*arguments, main=pretrain_main, fault=None, after_step=None, log="log.txt", **environment):
    job = (Path.cwd(), {**os.environ, **environment}, log, main, arguments, fault, after_step)
    process = _context.Process(target=_run, args=job)
    process.start()
    return process


def build_rank_environments():
    """The environment variables that a launcher sets for each of two ranks."""
    group = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_port()),
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    return [{**group, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in (0, 1)]


def run_on_two_ranks(*arguments, main=pretrain_main):
    for process in [
        start_process(*arguments, "trainer.use_cpu=true", main=main, **rank) for rank in build_rank_environments()
    ]:
        process.join(300)
        assert process.exitcode == 0, Path("log.txt").read_text()


def _run(directory, environment, log, main, arguments, fault, after_step):
    class InjectFault(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == after_step:
                fault()

    os.chdir(directory)
    os.environ.update(environment)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    run_trainer.ProgressReportCallback = type("Callback", (InjectFault, run_trainer.ProgressReportCallback), {})
    main(arguments)
