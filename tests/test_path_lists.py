"""Lists in `data.path`, `data.validation` and `data.test`, compared with single sources of the same content."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from files import DOCUMENTS, read_jsonl, write_jsonl
from runs import QUICK, assert_same_run, read_weights, simulate_interruption
from toy_data import write_records

from legalturk.cli import launcher
from legalturk.cli.configuration import finetuning_settings, pretraining_settings

PRETRAINING_OVERRIDES = [*QUICK, "tokenizer=train", "trainer.use_cpu=true"]
SPLIT_NAMES = ("train", "validation", "test")


def read_identity(run_directory):
    return json.loads(Path(run_directory, "run.json").read_text())["identity"]


def read_split_records(run_directory):
    return {name: read_jsonl(Path(run_directory, "splits", f"{name}.jsonl")) for name in SPLIT_NAMES}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("[a, b]", ["a", "b"]),
        ("[ yeni kararlar/İzmir'de.txt ,Çorum'da.txt]", ["yeni kararlar/İzmir'de.txt", "Çorum'da.txt"]),
        ("['a,b', \"c]\", karar [1].txt]", ["a,b", "c]", "karar [1].txt"]),
        ("[2024,hf:owner/name::test,${oc.env:UNSET_VARIABLE,x}/ş]", ["2024", "hf:owner/name::test", "x/ş"]),
        ("a,b", "a,b"),
        ("[2023] kararlar [eski]", "[2023] kararlar [eski]"),
        ("'[a,b]'", "[a,b]"),
        ("[existing, directory]", "[existing, directory]"),
        (f"[{'a' * 200},{'b' * 200}]", ["a" * 200, "b" * 200]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_python_api_parses_paths_as_typed(value, expected):
    Path("[existing, directory]").mkdir()
    data = pretraining_settings(f"data.path={value}", f"data.validation={value}").data
    assert data.path == data.validation == expected
    data = finetuning_settings("task=ner", f"data.path={value}", f"data.test={value}").data
    assert data.path == data.test == expected


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("data.path=[]", "data.path=[] is empty"),
        ("data.path=[a.jsonl,]", "data.path: item 2 is empty"),
        ("data.validation=[ ,a.jsonl]", "data.validation: item 1 is empty"),
        ("data.path=[a.jsonl,eksik ş.jsonl]", "data.path: eksik ş.jsonl: no such file"),
        ("data.validation=[a.jsonl,b.jsonl]", "data.validation: b.jsonl: no such file"),
        ("data.path=[a.jsonl,./a.jsonl]", "data.path lists the same source twice: a.jsonl and ./a.jsonl"),
        ("data.path=[hf:a/b,hf:a/b]", "data.path lists the same source twice: hf:a/b"),
        ("data.path=[a.jsonl],[b.jsonl]", "add -m"),
        ("data={path:[[a]]}", "data.path: ['a'] is not a path"),
    ],
)
def test_invalid_list_error_names_key_and_item(pretrain, finetune, override, expected):
    write_jsonl("a.jsonl", DOCUMENTS)
    path_overrides = ["data.path=a.jsonl"] if override.startswith("data.validation") else []
    assert expected in pretrain.get_error(*PRETRAINING_OVERRIDES, *path_overrides, override)
    assert expected in finetune.get_error("task=ner", *path_overrides, override)


@pytest.mark.slow
def test_pretraining_list_equals_concatenated_file_and_resumes(pretrain, legalturk):
    legalturk("corpus", write_jsonl("built.jsonl", DOCUMENTS[:6]), "--out", "corpus")
    write_jsonl("sharded.jsonl", DOCUMENTS[6:10])
    for shard in ("1/2", "2/2"):
        legalturk("corpus", "sharded.jsonl", "--out", "shards", "--shard", shard)
    Path("yeni kararlar").mkdir()
    write_jsonl("yeni kararlar/a.jsonl", DOCUMENTS[10:15])
    write_jsonl("İzmir.jsonl", [*DOCUMENTS[15:20], DOCUMENTS[0], DOCUMENTS[10]])
    for name, texts in {
        "all": DOCUMENTS[:20],
        "v": DOCUMENTS[20:],
        "v1": DOCUMENTS[20:22],
        "v2": DOCUMENTS[22:],
    }.items():
        write_jsonl(f"{name}.jsonl", texts)
    overrides = [*PRETRAINING_OVERRIDES, "trainer.save_steps=1"]
    lists = ["data.path=[corpus, shards, yeni kararlar, İzmir.jsonl]", "data.validation=[v1.jsonl,v2.jsonl]"]

    pretrain(*overrides, "data.path=all.jsonl", "data.validation=v.jsonl", "output_dir=expected")
    pretrain(*overrides, *lists, "output_dir=actual")
    assert "corpus, shards, yeni kararlar, İzmir.jsonl: " in pretrain.messages
    assert read_identity("actual") == read_identity("expected")
    assert_same_run("actual", "expected")

    simulate_interruption("actual", "resumed", after_step=1)
    result = pretrain("--config-dir", "resumed", "--config-name", "config", "resume=true", "output_dir=resumed")
    assert result["train"]["resumed_from_step"] == 1
    assert_same_run("resumed", "expected")


@pytest.mark.slow
def test_built_corpora_are_deduplicated_across_sources_and_need_equal_masking(pretrain, legalturk):
    legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS[:10]), "--out", "a", "--no-deduplicate")
    legalturk("corpus", write_jsonl("b.jsonl", DOCUMENTS[7:15]), "--out", "b")
    legalturk("corpus", "b.jsonl", "--out", "unmasked", "--no-mask")
    results = pretrain("-m", *PRETRAINING_OVERRIDES, "data.path=[a,b]", "data.deduplicate=true,false")
    assert [result["corpus"]["documents"] for result in results] == [15, 18]
    assert "unmasked was built with mask=False" in pretrain.get_error(*PRETRAINING_OVERRIDES, "data.path=[a,unmasked]")


@pytest.mark.slow
def test_sweep_runs_one_job_per_list(pretrain):
    write_jsonl("a.jsonl", DOCUMENTS[:4])
    write_jsonl("ş b.jsonl", DOCUMENTS[4:10])
    paths = "data.path=[a.jsonl, ş b.jsonl],[a.jsonl],ş b.jsonl"
    results = pretrain("-m", *PRETRAINING_OVERRIDES, paths, "output_dir=sweep")
    assert {Path(result["output_dir"]).name: result["corpus"]["documents"] for result in results} == {
        "0-data.path_a.jsonl_ş_b.jsonl": 10,
        "1-data.path_a.jsonl": 4,
        "2-data.path_ş_b.jsonl": 6,
    }


@pytest.mark.slow
def test_yaml_config_takes_a_list_and_an_override_replaces_it(pretrain):
    Path("2024").mkdir()
    write_jsonl("2024/a.jsonl", DOCUMENTS[:4])
    write_jsonl("b.jsonl", DOCUMENTS[4:10])
    Path("custom.yaml").write_text("defaults: [pretrain, _self_]\ndata:\n  path: [2024, b.jsonl]\n")
    arguments = ["--config-dir", ".", "--config-name", "custom", *PRETRAINING_OVERRIDES]
    assert pretrain(*arguments)["corpus"]["documents"] == 10
    assert pretrain(*arguments, "data.path=[b.jsonl]")["corpus"]["documents"] == 6
    assert pretrain(*arguments, "data.path=2024")["corpus"]["documents"] == 4


@pytest.mark.slow
def test_finetuning_list_equals_concatenated_file_and_resumes(finetune, toy_data):
    """Both files number their documents from 1, share five sentences, and spell the label differently."""
    conll_lines, jsonl_records, all_records = [], [], []
    texts = [" ".join(record["text"].split()) for record in toy_data.records["multilabel"]]
    for index, text in enumerate([*texts[:100], *texts[95:155]]):
        record = {"text": text, "label": [[0, 2, "Yer"]]}  # each text starts with "Bu"
        all_records.append({**record, "document": str(index // 4)})
        if index < 100:
            conll_lines += ["-DOCSTART- O", ""] if index % 4 == 0 else []
            conll_lines += ["Bu B-Yer", *(f"{word} O" for word in text.split()[1:]), ""]
        else:
            jsonl_records.append({"text": text, "label": [[0, 2, "YER"]], "document": str(index // 4 - 24)})
    Path("a.conll").write_text("\n".join(conll_lines))
    write_records(Path("ş b.jsonl"), jsonl_records)
    write_records(Path("all.jsonl"), all_records)
    overrides = [*toy_data.get_overrides("ner"), "trainer.save_steps=2", "recipe.keep_best=false"]

    finetune(*overrides, "data.path=all.jsonl", "output_dir=expected")
    finetune(*overrides, "data.path=[a.conll, ş b.jsonl]", "output_dir=actual")
    assert "ş b.jsonl: 60 labels whose case was normalized" in finetune.messages
    assert read_identity("actual") == read_identity("expected")
    splits = read_split_records("actual").values()
    for field in ("text", "document"):
        values = [{record[field] for record in records} for records in splits]
        assert sum(map(len, values)) == len(set().union(*values))
    assert {"a.conll#1", "ş b.jsonl#1"} <= {record["document"] for records in splits for record in records}

    simulate_interruption("actual", "resumed", after_step=2)
    result = finetune(*overrides, "data.path=[a.conll, ş b.jsonl]", "output_dir=resumed", "resume=true")
    assert result["train"]["resumed_from_step"] == 2
    torch.testing.assert_close(read_weights("resumed"), read_weights("expected"), atol=0, rtol=0)


def test_finetuning_takes_validation_and_test_lists(finetune, toy_data):
    records = toy_data.records["multilabel"][:120]
    for index in range(6):
        write_records(Path(f"{index}.jsonl"), records[20 * index : 20 * (index + 1)])
    lists = ["data.path=[0.jsonl,1.jsonl]", "data.validation=[2.jsonl,3.jsonl]", "data.test=[4.jsonl,5.jsonl]"]
    finetune(*toy_data.get_overrides("multilabel"), *lists, "output_dir=run")
    assert read_split_records("run") == {"train": records[:40], "validation": records[40:80], "test": records[80:]}


def test_finetuning_errors_name_the_file(finetune, toy_data):
    overrides = ["task=ner", f"model.init_from={toy_data.encoder}"]
    Path("directory").mkdir()
    Path("directory/a.conll").write_text("Ankara B-Yer\n")
    Path("b.conll").write_text("Ankara B-Yer\nuntagged\n")
    assert "b.conll, line 2" in finetune.get_error(*overrides, "data.path=[directory,b.conll]")
    error_message = finetune.get_error(*overrides, "data.path=[directory,directory/a.conll]")
    assert "data.path includes directory/a.conll twice" in error_message


def test_study_takes_lists_and_detects_a_changed_validation_item(legalturk, toy_data, monkeypatch):
    monkeypatch.setattr(launcher, "_run_in_subprocess", lambda trial, _: launcher.run_trial(trial.directory))
    for name, texts in {
        "a": DOCUMENTS[:8],
        "b": DOCUMENTS[8:18],
        "v1": DOCUMENTS[18:20],
        "v2": DOCUMENTS[20:22],
    }.items():
        write_jsonl(f"{name}.jsonl", texts)
    shutil.copy(toy_data.directory / "ner.jsonl", "ner 1.jsonl")
    write_records(Path("ner 2.jsonl"), toy_data.records["ner"][:20])
    command = ["study", "data.path=[a.jsonl, b.jsonl]", "data.validation=[v1.jsonl, v2.jsonl]", "output_dir=study"]
    command += ["tasks.ner.data.path=[ner 1.jsonl, ner 2.jsonl]", "finetune.trainer.max_steps=2"]
    command += ["objectives=sop", "seeds=0", "workers=1", *(f"pretrain.{item}" for item in PRETRAINING_OVERRIDES)]

    assert json.loads(legalturk(*command))["corpora"][0]["documents"] == 18
    (config_file,) = Path("study").glob("*/sop/seed-0/ner/config.yaml")
    assert yaml.safe_load(config_file.read_text())["data"]["path"] == ["ner 1.jsonl", "ner 2.jsonl"]
    write_jsonl("v2.jsonl", DOCUMENTS[22:])
    assert "holds another run" in legalturk(*command, fails=True)
