"""Real ranks, through `accelerate launch` and gloo."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from processes import run_on_two_ranks
from runs import (
    NARROW,
    QUICK,
    SCRIPT,
    build_launch_command,
    find_free_port,
    launch_two_ranks,
    read_losses,
    read_metrics,
    read_weights,
)

# Two epochs, whose last steps are short. A larger epsilon keeps Adam from magnifying the rounding of zero gradients.
# Three layers give Muon an odd number of matrices to shard.
EXACT = [
    *NARROW,
    "model.num_hidden_layers=3",
    "trainer.num_train_epochs=2",
    "trainer.adam_epsilon=1e-4",
    "trainer.bf16=false",
]


def test_one_process_equals_accumulation_equals_two_ranks_also_in_a_sweep(pretrain):
    process = launch_two_ranks("-m", *EXACT, "objective=nsp,mlm_tfidf20", "trainer.gradient_accumulation_steps=1,4")
    (sweep,) = Path("runs").iterdir()
    jobs = sorted(sweep.iterdir())
    assert len(jobs) == len(process.stdout.splitlines()) == process.stderr.count("2 x CPU") == 4

    for objective, two_rank_runs in [("nsp", jobs[:2]), ("mlm_tfidf20", jobs[2:])]:
        common = [*EXACT, f"objective={objective}", "trainer.use_cpu=true"]
        one = pretrain(*common)["output_dir"]
        accumulated = pretrain(*common, "trainer.gradient_accumulation_steps=4")["output_dir"]
        for other in (accumulated, *two_rank_runs):
            assert read_losses(other) == pytest.approx(read_losses(one), rel=1e-5)
            torch.testing.assert_close(read_weights(other), read_weights(one), atol=1e-5, rtol=1e-4)
            assert read_metrics(other)["validation"] == pytest.approx(read_metrics(one)["validation"], rel=1e-5)
            assert read_metrics(other)["corruption"] == read_metrics(one)["corruption"]
            assert read_metrics(other)["train"]["tokens"] == read_metrics(one)["train"]["tokens"]


def test_two_machines_match_one_process(pretrain, large_corpus):
    corpus_keys = [
        f"data.path={large_corpus}",
        "tokenizer=train",
        "trainer.max_steps=20",
    ]  # only rank 0 initializes the weights
    common, port = [*EXACT, *corpus_keys, "trainer.use_cpu=true"], find_free_port()
    commands = [
        [*build_launch_command(port, "--num_machines=2", f"--machine_rank={rank}"), SCRIPT, *common, "output_dir=two"]
        for rank in (0, 1)
    ]
    machines = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for command in commands
    ]
    outputs = [machine.communicate(timeout=300)[0] for machine in machines]
    assert [machine.returncode for machine in machines] == [0, 0] and "2 x CPU" in outputs[0], outputs
    assert "Initializing the word embeddings" in outputs[0]
    pretrain(*common, "output_dir=one")
    assert read_losses("two") == pytest.approx(read_losses("one"), rel=1e-5)
    torch.testing.assert_close(read_weights("two"), read_weights("one"), atol=1e-5, rtol=1e-4)


def test_two_ranks_resume_exactly_with_dropout():
    common = [*NARROW, "recipe.dropout=0.1", "trainer.max_steps=10", "trainer.save_steps=8"]
    run_on_two_ranks(*common, "output_dir=uninterrupted")
    shutil.copytree(
        "uninterrupted", "interrupted", ignore=shutil.ignore_patterns("checkpoint-10", "model", "metrics.json")
    )
    run_on_two_ranks(*common, "output_dir=interrupted", "resume=true")
    assert read_metrics("interrupted")["train"]["resumed_from_step"] == 8
    torch.testing.assert_close(read_weights("interrupted"), read_weights("uninterrupted"), atol=0, rtol=0)


def test_two_ranks_report_an_error_once():
    process = launch_two_ranks(*QUICK, "data.path=missing", check=False)
    assert process.returncode and process.stderr.count("missing: no such file or") == 1
