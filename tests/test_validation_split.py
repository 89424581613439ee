"""The train/validation split and its decontamination."""

import random

import pytest
from files import write_jsonl

from legalturk.pretraining.data import load_corpus
from legalturk.pretraining.settings import PretrainingDataSettings


def split_texts(texts, validation=None):
    paths = write_jsonl("train.jsonl", texts), validation and write_jsonl("validation.jsonl", validation)
    split = load_corpus(PretrainingDataSettings(*paths, filter=False, deduplicate=False)).split
    return [
        [text for batch in batches for text in batch.to_pylist()] for batches in zip(*split.iter_batches(), strict=True)
    ]


def generate_decisions(count):
    rng = random.Random(0)

    def generate_sentence():
        return "Dava " + " ".join("".join(rng.choices("abcdeğış", k=6)) for _ in range(8)) + " verildi."

    return [[generate_sentence() for _ in range(10)] for _ in range(count)]


@pytest.mark.parametrize(
    "derive_document",
    [
        lambda sentences: sentences,
        lambda sentences: sentences[:3],
        lambda sentences: [line.replace(" ", ", ") for line in sentences],
    ],
)
def test_validation_documents_have_no_duplicate_excerpt_or_near_duplicate_in_training(derive_document):
    originals = generate_decisions(600)
    texts = [" ".join(sentences) for sentences in [*originals, *map(derive_document, originals[:200])]]
    train, validation = split_texts(texts)
    assert len(train) + len(validation) == len(texts) and 5 <= len(validation) <= 12
    assert {text.replace("\n", " ") for text in validation} <= set(texts[200:600])


def test_near_duplicates_of_explicit_validation_documents_are_excluded_from_training():
    first, second, third = map("\n\n".join, generate_decisions(3))
    assert split_texts([first, f"{second} Kesindir."], validation=[second, third]) == [[first], [second, third]]


@pytest.mark.parametrize("unit", ["Karar verildi. ", "noktası olmayan satır "])
def test_suffix_of_single_document_is_held_out(unit):
    text = (unit * 200).strip()
    [train], [validation] = split_texts([text])
    assert f"{train} {validation}".split() == text.split()
    assert len(validation) / len(text) == pytest.approx(0.05, abs=0.01)


def test_suffixes_of_long_documents_respect_max_validation_characters(monkeypatch):
    monkeypatch.setattr("legalturk.corpus.split.MAX_VALIDATION_CHARACTERS", 20_000)
    train, validation = split_texts([f"Karar {index} verildi. " * 4000 for index in range(21)])
    assert len(train) == len(validation) == 21
    assert sum(map(len, validation)) == pytest.approx(20_000, rel=0.05)
