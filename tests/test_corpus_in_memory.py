"""`build_corpus` and `open_corpus` on data in memory, compared with the equivalent JSON Lines file."""

import doctest
import json
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, DatasetDict
from files import DOCUMENTS, read_jsonl, write_jsonl

from legalturk.corpus.build import build_corpus, open_corpus
from legalturk.corpus.config import CorpusOptions
from legalturk.corpus.store import Corpus
from legalturk.errors import UserError

EMAIL_ADDRESS = "buro@example.org"
TEXTS = [*DOCUMENTS[:3], DOCUMENTS[0], None, "", f"Dava reddedildi.\nKarar {EMAIL_ADDRESS} adresine bildirildi."]
RECORDS = [{"ID": index, "Text": text, "court": "Yargıtay"} for index, text in enumerate(TEXTS)]
RECORD_CONTAINERS = {
    "dicts": list,
    "generator": iter,
    "dataframe": lambda records: pd.DataFrame(records, index=range(len(records), 0, -1)),
    "dataset": Dataset.from_list,
    "formatted_dataset": lambda records: Dataset.from_list(records).with_format("numpy"),
    "reordered_dataset": lambda records: Dataset.from_list(records[::-1]).sort("ID"),
    "iterable_dataset": lambda records: Dataset.from_list(records).to_iterable_dataset(),
    "dataset_dict": lambda records: DatasetDict(test=Dataset.from_list(records[:1]), train=Dataset.from_list(records)),
}
TEXT_CONTAINERS = {"list": list, "series": pd.Series, "column": lambda texts: Dataset.from_dict({"a": texts})["a"]}


def assert_equals_jsonl_corpus(corpus, records):
    Path("a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    expected = build_corpus("a.jsonl", "expected")
    assert list(corpus) == list(expected)
    assert (corpus.digest, corpus.summary) == (expected.digest, expected.summary)
    assert corpus.manifest_path.read_text() == expected.manifest_path.read_text().replace("a.jsonl", "<memory>")


@pytest.mark.parametrize("container", RECORD_CONTAINERS)
def test_records_equal_jsonl_file(container):
    assert_equals_jsonl_corpus(build_corpus(RECORD_CONTAINERS[container](RECORDS), "corpus"), RECORDS)


@pytest.mark.parametrize("container", TEXT_CONTAINERS)
def test_texts_equal_jsonl_file(container):
    corpus = build_corpus(TEXT_CONTAINERS[container](TEXTS), "corpus")
    assert_equals_jsonl_corpus(corpus, [{"text": text} for text in TEXTS])


def test_invalid_records_are_skipped_as_in_jsonl_file():
    records = [{"text": 7}, {"body": DOCUMENTS[0]}, {"text": f"{DOCUMENTS[1]}\ud83d", "id": "a"}]
    corpus = build_corpus(records, "corpus")
    assert corpus.summary["inputs"] == {"kept": 1, "partial": 0, "skipped": 2}
    assert_equals_jsonl_corpus(corpus, records)


def test_parallel_build_writes_no_unredacted_text(monkeypatch, tmp_path):
    monkeypatch.setattr("legalturk.corpus.jobs._JOB_BYTES", 1)
    monkeypatch.setattr("legalturk.corpus.build.delete_work_files", lambda directory: None)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    corpus = build_corpus(Dataset.from_list(RECORDS), "corpus", workers=2)
    contents = [
        str(pq.read_table(path).to_pylist()).encode() if path.suffix == ".parquet" else path.read_bytes()
        for path in tmp_path.rglob("*")
        if path.is_file()
    ]
    assert sum(b"[EMAIL]" in content for content in contents) == 2  # the job's result and the corpus
    assert not any(EMAIL_ADDRESS.encode() in content for content in contents)
    assert_equals_jsonl_corpus(corpus, RECORDS)


def test_shards_of_data_in_memory_merge_into_unsharded_corpus(monkeypatch):
    monkeypatch.setattr("legalturk.corpus.jobs._JOB_BYTES", 1)
    shards = [build_corpus(RECORDS, "shards", shard=shard, workers=1) for shard in ("1/2", "2/2")]
    assert all(shard.summary["documents"] for shard in shards)
    assert_equals_jsonl_corpus(build_corpus("shards", "corpus"), RECORDS)


def test_open_corpus_caches_by_content():
    def open_directory(sources):
        return open_corpus(sources, Path("cache"), CorpusOptions()).directory

    directory = open_directory(RECORDS)
    modification_time = (directory / "corpus.json").stat().st_mtime_ns
    assert open_directory(pd.DataFrame(RECORDS)) == directory
    assert (directory / "corpus.json").stat().st_mtime_ns == modification_time
    assert open_directory([{**RECORDS[0], "Text": DOCUMENTS[0].replace("a", "e", 1)}, *RECORDS[1:]]) != directory
    assert open_directory([{**RECORDS[0], "ID": 99}, *RECORDS[1:]]) != directory


def test_other_data_requires_overwrite():
    assert build_corpus(DOCUMENTS[:2], "corpus") == build_corpus(DOCUMENTS[:2], "corpus")
    with pytest.raises(UserError, match="overwrite=True"):
        build_corpus(DOCUMENTS[:3], "corpus")
    assert len(list(build_corpus(DOCUMENTS[:3], "corpus", overwrite=True))) == 3


@pytest.mark.parametrize("name", ["a.jsonl", "two\nlines.jsonl"])
def test_existing_paths_are_read_as_files(name):
    write_jsonl(name, DOCUMENTS[:2])
    for sources in (name, Path(name), [name], (Path(name),), Path().glob("*.jsonl")):
        corpus = build_corpus(sources, "corpus")
        assert [entry["source"] for entry in read_jsonl(corpus.manifest_path)] == [name, name]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["kararlar.jsonl"], "kararlar.jsonl: no such file"),
        (["Örnek A.Ş."], "Örnek A.Ş.: no such file or directory. In Python, pass texts as dicts"),
        (["kararlar.jsonl\n"], "no such file"),
        ([""], "no such file"),
        ([DOCUMENTS[0], "yeni kararlar"], r"sources\[1\] is a path or a short"),
        ([Path("a.jsonl"), {"text": DOCUMENTS[0]}], r"sources\[0\] is a path or a short"),
        ([], "sources is empty"),
        (pd.DataFrame({"text": []}), "sources is empty"),
        (pd.DataFrame({"body": DOCUMENTS[:1], 0: [1]}), r'no "text" field \(it has: body\)'),
        (DatasetDict(test=Dataset.from_dict({"text": ["a"]})), r'no "train" split \(it has: test\)'),
        ({"text": DOCUMENTS}, "has the type dict"),
        (None, "has the type NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_sources_raise_before_writing(sources, expected):
    with pytest.raises(UserError, match=expected):
        build_corpus(sources, "corpus")
    assert not Path("corpus").exists()


@pytest.mark.parametrize(
    "sources",
    [
        f"{DOCUMENTS[0]} {EMAIL_ADDRESS}",
        [f"Davacı vekili dilekçesinde tebligatın yalnızca {EMAIL_ADDRESS} adresine yapılmasını istedi."],
        [f"~{DOCUMENTS[0]}", EMAIL_ADDRESS],
    ],
    ids=["string", "sentence", "mixed"],
)
def test_error_does_not_quote_text_passed_as_path(sources):
    with pytest.raises(UserError) as error:
        build_corpus(sources, "corpus")
    assert EMAIL_ADDRESS not in str(error.value) and len(str(error.value)) < 250


def test_keyword_arguments_equal_command_options(legalturk, tokenizer):
    tokenizer.save_pretrained("tokenizer")
    Path("abbreviations.txt").write_text("Zzz.")
    records = [{"body": f"See Zzz. Smith. Write to {EMAIL_ADDRESS}."}] * 2
    Path("a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    values = {"language": "en", "abbreviations": "abbreviations.txt", "text_field": "body", "tokenizer": "tokenizer"}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
    legalturk("corpus", "a.jsonl", "--out", "expected", "--no-filter", "--no-mask", "--no-deduplicate", *options)
    corpus = build_corpus(records, "corpus", filter=False, mask=False, deduplicate=False, **values)
    expected = Corpus.load(Path("expected"))
    assert list(corpus) == list(expected) == [f"See Zzz. Smith.\nWrite to {EMAIL_ADDRESS}."] * 2
    assert (corpus.cleaning, corpus.summary) == (expected.cleaning, expected.summary)


@pytest.mark.parametrize("name", ["workers", "timeout"])
def test_zero_workers_or_timeout_is_rejected(name):
    with pytest.raises(UserError, match=f"{name}=0"):
        build_corpus(RECORDS, "corpus", **{name: 0})


def test_docstring_examples_run():
    runner = doctest.DocTestRunner()
    for documented in (build_corpus, Corpus):
        for example in doctest.DocTestFinder().find(documented):
            runner.run(example)
    assert runner.tries == 5 and not runner.failures
