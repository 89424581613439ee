"""No command replaces or deletes a user's file, and files that quote text are private."""

import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from files import DOCUMENTS, read_jsonl, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from runs import NARROW, QUICK
from synthetic_embeddings import write_synthetic_vectors

import bias
from bias.cli import debias as debias_cli
from legalturk import atomic
from legalturk.cli import launcher
from legalturk.cli.configuration import finetuning_settings
from legalturk.cli.sweeps import save_best_trial
from legalturk.corpus import build
from legalturk.corpus.store import Corpus
from legalturk.errors import UserError
from legalturk.finetuning.run import finetune as run_finetuning
from legalturk.outputs import METADATA_DIRECTORY, OutputDirectory
from legalturk.reports.review import render_review_page
from legalturk.training.checkpoints import delete_checkpoints

USER_TEXT = "Avukatın notları. Tek kopya."


def write_user_file(path, text=USER_TEXT):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def append_text(path, text=USER_TEXT):
    return write_user_file(path, Path(path).read_text() + text).read_text()


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def list_names(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())


def count_documents(directory):
    return len(list(Corpus.load(Path(directory))))


def delete_checksums(directory):
    """0.1.0 wrote the same files, without checksums."""
    shutil.rmtree(Path(directory, METADATA_DIRECTORY))


@pytest.fixture(autouse=True)
def set_permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def build_corpus(legalturk):
    def run_build(document_count, *options, **kwargs):
        return legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS[:document_count]), "--out", "c", *options, **kwargs)

    return run_build


@pytest.fixture(scope="module")
def ner_run(toy_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs") / "run"
    run_finetuning(finetuning_settings(*toy_data.get_overrides("ner", 2), f"output_dir={directory}"))
    return directory


@pytest.fixture
def write_review(legalturk, ner_run):
    write_user_file("a.txt", "Bu dava Ankara verildi.")
    return lambda path, **kwargs: legalturk("predict", ner_run, "a.txt", "--html", path, **kwargs)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_rebuilding_a_corpus_keeps_user_files(build_corpus, is_legacy):
    build_corpus(2)
    if is_legacy:
        delete_checksums("c")
    names = ["notes.txt", "documents/notes.txt", "documents/2024/user.parquet", ".building/draft/notes.txt"]
    user_paths = [write_user_file(Path("c", name)) for name in names]
    build_corpus(3)
    build_corpus(4, "--overwrite")
    assert count_documents("c") == 4
    assert [path.read_text() for path in user_paths] == [USER_TEXT] * len(names)


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize(
    "name", ["documents/00000.parquet", "documents/00001.parquet", "manifest.jsonl", "corpus.json"]
)
def test_a_user_file_with_the_name_of_a_corpus_file_is_not_replaced(build_corpus, name, is_legacy):
    build_corpus(2)
    if is_legacy:
        delete_checksums("c")
    path = write_user_file(Path("c", name))
    assert str(path) in build_corpus(3, "--overwrite", fails=True)
    assert path.read_text() == USER_TEXT


def test_user_files_named_like_a_corpus_are_not_a_corpus(build_corpus):
    paths = [write_user_file(f"c/{name}", '{"source": "x"}') for name in ("corpus.json", "manifest.jsonl")]
    assert "is not a corpus" in build_corpus(2, "--overwrite", fails=True)
    assert sorted(Path("c").iterdir()) == paths and get_mode("c") == 0o755


@pytest.mark.parametrize("source", ["c/documents", "c/documents/a.txt", "link"])
def test_a_source_inside_the_output_directory_is_rejected(legalturk, build_corpus, source):
    legalturk("corpus", write_jsonl("a.jsonl", [""]), "--out", "c", fails=True)
    path = write_user_file("c/documents/a.txt", DOCUMENTS[0])
    Path("link").symlink_to("c/documents")
    assert "is inside the output directory" in legalturk("corpus", source, "--out", "c", fails=True)
    build_corpus(2)
    assert path.read_text() == DOCUMENTS[0] and count_documents("c") == 2


def test_a_rebuild_leaves_no_intermediate_file(legalturk, build_corpus):
    build_corpus(2)
    legalturk("corpus", write_jsonl("a.jsonl", [""]), "--out", "c", fails=True)
    assert read_jsonl("c/.building/manifest.jsonl")[0]["status"] == "skipped"
    write_user_file("c/.building/draft/documents/00000.parquet")  # as a killed build of 0.1.0 left it
    build_corpus(3)
    assert not Path("c/.building").exists() and not list(Path("c").rglob("*.partial"))


def test_a_corpus_with_legacy_cleaning_rules_is_used_unchanged_and_rebuilt_on_request(build_corpus, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(build, "RULES_VERSION", 1)
        build_corpus(3)
        cached = build.open_corpus("a.jsonl", Path("cache"), build.CorpusOptions())
    delete_checksums("c")
    stored = Corpus.load(Path("c"))
    assert build.open_corpus("c", Path("cache"), build.CorpusOptions()) == stored
    assert build.open_corpus("a.jsonl", Path("cache"), build.CorpusOptions()).directory != cached.directory
    assert build.open_corpus("a.jsonl", Path("cache"), build.CorpusOptions(preferred_rules_version=1)) == cached
    build_corpus(3)
    assert Corpus.load(Path("c")).fingerprint != stored.fingerprint and count_documents("c") == 3


@pytest.mark.parametrize("sources", [["empty", "docs"], ["docs", "empty"]])
def test_an_empty_source_directory_is_reported_among_other_sources(legalturk, sources):
    write_user_file("docs/a.txt", DOCUMENTS[0])
    Path("empty/nested").mkdir(parents=True)
    assert "Error: empty: no text to read" in legalturk("corpus", *sources, "--out", "c", fails=True)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("nested_source", ["docs/built", "docs/built/corpus"])
def test_a_nested_corpus_is_read_if_it_is_listed_as_a_source(legalturk, nested_source, order):
    legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS[:3]), "--out", "docs/built/corpus")
    write_user_file("docs/2024/a.txt", DOCUMENTS[3])
    sources = ["docs", nested_source, "docs/2024"][::order]
    legalturk("corpus", *sources, "--out", "c", "--no-deduplicate")
    assert [entry["status"] for entry in read_jsonl("c/manifest.jsonl")] == ["kept"] * 4


@pytest.mark.parametrize(
    "content",
    [
        '<!doctype html><meta charset="utf-8"><title>Review of the contract</title><p>Notes</p>',
        '<!doctype html>\n<html lang="en">\n<head>\n<title>Review of 1 document</title>\n</head>\n</html>\n',
    ],
)
def test_a_user_page_is_not_replaced_by_a_review(write_review, content):
    path = write_user_file("page.html", content)
    assert "is not an earlier review" in write_review(path, fails=True)
    assert path.read_text() == content


def test_a_review_page_is_replaced_only_while_it_is_unmodified(write_review):
    path = write_user_file(
        "review.html", render_review_page([("Eski", {"id": "old.txt", "entities": []})])
    )  # as in 0.1.0
    for _ in range(2):
        write_review(path)
    assert "old.txt" not in path.read_text() and get_mode(path) == 0o600
    edited_text = write_user_file(path, path.read_text().replace("</body>", f"<p>{USER_TEXT}</p>\n</body>")).read_text()
    assert "was modified" in write_review(path, fails=True)
    assert path.read_text() == edited_text


def test_a_special_file_is_not_replaced(write_review):
    os.mkfifo("pipe")
    assert "special file" in write_review("pipe", fails=True)
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_debias_command_does_not_replace_the_output_of_a_concurrent_one(bias_command, monkeypatch, has_hard_links):
    source = write_synthetic_vectors()
    bias_command("debias", source, "--out", "expected.bin", "--method", "soft")
    sync_tree = atomic.sync_tree

    def run_second_command(*arguments, **kwargs):
        """Runs while the first command has a complete temporary file."""
        monkeypatch.setattr(atomic, "sync_tree", sync_tree)
        debias_cli.debias_and_save(source, debias_cli.LoadOptions(), "soft", 0, Path("fair.bin"), overwrite=False)

    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(atomic, "sync_tree", run_second_command)
    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    assert "add --overwrite" in bias_command("debias", source, "--out", "fair.bin", fails=True)
    assert Path("fair.bin").read_bytes() == Path("expected.bin").read_bytes()
    assert list_names() == ["expected.bin", "fair.bin", "synthetic.bin"]


@pytest.mark.slow
def test_an_audit_replaces_only_its_unmodified_report():
    audit = bias.audit(bias.load(write_synthetic_vectors()), methods=[])
    notes = write_user_file("out/notes.txt")
    report = bias.write_report(audit, "out")
    delete_checksums("out")
    assert bias.write_report(audit, "out") == report
    assert get_mode(report) == get_mode("out/results.json") == 0o600
    edited_text = append_text(report)
    with pytest.raises(UserError, match=r"report\.html was modified"):
        bias.write_report(audit, "out")
    assert report.read_text() == edited_text and notes.read_text() == USER_TEXT


def test_mitigate_does_not_replace_user_text(bias_command):
    path = write_user_file("out/text/held_out.jsonl", '{"text": "Notlar"}\n')
    assert f"{path} was not written by" in bias_command("mitigate", "model", "a.txt", "--out", "out", fails=True)


COMMANDS = [
    "legalturk corpus missing.txt --out {}",
    "legalturk predict missing missing.txt --html {}",
    "legalturk export missing --out {}",
    "legalturk pretrain data.path=missing.txt output_dir={}",
    "legalturk pretrain -m seed=0,1 data.path=missing.txt output_dir={}",
    "legalturk finetune task=ner model.init_from=missing data.path=missing.txt output_dir={}",
    "legalturk study data.path=missing.txt tasks.ner.data.path=missing.txt output_dir={}",
    *(f"bias {name} missing.txt --out {{}}" for name in ("audit", "debias", "probe", "mitigate missing")),
    pytest.param("bias train missing.txt --out {}", marks=pytest.mark.slow),  # it needs gensim
]


@pytest.mark.parametrize("command", COMMANDS)
def test_the_output_is_checked_before_any_input_is_read(legalturk, bias_command, monkeypatch, command):
    def get_error(output_path):
        program, *arguments = command.format(output_path).split()
        return (legalturk if program == "legalturk" else bias_command)(*arguments, fails=True)

    def deny_access(**_):  # root can write to a directory of any mode
        raise PermissionError(errno.EACCES, "Permission denied")

    write_user_file("notes.txt")
    assert "notes.txt is a file" in get_error("notes.txt/new/out")
    assert "File name too long" in get_error("x" * 256)
    monkeypatch.setattr(tempfile, "TemporaryFile", deny_access)
    assert "is not writable: Permission denied" in get_error("new/out")
    assert list_names() == ["notes.txt"]


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.slow
def test_a_resumed_run_keeps_user_files(finetune, toy_data, ner_run, is_legacy):
    shutil.copytree(ner_run, "run")
    Path("run/metrics.json").unlink()
    if is_legacy:
        delete_checksums("run")
    arguments = [*toy_data.get_overrides("ner", 2), "output_dir=run", "resume=true"]
    user_paths = [write_user_file(f"run/{name}/notes.txt") for name in ("model", "splits", "checkpoints")]
    report = write_user_file("run/report.html")
    assert "run/report.html was" in finetune.get_error(*arguments)
    assert report.read_text() == USER_TEXT
    shutil.copy(ner_run / "report.html", report)
    finetune(*arguments)
    assert [path.read_text() for path in user_paths] == [USER_TEXT] * 3
    assert {get_mode(f"run/{name}") for name in ("report.html", "splits/train.jsonl", "splits/test.jsonl")} == {0o600}


def test_files_that_quote_text_are_private_from_their_creation(pretrain, monkeypatch):
    write_text, exposed_paths = Path.write_text, []

    def write_and_inspect(path, *arguments, **kwargs):
        result = write_text(path, *arguments, **kwargs)
        parents = [parent for parent in path.resolve().parents if parent.is_relative_to(Path.cwd() / "run")]
        if parents and all(get_mode(item) & 0o077 for item in (path, *parents)):
            exposed_paths.append(path)
        return result

    monkeypatch.setattr(Path, "write_text", write_and_inspect)
    pretrain(*QUICK, "objective=mlm_tfidf20", "output_dir=run")
    assert not exposed_paths
    assert get_mode("run/report.html") == get_mode("run/keywords.txt") == 0o600
    assert {get_mode(path) for path in (*Path("run/model").iterdir(), "run/metrics.json")} == {0o644}
    assert get_mode("run/model") == 0o755


def test_a_checkpoint_with_a_user_file_is_not_deleted(pretrain):
    arguments = [*NARROW, "trainer.max_steps=5", "trainer.save_steps=1", "output_dir=run"]
    pretrain(*arguments, "trainer.save_total_limit=9")
    for path in ("checkpoints/checkpoint-4", "checkpoints/checkpoint-5", "model"):
        shutil.rmtree(Path("run", path))
    Path("run/metrics.json").unlink()
    notes = write_user_file("run/checkpoints/checkpoint-2/notes.txt")
    pretrain(*arguments, "trainer.save_total_limit=1", "resume=true")
    assert list_names("run/checkpoints") == ["checkpoint-2", "checkpoint-5"]
    assert pretrain.messages.count("checkpoint-2 is not deleted") == 1
    delete_checkpoints(Path("run/checkpoints"))
    assert list_names("run/checkpoints") == ["checkpoint-2"] and notes.read_text() == USER_TEXT


def test_a_study_keeps_an_edited_table(legalturk, toy_data, monkeypatch):
    monkeypatch.setattr(launcher, "_run_in_subprocess", lambda trial, _: launcher.run_trial(trial.directory))
    arguments = ["study", f"data.path={write_jsonl('a.jsonl', DOCUMENTS)}", "objectives=sop", "seeds=0", "workers=1"]
    arguments += [f"tasks.ner.data.path={toy_data.directory}/ner.jsonl", "finetune.trainer.max_steps=1", "output_dir=s"]
    arguments += [f"pretrain.{override}" for override in (*QUICK, "tokenizer=train")]
    results = json.loads(legalturk(*arguments))
    assert {get_mode(path) for path in (*Path("s").rglob("report.html"), *Path("s").rglob("log.txt"))} == {0o600}
    edited_text = append_text("s/objectives.tex")
    assert "s/objectives.tex was modified" in legalturk(*arguments, fails=True)
    assert Path("s/objectives.tex").read_text() == edited_text

    delete_checksums("s")
    assert json.loads(legalturk(*arguments)) == results
    (backup_path,) = Path("s").glob("tables-backup-*/objectives.tex")
    assert backup_path.read_text() == edited_text


def test_a_resumed_sweep_keeps_an_edited_result_file(get_pretrain_error):
    path = write_user_file("sweep/optimization_results.yaml", "name: optuna\nbest_value: 2\n")  # as in 0.1.0
    save_best_trial(write_user_file("new.yaml", "name: optuna\nbest_value: 1\n"), Path("sweep"))
    assert path.read_text() == Path("new.yaml").read_text()
    append_text(path)
    assert f"{path} was modified" in get_pretrain_error("-m", *QUICK, "seed=0,1", "output_dir=sweep", "resume=true")


def test_only_the_temporary_directory_of_a_killed_process_is_deleted():
    program = (
        "import os, pathlib; from legalturk import atomic\n"
        "with atomic.stage_path(pathlib.Path('out.txt')) as path: path.write_text('x'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    user_path = write_user_file(".out.txt.partial")
    with atomic.stage_path(Path("out.txt")) as temporary_path:
        temporary_path.write_text("live")
        assert len(list_names()) == 3
        atomic.delete_stale_directories(Path(), "out.txt")
    assert list_names() == [user_path.name, "out.txt"] and Path("out.txt").read_text() == "live"


NAMES = st.sampled_from(["index.txt", "data/a.txt", "data/b.txt", "data/c.txt"])


@given(st.lists(st.one_of(NAMES, st.sets(NAMES)), max_size=8))
def test_no_sequence_of_writes_loses_a_user_file(tmp_path, operations):
    """A name is a write by the user, and a set of names is a write by a command."""
    output = OutputDirectory(Path(tempfile.mkdtemp(dir=tmp_path)), "test", ())
    user_files, output_files = {}, {}
    for index, operation in enumerate(operations):
        if isinstance(operation, str):
            user_files[operation] = write_user_file(output.path / operation, f"user {index}").read_text()
            continue
        try:
            with output.stage("data", "index.txt") as staging_directory:
                for name in operation:
                    write_user_file(staging_directory / name, f"output {index}")
            output_files = dict.fromkeys(operation, f"output {index}")
        except UserError:
            assert operation & user_files.keys()
    actual = {path.relative_to(output.path).as_posix(): path.read_text() for path in output.path.rglob("*.txt")}
    assert actual == output_files | user_files


@pytest.mark.parametrize("rename_count", range(4))
def test_an_interrupted_replacement_is_completed_by_the_next_build(build_corpus, monkeypatch, rename_count):
    build_corpus(2)
    replace, completed_renames = Path.replace, []

    def replace_or_interrupt(source, destination):
        if ".building" not in destination.parts:
            if len(completed_renames) == rename_count:
                raise KeyboardInterrupt
            completed_renames.append(destination)
        return replace(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_interrupt)
        assert "Interrupted" in build_corpus(3, fails=True)
    assert not Path("c/corpus.json").exists() or count_documents("c") == 2
    build_corpus(4)
    assert count_documents("c") == len(read_jsonl("c/manifest.jsonl")) == 4
