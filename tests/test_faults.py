"""Kills, signals, a full disk, a killed_rank rank and too little memory, each in a real process."""

import multiprocessing
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from processes import build_rank_environments, start_process
from runs import WITH_DROPOUT, assert_same_run, read_files

from legalturk.training.checkpoints import get_last_checkpoint
from legalturk.training.run_trainer import RunTrainer

pytestmark = pytest.mark.slow
RUN = [*WITH_DROPOUT, "trainer.max_steps=12", "trainer.save_steps=4", "trainer.save_total_limit=1"]


def get_last_log_line(process, log="log.txt"):
    process.join(120)
    output = Path(log).read_text()
    assert process.exitcode == 1 and "Traceback" not in output, output
    return output.splitlines()[-1]


def send_sigterm():
    """As a scheduler does: all of the job's processes, and from outside."""
    job = [os.getpid(), *(worker.pid for worker in multiprocessing.active_children())]
    subprocess.run(["sh", "-c", f"kill {' '.join(map(str, job))}; sleep 0.3"], check=True)


def send_sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    """The kernel then fails a larger write half-way, as it does on a full disk."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(os.environ["MAX_FILE_SIZE"]), resource.RLIM_INFINITY))


def exhaust_memory():
    torch.empty(2**60, dtype=torch.uint8)


def test_twenty_kills_at_random_moments_each_resume_to_the_uninterrupted_weights(pretrain):
    common, rng, while_saving = [*RUN, "trainer.save_steps=2"], random.Random(0), 0
    seconds = pretrain(*common, "output_dir=uninterrupted")["train"]["seconds"]
    for index in range(20):
        run = Path(f"run{index}")
        process = start_process(*common, f"output_dir={run}")
        while not (run / "run.json").exists():
            assert process.is_alive()
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 2 * seconds))
        while index % 2 and process.is_alive() and not list(run.glob("**/.*partial")):  # until it next saves
            time.sleep(0.0005)
        process.kill()
        process.join()
        while_saving += bool(list(run.glob("**/.*partial")))
        pretrain(*common, f"output_dir={run}", "resume=true")
        assert_same_run(run, "uninterrupted")
        assert [path.name for path in (run / "checkpoints").iterdir()] == ["checkpoint-12"]
    assert while_saving >= 3


@pytest.mark.parametrize("workers", [0, 2])
def test_sigterm_saves_the_current_step(pretrain, workers):
    keys = [*RUN, f"trainer.dataloader_num_workers={workers}", "output_dir=run"]
    assert "resume=true" in get_last_log_line(start_process(*keys, fault=send_sigterm, after_step=5))
    assert pretrain(*RUN, "output_dir=run", "resume=true")["train"]["resumed_from_step"] == 6
    pretrain(*RUN, "output_dir=uninterrupted")
    assert_same_run("run", "uninterrupted")


@pytest.mark.parametrize("unwritable", ["model.safetensors", "optimizer.pt"])
def test_a_full_disk_leaves_the_last_checkpoint_and_no_temporary_files(pretrain, unwritable):
    pretrain(*RUN, "output_dir=uninterrupted")
    max_file_size = Path("uninterrupted/checkpoints/checkpoint-12", unwritable).stat().st_size - 5000
    output = get_last_log_line(
        start_process(*RUN, "output_dir=run", fault=fill_the_disk, after_step=5, MAX_FILE_SIZE=str(max_file_size))
    )
    assert "Free disk space, and repeat the command with resume=true output_dir=run" in output
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["checkpoint-4"]
    assert pretrain(*RUN, "output_dir=run", "resume=true")["train"]["resumed_from_step"] == 4
    assert_same_run("run", "uninterrupted")


def test_running_out_of_memory_names_the_key_that_helps(pretrain):
    output = get_last_log_line(start_process(*RUN, "output_dir=run", fault=exhaust_memory, after_step=5))
    assert "out of memory. Add trainer.gradient_accumulation_steps=2" in output
    result = pretrain(*RUN, "output_dir=run", "resume=true", "trainer.gradient_accumulation_steps=2")
    assert result["train"]["resumed_from_step"] == 4


@pytest.mark.parametrize("killed_rank", [0, 1])
def test_the_surviving_rank_says_how_to_resume(pretrain, killed_rank):
    ranks = [
        start_process(
            *RUN,
            "output_dir=run",
            fault=send_sigkill,
            after_step=5 if rank == killed_rank else None,
            log=f"{rank}.txt",
            **environment,
        )
        for rank, environment in enumerate(build_rank_environments())
    ]
    output = get_last_log_line(ranks[1 - killed_rank], f"{1 - killed_rank}.txt")
    assert "Another process of this run exited" in output and "resume=true output_dir=run" in output
    assert pretrain(*RUN, "output_dir=run", "resume=true")["train"]["resumed_from_step"] == 4


def test_a_loss_that_stops_being_finite_leaves_the_last_good_checkpoint(pretrain, monkeypatch):
    compute_loss, saved = RunTrainer._compute_packed_loss, {}

    def compute_nan_loss(self, batch, weights):
        if self.state.global_step == 5:
            saved.update(read_files("run/checkpoints"))
        return compute_loss(self, batch, weights) * (torch.nan if saved else 1)

    monkeypatch.setattr(RunTrainer, "_compute_packed_loss", compute_nan_loss)
    assert "lower trainer.learning_rate" in pretrain.get_error(*RUN, "trainer.logging_steps=100", "output_dir=run")
    assert (
        read_files("run/checkpoints") == saved and get_last_checkpoint(Path("run/checkpoints")).name == "checkpoint-4"
    )
