"""Prediction repairs HTML, encoding and hyphenation, and reports offsets into the unrepaired text."""

import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_data import write_records

from legalturk.prediction import Predictor
from legalturk.prediction.inputs import RepairedText

PARAGRAPHS = [
    "Bu dava Deniz Yapı Kooperatifi’nin hakkında İzmir’nin süresi içinde karar verildi.",
    "Bu sözleşme uyarınca Çorum bedel gereği Örnek A.Ş. hakkında verildi.",
]
# Each is applied to a text and to its entities, which gives the expected slices.
CORRUPTIONS = {
    "hyphenation": lambda text: text.replace("Koope", "Koope-\n").replace("Çor", "Çor-\r\n"),
    "soft_hyphens": lambda text: text.replace("Koope", "Koope\xad\n").replace("Çor", "Çor\xad"),
    "windows_1254_as_1252": lambda text: text.encode("cp1254").decode("cp1252"),
    "utf_8_as_1252": lambda text: text.encode().decode("cp1252"),
    "utf_8_as_latin_1": lambda text: text.encode().decode("latin-1"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "character_references": lambda text: text.encode("ascii", "xmlcharrefreplace").decode().replace(" ", "&nbsp;"),
}


def wrap_in_html(paragraphs):
    body = "".join(f'<p title="İzmir Çorum">{paragraph}</p>' for paragraph in paragraphs)
    return f"<style>p {{ font: Deniz }}</style><!-- Çorum --><div hidden>{'gizli metin ' * 50}</div>{body}"


@pytest.fixture(scope="module")
def predictor(toy_data):
    return Predictor(toy_data.get_trained_run("ner"), "cpu", fp32=True)


@pytest.mark.parametrize("is_html", [False, True])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_entities_are_those_of_the_clean_text(legalturk, toy_data, predictor, corruption, is_html):
    corrupt_text = CORRUPTIONS[corruption]
    if is_html and "hyphen" in corruption:  # a line break in HTML is an element
        corrupt_text = lambda text: CORRUPTIONS["hyphenation"](text).replace("\n", "<br>")  # noqa: E731
    if is_html:
        source_file = write_records(Path("a.jsonl"), [{"text": wrap_in_html(map(corrupt_text, PARAGRAPHS))}])
        source = json.loads(source_file.read_text())["text"]
    else:
        (source_file := Path("a.txt")).write_bytes(corrupt_text("\n\n".join(PARAGRAPHS)).encode())
        source = legalturk("text", source_file)
    expected = predictor.predict("\n\n".join(PARAGRAPHS))["entities"]
    entities = json.loads(legalturk("predict", toy_data.get_trained_run("ner"), source_file, "--fp32"))["entities"]
    assert len(expected) == 4
    assert [(entity["text"], entity["label"], entity["score"]) for entity in entities] == [
        (corrupt_text(entity["text"]), entity["label"], pytest.approx(entity["score"], abs=1e-3)) for entity in expected
    ]
    for entity in entities:
        assert source[entity["start"] : entity["end"]] == entity["text"]
        assert source.rfind("<", 0, entity["start"]) <= source.rfind(">", 0, entity["start"])


@pytest.mark.parametrize("template", ["Davacı <{} Örnek> geldi.", "Davacı <!-- {} geldi.", "Davacı <script> {} geldi."])
def test_text_that_only_looks_like_markup_keeps_its_offsets(template):
    source = CORRUPTIONS["utf_8_as_1252"](template.format("Ayşe"))
    repaired = RepairedText(source)
    start = repaired.text.index("Ayşe")
    assert source[slice(*repaired.map_to_source(start, start + 4))] == "AyÅŸe"


def test_clauses_are_those_of_the_clean_text(toy_data):
    clauses = [
        "MADDE 1 - Bu sözleşme süresi içinde feshe-\ndilir verildi.",
        "MADDE 2 - Bu dava bedel cezasý karar verildi.",
        "MADDE 3 - Bu dava <b>ihtar</b>name gere&#287;i verildi.",
    ]
    predictor = Predictor(toy_data.get_trained_run("multilabel"), "cpu", fp32=True)
    expected_labels = [["Fesih"], ["Ceza, faiz"], ["İhtar"]]
    for source, count in (("\n".join(clauses[:2]), 2), (wrap_in_html(clauses).replace("-\n", "-<br>"), 3)):
        predictions = predictor.predict(source)["clauses"]
        assert [source[item["start"] : item["end"]].replace("<br>", "\n") for item in predictions] == clauses[:count]
        assert [item["labels"] for item in predictions] == expected_labels[:count]


@given(
    st.lists(st.sampled_from(" ".join(PARAGRAPHS).split()), max_size=60),
    st.sampled_from(sorted(CORRUPTIONS)),
    st.sampled_from(["{}", "<span lang=dava>{}</span>"]),
)
def test_each_word_maps_to_its_source(words, corruption, template):
    words = ["bu", "hakkında", *words]
    source, expected_spans = "", []
    for word in words:
        corrupted = CORRUPTIONS[corruption](word)
        corrupted = corrupted if template == "{}" else corrupted.replace("-\n", "-<br>").replace("-\r\n", "-<br>")
        corrupted = corrupted if template == "{}" else corrupted.replace("\xad\n", "\xad")
        start = len(source) + template.index("{")
        expected_spans.append((start, start + len(corrupted)))
        source += template.format(corrupted) + " "
    repaired, position = RepairedText(source), 0
    for word, expected in zip(words, expected_spans, strict=True):
        start = repaired.text.index(word, position)
        position = start + len(word)
        assert repaired.map_to_source(start, position) == expected


@given(
    st.lists(
        st.sampled_from([*"<>|\n\r\f \0\xad\u200b\u0307\ud83dýﬁi", "<br>", "</td>", "&lt;", "ma-\n", "Ä±", "<!--"])
    )
)
def test_spans_stay_ordered_and_inside_any_source(fragments):
    source = "".join(fragments)
    repaired = RepairedText(source)
    spans = [repaired.map_to_source(index, index + 1) for index, item in enumerate(repaired.text) if not item.isspace()]
    assert spans == sorted(spans) and all(0 <= start <= end <= len(source) for start, end in spans)


@pytest.mark.parametrize(("value", "expected"), [(None, "None"), (float("nan"), "nan"), (b"gizli", "of type bytes")])
def test_non_string_text_raises_with_its_index(predictor, value, expected):
    texts = [*PARAGRAPHS, value]
    for iterable in (texts, iter(texts)):
        with pytest.raises(TypeError, match=rf"texts\[2\] is {expected}, not a string"):
            list(predictor.predict_texts(iterable))
