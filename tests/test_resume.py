import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import NARROW, QUICK, WITH_DROPOUT, assert_same_run, read_files, simulate_interruption
from transformers import set_seed

from legalturk import pretrain as run_pretraining
from legalturk import pretraining_settings
from legalturk.pretraining.data import SAMPLE_PATH
from legalturk.run_directory import RunDirectory, RunPolicy


@pytest.mark.parametrize(
    "variant",
    [
        ["objective=nsp"],
        ["objective=mlm_tfidf20", "recipe=paper", "trainer.gradient_accumulation_steps=2"],
        ["trainer.dataloader_num_workers=1", "trainer.gradient_checkpointing=true"],
    ],
)
@pytest.mark.slow
def test_a_resumed_run_equals_an_uninterrupted_one(pretrain, variant):
    common = [*WITH_DROPOUT, *variant, "trainer.num_train_epochs=2.5", "trainer.save_steps=1"]
    steps = pretrain(*common, "trainer.save_total_limit=null", "output_dir=uninterrupted")["train"]["steps"]
    epoch = int(steps / 2.5)
    for step in (0, 2, epoch, epoch + 2, steps):
        simulate_interruption("uninterrupted", f"at{step}", step)
        result = pretrain(*common, f"output_dir=at{step}", "resume=true")
        assert result["train"]["resumed_from_step"] == step
        assert_same_run(f"at{step}", "uninterrupted")


def test_a_run_resumes_with_moved_data_a_cleared_cache_and_other_intervals(pretrain):
    common = [*WITH_DROPOUT, "tokenizer=train", "trainer.max_steps=6", "trainer.save_total_limit=9"]
    pretrain(*common, f"data.path={SAMPLE_PATH}", "trainer.save_steps=3", "output_dir=uninterrupted")
    simulate_interruption("uninterrupted", "run", 3)
    Path("moved.jsonl").write_text(SAMPLE_PATH.read_text(), encoding="utf-16")
    pretrain(
        *common, "data.path=moved.jsonl", "data.cache_dir=new", "trainer.save_steps=5", "output_dir=run", "resume=true"
    )
    assert_same_run("run", "uninterrupted")
    assert Path("run/checkpoints/checkpoint-5").is_dir()


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ("objective=sop", "objective.name was mlm_80_10_10 and is now sop"),
        ("seed=1", "seed was 0 and is now 1"),
        ("trainer.max_steps=9", "trainer.max_steps was 2 and is now 9"),
        ("model.vocab_size=500", "tokenized_corpus_digest was"),
    ],
)
def test_another_run_cannot_resume_in_the_directory(pretrain, get_pretrain_error, change, expected_message):
    pretrain(*QUICK, "output_dir=finished")
    simulate_interruption("finished", "run", 1)
    before = read_files("run")
    assert expected_message in get_pretrain_error(*QUICK, change, "output_dir=run", "resume=true")
    assert read_files("run") == before


def test_a_finished_run_is_never_overwritten(pretrain, get_pretrain_error):
    result = pretrain(*QUICK, "output_dir=run")
    before = read_files("run")
    assert "already holds a run" in get_pretrain_error(*QUICK, "output_dir=run")
    assert "already holds a run" in get_pretrain_error("-m", *QUICK, "seed=0,1", "output_dir=run")
    assert pretrain(*QUICK, "output_dir=run", "resume=true") == result
    assert read_files("run") == before


def test_a_locked_run_cannot_be_resumed(get_pretrain_error):
    live = RunDirectory(Path("run"))
    live.open(resume=False, identity={}, policy=RunPolicy(), config={})
    assert "still running" in get_pretrain_error(*QUICK, "output_dir=run", "resume=true")


def test_a_diverged_run_stops_and_saves_no_broken_weights(get_pretrain_error):
    assert "diverged" in get_pretrain_error(
        *NARROW, "trainer.learning_rate=1e30", "trainer.save_steps=1", "output_dir=run"
    )
    assert not Path("run/model").exists()


@pytest.mark.slow
def test_a_sweep_resumes_its_interrupted_job_and_leaves_the_finished_one(pretrain, get_pretrain_error):
    sweep = ["-m", *WITH_DROPOUT, "trainer.max_steps=4", "seed=0,1", "output_dir=sweep"]
    pretrain(*sweep)
    assert "is not empty" in get_pretrain_error(*sweep, "objective=sop,nsp")
    simulate_interruption(Path("sweep/1-seed_1").rename("uninterrupted"), "sweep/1-seed_1", 3)
    finished = read_files("sweep/0-seed_0")
    assert [result["train"]["resumed_from_step"] for result in pretrain(*sweep, "resume=true")] == [0, 3]
    assert sorted(directory.name for directory in Path("sweep").iterdir()) == ["0-seed_0", "1-seed_1"]
    assert read_files("sweep/0-seed_0") == finished
    assert_same_run("sweep/1-seed_1", "uninterrupted")


@pytest.mark.parametrize("file", ["optimizer.pt", "model.safetensors", "sizes.json"])
@pytest.mark.slow
def test_a_checkpoint_that_is_truncated_is_rejected(pretrain, get_pretrain_error, file):
    pretrain(*QUICK, "output_dir=finished")
    simulate_interruption("finished", "run", 1)
    Path("run/checkpoints/checkpoint-1", file).write_bytes(b"")
    assert f"checkpoint-1/{file} is missing or truncated" in get_pretrain_error(*QUICK, "output_dir=run", "resume=true")


def test_different_initial_weights_are_rejected_and_an_unused_setting_is_ignored(pretrain):
    pretrain(*QUICK, "output_dir=first")
    pretrain(*QUICK, "seed=1", "output_dir=second")
    common = ["trainer.max_steps=2", "tokens_per_step=512", "output_dir=further", "resume=true"]
    result = pretrain(*common, "model.init_from=first")
    assert "initial_weights_digest was" in pretrain.get_error(*common, "model.init_from=second")
    assert pretrain(*common, "model.init_from=first", "recipe.initialisation=stock") == result


def test_a_run_of_an_earlier_recipe_resumes_from_its_own_configuration(pretrain):
    earlier = ["recipe.short_rows=null", "recipe.initialisation=local", "trainer.learning_rate=2e-3"]
    earlier += ["recipe.embedding_rate_factor=null"]
    pretrain(*WITH_DROPOUT, *earlier, "trainer.max_steps=4", "trainer.save_total_limit=9", "output_dir=run")
    simulate_interruption(Path("run").rename("uninterrupted"), "run", 2)
    for file in (Path("run/config.yaml"), Path("run/run.json")):  # that release did not have these keys
        file.write_text(re.sub(r".*(short_rows|embedding_rate_factor|validation_rate).*\n", "", file.read_text()))

    message = pretrain.get_error(*WITH_DROPOUT, "trainer.max_steps=4", "output_dir=run", "resume=true")
    assert "recipe.short_rows was unset and is now 0.85" in message
    advice = re.search(r"use (--config-dir .* resume=true)", message)[1]
    assert pretrain(*advice.split())["train"]["resumed_from_step"] == 2
    assert_same_run("run", "uninterrupted")


@pytest.mark.slow
def test_pmi_initialization_runs_only_at_step_0(pretrain, large_corpus):
    common = [*WITH_DROPOUT, f"data.path={large_corpus}", "tokenizer=train", "trainer.max_steps=4", "resume=true"]
    pretrain(*common, "trainer.save_steps=2", "trainer.save_total_limit=9", "output_dir=uninterrupted")
    for step in (0, 2):
        simulate_interruption("uninterrupted", f"at{step}", step)
        pretrain(*common, f"output_dir=at{step}")
        assert ("Initializing the word embeddings" in pretrain.messages) == (step == 0)
        assert_same_run(f"at{step}", "uninterrupted")


def test_an_unfinished_run_is_named_as_such_wherever_a_model_is_expected(pretrain, legalturk):
    pretrain(*QUICK, "output_dir=finished")
    simulate_interruption("finished", "run", 2)
    Path("a.txt").write_text("Dava reddedildi.")
    assert "run is an unfinished run" in pretrain.get_error("model.init_from=run")
    assert "run is an unfinished run" in legalturk("predict", "run", "a.txt", fails=True)


def test_a_run_leaves_the_global_random_state_unchanged():
    def draw_numbers():
        return random.random(), np.random.random(), torch.rand(()).item()

    set_seed(5)
    expected = draw_numbers()
    set_seed(5)
    run_pretraining(pretraining_settings(*QUICK, "recipe.dropout=0.1"))
    assert draw_numbers() == expected
