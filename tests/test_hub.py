"""Uploads, with the real client against a server on loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hub_server import MockRepository
from runs import NARROW, read_metrics

MODEL_FILES = {"README.md", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
PIPELINE_SCRIPT = """
from transformers import pipeline
print(pipeline("token-classification", "buro/model", aggregation_strategy="first")("Bu dava Çorum verildi.")[0]["word"])
"""


def test_pushed_run_is_private_and_contains_only_model_files(legalturk, toy_data, hub):
    shutil.copytree(toy_data.get_trained_run("ner"), "run")
    Path("run/model/notes.txt").write_text("gizli")
    assert legalturk("push", "run", "buro/model") == f"{hub.url}/buro/model\n"
    repository = hub.repositories["buro/model"]
    assert repository.private and repository.files.keys() == MODEL_FILES
    assert not [name for name, content in repository.files.items() if b"gizli" in content or b"verildi." in content]
    assert f"{100 * read_metrics('run')['test']['f1']:.1f}" in repository.files["README.md"].decode()


@pytest.mark.slow
def test_pushed_model_loads_in_a_transformers_pipeline(legalturk, toy_data, hub):
    legalturk("push", toy_data.get_trained_run("ner"), "buro/model")
    environment = {**os.environ, "HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_HOME": str(Path("home").resolve())}
    process = subprocess.run([sys.executable, "-c", PIPELINE_SCRIPT], env=environment, capture_output=True, text=True)
    assert process.stdout == "Çorum\n", process.stderr


def test_directory_without_a_model_is_rejected(legalturk, hub):
    Path("run").mkdir()
    assert "run contains no trained model" in legalturk("push", "run", "buro/model", fails=True)
    assert not hub.repositories


def test_pretraining_uploads_checkpoints_and_then_the_model(pretrain, hub):
    result = pretrain(*NARROW, "trainer.max_steps=4", "trainer.save_steps=2", "hub.repo_id=buro/bert", "output_dir=run")
    checkpoint_commit, final_commit = hub.repositories["buro/bert"].commits
    assert checkpoint_commit.keys() == MODEL_FILES - {"README.md"}
    assert result["hub"] == {"repo_id": "buro/bert", "uploaded": True}
    assert checkpoint_commit["model.safetensors"] == Path("run/checkpoints/checkpoint-2/model.safetensors").read_bytes()
    assert final_commit == {name: Path("run/model", name).read_bytes() for name in MODEL_FILES}


@pytest.mark.slow
def test_sweep_uploads_each_job_to_a_separate_repository(finetune, toy_data, hub):
    finetune("-m", *toy_data.get_overrides("multilabel"), "seed=0,1", "hub.repo_id=buro/m")
    assert list(hub.repositories) == ["buro/m-0", "buro/m-1"]
    for commit in (commit for repository in hub.repositories.values() for commit in repository.commits):
        assert json.loads(commit["config.json"])["legalturk"]["thresholds"]
        assert not any(b"gizli" in content for content in commit.values())


def test_public_repository_requires_an_explicit_option(finetune, legalturk, toy_data, hub):
    hub.repositories["buro/public"] = repository = MockRepository(private=False)
    overrides = [*toy_data.get_overrides("ner"), "hub.repo_id=buro/public"]
    assert "buro/public is public" in finetune.get_error(*overrides)
    assert "buro/public is public" in legalturk("push", toy_data.get_trained_run("ner"), "buro/public", fails=True)
    assert not repository.commits and not Path("runs").exists()
    finetune(*overrides, "hub.private=false")
    assert repository.files.keys() == MODEL_FILES


def test_missing_or_invalid_token_fails_before_training(finetune, toy_data, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_other")
    assert "Invalid credentials" in finetune.get_error(*toy_data.get_overrides("ner"), "hub.repo_id=buro/m")
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in finetune.get_error(*toy_data.get_overrides("ner"), "hub.repo_id=buro/m")
    assert not Path("runs").exists() and not hub.repositories


def test_failed_upload_keeps_the_run_and_can_be_retried(finetune, legalturk, toy_data, hub, capsys):
    hub.is_quota_exceeded = True
    assert "an upload failed" in finetune.get_error(
        *toy_data.get_overrides("ner"), "hub.repo_id=buro/m", "output_dir=run"
    )
    stderr = capsys.readouterr().err
    assert "quota is exceeded" in stderr and "legalturk push run buro/m" in stderr
    hub.is_quota_exceeded = False
    legalturk("push", "run", "buro/m")
    assert hub.repositories["buro/m"].files.keys() == MODEL_FILES and read_metrics("run")["train"]["steps"] == 4
