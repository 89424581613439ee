"""Irregular input is read correctly, or the omitted content is reported."""

import json
from pathlib import Path

import pytest

from bias.vectors.word2vec_format import decode_keys
from legalturk.corpus.markup import remove_markup
from legalturk.documents.formats import ReaderOptions, read_documents
from legalturk.prediction import Predictor

FIRST, SECOND, THIRD = "Kiracı öder.", "Sanık geldi.", "Dava bitti."


def read_json_documents(value):
    Path("a.json").write_text(json.dumps(value))
    return list(read_documents(Path("a.json"), ReaderOptions()))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"k1": FIRST, "k2": SECOND, "ekler": [{"text": THIRD}]}, [("k1", FIRST), ("k2", SECOND), (None, THIRD)]),
        ({"2019/1": [{"text": FIRST}], "2019/2": {"text": SECOND}}, [("2019/1", FIRST), ("2019/2", SECOND)]),
        ({"ceza": [{"text": FIRST}], "hukuk": [{"id": 7, "text": SECOND}]}, [("ceza", FIRST), ("7", SECOND)]),
        ({"id": "req-1", "total": 1, "errors": [], "data": [{"text": FIRST}]}, [(None, FIRST)]),
        ({"data": [FIRST, {"text": SECOND}]}, [(None, FIRST), (None, SECOND)]),
    ],
)
def test_json_object_yields_every_document(value, expected):
    documents = read_json_documents(value)
    assert [(document.id, document.text) for document in documents] == expected
    assert not any(document.errors for document in documents)


def test_json_members_that_are_not_read_are_reported():
    status, record, page = read_json_documents({"status": "OK", "data": [{"text": FIRST}], "page": {"next": 2}})
    assert (status.text, record.text, page.id) == ("", FIRST, "page")
    assert '"status" is a single word' in status.errors[0] and 'has no "text" field' in page.errors[0]
    (record,) = read_json_documents({"id": 1, "metin": FIRST, "taraflar": [{"ad": "Oya"}]})
    assert "it has: id, metin, taraflar" in record.errors[0]


@pytest.mark.parametrize(
    ("name", "task", "header", "row"),
    [
        ("a.csv", "multilabel", "text,label\n", "Kira öder.,Ödeme\n"),
        ("a.jsonl", "multilabel", "\n", '{"text": "Kira öder.", "labels": ["Ödeme"]}\n'),
        ("a.conll", "ner", "Ali\tB-PER\n", "Ödemiş\tB-LOC\n"),
    ],
)
def test_annotations_with_mixed_encodings_are_rejected(legalturk, name, task, header, row):
    Path(name).write_bytes((header + row).encode() + row.encode("cp1254"))
    message = legalturk("annotations", name, "--task", task, fails=True)
    assert f"{name}: mixes encodings: line 2 has UTF-8 characters, but line 3 is not valid UTF-8" in message


def test_windows_1254_line_that_is_also_valid_utf_8_is_decoded_like_its_file(legalturk):
    Path("a.conll").write_bytes("BOTAŞ’a\tB-ORG\nödedi\tO\n".encode("cp1254"))
    assert json.loads(legalturk("annotations", "a.conll", "--task", "ner"))["text"] == "BOTAŞ’a ödedi"


def test_text_warns_of_truncated_utf_8(legalturk):
    Path("a.txt").write_bytes("Kiracı öder.\nDava açıldı".encode()[:-1])
    legalturk("text", "a.txt")
    assert "Warning: a.txt: has mojibake" in legalturk.messages


@pytest.mark.slow
def test_prediction_reports_omitted_markup(toy_data):
    predictor = Predictor(toy_data.get_trained_run("ner"), "cpu", fp32=True)
    struck_html, message = "<p><s>Davacı Ayşe Yılmaz dava açtı.</s></p>", "has struck-out text, which is left out"
    assert predictor.predict(struck_html) == {"error": message}
    assert predictor.predict(f"{struck_html}<p>{THIRD}</p>")["warnings"] == [message]


def test_unclosed_tag_with_attributes_needs_an_html_name():
    text = "<kiracı adı=Ali> <span class=a>öder<br><v:shape id=b><süre gün=30> içinde"
    assert remove_markup(text).text == "<kiracı adı=Ali> öder\n<süre gün=30> içinde"


@pytest.mark.parametrize(("tags", "reason"), [(["B-PER"], "has 2 tokens and 1 tags"), (["PER", "O"], "is not a tag")])
def test_record_with_invalid_tags_is_skipped_up_to_the_limit(legalturk, tags, reason):
    valid = json.dumps({"tokens": ["Ali", "geldi"], "tags": ["B-PER", "O"]}) + "\n"
    invalid = json.dumps({"id": 9, "tokens": ["Can", "geldi"], "tags": tags}) + "\n"
    Path("a.jsonl").write_text(valid * 27 + invalid * 3)
    output = legalturk("annotations", "a.jsonl", "--task", "ner")
    assert [json.loads(line)["text"] for line in output.splitlines()] == ["Ali geldi"] * 27
    assert "line 28 (id 9)" in legalturk.messages and reason in legalturk.messages
    Path("a.jsonl").write_text(valid * 26 + invalid * 3)
    assert "3 of the 29" in legalturk("annotations", "a.jsonl", "--task", "ner", fails=True)


def test_short_truncated_key_keeps_its_complete_letters():
    keys = ["ığdı".encode()[:-1], "üç".encode("cp1254"), "dağ".encode("cp1254")]
    assert decode_keys(keys) == ["ığd\\xc4", "üç", "dağ"]
