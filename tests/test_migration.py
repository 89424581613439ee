"""The upgrade of format 1 records, and the adoption of files without checksums. The inputs are output of 0.1.0."""

import copy
import json
import shutil
from pathlib import Path

import pytest
from files import DOCUMENTS, write_jsonl
from runs import NARROW, assert_same_run, launch_two_ranks, read_files, read_metrics, simulate_interruption

from legalturk import atomic
from legalturk.corpus import build, jobs
from legalturk.corpus.cleaning import clean_document, replace_text
from legalturk.corpus.store import get_corpus_output
from legalturk.errors import UserError
from legalturk.migration import upgrade_run_record
from legalturk.outputs import OutputDirectory
from legalturk.pretraining.run import PretrainingJob
from legalturk.run_directory import FORMAT, RunDirectory, RunPolicy, read_run_policy
from legalturk.study.directory import get_study_output, read_cleaning_rules_version

FIXTURES = Path(__file__).with_name("format_1")
STORED = FIXTURES / "stored"
COMMANDS = json.loads((FIXTURES / "commands.json").read_text())


@pytest.fixture
def stored_files(tmp_path):
    shutil.copytree(STORED, tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)


def read_record(run_directory):
    return json.loads(Path(run_directory, "run.json").read_text())


def write_record(run_directory, record):
    Path(run_directory, "run.json").write_text(json.dumps(record))


def get_resume_arguments(name):
    return [*COMMANDS[name], f"output_dir={name}", "resume=true"]


def test_the_upgrade_is_pure_and_idempotent_and_replaces_every_phrase():
    paths = list(STORED.rglob("run.json"))
    assert len(paths) > 10
    for path in paths:
        original = copy.deepcopy(stored := read_record(path.parent))
        upgraded = upgrade_run_record(stored)
        assert stored == original
        assert upgraded["format"] == FORMAT and upgrade_run_record(upgraded) == upgraded
        assert not [key for key in upgraded["identity"] if " " in key]


@pytest.mark.usefixtures("stored_files")
@pytest.mark.parametrize("name", ["pretrain_corpus", "pretrain_continued", "finetune_ner"])
def test_an_upgraded_identity_equals_that_of_a_new_run(legalturk, name):
    legalturk(*COMMANDS[name], "output_dir=new")
    upgraded, new = upgrade_run_record(read_record(name)), read_record("new")
    assert new["format"] == FORMAT
    assert upgraded["unknown_keys"] == (["classes"] if name == "finetune_ner" else [])
    assert upgraded["identity"] == {key: value for key, value in new["identity"].items() if key != "classes"}


def test_a_stored_run_has_the_policy_of_the_release():
    assert read_run_policy(STORED / "encoder") == RunPolicy(cleaning_rules_version=1, allows_long_number_tokens=True)
    expected = RunPolicy(
        inherits_labels=False, inherits_splits=False, validates_splits=False, preserves_label_ids=False
    )
    assert read_run_policy(STORED / "ner") == expected
    assert read_run_policy(Path("missing")) == RunPolicy()


def test_a_development_version_keeps_its_policy():
    pretraining = {**read_record(STORED / "encoder"), "revision": 2}
    assert upgrade_run_record(pretraining)["policy"]["cleaning_rules_version"] == 2
    finetuning = read_record(STORED / "ner")
    finetuning["identity"]["classes"] = ["O"]
    upgraded = upgrade_run_record(finetuning)
    assert RunPolicy(**upgraded["policy"]) == RunPolicy(preserves_label_ids=False) and not upgraded["unknown_keys"]


@pytest.mark.usefixtures("stored_files")
def test_a_resume_uses_the_cached_corpus_of_the_release_and_does_not_rewrite_the_record(legalturk):
    corpus_entries = list(Path("cache").glob("corpus-*"))
    legalturk(*get_resume_arguments("pretrain_documents"))
    assert list(Path("cache").glob("corpus-*")) == corpus_entries
    for name in ("pretrain_documents/run.json", "pretrain_documents/config.yaml"):
        assert Path(name).read_bytes() == (STORED / name).read_bytes()


def test_a_resume_uses_the_recorded_cleaning_rules_after_they_change(pretrain, monkeypatch):
    def clean_differently(*arguments):
        row = clean_document(*arguments)
        return replace_text(row, f"{row.text}\nYeni kural.")

    arguments = [*NARROW, f"data.path={write_jsonl('a.jsonl', DOCUMENTS)}", "data.cache_dir=cache", "tokenizer=train"]
    arguments += ["trainer.max_steps=2", "trainer.save_steps=1", "trainer.use_cpu=true", "resume=true"]
    pretrain(*arguments, "output_dir=uninterrupted")
    for name in ("run", "uncached"):
        simulate_interruption("uninterrupted", name, 1)

    monkeypatch.setattr(build, "RULES_VERSION", build.RULES_VERSION + 1)
    monkeypatch.setattr(PretrainingJob, "policy", RunPolicy(build.RULES_VERSION))
    monkeypatch.setattr(jobs, "clean_document", clean_differently)
    assert pretrain(*arguments, "output_dir=run")["train"]["resumed_from_step"] == 1
    assert_same_run("run", "uninterrupted")
    shutil.rmtree("cache")
    assert "tokenized_corpus_digest was" in pretrain.get_error(*arguments, "output_dir=uncached")


@pytest.mark.usefixtures("stored_files")
def test_a_run_without_a_digest_of_its_initial_weights_resumes(legalturk):
    record = read_record("pretrain_continued")
    record["identity"]["the start's fingerprint"] = "0" * 16
    write_record("pretrain_continued", record)
    assert "initial_weights_digest was 0000" in legalturk(*get_resume_arguments("pretrain_continued"), fails=True)
    del record["identity"]["the start's fingerprint"]
    write_record("pretrain_continued", record)
    assert json.loads(legalturk(*get_resume_arguments("pretrain_continued")))["train"]["resumed_from_step"] == 2


@pytest.mark.usefixtures("stored_files")
@pytest.mark.parametrize(
    ("format_version", "override", "expected_message"),
    [
        (1, "tokens_per_step=128", "batch_size was 256 tokens and is now 128 tokens"),
        (1, "objective.whole_words=true", "objective.whole_words was False and is now True"),
        (FORMAT + 1, "seed=0", "was written by a newer legalturk"),
    ],
)
def test_a_rejected_resume_changes_nothing(legalturk, format_version, override, expected_message):
    write_record("pretrain_corpus", {**read_record("pretrain_corpus"), "format": format_version})
    files = read_files("pretrain_corpus")
    assert expected_message in legalturk(*get_resume_arguments("pretrain_corpus"), override, fails=True)
    assert read_files("pretrain_corpus") == files


@pytest.mark.usefixtures("stored_files")
def test_a_finished_run_is_not_rewritten(legalturk):
    files = read_files("ner")
    legalturk("finetune", "--config-dir", "ner", "--config-name", "config", "resume=true")
    assert read_files("ner") == files


@pytest.mark.slow
@pytest.mark.usefixtures("stored_files")
def test_two_ranks_resume_a_stored_run():
    launch_two_ranks(*get_resume_arguments("pretrain_documents")[1:])
    assert read_metrics("pretrain_documents")["train"]["resumed_from_step"] == 2


@pytest.mark.usefixtures("stored_files")
@pytest.mark.parametrize(
    ("output", "filename"),
    [
        (get_corpus_output(Path("corpus")), "documents/00000.parquet"),
        (get_corpus_output(Path("corpus")), "manifest.jsonl"),
        (RunDirectory(Path("ner")).output, "report.html"),
        (get_study_output(Path("study")), "results.json"),
        (OutputDirectory(Path("audit"), "audit", ["report.html", "results.json"]), "report.html"),
    ],
)
def test_the_files_of_the_release_are_adopted_and_a_user_file_is_not(output, filename):
    assert output.has_output()
    output.check_files()
    (output.path / filename).write_text("Avukatın notları.")
    with pytest.raises(UserError, match=f"{filename} was not written by legalturk"):
        output.check_files()


@pytest.mark.usefixtures("stored_files")
def test_an_interrupted_adoption_is_repeated_and_edited_tables_are_backed_up(monkeypatch):
    def interrupt(*_arguments, **_options):
        raise KeyboardInterrupt

    output = get_study_output(Path("study"))
    Path("study/objectives.md").write_text("edited")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(atomic, "write_text", interrupt)  # it writes the checksums
        output.write_text("objectives.md", "new")
    assert Path("study/objectives.md").read_text() == "edited"
    for _ in range(2):
        output.write_text("objectives.md", "new")
    assert [path.read_text() for path in Path("study").glob("tables-backup-*/objectives.md")] == ["edited"] * 2


@pytest.mark.usefixtures("stored_files")
def test_a_study_keeps_its_cleaning_rules_when_its_settings_are_rewritten(legalturk):
    assert read_cleaning_rules_version(Path("new")) == build.RULES_VERSION
    legalturk(*COMMANDS["study"])
    assert json.loads(Path("study/study.json").read_text())["cleaning_rules_version"] == 1
    assert read_cleaning_rules_version(Path("study")) == 1
