"""Loading, saving and searching embeddings."""

import gzip
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from synthetic_embeddings import read_word2vec_binary, write_synthetic_vectors

import bias
from bias.vectors import embedding, word2vec_format
from legalturk.errors import UserError

WORDS = ["kadın", "erkek", "İşçi", "öldü", "1999", '"']
MATRIX = np.random.default_rng(0).normal(size=(len(WORDS), 40)).astype(np.float32)
NORMALIZED_MATRIX = MATRIX / np.linalg.norm(MATRIX, axis=1, keepdims=True)
LINES = [f"{word} {' '.join(map(repr, row.tolist()))}" for word, row in zip(WORDS, MATRIX, strict=True)]
TEXT = "\n".join(["6 40", *LINES, ""])
BINARY = b"6 40\n" + b"".join(word.encode() + b" " + row.tobytes() for word, row in zip(WORDS, MATRIX, strict=True))
VOCABULARIES = st.lists(
    st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8),
    min_size=1,
    max_size=30,
    unique_by=lambda word: unicodedata.normalize("NFC", word),
)
FILENAMES = st.sampled_from(["a.bin", "a.txt", "a.bin.gz", "a.vec.gz"])


def create_keyed_vectors(words, matrix):
    from gensim.models import KeyedVectors

    keyed_vectors = KeyedVectors(matrix.shape[1])
    keyed_vectors.add_vectors(list(words), np.array(matrix, np.float32))
    return keyed_vectors


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("a.txt", TEXT.encode()),
        ("glove.txt", "\n".join(LINES).encode()),
        ("fasttext.vec", TEXT.replace("\n", " \n").encode()),
        ("a.VEC.GZ", gzip.compress(TEXT.encode())),
        ("bom.txt", TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("bom_glove.txt", "\n".join(LINES).encode("utf-8-sig")),
        ("cp1254.txt", TEXT.encode("cp1254")),
        ("utf16.txt", TEXT.encode("utf-16")),
        ("tabs.tsv", TEXT.replace(" ", "\t").encode()),
        ("text.bin", TEXT.encode()),
        ("a.bin", BINARY),
        ("binary.txt.gz", gzip.compress(BINARY)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_format_loads_the_same_vectors(filename, content):
    Path(filename).write_bytes(content)
    vectors = bias.load(filename)
    assert vectors.words == WORDS and vectors.matrix == pytest.approx(NORMALIZED_MATRIX, abs=1e-6)
    assert bias.load(filename, limit=2).words == WORDS[:2]


@given(VOCABULARIES, FILENAMES, st.integers(2, 50), st.integers(1, 300))
def test_save_and_load_round_trip(monkeypatch, words, filename, embedding_dim, chunk_size):
    monkeypatch.setattr(word2vec_format, "_READ_CHUNK_SIZE", chunk_size)
    vectors = bias.Vectors.of(words, np.random.default_rng(0).normal(size=(len(words), embedding_dim)))
    bias.save(vectors, filename)
    loaded = bias.load(filename)
    assert loaded.words == words
    np.testing.assert_allclose(loaded.matrix, vectors.matrix, rtol=0, atol=1e-6)


@pytest.mark.slow
@given(VOCABULARIES, FILENAMES, st.integers(2, 50), st.integers(1, 300), st.integers(0, 99))
def test_files_are_interchangeable_with_gensim(monkeypatch, words, filename, embedding_dim, chunk_size, seed):
    from gensim.models import KeyedVectors

    monkeypatch.setattr(word2vec_format, "_READ_CHUNK_SIZE", chunk_size)
    matrix = np.random.default_rng(seed).normal(size=(len(words), embedding_dim))
    create_keyed_vectors(words, matrix).save_word2vec_format(filename, binary=".bin" in filename)
    vectors = bias.load(filename)
    assert vectors.words == words
    assert vectors.matrix == pytest.approx(matrix / np.linalg.norm(matrix, axis=1, keepdims=True), abs=1e-6)

    bias.save(vectors, filename)
    keyed_vectors = KeyedVectors.load_word2vec_format(filename, binary=".bin" in filename)
    assert keyed_vectors.index_to_key == words and np.array_equal(keyed_vectors.vectors, vectors.matrix)


def test_words_with_spaces_are_loaded_and_saved_without_spaces():
    Path("a.txt").write_text("a 1 0\nmadde 5 0 1\nağır ceza 1 1\nağır_ceza 1 2\n. . . 2 1\nb 1 3\nc 3 1\n")
    vectors = bias.load("a.txt")
    assert vectors.words[1:5] == ["madde 5", "ağır ceza", "ağır_ceza", ". . ."] and list(vectors["madde_5"]) == [0, 1]
    bias.save(vectors, "b.txt")
    keys = [line.split(" ")[0] for line in Path("b.txt").read_text().splitlines()[1:]]
    assert keys[1:5] == ["madde_5", "ağır\xa0ceza", "ağır_ceza", "._._."]


def test_lookup_normalizes_unicode_and_ignores_case_only_in_an_uncased_vocabulary():
    uncased_vectors = bias.Vectors.of([unicodedata.normalize("NFD", "öğretmen"), "sanık", "mary"], np.eye(3))
    assert [uncased_vectors.get_index(word) for word in ("öğretmen", "SANIK", "Mary")] == [0, 1, 2]
    assert "John" not in bias.Vectors.of(["john", "Mary"], np.eye(2))


def test_zero_nan_and_repeated_vectors_are_reported_and_excluded(bias_command):
    lines = Path(write_synthetic_vectors("a.txt", max_words=700)).read_text().splitlines()[1:]
    valid_lines = [line for line in lines if not line.startswith(("arson ", "theft "))]
    Path("a.txt").write_text("\n".join([*valid_lines, "arson" + " 0" * 64, "theft" + " nan" * 64, "fraud" + " 1" * 64]))
    bias_command("debias", "a.txt", "--out", "fair.bin")
    for reason, word in (("zero", "arson"), ("not finite", "theft"), ("repeated", "fraud")):
        assert f"{reason}, and are excluded from all scores: {word}" in bias_command.messages
    debiased = read_word2vec_binary("fair.bin")
    assert len(debiased) == 700 and not debiased["arson"].any() and debiased["fraud"].std() > 0.1
    audit = bias.audit("a.txt", methods=[])
    assert audit.missing_words["crimes"] == ["arson", "theft"] and "arson" not in audit["cribias"]["before"].by_word


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "a.bin: is empty"),
        (b"a 1 2\nb 1 2\nc 1\n", "line 3: has 1 values after its word; expected 2"),
        (b"2 2\na 1 2\nb 0.125 0.5 0.25\n", "line 3: has 3 values"),
        (b"a 1 2\n\nb 0,5 2\n", "line 3: '0,5' is not a number"),
        (b"a,1,2\nb,1,2\n", "line 1: expected a word and its values, separated by spaces"),
        (b"0.125\t0.5\t1\n-0.750\t1\t2\n", "has no words"),
        (b"3 2\na 1 2\n", "has 1 words, but its header declares 3"),
        (b"a 0 0\nb inf 1\n", "every vector is zero or not finite"),
        (BINARY[:-1], "has 5 words, but its header declares 6"),
        (BINARY.replace(b"erkek", b"er kek"), "a word contains a space"),
        (BINARY.replace(b"6 40", b"5 40"), "has trailing data after the 5 words"),
        (BINARY.replace(b"6 40", b"99999999999 40"), "exceeds the limit of 2,147,483,648 values"),
        (BINARY[5:] + b"\0", "is neither text nor word2vec binary"),
        (gzip.compress(BINARY), "Add the suffix .gz"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "is a fastText model"),
        (b"a 1 2\nb\x81\x8d\x9d 1 2\n", "word 2 is not text"),
    ],
    ids=range(16),
)
def test_invalid_file_error_states_the_cause(bias_command, content, expected_error):
    Path("a.bin").write_bytes(content)
    assert expected_error in bias_command("debias", "a.bin", "--out", "b.bin", fails=True)
    assert not Path("b.bin").exists()


def test_key_truncated_inside_a_utf8_sequence_is_escaped():
    keys = [*(f"ışık{number}".encode() for number in range(200)), ("Ğ" * 50).encode()[:-1]]
    Path("a.bin").write_bytes(b"201 40\n" + b"".join(key + b" " + MATRIX[0].tobytes() for key in keys))
    assert bias.load("a.bin").words[199:] == ["ışık199", "Ğ" * 49 + "\\xc4"]


def test_key_in_another_encoding_does_not_affect_other_keys():
    Path("a.txt").write_bytes("kadın 1 2\n".encode() + "işçi 2 1\n".encode("cp1254"))
    assert bias.load("a.txt").words == ["kadın", "işçi"]


@pytest.mark.slow
def test_gensim_pickle_requires_trust_pickle():
    create_keyed_vectors(WORDS, MATRIX).save("a.kv")
    with pytest.raises(UserError, match="--trust-pickle"):
        bias.load("a.kv")
    assert bias.load("a.kv", trust_pickle=True).matrix == pytest.approx(NORMALIZED_MATRIX, abs=1e-6)


def test_model_directory_loads_its_input_embeddings(toy_data):
    vectors, state_dict = bias.load(toy_data.encoder), load_file(toy_data.encoder / "model.safetensors")
    expected = state_dict["embeddings.word_embeddings.weight"][toy_data.tokenizer.convert_tokens_to_ids("dava")]
    assert len(vectors.words) == len(toy_data.tokenizer)
    assert vectors["dava"] == pytest.approx(expected / np.linalg.norm(expected))


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 20), st.integers(1, 20))
def test_batched_neighbor_search_matches_a_full_sort(monkeypatch, seed, k, query_batch_size, candidate_batch_size):
    monkeypatch.setattr(embedding, "_QUERY_BATCH_SIZE", query_batch_size)
    monkeypatch.setattr(embedding, "_CANDIDATE_BATCH_SIZE", candidate_batch_size)
    rng = np.random.default_rng(seed)
    queries, candidates = rng.normal(size=(7, 5)), rng.normal(size=(30, 5))
    excluded_indices = rng.integers(-1, 30, (7, 2))
    expected = [
        [index for index in np.argsort(-candidates @ query) if index not in excluded][:k]
        for query, excluded in zip(queries, excluded_indices, strict=True)
    ]
    assert embedding.find_nearest_neighbors(queries, candidates, k, excluded_indices).tolist() == expected
