"""Span repairs, skipped records, workbook cells and the export conventions of each annotation tool."""

import io
import json
import zipfile
from datetime import date, datetime, time
from functools import partial
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_annotations import run_annotations_command, to_csv, to_jsonl
from test_fuzzing import fuzz_reader

from legalturk.annotations.examples import ENTITY_SCHEMA, MULTILABEL_SCHEMA
from legalturk.annotations.formats import read_annotations

TEXT = "Davacı Nil Örnek, Kars ilinde Nil Örnek adına dava açtı"
VALID_SPAN = {"start": 18, "end": 22, "label": "LOC", "text": "Kars"}
WEBANNO = """#FORMAT=WebAnno TSV 3.3
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value


#Text=🙂 Kars Barosu Van'da.
1-1\t0-2\t🙂\t_\t_\t_\t
1-2\t3-7\tKars\tNOUN\t*[1]|*[2]\tLEGAL\\_ORG[1]|LOC[2]\t
1-3\t8-14\tBarosu\t_\t*[1]\tLEGAL\\_ORG[1]\t
1-4\t15-21\tVan'da\t_\t_\t_\t
1-4.1\t15-18\tVan\t_\t*\tLOC\t
1-5\t21-22\t.\t_\t_\t_\t

#Sentence.id=s2
#Text=Ali; Can
#Text=geldi
2-1\t23-26\tAli\t_\t*\tPER\t
2-2\t26-27\t\\;\t_\t_\t_\t
2-3\t28-31\tCan\t_\t*\tPER\t
2-4\t32-37\tgeldi\t_\t_\t_\t

#Text=Ege geldi
3-1\t38-41\tEge\t_\t*\t*\t
3-2\t42-47\tgeldi\t_\t_\t_\t
"""


@pytest.fixture
def read_file(legalturk):
    return partial(run_annotations_command, legalturk)


def get_entities(examples):
    return [[(entity["text"], entity["label"]) for entity in example["entities"]] for example in examples]


def get_labels(examples):
    return [example["labels"] for example in examples]


def build_workbook(rows, merged_ranges=(), number_formats=None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    for reference, format_code in (number_formats or {}).items():
        workbook.active[reference].number_format = format_code
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def replace_in_workbook(content, member, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer := io.BytesIO(), "w") as target:
        assert old in source.read(member)
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new) if name == member else source.read(name))
    return buffer.getvalue()


def build_span_records(record_count, spans_by_index):
    return [
        {"id": f"r{index}", "text": TEXT, "spans": [spans_by_index.get(index, VALID_SPAN)]}
        for index in range(record_count)
    ]


def build_task(task_id, *results, data=None):
    return {"id": task_id, "data": {"text": TEXT, **(data or {})}, "annotations": [{"result": list(results)}]}


def build_choice(question, *choices):
    return {"from_name": question, "type": "choices", "value": {"choices": choices}}


@pytest.mark.parametrize(
    ("span", "expected_text", "expected_repair"),
    [
        ({"start": 51, "end": 56}, "açtı", "clipped"),
        ({"start": 51, "end": 99, "val": "açtı"}, "açtı", "clipped"),
        ({"start": 40, "end": 44, "text": "Kars"}, "Kars", "moved"),
        ({"start": 900, "end": 904, "value": "Kars"}, "Kars", "moved"),
        ({"start": 32, "end": 41, "text": "Nil Örnek"}, "Nil Örnek", "moved"),
        ({"start": 7, "end": 14}, "Nil Örn", "within a word"),
        ({"start": "18", "end": 23.0}, "Kars", "trimmed"),
    ],
)
def test_repair_is_listed_with_record_id(read_file, legalturk, span, expected_text, expected_repair):
    examples = read_file("a.json", json.dumps(build_span_records(3, {1: {**span, "label": "X"}})), "ner")
    assert get_entities(examples)[1] == [(expected_text, "X")]
    summary, details = legalturk.messages.partition("Repairs\n")[2].splitlines()
    assert expected_repair in summary and details.strip().startswith("record 2 (id r1)")


def test_normalized_value_does_not_move_span(read_file):
    spans = [
        {"start": 7, "end": 16, "label": "PER", "value": "Örnek"},
        {"start": 18, "end": 22, "label": "LOC", "val": "36"},
    ]
    examples = read_file("a.jsonl", to_jsonl([{"text": TEXT, "spans": spans}]), "ner")
    assert get_entities(examples) == [[("Nil Örnek", "PER"), ("Kars", "LOC")]]


@pytest.mark.parametrize(
    ("span", "expected_reason"),
    [
        ({"start": 200, "end": 209, "label": "X", "text": "Nil Örnek"}, "occurs more than once"),
        ({"start": 0, "end": 3, "label": "X", "text": "Van"}, "does not occur"),
        ({"start": 40, "end": 43, "label": "X", "text": "Kar"}, "does not occur"),
        ([7, 200, "X"], "are not a valid span"),
        ([-4, 55, "X"], "are not a valid span"),
        ([9, 7, "X"], "are not a valid span"),
        ([6, 7, "X"], "only whitespace"),
        ([0, 6, " "], "has no label"),
        ([0, None, "X"], "is not a span"),
        ({"start": 0, "end": 6, "labels": []}, "is not a span"),
    ],
)
def test_invalid_span_skips_only_its_record(read_file, legalturk, span, expected_reason):
    assert get_entities(read_file("a.json", json.dumps(build_span_records(2, {1: span})), "ner")) == [[("Kars", "LOC")]]
    summary, details = legalturk.messages.partition("Repairs\n")[2].splitlines()
    assert "1  records skipped" in summary and "record 2 (id r1): " in details and expected_reason in details


@given(st.sets(st.integers(0, 39), max_size=8))
def test_file_is_rejected_only_above_skip_limit(read_file, legalturk, invalid_indices):
    content = json.dumps(build_span_records(40, {index: [90, 99, "X"] for index in invalid_indices}))
    if len(invalid_indices) > 4:
        message = read_file("a.json", content, "ner", fails=True)
        assert f"a.json, record {min(invalid_indices) + 1} (id r{min(invalid_indices)}): " in message
        assert f"{len(invalid_indices)} of the 40" in message and "10%" in message
    else:
        assert len(read_file("a.json", content, "ner")) == 40 - len(invalid_indices)
        assert {index for index in range(40) if f"(id r{index})" in legalturk.messages} == invalid_indices


def test_finetuning_logs_skipped_records(finetune, toy_data):
    records = [*toy_data.records["ner"], {"id": "k-77", "text": "Bu Ankara", "label": [[30, 36, "Yer"]]}]
    Path("a.jsonl").write_text(to_jsonl(records))
    finetune(*toy_data.get_overrides("ner", 1), "data.path=a.jsonl")
    assert "a.jsonl: 1 records skipped" in finetune.messages
    assert f"line {len(records)} (id k-77): offsets 30-36 are not a valid span" in finetune.messages


def test_brat_skips_invalid_annotation_and_names_its_file(read_file, legalturk):
    Path("set").mkdir()
    for name, annotations in {"a": "T1\tLOC 18 22\tKars\nT2\tLOC 0 3\tVan\nT3\tLOC\n", "b": ""}.items():
        Path(f"set/{name}.txt").write_text(TEXT)
        Path(f"set/{name}.ann").write_text(annotations)
    assert get_entities(read_file("set", None, "ner")) == [[("Kars", "LOC")], []]
    for location in ("a.ann line 2 (id T2)", "a.ann line 3 (id T3)", "b.ann whole document"):
        assert location in legalturk.messages


@given(
    st.lists(st.tuples(st.sampled_from(["🙂", "🙂🙂", "Ali", "Can", "Iğdır", "A"]), st.booleans()), min_size=1),
    st.booleans(),
)
def test_doccano_utf16_offsets_select_annotated_words(read_file, words, has_crlf):
    separator, spans, prefix = "\r\n" if has_crlf else " ", [], ""
    for word, is_entity in words:
        start, end = (len(text.encode("utf-16-le")) // 2 for text in (prefix, prefix + word))
        spans += [[start, end, "X"]] * is_entity
        prefix += word + separator
    examples = read_file("a.jsonl", to_jsonl([{"id": 1, "text": prefix, "label": spans, "Comments": []}]), "ner")
    assert get_entities(examples) == [[(word, "X") for word, is_entity in words if is_entity]]


@pytest.mark.parametrize(("evidence_start", "expected_text"), [(3, "Ali"), (2, "Can")])
def test_other_records_resolve_ambiguous_offsets(read_file, legalturk, evidence_start, expected_text):
    records = [
        {"text": "🙂 Van ili", "label": [[evidence_start, evidence_start + 3, "LOC"]]},
        {"text": "🙂🙂🙂🙂 Ali Can geldi", "label": [[9, 12, "PER"]]},
    ]
    assert get_entities(read_file("a.jsonl", to_jsonl(records), "ner")) == [[("Van", "LOC")], [(expected_text, "PER")]]
    assert "UTF-16" in legalturk.messages and "line 2" in legalturk.messages


def test_unquoted_offsets_that_ignore_carriage_returns_are_converted(read_file):
    record = {"text": "Karar\r\nDavacı\r\nNil Örnek", "label": [[13, 22, "PER"]]}
    assert get_entities(read_file("a.jsonl", to_jsonl([record]), "ner")) == [[("Nil Örnek", "PER")]]


@pytest.mark.parametrize("has_unlabeled", [True, False])
def test_doccano_unlabeled_examples_cause_warning(read_file, legalturk, has_unlabeled):
    records = [{"id": index, "text": TEXT, "label": [[18, 22, "LOC"]], "Comments": []} for index in range(3)]
    records[2]["label"] *= not has_unlabeled
    assert len(read_file("a.jsonl", to_jsonl(records), "ner")) == 3
    assert ("line 3 (id 2). doccano also exports unfinished" in legalturk.messages) == has_unlabeled


def test_span_field_aliases_are_read(read_file):
    records = [{"text": TEXT, name: [[18, 22, "LOC"]]} for name in ("entities", "label", "Entities")]
    assert get_entities(read_file("a.jsonl", to_jsonl(records), "ner")) == [[("Kars", "LOC")]] * 3
    message = read_file("a.jsonl", to_jsonl([*records, {"text": TEXT, "ents": [[0, 6, "X"]]}]), "ner", fails=True)
    assert 'line 4: has spans in "ents"' in message


def test_second_span_layer_is_reported_as_unread(read_file, legalturk):
    record = {"text": TEXT, "entities": [[18, 22, "LOC"]], "spans": [[0, 6, "ROLE"]]}
    assert get_entities(read_file("a.jsonl", to_jsonl([record]), "ner")) == [[("Kars", "LOC")]]
    assert 'not read: "spans"' in legalturk.messages


def test_prodigy_rejected_label_is_negative(read_file, legalturk):
    answers = ["a Fesih accept", "b Fesih reject", "c Fesih ignore", "a Ceza accept", "b Ceza accept", "b Ceza reject"]
    records = [dict(zip(("text", "label", "answer"), answer.split(), strict=True)) for answer in answers]
    records.append({"text": "d", "label": "Ceza", "answer": "accept", "flagged": True})
    examples = read_file("a.jsonl", to_jsonl(records), "multilabel")
    assert [tuple(example.values()) for example in examples] == [("a", ["Ceza", "Fesih"]), ("b", []), ("d", ["Ceza"])]
    assert all(f"line {number}" in legalturk.messages for number in (3, 4, 6, 7))
    assert get_labels(read_file("a.jsonl", to_jsonl(records[:2]), "singlelabel")) == [["Fesih"], ["not Fesih"]]


def test_prodigy_rejected_choices_are_skipped(read_file):
    records = [{"text": text, "label": "Tür?", "accept": ["Ceza"], "answer": text} for text in ("accept", "reject")]
    assert read_file("a.jsonl", to_jsonl(records), "multilabel") == [{"text": "accept", "labels": ["Ceza"]}]


def test_prodigy_binary_spans_are_merged(read_file, legalturk):
    answers = [([7, 16, "PER"], "accept"), ([0, 6, "PER"], "reject"), ([18, 22, "LOC"], "accept")]
    records = [{"text": TEXT, "spans": [span], "answer": answer, "_view_id": "ner"} for span, answer in answers]
    assert get_entities(read_file("a.jsonl", to_jsonl(records), "ner")) == [[("Nil Örnek", "PER"), ("Kars", "LOC")]]
    assert "are partial" in legalturk.messages


def test_label_studio_questions_are_not_mixed(read_file, legalturk):
    task = build_task(1, build_choice("belge", "Fesih"), build_choice("emin", "Evet"), data={"is_public": True})
    assert "(belge, emin)" in read_file("a.json", json.dumps([task]), "multilabel", fails=True)
    assert read_file("a.json", None, "multilabel", "--label-field", "belge") == [{"text": TEXT, "labels": ["Fesih"]}]
    assert "questions not read: emin" in legalturk.messages
    assert get_labels(read_file("a.json", None, "multilabel", "--label-field", "belge+emin")) == [["Evet", "Fesih"]]
    task = build_task(1, build_choice("emin", "Evet"), build_choice("etiket", "Fesih"))
    assert get_labels(read_file("a.json", json.dumps([task]), "multilabel")) == [["Fesih"]]


def test_label_studio_error_names_task(read_file):
    tasks = [build_task(41, build_choice("label", "A")), build_task(42, build_choice("label", "A", "B"))]
    assert "a.json, record 2 (id 42): has 2 labels" in read_file("a.json", json.dumps(tasks), "singlelabel", fails=True)


@pytest.mark.parametrize("name", ["a.json", "a.csv"])
def test_label_studio_flat_export_yields_each_task_once(read_file, legalturk, name):
    header = ["id", "text", "label", "annotator", "annotation_id", "updated_at", "lead_time"]
    rows = [
        [1, "a", "Ceza", 1, 12, "2026-01-02", 3],
        [1.0 if name == "a.json" else 1, "a", "Fesih", 2, 11, "2026-01-01", 3],
    ]
    rows += [[2, "b", None, 1, 21, "2026-01-01", 3], [3, "c", *[None] * 5]]
    records = [{key: value for key, value in zip(header, row, strict=True) if value} for row in rows]
    examples = read_file(name, json.dumps(records) if name == "a.json" else to_csv([header, *rows]), "multilabel")
    assert examples == [{"text": "a", "labels": ["Ceza"]}, {"text": "b", "labels": []}]
    assert "(id 1)" in legalturk.messages and "(id 3)" in legalturk.messages


def test_label_studio_flat_export_with_two_questions_is_rejected(read_file):
    record = {"id": 1, "text": "a", "tur": "Ceza", "emin": "Evet", "annotator": 1, "annotation_id": 1, "lead_time": 3}
    message = read_file("a.json", json.dumps([record]), "multilabel", fails=True)
    assert '"tur"' in message and '"emin"' in message


@pytest.mark.parametrize("placeholder", ["-", "—", "yok", "YOK", "N/A", "nan", "None", "null"])
def test_placeholder_is_read_as_missing_value(read_file, legalturk, placeholder):
    rows = [["text", "labels"], ["a", "Ödeme"], *([text, placeholder] for text in "bcd")]
    assert get_labels(read_file("a.csv", to_csv(rows), "multilabel", "--label-separator", "/")) == [
        ["Ödeme"],
        [],
        [],
        [],
    ]
    assert f"line 3, line 4, line 5: {placeholder!r}" in legalturk.messages
    assert get_labels(read_file("a.csv", None, "singlelabel"))[1] == [placeholder]
    rows = [["text", "Ödeme", "Ceza"], ["a", 1, 0], *([text, placeholder, 1] for text in "bcd")]
    assert get_labels(read_file("a.csv", to_csv(rows), "multilabel")) == [["Ödeme"], *[["Ceza"]] * 3]


def test_fasttext_labels_precede_or_follow_text(read_file, legalturk):
    content = "Süre dolar.\n__label__Fesih __label__Ceza Bedeli, öder.\nKira ödenir. __label__Cezai Şart\n"
    assert [tuple(example.values()) for example in read_file("a.txt", content, "multilabel")] == [
        ("Süre dolar.", []),
        ("Bedeli, öder.", ["Ceza", "Fesih"]),
        ("Kira ödenir.", ["Cezai Şart"]),
    ]
    assert "line 1" in legalturk.messages
    assert "a label with a space" in read_file("a.txt", "__label__A B __label__C d", "multilabel", fails=True)


def test_conll_feature_columns_may_vary(read_file):
    content = "# sent_id = 0\nDava a a O\nKars'ta a e-posta+N b B-LOC\nNil a a B-Diğer Kişi\naçıldı a b c O\n. a a O\n"
    (example,) = read_file("a.conll", content, "ner")
    assert example["text"] == "Dava Kars'ta Nil açıldı ."
    assert get_entities([example]) == [[("Kars'ta", "LOC"), ("Nil", "Diğer Kişi")]]


def test_conll_second_tag_column_causes_warning(read_file, legalturk):
    read_file("a.conll", "Kars\tB-LOC\tO\nili\tO\tO\n", "ner")
    assert "column 2 also contains tags" in legalturk.messages


def test_webanno_sentences_are_examples(read_file, legalturk):
    examples = read_file("a.tsv", WEBANNO, "ner")
    assert [example["text"] for example in examples] == ["🙂 Kars Barosu Van'da.", "Ali; Can\ngeldi"]
    assert get_entities(examples) == [
        [("Kars", "LOC"), ("Kars Barosu", "LEGAL_ORG"), ("Van", "LOC")],
        [("Ali", "PER"), ("Can", "PER")],
    ]
    assert "(sentence 3): the span at offsets 0-3 has no label" in legalturk.messages
    assert get_entities(read_file("a.tsv", None, "ner", "--label-field", "POS")) == [[("Kars", "NOUN")], [], []]


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        (
            [["metin", "etiket"], ["a", "A"], ["b", "#N/A"]],
            'row 3: "etiket" in cell B3 contains the spreadsheet error #N/A',
        ),
        ([["metin", "etiket"], ["#REF!", "A"]], "cell A2 contains the spreadsheet error #REF!"),
        ([["metin", "A", "B"], ["a", 1, "#DIV/0!"], ["b", 0, "#DIV/0!"], ["c", 0, 1]], "cell C2"),
        ([["metin", "etiket"], ["a", "A"], ["b", "=B2"]], "cell B3 contains a formula without a result"),
    ],
)
def test_workbook_error_names_cell(read_file, rows, expected_message):
    assert expected_message in read_file("a.xlsx", build_workbook(rows), "multilabel", fails=True)


def test_workbook_tolerates_unused_errors_and_empty_formula_results(read_file, legalturk):
    content = build_workbook([["metin", "etiket", "not"], ["a", "A", "#N/A"], ["b", '=""'], [None, "#N/A"]])
    content = replace_in_workbook(content, "xl/worksheets/sheet1.xml", b'<c r="B3">', b'<c r="B3" t="str">')
    assert get_labels(read_file("a.xlsx", content, "multilabel")) == [["A"], []]
    assert "row 4" in legalturk.messages


def test_workbook_with_unreadable_styles_causes_warning(read_file, legalturk):
    content = build_workbook([["metin", "etiket"], ["a", "A"]])
    content = replace_in_workbook(content, "xl/styles.xml", b'patternType="gray125"', b'patternType="unknown"')
    assert get_labels(read_file("a.xlsx", content, "multilabel")) == [["A"]]
    assert "cell formats are unreadable" in legalturk.messages


def test_merged_cells_apply_to_all_their_rows(read_file):
    rows = [["metin", "etiket"], ["a", "Fesih"], ["b"], ["c"], ["d", "Ceza"], [None, "Faiz"], ["e"]]
    examples = read_file("a.xlsx", build_workbook(rows, ["B2:B4", "A5:A6"]), "multilabel")
    assert get_labels(examples) == [["Fesih"], ["Fesih"], ["Fesih"], ["Ceza", "Faiz"], []]
    rows = [["metin", "Konular"], [None, "Fesih", "Ceza"], ["a", 1, 0], ["b", None, 1], ["c", "x"]]
    examples = read_file("a.xlsx", build_workbook(rows, ["A1:A2", "B1:C1", "B3:B4", "B5:C5"]), "multilabel")
    assert get_labels(examples) == [["Fesih"], ["Ceza", "Fesih"], ["Ceza", "Fesih"]]
    rows = [["token", "tag"], ["Nil", "B-PER"], ["Örnek"], ["geldi", "O"]]
    assert get_entities(read_file("a.xlsx", build_workbook(rows, ["B2:B3"]), "ner")) == [[("Nil Örnek", "PER")]]


def test_typed_cells_are_read_as_displayed(read_file):
    cases = [
        (date(2024, 3, 12), "dd.mm.yyyy", "12.03.2024"),
        (date(2024, 3, 2), "mm-dd-yy", "02.03.2024"),
        (date(2024, 3, 2), r"[$-41F]d\ mmmm\ yyyy\ dddd;@", "2 Mart 2024 Cumartesi"),
        (datetime(2024, 3, 2, 9, 5), "d/m/yy hh:mm", "2/3/24 09:05"),
        (time(14, 30), "h:mm", "14:30"),
        (0.18, "0%", "18%"),
        (0.125, "%0.0", "%12,5"),
        (1500.5, '#,##0.00\\ "TL"', "1.500,50 TL"),
        (-2.5, "[$₺-41F]0;[Red](0)", "(3)"),
        (6100, "00000", "06100"),
        (6100, "General", "6100"),
        (0.5, "# ?/?", "0.5"),
    ]
    rows = [["token", "tag"], *([value, "B-X"] for value, _, _ in cases)]
    number_formats = {f"A{number}": format_code for number, (_, format_code, _) in enumerate(cases, 2)}
    examples = read_file("a.xlsx", build_workbook(rows, number_formats=number_formats), "ner")
    assert get_entities(examples) == [[(expected_text, "X") for _, _, expected_text in cases]]


FUZZ_SAMPLES = {
    "webanno.tsv": (ENTITY_SCHEMA, WEBANNO),
    "fasttext.txt": (MULTILABEL_SCHEMA, "__label__A __label__B bir iki\nüç __label__A\n"),
    "prodigy.jsonl": (MULTILABEL_SCHEMA, to_jsonl([{"id": 1, "text": "a", "label": "A", "answer": "accept"}] * 2)),
    "questions.json": (
        MULTILABEL_SCHEMA,
        json.dumps([build_task(1, build_choice("label", "A"), build_choice("b", "B"))]),
    ),
    "spans.jsonl": (ENTITY_SCHEMA, to_jsonl([*build_span_records(2, {}), {"text": "🙂 Van", "label": [[3, 6, "X"]]}])),
}


@pytest.mark.parametrize("name", FUZZ_SAMPLES)
def test_corrupted_file_is_read_or_rejected(name):
    schema, content = FUZZ_SAMPLES[name]
    fuzz_reader(name, content, lambda file: read_annotations(file, schema).examples)
