"""Synthetic text and NER examples, used when no data is given. They are suitable for measuring speed, not quality."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_SYLLABLES = [onset + vowel + coda for onset in "bcdgklmnrstyz" for vowel in "aeıioöuü" for coda in ("", "n", "r", "k")]
_WORD_COUNT = 40_000
_SENTENCES_PER_DOCUMENT = 40
_LABELS = ("PER", "ORG", "LOC")


def generate_sentences(count: int, median_word_count: int) -> Iterator[list[str]]:
    """Sample a Markov chain in which each word has 50 Zipf-distributed successors, so that the text is learnable."""
    rng = np.random.default_rng(0)
    words = [
        "".join(_SYLLABLES[index] for index in indices)
        for indices in rng.integers(len(_SYLLABLES), size=(_WORD_COUNT, 3))
    ]
    successors = (_WORD_COUNT ** rng.random((_WORD_COUNT, 50))).astype(int).tolist()
    for length in rng.lognormal(np.log(median_word_count), 0.6, count).astype(int) + 3:
        index = int(rng.integers(_WORD_COUNT))
        yield [words[index := successors[index][choice]] for choice in rng.integers(50, size=length).tolist()]


def write_corpus(path: Path, sentence_count: int) -> None:
    sentences = [" ".join(words).capitalize() + "." for words in generate_sentences(sentence_count, 15)]
    starts = range(0, sentence_count, _SENTENCES_PER_DOCUMENT)
    texts = ("\n\n".join(sentences[start : start + _SENTENCES_PER_DOCUMENT]) for start in starts)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def write_ner_examples(path: Path, example_count: int) -> None:
    """One capitalized word in each sentence is an entity, and its length determines its label."""
    with path.open("w") as file:
        for words in generate_sentences(example_count, 30):
            index = len(words) // 2
            words[index], tags = words[index].capitalize(), ["O"] * len(words)
            tags[index] = f"B-{_LABELS[len(words[index]) % len(_LABELS)]}"
            file.write(json.dumps({"tokens": words, "ner_tags": tags}) + "\n")
