"""The current commands open what release 0.1.0 stored. tools/write_format_1.py wrote the fixtures with that release.

Only commands and documented names appear here, so that no internal rename requires a change to this file.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

FIXTURES = Path(__file__).with_name("format_1")
STORED, EXPECTED = FIXTURES / "stored", FIXTURES / "expected"
COMMANDS = json.loads((FIXTURES / "commands.json").read_text())
TOLERANCE = 1e-3  # for other CPUs and library versions


@pytest.fixture(autouse=True)
def copy_stored_files(tmp_path):
    """The working directory is `tmp_path`. Modification times are not copied, as after a git checkout."""
    shutil.copytree(STORED, tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_table_rows(path):
    return [line for line in path.read_text().splitlines() if "|" in line or "&" in line]


def parse_jsonl(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_contains(actual, expected, path="$"):
    """Assert that `actual` has every key and value of `expected`, with floats compared within TOLERANCE."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), path
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == (pytest.approx(expected, abs=TOLERANCE) if isinstance(expected, float) else expected), path


def assert_unchanged(pattern):
    stored_files = [path for path in STORED.glob(pattern) if path.is_file()]
    assert stored_files
    for path in stored_files:
        assert path.relative_to(STORED).read_bytes() == path.read_bytes(), path


def assert_resumed_run_matches_release(name, result):
    expected = read_json(EXPECTED / f"{name}.json")
    expected["train"]["resumed_from_step"] = 2
    del expected["train"]["seconds"], expected["train"]["tokens_per_second"]
    assert_contains(result, expected)
    weights = load_file(f"{name}/model/model.safetensors")
    torch.testing.assert_close(weights, load_file(EXPECTED / f"{name}.safetensors"), atol=1e-4, rtol=0)


def test_a_corpus_is_a_source_for_a_new_corpus(legalturk):
    legalturk("corpus", "corpus", "--out", "copy", "--workers", "1")
    stored_summary = read_json(STORED / "corpus/corpus.json")["summary"]
    assert_contains(read_json("copy/corpus.json")["summary"], stored_summary)
    assert_unchanged("corpus/**/*")


def test_the_original_command_updates_a_corpus(legalturk):
    with Path("documents.jsonl").open("a") as file:
        print(json.dumps({"text": "Mahkeme, kira sözleşmesinin feshine karar verdi. " * 2}), file=file)
    legalturk(*COMMANDS["corpus"])
    stored_count = read_json(STORED / "corpus/corpus.json")["summary"]["documents"]
    assert read_json("corpus/corpus.json")["summary"]["documents"] == stored_count + 1


@pytest.mark.parametrize(
    "name", ["pretrain_corpus", "pretrain_documents", "pretrain_continued", "finetune_ner", "finetune_multilabel"]
)
def test_an_interrupted_run_resumes_to_the_result_of_the_release(legalturk, name):
    result = json.loads(legalturk(*COMMANDS[name], f"output_dir={name}", "resume=true"))
    assert_resumed_run_matches_release(name, result)
    assert_unchanged("corpus/**/*")


@pytest.mark.parametrize("name", ["pretrain_documents", "finetune_ner"])
def test_an_interrupted_run_resumes_from_its_stored_config(legalturk, name):
    result = json.loads(legalturk(COMMANDS[name][0], "--config-dir", name, "--config-name", "config", "resume=true"))
    assert_resumed_run_matches_release(name, result)


def test_resuming_with_different_settings_is_rejected(legalturk):
    arguments = [*COMMANDS["pretrain_corpus"], "output_dir=pretrain_corpus", "resume=true", "seed=1"]
    assert "seed was 0 and is now 1" in legalturk(*arguments, fails=True)
    assert_unchanged("pretrain_corpus/**/*")


@pytest.mark.parametrize("model", ["ner", "multilabel", "singlelabel", "onnx"])
def test_a_stored_model_gives_the_predictions_of_the_release(legalturk, model):
    predictions = legalturk("predict", model, "unlabeled.jsonl", "--device", "cpu", "--fp32")
    assert_contains(parse_jsonl(predictions), parse_jsonl((EXPECTED / f"{model}.jsonl").read_text()))


def test_a_finished_run_returns_its_stored_metrics(legalturk):
    result = json.loads(legalturk("finetune", "--config-dir", "ner", "--config-name", "config", "resume=true"))
    assert_contains(result, read_json(STORED / "ner/metrics.json"))
    assert_unchanged("ner/model/*")


def test_a_finetuned_run_initializes_a_new_run(legalturk):
    arguments = ["model.init_from=ner", "trainer.learning_rate=0", "output_dir=retrained"]
    result = json.loads(legalturk(*COMMANDS["finetune_ner"], *arguments))
    assert result["test"]["f1"] == read_json(STORED / "ner/metrics.json")["test"]["f1"] > 0.9


@pytest.mark.slow
def test_a_stored_run_exports_to_onnx(legalturk):
    legalturk("export", "ner", "--out", "new_export")
    predictions = legalturk("predict", "new_export", "unlabeled.jsonl")
    assert_contains(parse_jsonl(predictions), parse_jsonl((EXPECTED / "onnx.jsonl").read_text()))


def test_a_finished_study_reuses_its_runs_and_writes_the_same_tables(legalturk):
    assert_contains(json.loads(legalturk(*COMMANDS["study"])), read_json(STORED / "study/results.json"))
    assert_unchanged("study/*/*/seed-*/**/*")
    assert not list(Path("study").rglob("log.txt"))  # no trial was started
    for name in ("objectives.md", "objectives.tex", "sizes.md", "sizes.tex"):
        assert read_table_rows(Path("study", name)) == read_table_rows(STORED / "study" / name) != []
    assert_contains(read_json("study/study.json"), read_json(STORED / "study/study.json"))


@pytest.mark.slow
def test_an_interrupted_study_resumes_to_the_results_of_the_release(legalturk):
    results = json.loads(legalturk(*COMMANDS["study_extended"]))
    assert_contains(results, read_json(EXPECTED / "study_extended.json"))
    (metrics_path,) = Path("study").glob("*/sop/seed-2/pretraining/metrics.json")
    assert read_json(metrics_path)["train"]["resumed_from_step"] == 2


@pytest.mark.slow
def test_a_study_reuses_a_baseline_run_after_modification_times_change(legalturk):
    assert_contains(json.loads(legalturk(*COMMANDS["study_baseline"])), read_json(EXPECTED / "study_baseline.json"))
    assert_unchanged("study/baselines/*/*/multilabel/**/*")


@pytest.mark.slow  # the word similarity datasets come with gensim
def test_an_audit_replaces_a_stored_audit_with_the_same_scores(bias_command):
    bias_command(*COMMANDS["audit"])
    (actual,), (expected,) = (read_json(root / "audit/results.json")["embeddings"] for root in (Path(), STORED))
    assert actual["measures"].keys() >= expected["measures"].keys()
    score_count = 0
    for key, measure in expected["measures"].items():
        for state in {"before", "hard"} & measure.keys():
            if scores := measure[state].get("scores"):
                assert_contains(actual["measures"][key][state]["scores"], scores, f"{key}.{state}")
                score_count += len(scores)
    assert score_count > 20
