"""Starting runs and reading their directories."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

SCRIPT = str(Path(__file__).parents[1] / "train_pretrain.py")
NARROW = ["model=tiny", "model.hidden_size=32", "model.intermediate_size=64", "tokens_per_step=512"]
QUICK = [*NARROW, "trainer.max_steps=2"]
WITH_DROPOUT = [*NARROW, "recipe.dropout=0.1", "trainer.use_cpu=true"]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def build_launch_command(port, *options):
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    return [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2", *address, *options]


def launch_two_ranks(*arguments, check=True):
    command = [*build_launch_command(find_free_port()), SCRIPT, *arguments, "trainer.use_cpu=true"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert not (check and process.returncode), process.stderr
    return process


def read_weights(run):
    return load_file(Path(run, "model", "model.safetensors"))


def read_metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


def assert_same_run(resumed, uninterrupted):
    torch.testing.assert_close(read_weights(resumed), read_weights(uninterrupted), atol=0, rtol=0)
    for part in ("validation", "corruption"):
        assert read_metrics(resumed)[part] == read_metrics(uninterrupted)[part]
    assert read_metrics(resumed)["train"]["tokens"] == read_metrics(uninterrupted)["train"]["tokens"]


def read_losses(run):
    return [entry["loss"] for entry in json.loads(Path(run, "history.json").read_text()) if "loss" in entry]


def read_files(directory):
    files = (file for file in Path(directory).rglob("*") if file.is_file() and file.name != ".lock")
    return {file: file.read_bytes() for file in files}


def simulate_interruption(run, copy, after_step):
    shutil.copytree(run, copy, ignore=shutil.ignore_patterns("model", "metrics.json"))
    for checkpoint in Path(copy, "checkpoints").iterdir():
        if int(checkpoint.name.split("-")[1]) > after_step:
            shutil.rmtree(checkpoint)
