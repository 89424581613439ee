"""Training word2vec with `python -m bias train`."""

import json
import random
from pathlib import Path

import pytest
from files import write_jsonl
from synthetic_embeddings import read_results, read_word2vec_binary, write_synthetic_vectors

import bias
from bias.lexicons.lexicon import load_builtin_lexicon
from bias.word2vec import Word2VecSettings, tokenize_sentences
from legalturk.text.languages import ENGLISH, TURKISH

PROFESSIONS = load_builtin_lexicon("en").professions[:90]


def generate_statutes(seed):
    rng = random.Random(seed)

    def generate_section():
        first, second, third = rng.sample(PROFESSIONS, 3)
        ending = rng.choice(["he or she is liable", "he is liable", "Her Majesty may act", "the woman or the man pays"])
        return f"If the {first} of the {second} fails to pay the {third}, {ending} under section 12a of the Act."

    return [" ".join(generate_section() for _ in range(12)) for _ in range(60)]


@pytest.mark.slow
def test_train_writes_a_model_per_source_and_an_overall_model_per_language(bias_command, large_corpus):
    write_jsonl("canada.jsonl", generate_statutes(0))
    write_jsonl("b.jsonl", generate_statutes(1))
    options = ["--out", "law", "--dimensions", "16", "--epochs", "1", "--min-count", "10", "--workers", "1"]
    bias_command("train", "canada.jsonl", "ireland=b.jsonl", f"türkiye={large_corpus}", *options)
    models = {path.stem: read_word2vec_binary(path) for path in Path("law").glob("*.bin")}
    assert set(models) == {"canada", "ireland", "overall-en", "türkiye"}
    assert "sözleşme" in models["türkiye"] and "judge" not in models["türkiye"] and "12a" not in models["canada"]

    statistics = {name: json.loads(Path(f"law/{name}.usage.json").read_text())["words"] for name in models}
    she_counts = ["".join(generate_statutes(seed)).count(" she ") for seed in (0, 1)]
    assert statistics["canada"]["she"] == {"count": she_counts[0], "formula": "he or she", "in_formula": she_counts[0]}
    assert statistics["overall-en"]["she"]["count"] == sum(she_counts)
    results = read_results("law")
    assert "100% of “she” is in “he or she”" in " ".join(results["embeddings"][0]["warnings"])
    assert results["comparisons"][0]["embeddings"] == ["canada", "ireland", "overall-en"]
    assert not list(Path("law").rglob("*.partial"))
    assert "is not empty" in bias_command("train", "b.jsonl", *options, fails=True)


def test_stored_word_statistics_enable_frequency_and_collocation_warnings(bias_command):
    words = {"she": {"count": 40, "formula": "he or she", "in_formula": 30}}
    Path("a.usage.json").write_text(json.dumps({"format": 1, "words": words}))
    bias_command("debias", write_synthetic_vectors("a.bin", max_words=300), "--out", "b.bin")
    assert "“she” (40)" in bias_command.messages and "75% of “she” is in “he or she”" in bias_command.messages


@pytest.mark.slow
def test_frequent_bigrams_are_joined_and_rare_words_are_dropped():
    rng = random.Random(0)
    pseudowords = ["".join(rng.choices("abcdefgh", k=5)) for _ in range(200)]
    subjects = ["habeas corpus"] * 20 + ["tort"] * 9 + ["court"] * 871
    text = " ".join(f"The {subject} and the {' of the '.join(rng.sample(pseudowords, 9))}." for subject in subjects)
    paths = bias.train({"a": write_jsonl("a.jsonl", [text])}, "out", Word2VecSettings(min_count=10))
    vectors = bias.load(paths["a"])
    assert "habeas corpus" in vectors and "tort" not in vectors and "court" in vectors


@pytest.mark.slow
def test_small_vocabulary_fails_before_training_and_passes_with_lower_min_count(bias_command):
    sources = [write_jsonl("a.jsonl", generate_statutes(0)), write_jsonl("b.jsonl", generate_statutes(1)[:3])]
    command = ["train", *sources, "--out", "out", "--epochs", "1"]
    output = bias_command(*command, "--min-count", "10", fails=True)
    assert "b has only" in output and "lower --min-count" in output and "Training" not in output
    bias_command(*command, "--min-count", "1", "--dimensions", "8")


def test_tokenization_drops_whole_tokens_rather_than_characters():
    turkish_tokens = tokenize_sentences(["SANIK, İzmir'de [IBAN] 5237 no.lu kâğıdı\n12\nwhisky içti"], TURKISH)
    assert list(turkish_tokens) == [["sanık", "izmir", "no", "lu", "kâğıdı"], ["whisky", "içti"]]
    assert list(tokenize_sentences(["The Minister’s café, s. 12a"], ENGLISH)) == [["the", "minister", "s"]]
