"""`legalturk study`: its trials, corpora, significance tests and validation."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from files import DOCUMENTS, read_jsonl, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from runs import read_metrics
from scipy import stats
from transformers import BertConfig, BertModel

from legalturk.cli import launcher
from legalturk.cli.study import compose_study_settings
from legalturk.corpus.build import build_corpus
from legalturk.corpus.store import Corpus
from legalturk.study.corpora import create_nested_subsets, decontaminate_corpus
from legalturk.study.directory import write_results
from legalturk.study.tables import StudyTable, TaskScores, compute_tukey_differences, estimate_mean
from legalturk.study.trial import EncoderKey, Trial, TrialResult

STUDY_DIRECTORY = Path("çalışma 1")
PRETRAIN_OVERRIDES = ["model=tiny", "model.hidden_size=32", "model.intermediate_size=64", "model.num_hidden_layers=1"]
PRETRAIN_OVERRIDES += ["tokenizer=train", "tokens_per_step=256", "trainer.max_steps=4", "trainer.save_strategy=no"]
FINETUNE_OVERRIDES = ["trainer.max_steps=2", "trainer.save_steps=1000"]


@pytest.fixture(scope="module")
def study_arguments(toy_data, large_corpus, tmp_path_factory):
    """A study with one task, `ner`."""
    corpus_directory = tmp_path_factory.mktemp("study") / "corpus"
    build_corpus([large_corpus], corpus_directory)
    return [
        *("study", f"data.path={corpus_directory}", f"output_dir={STUDY_DIRECTORY}", "workers=1"),
        f"tasks.ner.data.path={toy_data.directory}/ner.jsonl",
        *(f"pretrain.{override}" for override in PRETRAIN_OVERRIDES),
        *(f"finetune.{override}" for override in FINETUNE_OVERRIDES),
    ]


@pytest.fixture
def two_task_arguments(study_arguments, toy_data):
    clause_task = ["tasks.clauses.task=multilabel", f"tasks.clauses.data.path={toy_data.directory}/multilabel.jsonl"]
    return [*study_arguments, *clause_task]


@pytest.fixture
def launched_trials(monkeypatch):
    """Run trials in this process, which avoids their imports, and record their directories."""
    directories = []

    def run_in_process(trial, _environment):
        directories.append(trial.directory)
        launcher.run_trial(trial.directory)

    monkeypatch.setattr(launcher, "_run_in_subprocess", run_in_process)
    return directories


def read_output(name):
    return (STUDY_DIRECTORY / name).read_text()


def read_top_level_files():
    return {path: path.read_bytes() for path in STUDY_DIRECTORY.glob("[!.]*.*")}


def index_scores(score_matrix):
    """Convert a [models, seeds] array to `scores[model][seed]`."""
    return {model: dict(enumerate(row)) for model, row in enumerate(score_matrix)}


@pytest.mark.slow
def test_tables_match_the_run_metrics_and_finished_runs_are_reused(
    legalturk, two_task_arguments, toy_data, launched_trials
):
    arguments = [*two_task_arguments, "objectives=sop,mlm_80_10_10", "seeds=[0,1]", "sizes=30%,all", "grow=sop"]
    arguments += [f"baselines={toy_data.encoder}", "tasks.clauses.trainer.max_steps=25"]
    arguments += ["tasks.clauses.trainer.learning_rate=1e-2", "pretrain.trainer.save_strategy=steps"]
    results = json.loads(legalturk(*arguments))
    assert len(launched_trials) == 8 and not list(STUDY_DIRECTORY.rglob("checkpoints"))
    expected_rows = [("sop", "30%"), ("sop", "all"), ("encoder", None)]
    assert [(row["model"], row["size"]) for row in results["sizes"][:3]] == expected_rows

    csv_rows = {(row["task"], row["size"]): row for row in csv.DictReader(read_output("sizes.csv").splitlines())}
    token_counts = {}
    for subset in results["corpora"]:
        directory = STUDY_DIRECTORY / f"{subset['documents']}-documents/sop"
        scores = [read_metrics(directory / f"seed-{seed}/clauses")["test"]["f1"] for seed in (0, 1)]
        row = csv_rows["clauses", subset["size"]]
        assert float(row["f1"]) == pytest.approx(np.mean(scores)) and scores[0] != scores[1]
        assert float(row["f1_margin"]) == pytest.approx(12.706 * abs(scores[0] - scores[1]) / 2, rel=1e-3)
        token_counts[subset["size"]] = read_metrics(directory / "seed-0/pretraining")["corpus"]["tokens"]
    assert token_counts["30%"] / token_counts["all"] == pytest.approx(0.3, abs=0.03)

    latex = read_output("objectives.tex")
    assert "mlm\\_80\\_10\\_10 & 30\\% & " in latex and {line.count("&") for line in latex.splitlines()[4:-2]} == {0, 9}
    assert [line.count("|") for line in read_output("objectives.md").splitlines()[:5]] == [11] * 5
    assert "<svg" in read_output("report.html")
    assert json.loads(legalturk(*arguments)) == results and len(launched_trials) == 8
    legalturk(*arguments, "seeds=0,1,2", "grow=[]", "baselines=[]")
    assert [directory.name for directory in launched_trials[8:]] == ["seed-2"] * 2


@pytest.mark.slow
def test_failed_runs_are_isolated_and_changed_settings_preserve_the_tables(
    legalturk, two_task_arguments, toy_data, launched_trials
):
    shutil.copytree(toy_data.encoder, "missing", ignore=shutil.ignore_patterns("*.safetensors"))
    arguments = [*two_task_arguments, "objectives=mlm_80_10_10", "seeds=0", "sizes=30%,50%"]
    message = legalturk(*arguments, "baselines=./missing", "tasks.ner.data.max_length=9999", fails=True)
    assert "4 runs are missing" in message and "512 positions" in message
    rows = json.loads(read_output("results.json"))["sizes"]
    assert [(row["task"], row["size"]) for row in rows] == [("clauses", "30%"), ("clauses", "50%")]
    assert {row["against_highest"] for row in rows} == {"highest", "untested"}
    assert "failed" in read_output("objectives.md") and "model.safetensors" in read_output("report.html")

    assert len(json.loads(legalturk(*arguments))["sizes"]) == 4
    expected_files = read_top_level_files()
    message = legalturk(*arguments, "pretrain.trainer.max_steps=5", "seeds=1,0", fails=True)
    assert "trainer.max_steps was 4 and is now 5. Restore" in message and not list(Path().rglob("seed-1"))
    assert read_top_level_files() == expected_files
    assert len(json.loads(legalturk(*arguments, "sizes=30%"))["objectives"]) == 2 and not list(Path().rglob("sizes.*"))


def test_a_baseline_with_changed_weights_is_rejected(legalturk, study_arguments, toy_data, launched_trials):
    shutil.copytree(toy_data.encoder, "local")
    arguments = [*study_arguments, "objectives=sop", "seeds=0", "baselines=local"]
    results = legalturk(*arguments)
    Path("local/config.json").touch()
    assert legalturk(*arguments) == results
    BertModel(BertConfig(**toy_data.sizes), add_pooling_layer=False).save_pretrained("local")
    assert "baselines/local/seed-0/ner" in (message := legalturk(*arguments, fails=True))
    assert "Restore the study's settings and data" in message


def test_larger_sizes_are_not_launched_while_jobs_may_be_running(
    legalturk, study_arguments, launched_trials, monkeypatch
):
    def launch_first_trial(trials, worker_count):
        launcher._run_in_subprocess(trials[0], {})
        return False

    monkeypatch.setattr(launcher, "_launch_locally", launch_first_trial)
    assert "runs are missing" in legalturk(*study_arguments, "objectives=sop", "sizes=30%,all", fails=True)
    assert len(launched_trials) == 1


def test_runs_with_an_earlier_recipe_are_reported_but_not_extended(legalturk, study_arguments, launched_trials):
    arguments = [*study_arguments, "objectives=sop", "seeds=0"]
    results = legalturk(*arguments)
    (config_path,) = STUDY_DIRECTORY.glob("*/sop/seed-0/pretraining/config.yaml")
    config_path.write_text(config_path.read_text().replace("  short_rows: 0.85\n", ""))
    assert legalturk(*arguments) == results
    message = legalturk(*arguments, "seeds=0,1", fails=True)
    assert "recipe.short_rows=None, and this release's recipe has 0.85" in message
    assert len(launched_trials) == 1


@pytest.mark.slow
def test_a_killed_study_resumes_with_the_submitit_local_executor(study_arguments):
    command = [Path(sys.executable).with_name("legalturk"), *study_arguments, "objectives=sop", "seeds=0,1"]
    process = subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL)
    while not (metrics_path := next(STUDY_DIRECTORY.glob("*/sop/seed-0/pretraining/metrics.json"), None)):
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    modification_time = metrics_path.stat().st_mtime_ns

    launcher_overrides = ["hydra/launcher=submitit_local", "hydra.launcher.timeout_min=5"]
    resumed_process = subprocess.run([*command, *launcher_overrides], capture_output=True, text=True)
    assert resumed_process.returncode == 0, resumed_process.stderr
    assert json.loads(resumed_process.stdout)["objectives"][0]["seeds"] == 2
    assert metrics_path.stat().st_mtime_ns == modification_time
    assert len(list((STUDY_DIRECTORY / "launcher/.submitit").rglob("*_result.pkl"))) == 2


def test_decontamination_ignores_case_spacing_and_punctuation():
    def get_sentences(texts):
        return {sentence for text in texts for sentence in text.split("\n")}

    corpus = build_corpus([write_jsonl("a.jsonl", DOCUMENTS)], "corpus")
    documents = list(corpus)
    held_out_sentence = max(documents[0].split("\n"), key=len)
    pretokenized = held_out_sentence.replace(",", " ,").replace(".", " .").replace("i", "İ").upper()
    decontaminated = decontaminate_corpus(corpus, [pretokenized, DOCUMENTS[1].partition("\n")[2]], Path("out"))
    other_sentences = get_sentences([documents[0], *documents[2:]])
    expected_removed = {held_out_sentence} | {
        sentence
        for sentence in documents[1].split("\n")
        if sum(map(str.isalpha, sentence)) >= 25 or sentence not in other_sentences
    }
    assert get_sentences(documents) - get_sentences(decontaminated) == expected_removed
    assert decontaminated.digest != corpus.digest
    assert "1 sentences are in a task's" in read_jsonl(next(Path("out").glob("*/manifest.jsonl")))[0]["reason"]


def test_subsets_are_nested_and_have_the_requested_sizes(large_corpus):
    corpus = build_corpus([large_corpus], "corpus")
    subsets = create_nested_subsets(corpus, ["50KB", "50%", "all"], Path("out"))
    subset_texts = [set(Corpus.load(subset.path)) for subset in subsets]
    byte_counts = [sum(len(text.encode()) for text in texts) for texts in subset_texts]
    assert subset_texts[0] < subset_texts[1] < subset_texts[2] == set(corpus)
    assert byte_counts == [subset.byte_count for subset in subsets]
    assert 50_000 <= byte_counts[0] < 55_000 and byte_counts[1] / byte_counts[2] == pytest.approx(0.5, abs=0.01)
    shutil.rmtree("out")
    assert set(Corpus.load(create_nested_subsets(corpus, ["50KB"], Path("out"))[0].path)) == subset_texts[0]


@given(st.integers(0, 999), st.integers(2, 6))
def test_statistics_of_two_models_equal_the_paired_t_test_and_t_interval(seed, seed_count):
    first, second = score_matrix = np.random.default_rng(seed).random((2, seed_count))
    differences = compute_tukey_differences({**index_scores(score_matrix), "single seed": {0: 0.5}})
    assert differences.keys() == {(0, 1), (1, 0)}
    assert differences[0, 1].p_value == pytest.approx(stats.ttest_rel(first, second).pvalue, abs=1e-6)
    expected_margin = stats.ttest_1samp(first, 0).confidence_interval().high - first.mean()
    assert estimate_mean(first).margin == pytest.approx(expected_margin)


@pytest.mark.slow
def test_the_family_wise_error_rate_of_six_equal_models_is_controlled():
    rng, false_positive_count = np.random.default_rng(0), 0
    for _ in range(40):
        score_matrix = rng.normal(size=(6, 3)) + 5 * rng.normal(size=3)
        differences = compute_tukey_differences(index_scores(score_matrix))
        false_positive_count += any(difference.is_significant for difference in differences.values())
    assert false_positive_count <= 5
    score_matrix[0] += 6
    assert compute_tukey_differences(index_scores(score_matrix))[0, 1].is_significant


def test_the_report_lists_significant_differences():
    f1_scores = {
        EncoderKey("sop", "all"): [0.71, 0.70, 0.72],
        EncoderKey("nsp", "all"): [0.70, 0.72, 0.70],
        EncoderKey("berturk", None): [0.90, 0.91, 0.92],
    }
    trials = []
    for encoder, scores in f1_scores.items():
        for seed, score in enumerate(scores):
            trials.append(trial := Trial(Path(encoder.name, str(seed)), encoder, seed, {"ner": []}, ""))
            trial.save()
            trial.save_result(TrialResult({"ner": {"test": dict.fromkeys(["precision", "recall", "f1"], score)}}))
    write_results(Path(), [StudyTable.from_trials("objectives", "Objectives", trials, ["ner"])], [], trials, 0)
    report = " ".join(Path("report.html").read_text().split())
    assert "berturk outperforms sop (all) by 20.0, nsp (all) by 20.3. The other differences are not signif" in report
    assert Path("objectives.md").read_text().count("lower, p < 0.001") == 2


def test_a_missing_seed_neither_reverses_a_comparison_nor_blocks_other_pairs():
    scores = {"a": {0: 0.700, 1: 0.701, 2: 0.76}, "b": {0: 0.712, 1: 0.7135}}
    estimates = {model: {"f1": estimate_mean(list(by_seed.values()))} for model, by_seed in scores.items()}
    expected_p_value = stats.ttest_rel([0.700, 0.701], [0.712, 0.7135]).pvalue
    comparison = TaskScores(estimates, compute_tukey_differences(scores), 3).format_comparison("b")
    assert comparison == f"higher when paired, p = {expected_p_value:.2g}, 2 of 3 seeds"
    differences = compute_tukey_differences(scores | {"c": {1: 0.5, 2: 0.55}, "d": {0: 0.40, 1: 0.41, 2: 0.46}})
    assert differences["a", "d"].is_significant and ("b", "c") not in differences


def test_workers_get_gpus_round_robin_and_an_equal_number_of_cores():
    build_environments = launcher.build_worker_environments
    expected = [{"OMP_NUM_THREADS": "8", "CUDA_VISIBLE_DEVICES": gpu_id} for gpu_id in ("3", "5")]
    assert build_environments(None, ["3", "5"], 16) == expected
    assert [variables["CUDA_VISIBLE_DEVICES"] for variables in build_environments(3, ["3", "5"], 2)] == ["3", "5", "3"]
    assert build_environments(None, [], 2) == [{"OMP_NUM_THREADS": "1"}] * 2


def test_the_paper_preset_has_the_published_design_and_can_be_overridden():
    settings = compose_study_settings("preset=paper", "data.path=c", "tasks.ner.data.path=a", "pretrain.model=small")
    assert len(settings.objectives) == 6 and settings.sizes == ["50MB", "100MB", "500MB", "1GB", "2GB"]
    assert settings.pretrain == ["model=small", "tokenizer=berturk", "recipe=paper", "data.path=c"]
    assert settings.grow == "best"


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("objectives=nsp,sopp", "objective=sopp is unknown"),
        ("sizes=1TB", "is not a size such as"),
        ("sizes=1GB", "exceeds the corpus size"),
        ("sizes=all,50%", "strictly increasing document counts"),
        ("seed=0,1", "Use seeds."),
        ("model=tiny", "Use pretrain.model."),
        ("data.test=a", "Use tasks.NAME.data.test."),
        ("baselines=./missing", "./missing"),
        ("baselines=a/bert,b/bert", "must be unique"),
        ("seeds=0,0", "has duplicate values"),
        ("seeds=[]", "at least one value"),
        ("preset=slow", "Choose from: paper, quick"),
        ("grow=wwm_tfidf20", "grow=wwm_tfidf20 is unknown"),
        ("pretrain.seed=1", "cannot be set for a study's runs"),
        ("finetune.trainer.learning_rat=1", "learning_rate"),
        ("tasks.other.data.path=a.csv", "tasks.other.task=ner|"),
        ("tasks.ner.data.test=missing.conll", "missing.conll: no such file"),
        ("hydra/launcher=submitit_slrum", "submitit_slrum"),
    ],
)
def test_an_invalid_argument_is_rejected_before_any_run(
    legalturk, study_arguments, launched_trials, argument, expected_message
):
    assert expected_message in legalturk(*study_arguments, argument, fails=True) and not launched_trials
