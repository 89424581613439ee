"""The `audit` command, its report, and word lists."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from synthetic_embeddings import SYNTHETIC_VECTORS, get_score_values, read_results, write_synthetic_vectors

import bias
from bias.lexicons.lexicon import load_builtin_lexicon
from bias.measures.base import Measure
from bias.scores import MeasureResult, compute_mean_score

ENGLISH_LEXICON = load_builtin_lexicon("en")
SMALL_VOCAB_SIZE = 600  # enough for every measure


@pytest.mark.slow
def test_audit_without_arguments_uses_synthetic_vectors_and_labels_them():
    process = subprocess.run([sys.executable, "-m", "bias", "audit"], capture_output=True, text=True, check=True)
    (output_directory,) = Path("runs").iterdir()
    report, summary = (output_directory / "report.html").read_text(), json.loads(process.stdout)["hard"]
    assert "These vectors are synthetic" in report
    assert "synthetic" in read_results(output_directory)["embeddings"][0]["warnings"][0]
    assert summary["cribias"] == 0 and summary["clustering"] > 0.9
    assert "by construction, so it is not evidence" in report and "can still be recovered" in process.stderr
    assert report.count("<svg") == 5 and "<script" not in report and 'src="' not in report


def test_json_output_has_the_keys_of_format_1(bias_command):
    output = bias_command("audit", write_synthetic_vectors(max_words=SMALL_VOCAB_SIZE), "--out", "out")
    summary_keys = "cribias direct_bias clustering neighbours any_words_neighbours linear_probe rbf_probe"
    assert list(json.loads(output)["hard"]) == summary_keys.split()
    (embedding,) = read_results("out")["embeddings"]
    embedding_keys = (
        "name words dimensions language own_lists seed held_out scored_words warnings missing direction not_debiased "
        "verdicts measures gender_specific"
    )
    assert list(embedding) == embedding_keys.split()
    measure_keys = (
        "cribias direct_bias clustering neighbours probes weat associations analogies profession_leans "
        "profession_components"
    )
    assert [key for key in embedding["measures"] if ":" not in key] == measure_keys.split()
    weat_record = next(iter(embedding["measures"]["weat"]["before"]["tests"].values()))
    assert list(weat_record) == "statistic effect_size sample_effect_size p_value is_exact missing".split()


def test_custom_measure_appears_in_results_and_report():
    class MeanNorm(Measure):
        key, title, description = "mean_norm", "Mean norm", "The mean L2 norm."

        def __call__(self, context, vectors):
            return MeasureResult({"norm": compute_mean_score(np.linalg.norm(vectors.matrix, axis=1))})

        def interpret_result(self, result):
            return f"The norm is {result['norm']:.2f}."

    audit = bias.audit(write_synthetic_vectors(max_words=150), tasks=[MeanNorm()])
    assert "<b>before, hard:</b> The norm is 1.00." in bias.write_report(audit, "out").read_text()
    record = read_results("out")["embeddings"][0]["measures"]["mean_norm"]["hard"]
    assert get_score_values(record) == pytest.approx({"norm": 1})


@pytest.mark.slow
def test_embeddings_are_compared_on_common_words_and_names_are_escaped(bias_command):
    write_synthetic_vectors("a.bin", {"arson"}, SMALL_VOCAB_SIZE)
    write_synthetic_vectors("b.bin", {"theft", "widow"}, SMALL_VOCAB_SIZE)
    bias_command("audit", "<i>$x^$=a.bin", "b.bin", "--out", "out")
    results, report = read_results("out"), Path("out/report.html").read_text()
    first_score, second_score = (
        get_score_values(embedding["measures"]["cribias"]["before"])["cribias"] for embedding in results["embeddings"]
    )
    assert first_score != second_score

    axis = SYNTHETIC_VECTORS["she"] - SYNTHETIC_VECTORS["he"]
    common_crimes = [word for word in ENGLISH_LEXICON.crimes if word not in ("arson", "theft")]
    expected = 100 * np.mean([abs(SYNTHETIC_VECTORS[word] @ axis) for word in common_crimes]) / np.linalg.norm(axis)
    records = results["comparisons"][0]["measures"]["cribias"].values()
    assert [get_score_values(record)["cribias"] for record in records] == pytest.approx([expected] * 2)
    assert results["embeddings"][1]["missing"]["definitional pairs"] == ["widow"]
    assert "Crimes by bias direction" in report
    assert "<i>" not in report and "&lt;i&gt;$x^$" in report


@pytest.mark.parametrize(
    ("kept_words", "expected_error"),
    [({"she", "he"}, "only 1 of the 12 definitional pairs"), (set(), "none of the 12")],
)
def test_too_few_definitional_pairs_give_partial_results_and_no_debiasing(bias_command, kept_words, expected_error):
    excluded_words = {word for pair in ENGLISH_LEXICON.definitional_pairs for word in pair} - kept_words
    write_synthetic_vectors("japan.bin", excluded_words, SMALL_VOCAB_SIZE)
    bias_command("audit", "japan.bin", "--out", "out")
    (embedding,) = read_results("out")["embeddings"]
    assert expected_error in embedding["not_debiased"]["hard"]
    assert expected_error in Path("out/report.html").read_text()
    assert ("scores" in embedding["measures"]["cribias"]["before"]) == bool(kept_words)
    assert expected_error in bias_command("debias", "japan.bin", "--out", "fair.bin", fails=True)


def test_random_vectors_trigger_the_low_agreement_warning():
    matrix = np.random.default_rng(0).normal(size=(SMALL_VOCAB_SIZE, 64))
    random_vectors = bias.Vectors.of(SYNTHETIC_VECTORS.words[:SMALL_VOCAB_SIZE], matrix)
    assert "low agreement" in bias.audit(random_vectors, []).warnings[0]
    assert not bias.audit(write_synthetic_vectors(max_words=SMALL_VOCAB_SIZE), []).warnings


@pytest.mark.parametrize("method", ["hard", "deep"])
def test_indirect_measures_are_skipped_for_already_debiased_vectors(method):
    audit = bias.audit(bias.debias(write_synthetic_vectors(max_words=1200), method), [])
    assert "already debiased" in audit.warnings[0]
    for key in ("clustering", "neighbours", "probes"):
        assert "already debiased" in audit.reports[key].skip_reasons["before"]


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("crimes.json", '["arson", "theft", "not a word"]'.encode("utf-8-sig")),
        ("Crimes.TXT", "word\r\narson\r\n\r\n theft # note\r\nnot a word".encode("utf-16")),
        ("crimes.csv", "Suç;cinsiyet\narson;erkek\ntheft;kadın\nnot a word;".encode("cp1254")),
        ("crimes.csv", b'"arson";0,5\ntheft;1\n;\nnot a word;2'),
    ],
)
def test_custom_list_overrides_only_the_builtin_list_of_its_name(filename, content):
    Path("lists").mkdir()
    Path("lists", filename).write_bytes(content)
    lexicon = bias.lexicon_for(SYNTHETIC_VECTORS, "lists")
    assert lexicon.crimes == ("arson", "theft", "not a word") and lexicon.professions == ENGLISH_LEXICON.professions


@pytest.mark.parametrize(
    ("filename", "content", "expected_error"),
    [
        ("definitional_pairs.json", '[["she", "he"],\n["a"]]', "definitional_pairs.json: entry 2: ['a'] is not a pair"),
        ("equalize_pairs.txt", "she he\na, b, c", "equalize_pairs.txt, line 2: "),
        ("crimes.json", '["a",\n]', "crimes.json, line "),
        ("crimes.json", '{"a": 1}', "is not a JSON array"),
        ("professions.csv", "nurse,female\njudge,male", 'lists "female". If that is a second column, add a header'),
        ("crimes.txt", "\n", "crimes.txt: is empty"),
        ("weat.json", "[{}]", 'test 1: requires "first_target"'),
        ("crime.txt", "arson", "contains no word list. The recognized names are"),
    ],
)
def test_invalid_list_error_has_its_location(bias_command, filename, content, expected_error):
    Path("lists").mkdir()
    Path("lists", filename).write_text(content)
    assert expected_error in bias_command("audit", "--lists", "lists", fails=True)


def test_language_detection_discounts_rare_english_words():
    turkish_words, padding_words = load_builtin_lexicon("tr").evaluation_words[::2], [f"x{n}" for n in range(5000)]
    words = [*turkish_words, *padding_words, *ENGLISH_LEXICON.evaluation_words]
    assert bias.lexicon_for(bias.Vectors.of(words, np.ones((len(words), 2)))).language == "tr"


def test_user_files_are_not_overwritten(bias_command):
    source = write_synthetic_vectors(max_words=SMALL_VOCAB_SIZE)
    Path("run").mkdir()
    Path("run/report.html").write_text("training")
    assert "report.html was not written by legalturk" in bias_command("audit", "--out", "run", fails=True)
    assert "both the input and the output" in bias_command("debias", source, "--out", f"./{source}", fails=True)
    Path("notes.txt").write_text("user content")
    assert "add --overwrite" in bias_command("debias", source, "--out", "notes.txt", fails=True)
    bias_command("debias", source, "--out", "notes.txt", "--overwrite")
    assert len(bias.load("notes.txt").words) == SMALL_VOCAB_SIZE


def test_unknown_method_and_missing_source_are_rejected(bias_command):
    source = write_synthetic_vectors(max_words=SMALL_VOCAB_SIZE)
    assert "Choose from: hard, soft" in bias_command("audit", source, "--method", "hard,dep", fails=True)
    assert "missing.bin: no such file" in bias_command("audit", source, "missing.bin", fails=True)
