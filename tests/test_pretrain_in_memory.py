"""`pretrain(settings, data=...)`, compared with a run on the equivalent file."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
import pytest
from datasets import Dataset
from runs import NARROW, assert_same_run, simulate_interruption

from legalturk.cli.configuration import pretraining_settings
from legalturk.errors import UserError
from legalturk.pretraining.data import load_corpus
from legalturk.pretraining.run import pretrain
from legalturk.pretraining.settings import apply_data_path

OVERRIDES = [*NARROW, "objective=mlm_tfidf20", "tokenizer=train", "trainer.max_steps=4", "trainer.save_steps=2"]
EMAIL_ADDRESS = "ayse.yilmaz@example.com"


@pytest.fixture(scope="module")
def texts(documents):
    return [f"{text} Davacının adresi {EMAIL_ADDRESS} olarak bildirilmiştir." for text in documents]


@pytest.fixture(scope="module")
def file_run(texts, tmp_path_factory):
    directory = tmp_path_factory.mktemp("file")
    (directory / "corpus.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    pretrain(pretraining_settings(*OVERRIDES, f"data.path={directory}/corpus.jsonl", f"output_dir={directory}/run"))
    return directory / "run"


@pytest.mark.parametrize(
    "convert", [list, lambda texts: pd.DataFrame({"text": texts}), lambda texts: Dataset.from_dict({"text": texts})]
)
def test_a_run_equals_the_run_on_a_file(texts, file_run, convert):
    pretrain(pretraining_settings(*OVERRIDES, "output_dir=run"), data=convert(texts))
    assert_same_run("run", file_run)
    assert Path("run/run.json").read_text() == (file_run / "run.json").read_text()


def test_a_run_resumes_only_on_the_same_data(texts, file_run):
    simulate_interruption(file_run, "run", after_step=2)
    settings = pretraining_settings(*OVERRIDES, "output_dir=run", "resume=true")
    with pytest.raises(UserError, match="the tokenised corpus"):
        pretrain(settings, data=texts[1:])
    assert pretrain(settings, data=iter(texts))["train"]["resumed_from_step"] == 2
    assert_same_run("run", file_run)


@pytest.mark.parametrize("redact", [True, False])
def test_personal_data_is_redacted(texts, redact):
    corpus = load_corpus(pretraining_settings(f"data.mask={redact}").data, data=texts).split.corpus
    assert {EMAIL_ADDRESS in text for text in corpus} == {not redact}


@pytest.mark.parametrize(
    "overrides", [[], ["model=tiny", "tokenizer=train", "trainer.num_train_epochs=35"], ["recipe=paper"]]
)
def test_data_gets_the_defaults_of_a_file(overrides):
    overrides = [*overrides, "output_dir=run"]
    actual = apply_data_path(pretraining_settings(*overrides), "corpus")
    assert asdict(actual) == asdict(pretraining_settings(*overrides, "data.path=corpus"))


def test_values_assigned_after_composing_are_kept():
    settings = pretraining_settings()
    settings.trainer.update(learning_rate=0.5, max_steps=7)
    settings.tokenizer, settings.model.num_hidden_layers = "my_tokenizer", 3
    actual = apply_data_path(settings, "corpus")
    assert [actual.trainer[key] for key in ("learning_rate", "max_steps", "num_train_epochs")] == [0.5, 7, 1]
    assert (actual.tokenizer, actual.model.num_hidden_layers, actual.model.hidden_size) == ("my_tokenizer", 3, 768)


def test_ambiguous_data_raises_an_error(texts):
    with pytest.raises(UserError, match=r"Both `data` and data\.path=corpus"):
        pretrain(pretraining_settings("data.path=corpus"), data=texts)
    with pytest.raises(UserError, match="defaults for the bundled sample"):
        pretrain(replace(pretraining_settings(), seed=1), data=texts)
    with pytest.raises(UserError, match="but got a str"):
        pretrain(pretraining_settings(*OVERRIDES), data="corpus.jsonl")


def test_the_saved_config_does_not_select_the_bundled_sample(texts, get_pretrain_error):
    pretrain(pretraining_settings(*OVERRIDES, "output_dir=run"), data=texts)
    error = get_pretrain_error("--config-dir", "run", "--config-name", "config", "output_dir=copy")
    assert "pretrain(settings, data=...)" in error
