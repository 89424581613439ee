"""Pins the digests that are stored on disk. If one changes, caches are rebuilt, and shards and runs stop matching."""

import json
from pathlib import Path

import pytest
from transformers import BertTokenizer

from legalturk.corpus.build import build_corpus, derive_corpus, open_corpus
from legalturk.corpus.cache import TokenCache
from legalturk.corpus.config import CorpusOptions
from legalturk.corpus.split import CorpusSplit
from legalturk.corpus.store import read_tables

DEFAULT_FINGERPRINT = "513790199c51095560e3f845866ee3d1"
DEFAULT_JOB_FINGERPRINT = "ff418e7f4147587b9b41dd4de5da4195"
CUSTOM_OPTIONS = {"abbreviations": "abbreviations.txt", "text_field": "içerik", "timeout": 120.0}
CUSTOM_OPTIONS |= {"filter": False, "mask": False, "deduplicate": False}


@pytest.fixture(autouse=True)
def write_sources(use_temporary_directory):
    """One document, and one input for each reason why a file is not opened."""
    Path("abbreviations.txt").write_text("Şti. a'b")
    Path("d").mkdir()
    Path("d/şerh.txt").write_text("Temyiz isteminin reddine karar verildi. Karar kesindir.")
    Path("d/.gizli").touch()
    Path("d/a.xlsx").touch()
    Path("d/link.txt").symlink_to("missing")
    build_corpus("d/şerh.txt", "d/nested")


@pytest.mark.parametrize(
    ("options", "expected_fingerprint", "expected_job_fingerprint"),
    [
        ({}, DEFAULT_FINGERPRINT, DEFAULT_JOB_FINGERPRINT),
        (CUSTOM_OPTIONS, "de2146e5f11305f8399eb133a07043c9", "a8134a8628f5e2e806cfd34b19e25863"),
        ({"shard": "2/2"}, "cad2711e91efdce1c23c91c2d64dc642", DEFAULT_JOB_FINGERPRINT),
    ],
)
def test_corpus_and_job_fingerprints_are_stable(monkeypatch, options, expected_fingerprint, expected_job_fingerprint):
    monkeypatch.setattr("legalturk.corpus.build.delete_work_files", lambda directory: None)
    directory = build_corpus("d", "corpus", **options).directory
    stored = json.loads((directory / "corpus.json").read_text())
    assert stored["inputs"] == expected_fingerprint
    assert stored["digest"] == "0149072008bd96bdf610710c2737be90803a40090cf2747196fc2553329490b5"
    assert [path.stem for path in directory.glob(".building/2/*")] == [expected_job_fingerprint]


def test_shard_plan_fingerprint_is_stable():
    build_corpus("d", "corpus", shard="1/2")
    stored = json.loads(Path("corpus/shard-1-of-2/corpus.json").read_text())
    assert stored["shard"] == {"number": 1, "count": 2, "plan": "32f0cdaa1f19b423dd6dcd89dd79448a"}


def test_cache_keys_and_signatures_are_stable():
    corpus = open_corpus("d", Path("cache"), CorpusOptions())
    assert corpus.directory.name == f"corpus-{DEFAULT_FINGERPRINT}"
    assert corpus.index.signatures.tobytes().hex().startswith("41972eaa265e464207ba4b9681721e5e")
    merged = open_corpus(["d/nested", "d/şerh.txt"], Path("cache"), CorpusOptions())
    assert merged.directory.name == "corpus-26cacbf5ccde1c6654cd7050e0eed281"
    subset = derive_corpus(corpus, lambda: read_tables(corpus.parquet_paths), Path("subset"))
    assert subset.fingerprint == "eba4dadbed3cd6e238e6b19285234fcb"

    cache = TokenCache(CorpusSplit(corpus), Path("cache"))
    cache.get_or_train_tokenizer(100)
    assert Path("cache/tokenizer-3bfcad847465448be29bb4434cf224c3").is_dir()
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "karar", "."]
    tokenized = cache.get_or_tokenize(BertTokenizer({token: index for index, token in enumerate(vocabulary)}))
    assert tokenized.digest == "62e252ee24836223582bc1a17232199a2a50f9392c76eef83cd56b0ec9e6a11c"
