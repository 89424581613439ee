"""End-to-end tests of `legalturk corpus`, and of pre-training on its output."""

import json
import os
import signal
import stat
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from files import DOCUMENTS, SCANNED_PAGE, lay_out_lines, make_pdf, read_jsonl, write_jsonl
from runs import QUICK

from legalturk.corpus.store import Corpus

# Runs one job per file, and kills the process at the start of the fourth job.
KILLED_BUILD_SCRIPT = """
import os, signal
from legalturk.cli.commands import app
from legalturk.corpus import jobs
jobs._JOB_BYTES, clean_document = 1, jobs.clean_document
jobs.clean_document = lambda name, *arguments: (
    os.kill(os.getpid(), signal.SIGKILL) if "03" in name else clean_document(name, *arguments)
)
app()
"""


@pytest.fixture
def source_directory(monkeypatch):
    monkeypatch.setattr("legalturk.corpus.jobs._JOB_BYTES", 1)
    Path("docs").mkdir()
    for index, text in enumerate([*DOCUMENTS, DOCUMENTS[0]]):
        Path(f"docs/{index:02}.txt").write_text(text)
    return "docs"


def read_texts(directory):
    return list(Corpus.load(Path(directory)))


def test_manifest_lists_every_input_with_its_drop_reason(legalturk):
    Path("d/alt/.git").mkdir(parents=True)
    Path("d/alt/a.txt").write_text(DOCUMENTS[0])
    Path("d/alt/loop").symlink_to(Path("d").resolve())
    Path("d/b.pdf").write_bytes(make_pdf(lay_out_lines("Temyiz isteminin reddine karar verildi."), SCANNED_PAGE))
    Path("d/c.jsonl").write_text(json.dumps({"id": 7, "text": DOCUMENTS[1]}) + "\n{\n")
    Path("d/d.xlsx").touch()
    os.mkfifo("d/e.txt")
    output = legalturk("corpus", "d", "--out", "d/corpus")
    manifest = read_jsonl("d/corpus/manifest.jsonl")
    assert [(entry["source"], entry["line"], entry["status"]) for entry in manifest] == [
        ("d/alt/.git", None, "skipped"),
        ("d/alt/a.txt", None, "kept"),
        ("d/b.pdf", None, "partial"),
        ("d/c.jsonl", 1, "kept"),
        ("d/c.jsonl", 2, "skipped"),
        ("d/d.xlsx", None, "skipped"),
        ("d/e.txt", None, "skipped"),
    ]
    assert all(bool(entry["reason"]) == (entry["status"] != "kept") for entry in manifest)
    assert "2 kept, 1 partial, 4 skipped" in output
    assert stat.S_IMODE(Path("d/corpus").stat().st_mode) == 0o700


def test_summary_counts_match_the_text(legalturk, tokenizer):
    tokenizer.save_pretrained("words")
    output = legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS), "--out", "corpus", "--tokenizer", "words")
    text = "\n".join(read_texts("corpus"))
    words, tokens, lines = text.split(), tokenizer.tokenize(text), list(filter(None, text.split("\n")))
    counts = {"Sentences": lines, "Words": words, "Unique words": {*words}, "Tokens": tokens}
    for name, items in {**counts, "Unique tokens": {*tokens}, "Documents": DOCUMENTS}.items():
        assert f"{name} {len(items):,} " in " ".join(output.split())
    stored = json.loads(Path("corpus/corpus.json").read_text())
    assert (stored["format"], stored["cleaning"]["language"], stored["cleaning"]["mask"]) == (1, "tr", True)


@pytest.mark.parametrize(
    ("encoding", "newline", "form"),
    [("cp1254", "\r\n", "NFC"), ("utf-16", "\r\n", "NFC"), ("utf-8-sig", "\r", "NFC"), ("utf-8", "\n", "NFD")],
)
def test_corpus_is_independent_of_encoding_line_breaks_and_filename_case(legalturk, encoding, newline, form):
    Path("a").mkdir()
    Path("b").mkdir()
    for name, text in zip(["ilam", "işe", "şerh", "ırak"], DOCUMENTS, strict=False):
        Path("a", f"{name}.txt").write_text(text)
        uppercase_name = unicodedata.normalize(form, f"{name.replace('i', 'İ').upper()}.TXT")
        Path("b", uppercase_name).write_text(unicodedata.normalize(form, text), encoding, newline=newline)
    assert legalturk("corpus", "a", "--out", "c").replace("c/", "d/") == legalturk("corpus", "b", "--out", "d")
    assert read_texts("c") == read_texts("d")


def test_parallel_build_equals_serial_build(legalturk, monkeypatch):
    write_jsonl("a.jsonl", DOCUMENTS)
    legalturk("corpus", "a.jsonl", "--out", "expected")
    monkeypatch.setattr("legalturk.corpus.jobs._LARGE_FILE_BYTES", 1)
    monkeypatch.setattr("legalturk.documents.decoding._BLOCK_WORDS", 200)
    legalturk("corpus", "a.jsonl", "--out", "parallel", "--workers", 2)
    assert read_texts("parallel") == read_texts("expected") and read_jsonl("parallel/manifest.jsonl") == read_jsonl(
        "expected/manifest.jsonl"
    )


def test_killed_build_resumes_from_finished_jobs(legalturk, get_pretrain_error, source_directory):
    arguments = ["corpus", source_directory, "--out", "corpus", "--workers", "1"]
    assert (
        subprocess.run([sys.executable, "-c", KILLED_BUILD_SCRIPT, *arguments], capture_output=True).returncode
        == -signal.SIGKILL
    )
    assert "unfinished corpus" in get_pretrain_error("data.path=corpus")
    legalturk(*arguments)
    assert "3 of 25 parts done before" in legalturk.messages
    legalturk("corpus", source_directory, "--out", "uninterrupted", "--workers", 1)
    assert read_texts("corpus") == read_texts("uninterrupted")


@pytest.mark.slow
def test_merged_shards_equal_unsharded_corpus(legalturk, pretrain, get_pretrain_error, source_directory):
    legalturk("corpus", source_directory, "--out", "expected", "--workers", 1)
    for shard in ("3/3", "1/3"):
        legalturk("corpus", source_directory, "--out", "shards", "--shard", shard, "--workers", 1)
    assert "missing or were built from other files or settings: 2" in get_pretrain_error("data.path=shards")
    legalturk("corpus", source_directory, "--out", "shards", "--shard", "2/3", "--workers", 1)
    legalturk("corpus", "shards", "--out", "merged")
    assert read_texts("merged") == read_texts("expected") and len(read_texts("expected")) == len(DOCUMENTS)
    results = pretrain("-m", *QUICK, "tokenizer=train", "data.path=expected,shards,docs")
    assert results[0]["validation"] == results[1]["validation"] == results[2]["validation"]


def test_sweep_cleans_and_tokenizes_once(pretrain):
    write_jsonl("a.jsonl", DOCUMENTS)
    pretrain("-m", *QUICK, "objective=nsp,mlm_tfidf20", "data.path=a.jsonl", "tokenizer=train", "data.cache_dir=cache")
    assert pretrain.messages.count("Tokenizing") == pretrain.messages.count("Training a tokenizer") == 1
    assert len(list(Path("cache").glob("corpus-*"))) == 1


def test_same_sources_update_corpus_and_other_sources_require_overwrite(legalturk):
    legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS[:2]), "--out", "corpus")
    legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS[:3]), "--out", "corpus")
    assert "--overwrite" in legalturk("corpus", write_jsonl("b.jsonl", DOCUMENTS), "--out", "corpus", fails=True)
    assert "Nothing is usable" in legalturk("corpus", write_jsonl("a.jsonl", [""]), "--out", "corpus", fails=True)
    assert len(read_texts("corpus")) == 3


def test_corrupt_corpus_is_rebuilt_in_private_directory(legalturk):
    Path("corpus").mkdir(0o755)
    for corrupt_corpus in (
        lambda: None,
        Path("corpus/manifest.jsonl").unlink,
        lambda: os.truncate(next(Path().rglob("0*")), 9),
    ):
        corrupt_corpus()
        legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS[:2]), "--out", "corpus")
        assert len(read_texts("corpus")) == len(read_jsonl("corpus/manifest.jsonl")) == 2
    assert stat.S_IMODE(Path("corpus").stat().st_mode) == 0o700


def test_nested_corpus_does_not_restore_deleted_document(legalturk, source_directory):
    legalturk("corpus", source_directory, "--out", "docs/corpus", "--workers", 1)
    Path("docs/05.txt").unlink()
    assert "is a built corpus" in legalturk("corpus", source_directory, "--out", "other", "--workers", 1)
    assert len(read_texts("other")) == len(DOCUMENTS) - 1


def test_unredacted_corpus_is_rejected_as_source_of_redacted_corpus(legalturk):
    legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS[:2]), "--out", "unredacted", "--no-mask")
    assert "was built with mask=False" in legalturk("corpus", "unredacted", "--out", "corpus", fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scan.pdf --out c", "Nothing is usable. scan.pdf: a scan or image instead of text"),
        ("docs --out c --language en", "a language other than English (tr)"),
        ("docs --out c --language de", "Choose from: tr, en"),
        ("docs --out c --shard 3/2", "K from 1 to N"),
        ("docs --out docs", "both the input and the output"),
        ("scan.pdf --out docs", "is not empty, and is not a corpus"),
        ("firma/davalar --out c", "no such file or directory. A dataset on the Hugging Face Hub is written hf:"),
        ("hf:firma/davalar --out c", "cannot be loaded"),
    ],
)
def test_invalid_arguments_give_error_message(legalturk, source_directory, arguments, message):
    Path("scan.pdf").write_bytes(make_pdf(SCANNED_PAGE))
    assert message in legalturk("corpus", *arguments.split(), "--workers", 1, fails=True)


def test_lock_file_does_not_identify_corpus_directory(legalturk, source_directory):
    Path("run/documents").mkdir(parents=True)
    for name in (".lock", "run.json", "documents/user_file.txt"):
        Path("run", name).touch()
    assert "is not a corpus" in legalturk("corpus", "docs", "--out", "run", fails=True)
    assert Path("run/documents/user_file.txt").exists()


def test_hub_dataset_equals_its_jsonl_file(legalturk, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", Path("datasets").resolve())
    Path("firma/davalar").mkdir(parents=True)
    write_jsonl("firma/davalar/train.jsonl", DOCUMENTS[:2])
    legalturk("corpus", write_jsonl("firma/davalar/test.jsonl", DOCUMENTS[2:5]), "--out", "file")
    legalturk("corpus", "hf:firma/davalar::test", "--out", "dataset")
    assert read_texts("dataset") == read_texts("file")


def test_missing_parquet_file_and_newer_format_are_errors(legalturk, get_pretrain_error):
    legalturk("corpus", write_jsonl("a.jsonl", DOCUMENTS), "--out", "corpus")
    Path("corpus/documents/00000.parquet").unlink()
    assert "00000.parquet: is missing or damaged" in get_pretrain_error(
        "data.path=corpus", "tokenizer=train", "data.cache_dir=c"
    )
    Path("corpus/corpus.json").write_text('{"format": 2}')
    assert "newer legalturk" in get_pretrain_error("data.path=corpus")


def test_reference_documents_have_expected_statuses(legalturk, reference_data):
    legalturk("corpus", reference_data / "documents", "--out", "corpus", "--workers", 1)
    manifest = read_jsonl("corpus/manifest.jsonl")
    reasons = {Path(entry["source"]).name: entry["reason"] for entry in manifest if entry["status"] == "skipped"}
    expected = {"es_07": "(es)", "broken_font": "broken font", "LICENSE": "(en)"}
    (image_body,) = (entry for entry in manifest if "image_body" in entry["source"])
    assert image_body["status"] == "partial" and "a scan or image" in image_body["reason"]  # its headings are text
    assert len(manifest) == 13 and len(reasons) == len(expected)
    for name_part, expected_reason in expected.items():
        assert any(name_part in name and expected_reason in reason for name, reason in reasons.items())


def test_reference_corpus_manifest_has_one_entry_per_document(legalturk, reference_data):
    legalturk("corpus", reference_data / "corpus" / "danistay.jsonl.gz", "--out", "corpus", "--workers", 1)
    assert len(read_jsonl("corpus/manifest.jsonl")) == 432
