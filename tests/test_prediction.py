"""`legalturk predict` and `legalturk export`."""

import json
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from files import DOCUMENTS, SCANNED_PAGE, lay_out_lines, make_docx, make_docx_paragraph, make_pdf
from hypothesis import given
from hypothesis import strategies as st
from toy_data import make_entity_record
from transformers import pipeline

from legalturk.prediction import Predictor, onnx_export
from legalturk.text.languages import TURKISH
from legalturk.text.segmentation import find_clause_spans, find_sentence_spans, infer_unit

CONTRACT = [
    "HİZMET SÖZLEŞMESİ\n\nBu taraflar hakkında ihtarname verildi.",
    "Süre\nMADDE 1 – Bu sözleşme süresi içinde feshedilir verildi. Bu dava bedel cezası karar verildi.",
    "Bedel\nMadde 2- Bu bedel uyarınca\nmadde 1 hakkında karar verildi.",
    "GEÇİCİ MADDE 1 - Bu dava ihtarname gereği verildi.",
]


@pytest.fixture
def predict(legalturk):
    return lambda *arguments: [json.loads(line) for line in legalturk("predict", *arguments).split("\n") if line]


@pytest.mark.parametrize(
    ("encoding", "normal_form", "newline"), [("cp1254", "NFC", "\r\n"), ("utf-8-sig", "NFD", "\n")]
)
def test_entity_offsets_index_the_source_of_a_long_document(predict, toy_data, encoding, normal_form, newline):
    rng = random.Random(5)
    records = [make_entity_record(rng, entities=rng.choice([2, 2, 40])) for _ in range(30)]  # some span several windows
    text = unicodedata.normalize(normal_form, newline.join(record["text"] for record in records))
    Path("a.txt").write_bytes(text.encode(encoding))
    (prediction,) = predict(toy_data.get_trained_run("ner"), "a.txt")
    for entity in prediction["entities"]:
        assert text[entity["start"] : entity["end"]] == entity["text"] and 0 < entity["score"] <= 1
    expected = [(record["text"][start:end], label) for record in records for start, end, label in record["label"]]
    actual = [(unicodedata.normalize("NFC", entity["text"]), entity["label"]) for entity in prediction["entities"]]
    assert sum(pair[0] == pair[1] for pair in zip(actual, expected, strict=True)) > 0.97 * len(expected)


def test_entities_of_a_short_sentence_equal_those_of_the_pipeline(toy_data):
    model_directory = toy_data.get_trained_run("ner") / "model"
    text = "Bu dava Deniz Yapı Kooperatifi hakkında Çorum karar verildi."
    tagger = pipeline("token-classification", model=str(model_directory), aggregation_strategy="first", device="cpu")
    expected = [
        (entity["start"], entity["end"], entity["entity_group"], pytest.approx(entity["score"], abs=1e-3))
        for entity in tagger(text)
    ]
    entities = Predictor(model_directory, fp32=True).predict(text)["entities"]
    assert [(entity["start"], entity["end"], entity["label"], entity["score"]) for entity in entities] == expected
    assert len(entities) == 2


def test_each_clause_of_a_contract_gets_the_labels_of_its_sentences(predict, legalturk, toy_data):
    Path("a.txt").write_text("\n\n".join(CONTRACT))
    lines = "\n".join(CONTRACT).replace("\nmadde", " madde").split("\n")
    Path("b.docx").write_bytes(make_docx("".join(map(make_docx_paragraph, lines))))
    predictions = predict(toy_data.get_trained_run("multilabel"), "a.txt", "b.docx")
    for filename, prediction in zip(("a.txt", "b.docx"), predictions, strict=True):
        text, clauses = legalturk("text", filename), prediction["clauses"]
        assert [text[clause["start"] : clause["end"]].split() for clause in clauses] == list(map(str.split, CONTRACT))
        assert [set(clause["labels"]) for clause in clauses][1:] == [{"Fesih", "Ceza, faiz"}, set(), {"İhtar"}]
        assert all(len(clause["scores"]) == len(clause["labels"]) for clause in clauses)
        assert prediction["id"] == filename


@pytest.mark.parametrize(
    "clauses",
    [
        ["MADDE 1 - KONU\nKonut kiralanır.\nİmza yeri Ankara", "MADDE 2 - SÜRE\nBir yıldır."],
        ["Giriş.", "1. Konu\n1.1. Konut kiralanır.", "2. Süre\nBir yıldır.", "3. Bedel\nPeşindir."],
        ["Article 1. The term is a year, as\nSection 5 of the Act allows.", "ARTICLE II\nRent is due."],
        ["Konu\nMADDE 1- Kira ödenir.", "Fesih\nMADDE 2- (Mülga)", "İKİNCİ BÖLÜM\nCeza\nMADDE 3- Şu hâllerde:"],
        ["Madde 1- Giderler kiracınındır.\na) Elektrik\nb) Su", "Madde 2- Süre bir yıldır."],
        ["MADDE 1\nKira ödenir.\nAylık kira: 10.000 TL", "MADDE 2\nSüre bir yıldır."],
        ["1. KONU", "2. SÜRE", "1. KONU\nKira ödenir.", "2. SÜRE\nMadde 1 (Konu) saklıdır.", "4. FESİH\nOlur."],
        [
            "1. KONU\nKira.",
            "2. BORÇLAR\n1. Öder.\n2. Korur.\n3. Bakar.\n4. Verir.",
            "3. SÜRE\nBir yıl.",
            "4. SON\nBiter.",
        ],
        ["Konut kiralanır. Süre bir yıldır.", "Bedel peşindir."],
    ],
)
def test_clauses_are_articles_or_numbered_sections_or_paragraphs(clauses):
    text = "\n\n".join(clauses)
    assert [text[start:end] for start, end in find_clause_spans(text)] == clauses


@given(
    st.lists(st.sampled_from([*"\n\r\f\t\xa0\u2028\u200b .(", "MADDE 1 -", "Karar verildi.", "ve", "1.", "\r\n"])).map(
        "".join
    )
)
def test_splitting_into_units_drops_only_whitespace(text):
    for spans in (find_sentence_spans(text, TURKISH), find_clause_spans(text)):
        assert "".join("".join(text[start:end] for start, end in spans).split()) == "".join(text.split())


def test_unit_is_inferred_from_the_majority_of_examples():
    text_lists = [["Karar verildi."], CONTRACT[1:2], ["\n\n".join(DOCUMENTS[:3])]]
    assert [infer_unit(texts, TURKISH) for texts in text_lists] == ["sentence", "clause", "document"]


def test_unreadable_document_gets_an_error_and_the_others_get_predictions(legalturk, toy_data):
    Path("d").mkdir()
    Path("d/a.pdf").write_bytes(make_pdf(SCANNED_PAGE))
    Path("d/b.pdf").write_bytes(make_pdf(lay_out_lines("Bu dava Ankara'da karar verildi."), SCANNED_PAGE))
    Path("d/c.jsonl").write_text('{"id": "k-1", "text": ""}\n{"text": "Bu dava 0532 000 00 00 İzmir karar verildi."}')
    Path("d/d.doc").touch()
    Path("d/.DS_Store").touch()
    output = legalturk("predict", toy_data.get_trained_run("ner"), "d", fails=True)
    scanned, partial, empty, record, unsupported = (
        json.loads(line) for line in output.splitlines() if line.startswith("{")
    )
    assert scanned.keys() == unsupported.keys() == {"id", "error"} and "(2)" in partial["warnings"][0]
    assert empty == {"id": "k-1", "entities": []} and record["id"] == "d/c.jsonl:2"
    entities = (partial["entities"][0], record["entities"][-1])
    assert [(entity["text"], entity["start"]) for entity in entities] == [("Ankara", 8), ("İzmir", 23)]


@pytest.mark.parametrize("task", ["ner", "multilabel"])
def test_review_page_contains_the_whole_text_escaped(legalturk, toy_data, task):
    Path("<a>.html").write_text("<p>Bu dava Ankara ihtarname verildi. &lt;script&gt;x&lt;/script&gt; sonu")
    for _ in range(2):
        legalturk("predict", toy_data.get_trained_run(task), ".", "--html", "review.html")
    page = Path("review.html").read_text()
    assert "<script" not in page and "&lt;a&gt;.html" in page and page.count("sonu") == 1
    assert (">Ankara</mark>" if task == "ner" else ">İhtar <small>") in page
    assert "<a>.html exists" in legalturk("predict", "run", "review.html", "--html", "<a>.html", fails=True)


def test_empty_text_file_has_no_clauses(predict, toy_data):
    Path("a.txt").touch()
    assert predict(toy_data.get_trained_run("multilabel"), "a.txt") == [{"id": "a.txt", "clauses": []}]


def test_invalid_model_or_device_is_rejected(legalturk, toy_data):
    Path("a.txt").write_text("Karar.")
    assert "Fine-tune it first" in legalturk("predict", toy_data.encoder, "a.txt", fails=True)
    assert "is empty" in legalturk("predict", "", "a.txt", fails=True)
    assert "model=a.txt is a file" in legalturk("predict", "a.txt", "a.txt", fails=True)
    run_directory = toy_data.get_trained_run("ner")
    assert "cannot be used" in legalturk("predict", run_directory, "a.txt", "--device", "gpu", fails=True)


def remove_scores(prediction):
    items = prediction.get("entities") or prediction["clauses"]
    return [{**item, "score": 0, "scores": 0, "labels": {*item.get("labels", [])}} for item in items]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "options"), [("ner", ["--int8"]), ("multilabel", [])])
def test_onnx_export_predicts_like_the_original_without_torch(legalturk, predict, toy_data, task, options):
    run_directory = toy_data.get_trained_run(task)
    scores = json.loads(legalturk("export", run_directory, "--out", "onnx", *options))
    assert scores["onnx_f1"] == pytest.approx(scores["original_f1"], abs=0.01) and scores["examples"] >= 20
    assert b"site-packages" not in Path("onnx/model.onnx").read_bytes()

    Path("a.txt").write_text("\n".join(record["text"] for record in toy_data.records[task][:30]))
    program = "import sys; from legalturk.cli.commands import app; app(standalone_mode=False)"
    program += "; assert 'torch' not in sys.modules"
    output = subprocess.check_output([sys.executable, "-c", program, "predict", "onnx", "a.txt"])
    assert remove_scores(json.loads(output)) == remove_scores(predict(run_directory, "a.txt")[0])

    assert "is an export already" in legalturk("export", "onnx", "--out", "again", fails=True)
    legalturk("predict", "onnx", "a.txt", "--device", "cuda")
    assert "runs on the CPU" in legalturk.messages
    if not options:
        (weights_file,) = Path("onnx").glob("weights-*.data")
        weights_file.write_bytes(b"truncated")
        assert "copy the whole directory" in legalturk("predict", "onnx", "a.txt", fails=True)
        weights_file.rename("onnx/weights-other.data")
        assert "copy the whole directory" in legalturk("predict", "onnx", "a.txt", fails=True)


@pytest.mark.slow
def test_review_page_is_written_if_stdout_is_closed(toy_data):
    Path("a.txt").write_text("Karar.")
    command = [sys.executable, "-c", "from legalturk.cli.commands import app; app()"]
    command += ["predict", toy_data.get_trained_run("ner"), "a.txt", "--html", "review.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 0 and "Karar." in Path("review.html").read_text()


@pytest.mark.slow
def test_export_with_a_lower_score_is_discarded(legalturk, toy_data, monkeypatch):
    def convert_with_negated_head(model, onnx_path, convert_model=onnx_export._convert_model):
        model.classifier.weight.data.neg_()
        convert_model(model, onnx_path)

    monkeypatch.setattr(onnx_export, "_convert_model", convert_with_negated_head)
    assert "is not kept" in legalturk("export", toy_data.get_trained_run("ner"), "--out", "onnx", fails=True)
    assert "is the working directory" in legalturk("export", toy_data.get_trained_run("ner"), "--out", ".", fails=True)
    assert not list(Path().iterdir())
