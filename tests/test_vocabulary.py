"""Long numbers in trained vocabularies, and Turkish lowercasing for uncased ones."""

import json
import re
import shutil
import unicodedata
from pathlib import Path

import pytest
from files import DOCUMENTS, write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import NARROW, assert_same_run, simulate_interruption
from transformers import AutoTokenizer, BertConfig

from legalturk.corpus import tokenizer as tokenizer_module
from legalturk.corpus.tokenizer import load_backend, load_tokenizer, train_backend
from legalturk.pretraining.run import PretrainingJob
from legalturk.run_directory import RunPolicy

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
SENTENCE = "Tanık Şükrü Işık İzmir ilinde YARALANDI ."
LOWERCASE_WORDS = ["tanık", "şükrü", "ışık", "izmir", "ilinde", "yaralandı", "."]
UNACCENTED_WORDS = ["tanık", "sukru", "ısık", "izmir", "ilinde", "yaralandı", "."]
TWO_STEPS = [*NARROW, "trainer.max_steps=2", "trainer.save_steps=1"]


def write_tokenizer(words, architecture="BertForMaskedLM", **options):
    BertConfig(architectures=[architecture]).save_pretrained("source")
    Path("source/vocab.txt").write_text("\n".join([*SPECIAL_TOKENS, *words]))
    Path("source/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer", **options}))
    return "source"


@settings(max_examples=15)
@given(st.lists(st.from_regex(r"[a-c]?[0-9]{1,12}", fullmatch=True), min_size=1, max_size=8))
def test_trained_vocabulary_has_no_long_number_and_still_encodes_it(numbers):
    backend = train_backend(lambda: [" ".join(numbers * 3)], 300)
    vocabulary = backend.get_vocab()
    assert not [token for token in vocabulary if re.search("[0-9]{5}", token)]
    assert sorted(vocabulary.values()) == list(range(len(vocabulary)))
    assert backend.decode(backend.encode(" ".join(numbers), add_special_tokens=False).ids) == " ".join(numbers)


def test_run_with_long_numbers_in_vocabulary_resumes(pretrain, monkeypatch):
    source = write_jsonl("a.jsonl", [f"{text}\n\nSicil 987654321 sayılıdır." for text in DOCUMENTS])
    overrides = [*TWO_STEPS, f"data.path={source}", "tokenizer=train", "data.cache_dir=cache"]
    with monkeypatch.context() as patch:
        patch.setattr(tokenizer_module, "_LONG_NUMBER", re.compile("(?!)"))
        patch.setattr(PretrainingJob, "policy", RunPolicy(allows_long_number_tokens=True))
        pretrain(*overrides, "output_dir=unfiltered")
    shutil.rmtree("cache")
    pretrain(*overrides, "output_dir=filtered")
    assert "987654321" in Path("unfiltered/model/tokenizer.json").read_text()
    assert not re.search(r"\d{5}", " ".join(AutoTokenizer.from_pretrained("filtered/model").get_vocab()))

    simulate_interruption("unfiltered", "resumed", 1)
    assert "holds another run" in pretrain.get_error(
        *overrides, "model.vocab_size=400", "output_dir=resumed", "resume=true"
    )
    pretrain(*overrides, "output_dir=resumed", "resume=true")
    assert "five or more digits" in pretrain.messages
    assert_same_run("resumed", "unfiltered")


@pytest.mark.parametrize(
    ("vocabulary", "options", "expected"),
    [
        (LOWERCASE_WORDS, {"do_lower_case": False}, LOWERCASE_WORDS),
        (LOWERCASE_WORDS, {"do_lower_case": True, "strip_accents": False}, LOWERCASE_WORDS),
        ([*UNACCENTED_WORDS, "şükrü"], {"do_lower_case": True}, UNACCENTED_WORDS),
        (UNACCENTED_WORDS, {"do_lower_case": False}, UNACCENTED_WORDS),
    ],
)
def test_turkish_lowercasing_is_saved_in_the_tokenizer(vocabulary, options, expected):
    tokenizer = load_tokenizer(write_tokenizer(vocabulary, **options))
    tokenizer.save_pretrained("saved")
    BertConfig().save_pretrained("saved")
    reloaded = AutoTokenizer.from_pretrained("saved")
    assert reloaded.tokenize(SENTENCE) == reloaded.tokenize(unicodedata.normalize("NFD", SENTENCE)) == expected
    offsets = reloaded(SENTENCE, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    assert [SENTENCE[start:end] for start, end in offsets] == SENTENCE.split()
    assert reloaded.tokenize("[MASK] Işık") == ["[MASK]", expected[2]]
    assert load_backend("source").to_str() == load_backend("saved").to_str() == tokenizer.backend_tokenizer.to_str()


def test_pretraining_exports_turkish_lowercasing(pretrain):
    letters = sorted(set("".join(DOCUMENTS).replace("İ", "i").lower()) - set(" \n"))
    vocabulary = dict.fromkeys([*LOWERCASE_WORDS, *letters, *(f"##{letter}" for letter in letters)])
    source = write_tokenizer(vocabulary, do_lower_case=False)
    result = pretrain(*TWO_STEPS, f"tokenizer={source}", "output_dir=run")
    assert result["corpus"]["unknown_rate"] == 0
    assert AutoTokenizer.from_pretrained("run/model").tokenize(SENTENCE) == LOWERCASE_WORDS


def test_english_and_cased_vocabularies_keep_their_casing():
    english_words = ["it", "is", "illegal", "ı", *(f"word{index}" for index in range(100))]
    english = load_tokenizer(write_tokenizer(english_words, do_lower_case=True))
    assert english.tokenize("It IS Illegal") == english_words[:3]
    cased = load_tokenizer(write_tokenizer([*LOWERCASE_WORDS, "Işık"], do_lower_case=False))
    assert cased.tokenize("Işık ışık") == ["Işık", "ışık"]


@pytest.mark.parametrize("architecture", ["BertForTokenClassification", "BertForSequenceClassification"])
def test_fine_tuned_model_keeps_its_tokenization(architecture):
    source = write_tokenizer([*LOWERCASE_WORDS, "işık"], architecture, do_lower_case=True, strip_accents=False)
    assert load_tokenizer(source).tokenize("Işık") == AutoTokenizer.from_pretrained(source).tokenize("Işık") == ["işık"]
