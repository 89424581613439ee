"""Training sweeps with submitit's local executor, and with Optuna's database storage."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from runs import read_metrics

OPTUNA_ARGUMENTS = ["-m", "hydra/sweeper=optuna", "trainer.learning_rate=tag(log,interval(1e-4,2e-3))"]
SUBMITIT_OVERRIDE = "hydra/launcher=submitit_local"


@pytest.mark.slow
def test_submitit_job_files_and_optuna_result_are_in_output_dir(finetune, toy_data):
    result = finetune(
        *OPTUNA_ARGUMENTS,
        SUBMITIT_OVERRIDE,
        "hydra.sweeper.n_trials=1",
        *toy_data.get_overrides("ner"),
        "output_dir=çıktı 1",
    )
    assert result["validation"] == read_metrics(result["output_dir"])["validation"]
    best_trial = yaml.safe_load(Path("çıktı 1/optimization_results.yaml").read_text())
    assert best_trial["best_value"] == result["validation"]["f1"]
    (launcher_directory,) = Path("çıktı 1/.launcher").iterdir()
    assert len(list(launcher_directory.glob(".submitit/*/*_submitted.pkl"))) == 1
    assert launcher_directory.stat().st_mode & 0o077 == 0


def test_submitit_sweep_is_validated_before_submission(pretrain):
    assert "trainer.max_stepz" in pretrain.get_error(
        "-m", SUBMITIT_OVERRIDE, "seed=0,1", "trainer.max_stepz=1", "output_dir=sweep"
    )
    assert not Path("sweep").exists()


@pytest.mark.slow
def test_remote_job_error_reaches_the_submitting_process(pretrain):
    message = pretrain.get_error(*OPTUNA_ARGUMENTS, SUBMITIT_OVERRIDE, "objective.rate=2", "output_dir=sweep")
    assert "objective.rate" in message and str(Path("sweep/.launcher").absolute()) in message


def test_optuna_storage_records_every_trial(finetune, toy_data):
    storage = ["hydra.sweeper.storage=sqlite:///sweep/trials.db", "hydra.sweeper.study_name=ner"]
    overrides = [
        *OPTUNA_ARGUMENTS,
        *storage,
        "hydra.sweeper.n_trials=2",
        *toy_data.get_overrides("ner"),
        "output_dir=sweep",
    ]
    results = finetune(*overrides)
    with closing(sqlite3.connect("sweep/trials.db")) as database:
        values = [value for (value,) in database.execute("SELECT value FROM trial_values ORDER BY trial_id")]
    assert values == [result["validation"]["f1"] for result in results] and len(values) == 2
    assert finetune(*overrides, "resume=true") == results


@pytest.mark.parametrize("url", ["trials.db", "sqlite://", "sqlite:///.", "unknown://user:secret@127.0.0.1/trials"])
def test_unusable_optuna_storage_is_reported(pretrain, url):
    message = pretrain.get_error(*OPTUNA_ARGUMENTS, f"hydra.sweeper.storage='{url}'")
    assert "hydra.sweeper.storage cannot be opened" in message and "secret" not in message
