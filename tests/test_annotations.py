"""Each annotation format through `legalturk annotations`, data in memory, custom schemas and the split."""

import copy
import csv
import doctest
import io
import json
import random
import unicodedata
from collections import Counter
from functools import partial
from importlib import import_module
from itertools import accumulate, pairwise
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.scheme import IOB1, IOB2, IOBES, Tokens

from legalturk.annotations.checks import format_summary
from legalturk.annotations.diagnostics import RecordError
from legalturk.annotations.examples import (
    ENTITY_SCHEMA,
    MULTILABEL_SCHEMA,
    SINGLELABEL_SCHEMA,
    AnnotationSchema,
    ColumnOptions,
    Example,
)
from legalturk.annotations.formats import read_annotation_sources, read_annotations
from legalturk.annotations.split import split_examples
from legalturk.errors import UserError

TOKENS = ["Yargıtay", "9.", "Dairesi", '"', "Örnek", "Şirketi", '"', "#", ",", "NA"]
TAGS = ["B-Mahkeme, İlk", "I-Mahkeme, İlk", "I-Mahkeme, İlk", "O", "B-Other Org-2", "I-Other Org-2", "O", "O", "O", "O"]
TEXT = " ".join(TOKENS)
SPANS = [(0, 19, "Mahkeme, İlk"), (22, 35, "Other Org-2")]
ENTITIES = [{"start": start, "end": end, "label": label, "text": TEXT[start:end]} for start, end, label in SPANS]
CLAUSES = [
    ('Kiracı, "depo"yu;\nboşaltır.', ["Contract", "İfa (ayni, nakdi)"]),
    ("Süre bir yıldır.", []),
    ("NA", ["Contract"]),
]
SPLIT_FRACTIONS = [0.8, 0.1, 0.1]


def run_annotations_command(legalturk, name, content, task, *options, fails=False):
    """Write `content` to the file `name` unless it is None. Return the printed examples, or with `fails` the error."""
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    output = legalturk("annotations", name, "--task", task, *options, fails=fails)
    return output if fails else [json.loads(line) for line in output.split("\n") if line]


@pytest.fixture
def read_file(legalturk):
    return partial(run_annotations_command, legalturk)


def to_csv(rows, **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue()


def to_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def to_xlsx(*sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def to_conll(line_format):
    return "".join(
        line_format.format(token=token, tag=tag, number=number) + "\n"
        for number, (token, tag) in enumerate(TOKEN_ROWS, 1)
    )


def build_label_studio_task(values, text=TEXT, **annotation_fields):
    results = [{"value": value} for value in values]
    return {"data": {"text": text}, "annotations": [{"result": results, **annotation_fields}]}


def build_tagged_dataset(token_lists, tag_lists):
    """Return a dataset in the Hub's layout, in which the tags are `ClassLabel` IDs."""
    features = {
        "tokens": datasets.List(datasets.Value("string")),
        "ner_tags": datasets.List(datasets.ClassLabel(names=sorted(set(TAGS)))),
    }
    return datasets.Dataset.from_dict({"tokens": token_lists, "ner_tags": tag_lists}, datasets.Features(features))


def serialize_examples(annotations):
    return list(map(annotations.schema.serialize_example, annotations.examples))


TOKEN_ROWS = [list(pair) for pair in zip(TOKENS, TAGS, strict=True)]
LABEL_STUDIO_SPANS = [
    {"start": start, "end": end, "text": TEXT[start:end], "labels": [label]} for start, end, label in SPANS
]
# Each file contains TEXT with ENTITIES.
NER_FILES = {
    "a.conll": to_conll("{token} {tag}"),
    "b.conll": to_conll("{token}\t{tag}").replace("\n", "\r\n").encode("utf-16"),
    "c.conll": "# sent_id = 1\n" + to_conll("{token} NN B-NP {tag}") + "\n\n",
    "d.txt": unicodedata.normalize("NFD", "Token\tTag\n" + to_conll("{number}\t{token}\t{tag}")),
    "e.csv": to_csv([["Etiketli veri"], [], ["KELİME", "ETİKET"], *TOKEN_ROWS], delimiter=";").encode("cp1254"),
    "f.csv": to_csv(
        [["Sentence #", "Word", "Tag"], ["1", *TOKEN_ROWS[0]], [], *(["", *row] for row in TOKEN_ROWS[1:])]
    ),
    "g.tsv": to_conll("{token}\t{tag}"),
    "h.xlsx": to_xlsx([["token", "ner_tag"], *TOKEN_ROWS]),
    "i.jsonl": json.dumps({"tokens": TOKENS, "ner_tags": TAGS}),
    "j.jsonl": json.dumps({"text": TEXT, "label": SPANS}),
    "k.jsonl": json.dumps(
        {
            "text": TEXT,
            "entities": [{"start_offset": start, "end_offset": end + 1, "label": label} for start, end, label in SPANS],
        }
    ),
    "l.json": json.dumps([[TEXT, {"entities": SPANS}]], indent=2),
    "m.json": json.dumps(
        [build_label_studio_task(LABEL_STUDIO_SPANS), build_label_studio_task([], was_cancelled=True)], indent=2
    ),
    "n.json": json.dumps([{"text": TEXT, "label": [{**span, "end": span["end"] - 1} for span in LABEL_STUDIO_SPANS]}]),
    "o.csv": to_csv([["text", "entities"], [TEXT, json.dumps(SPANS)]]),
}

INDICATOR_HEADER = ["No", "Sentence", "Contract", "İfa (ayni, nakdi)"]
INDICATOR_ROWS = [INDICATOR_HEADER] + [
    [index, text, *(int(name in labels) for name in INDICATOR_HEADER[2:])]
    for index, (text, labels) in enumerate(CLAUSES)
]
# Each file contains CLAUSES.
MULTILABEL_FILES = {
    "a.csv": to_csv(INDICATOR_ROWS),
    "b.csv": (
        "sep=;\n" + to_csv([["Maddeler", ""], [], *INDICATOR_ROWS[:2], ["", ""], *INDICATOR_ROWS[2:]], delimiter=";")
    ).encode("cp1254"),
    "c.txt": to_csv(
        [[{0: "YANLIŞ", 1: "DOĞRU"}.get(cell, cell) for cell in row[1:]] for row in INDICATOR_ROWS], delimiter="\t"
    ).encode("utf-16"),
    "d.xlsx": to_xlsx([["Notlar"]], [["Maddeler"], [], *INDICATOR_ROWS]),
    "e.jsonl": to_jsonl(dict(zip(INDICATOR_HEADER, row, strict=True)) for row in INDICATOR_ROWS[1:]),
    "f.jsonl": to_jsonl({"TEXT": text, "Labels": labels} for text, labels in CLAUSES),
    "g.csv": to_csv([["METİN", "Etiketler"], *([text, ", ".join(labels)] for text, labels in CLAUSES)]),
    "h.csv": to_csv([["text", "label"], *([text.replace("\n", "\r\n"), "#".join(labels)] for text, labels in CLAUSES)]),
    "i.tsv": to_csv([["text", "labels"], *CLAUSES], delimiter="\t"),
    "j.json": json.dumps([build_label_studio_task([{"choices": labels}], text) for text, labels in CLAUSES]),
    "k.csv": to_csv(INDICATOR_ROWS).replace(",1,1", ",1.0, 1E+00"),
}


@pytest.mark.parametrize("name", NER_FILES)
def test_every_ner_format_gives_the_same_example(read_file, name):
    assert read_file(name, NER_FILES[name], "ner") == [{"text": TEXT, "entities": ENTITIES}]


def test_words_file_is_paired_with_its_tags_file(read_file):
    Path("A.TAGS.TXT").write_text(" ".join(TAGS) + "\r\n\r\n")
    assert read_file("a.words.txt", TEXT, "ner")[0]["entities"] == ENTITIES


def test_brat_file_is_paired_with_its_text_file(read_file):
    Path("a.txt").write_bytes(f"\r\n\r\n{TEXT}".encode())  # the offsets count each line ending as one character
    lines = [f"T{start}\t{label} {start + 2} {end + 2}\t{TEXT[start:end]}" for start, end, label in SPANS]
    (example,) = read_file("a.ann", "\n".join([*lines, "R1\tOf Arg1:T0 Arg2:T22"]), "ner")
    covered_texts = [example["text"][entity["start"] : entity["end"]] for entity in example["entities"]]
    assert covered_texts == ["Yargıtay 9. Dairesi", "Örnek Şirketi"]
    assert read_file("a.txt", None, "ner") == [example]


def test_class_label_ids_in_parquet_are_decoded(read_file):
    build_tagged_dataset([TOKENS], [TAGS]).to_parquet("a.parquet")
    assert read_file("a.parquet", None, "ner")[0]["entities"] == ENTITIES


@given(
    st.lists(st.tuples(st.sampled_from(["", "A", "B"]), st.integers(1, 3)), min_size=1),
    st.sampled_from([IOB1, IOB2, IOBES]),
)
def test_each_tagging_scheme_matches_seqeval(read_file, segments, scheme):
    tags = []
    for label, length in segments:
        prefixes = {IOB2: "B" + "I" * (length - 1), IOBES: "S" if length == 1 else "B" + "I" * (length - 2) + "E"}
        prefixes[IOB1] = "IB"[bool(tags) and tags[-1][2:] == label] + "I" * (length - 1)
        tags += [f"{prefix}-{label}" if label else "O" for prefix in prefixes[scheme]]
    (example,) = read_file("a.conll", "".join(f"w {tag}\n" for tag in tags), "ner")
    spans = [(entity["start"] // 2, (entity["end"] + 1) // 2, entity["label"]) for entity in example["entities"]]
    boundaries = pairwise(accumulate((length for _, length in segments), initial=0))
    assert spans == [
        (start, end, label) for (start, end), (label, _) in zip(boundaries, segments, strict=True) if label
    ]
    if scheme is not IOB1:  # seqeval's IOB1 drops a one-token entity between two others with the same label
        assert spans == [(entity.start, entity.end, entity.tag) for entity in Tokens(tags, scheme).entities]


def test_utf16_offsets_are_converted_and_logged(read_file, legalturk):
    span = {"start": 3, "end": 9, "text": "Ankara", "label": "Yer"}
    (example,) = read_file("a.jsonl", json.dumps({"text": "😀 Ankara", "spans": [span]}), "ner")
    assert example["entities"][0]["start"] == 2
    assert "1  texts whose offsets were converted from UTF-16" in legalturk.messages


@pytest.mark.parametrize("name", MULTILABEL_FILES)
def test_every_multilabel_format_gives_the_same_examples(read_file, name):
    expected = [{"text": text, "labels": labels} for text, labels in CLAUSES]
    assert read_file(name, MULTILABEL_FILES[name], "multilabel") == expected


def test_column_options_and_labels_are_case_insensitive(read_file):
    rows = [["gövde", "tür", "kaynak"], ["a", "İhtar/Fesih", "x"], ["b", "İHTAR ", "y"], ["c", "İhtar", "y"]]
    options = ["--text-field", "GÖVDE", "--label-field", "tür", "--document-field", "kaynak", "--label-separator", "/"]
    examples = read_file("a.csv", to_csv(rows), "multilabel", *options)
    expected = [(["Fesih", "İhtar"], "x"), (["İhtar"], "y"), (["İhtar"], "y")]
    assert [(example["labels"], example["document"]) for example in examples] == expected


def test_numbered_label_columns_are_merged_and_document_ids_forward_filled(read_file, legalturk):
    rows = [["Sözleşme No", "Madde", "Madde Metni", "Etiket 1", "Etiket 2"], ["A", 1, "Öder.", "Ödeme, Ceza", "Faiz"]]
    rows += [["", 2, "Biter.", "['Ödeme' 'Fesih']", ""], ["B", 1, "Gecikir.", "Ceza\nÖdeme", ""]]
    assert [list(example.values()) for example in read_file("a.csv", to_csv(rows), "multilabel")] == [
        ["Öder.", ["Ceza", "Faiz", "Ödeme"], "A"],
        ["Biter.", ["Fesih", "Ödeme"], "A"],
        ["Gecikir.", ["Ceza", "Ödeme"], "B"],
    ]
    assert 'labels: "Etiket 1", "Etiket 2"; document: "Sözleşme No"' in legalturk.messages


def test_comma_within_a_label_is_distinguished_from_a_separator(read_file):
    rows = [["text", "labels"], ["a", "Din, vicdan hürriyeti, Mülkiyet"], ["b", "Mülkiyet, eşitlik"], ["c", "eşitlik"]]
    labels = [example["labels"] for example in read_file("a.csv", to_csv(rows), "multilabel")]
    assert labels == [["Din, vicdan hürriyeti", "Mülkiyet"], ["Mülkiyet", "eşitlik"], ["eşitlik"]]


def test_long_cell_is_read_without_changing_the_csv_field_limit(read_file):
    limit = csv.field_size_limit()
    text = "a" * (limit + 1)
    assert read_file("a.csv", to_csv([["text", "labels"], [text, "A"]]), "multilabel")[0]["text"] == text
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "task", "content", "expected_message"),
    [
        ("a.conll", "ner", "a B-X\n\nb O\nc I-X\n", "line 4: the tag 'I-X' of token 2 continues no entity"),
        ("a.conll", "ner", "a S-X\nb B-X\nc O\n", "line 2: the tag 'B-X' of token 2 is not followed by an E- tag"),
        ("a.conll", "ner", "a O\nb PER\n", "line 2: 'b PER' is not a token followed by a tag"),
        ("a.conll", "ner", "a O\nb\n", "line 2: 'b' is not a token"),
        ("a.conll", "ner", "\n", "contains no examples"),
        ("a.words.txt", "ner", "a b", "requires a.tags.txt in the same directory"),
        ("a.csv", "ner", "word,tag\na,O\nb,\n", "line 3: '' is not a tag"),
        ("a.csv", "ner", "sentence_id,tag\n1,O\n", 'has no "text" column'),
        ("a.jsonl", "ner", '{"tokens": ["a", "b"], "tags": ["O"]}', "line 1: has 2 tokens and 1 tags"),
        ("a.jsonl", "ner", '{"tokens": ["a"], "tags": [3]}', "Integer tags require a ClassLabel feature"),
        ("a.jsonl", "ner", '\n{"text": "ab", "label": [[0, 19, "X"]]}', "line 2: offsets 0-19 are not a valid span"),
        ("a.jsonl", "ner", '{"text": "ab cd", "label": [[0, 2, "X", "ef"]]}', "offsets 0-2 cover 'ab', not 'ef'"),
        (
            "a.jsonl",
            "ner",
            '{"text": "abc de", "label": [[0, 2, "X"]]}\n' * 3,
            "line 1: a span begins or ends within a word",
        ),
        ("a.jsonl", "ner", '{"text": "a", "labels": ["Fesih"]}', "Is the task multilabel?"),
        ("a.json", "ner", '[\n{"text": "a", "label": []},\n{"text": }]', "line 3: is not valid JSON"),
        ("a.jsonl", "multilabel", '{"text": "a", "label": [[0, 1, "X"]]}', "Is the task ner?"),
        ("a.jsonl", "multilabel", '{"text": "a", "labels": [0, 1, 0]}', "multi-hot vector without label names"),
        ("a.jsonl", "multilabel", '{"text": "a", "labels": []}\n{"text": "b"}', 'line 2: has no "labels"'),
        ("a.csv", "multilabel", "text,A,B\na,1,0\nb,0,1\nc,1,2\n", "line 4: \"B\" is '2', and must be 0 or 1"),
        ("a.csv", "multilabel", "text,A\nbir, iki,1\n", "line 2: has 3 cells, but the header has 2"),
        ("a.csv", "multilabel", 'text,A\n"bir,1\niki,0\n', "line 2: has invalid quoting"),
        ("a.csv", "multilabel", "text,A,B\na,1,\nb,,l\n", "line 3: \"B\" is 'l'"),
        ("a.csv", "multilabel", "text,labels,\na,A,B\n", "or a column unnamed?"),
        ("a.csv", "multilabel", "text,labels\na,#YOK\n", "the spreadsheet error #YOK"),
        ("a.csv", "multilabel", "text,category,A\na,B,1\n", "Select one of the two"),
        ("a.csv", "multilabel", "annotator,topic,text\n1,A,a\n", 'has no "labels" column'),
        ("a.csv", "multilabel", "Madde,Hüküm,Etiket\nMadde 1,Kira ödenir.,A\n", 'If "Hüküm" is the text'),
        ("a.csv", "multilabel", "text,A,A\na,1,0\n", 'two columns named "A"'),
        ("a.csv", "multilabel", "gövde,A\na,1\n", 'has no "text" column or field (it has: gövde, A)'),
        ("a.csv", "multilabel", "text,labels\n,Fesih\n", "line 2: has labels, but no text"),
        ("a.xlsx", "multilabel", to_xlsx(INDICATOR_ROWS, INDICATOR_ROWS), "on several sheets"),
        ("a.xlsx", "multilabel", "text,A", "is damaged"),
        ("a.conll", "multilabel", "a O", "unsupported file extension"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_error_names_the_file_and_line(read_file, name, task, content, expected_message):
    output = read_file(name, content, task, fails=True)
    assert output.startswith(f"Error: {name}") and expected_message in output


def test_unknown_task_is_rejected_with_the_choices(read_file):
    message = read_file("a.conll", "a O", "nre", fails=True)
    assert "task=nre" in message and "singlelabel" in message


def test_directory_with_several_splits_is_rejected(read_file):
    Path("set").mkdir()
    for name in ("veri", "test"):
        Path(f"set/{name}.conll").write_text("a O")
    assert "contains several splits" in read_file("set", None, "ner", fails=True)


IN_MEMORY_CONSTRUCTORS = [list, pd.DataFrame, datasets.Dataset.from_list]
# Each has a record that is repaired or skipped.
IN_MEMORY_CASES = {
    "spans": (
        ENTITY_SCHEMA,
        [{"text": TEXT, "entities": [{**ENTITIES[1], "start": start}]} for start in (22, 21, 25)],
    ),
    "token_lists": (ENTITY_SCHEMA, [{"tokens": TOKENS, "ner_tags": tags} for tags in (TAGS, TAGS[1:])]),
    "token_rows": (
        ENTITY_SCHEMA,
        [{"sentence_id": 1, "word": "Kars", "tag": "S-LOC"}, {"sentence_id": 2, "word": "ili", "tag": "O"}],
    ),
    "label_lists": (
        MULTILABEL_SCHEMA,
        [{"text": "a", "labels": labels, "belge": "kira"} for labels in (["A", "B"], ["a"], ["A"], [])],
    ),
    "indicators": (
        MULTILABEL_SCHEMA,
        [{"text": "a", "A": 1, "B": None}, {"text": None, "A": 0, "B": 0}, {"text": "c", "A": 0, "B": 1}],
    ),
    "classes": (SINGLELABEL_SCHEMA, [{"text": "a", "label": "Fesih"}, {"text": "b", "label": "yok"}]),
}


@pytest.mark.parametrize("construct", IN_MEMORY_CONSTRUCTORS)
@pytest.mark.parametrize("case", IN_MEMORY_CASES)
def test_in_memory_data_gives_the_examples_and_repairs_of_the_equivalent_file(case, construct):
    schema, records = IN_MEMORY_CASES[case]
    Path("a.jsonl").write_text(to_jsonl(records))
    expected, actual = read_annotations(Path("a.jsonl"), schema), read_annotations(construct(records), schema)
    assert serialize_examples(actual) == serialize_examples(expected) and actual.notes == expected.notes
    expected_repairs = list(expected.repairs.items())
    for index in range(len(records)):
        expected_repairs = [
            (text.replace(f"line {index + 1}", f"index {index}"), count) for text, count in expected_repairs
        ]
    assert list(actual.repairs.items()) == expected_repairs != []


@pytest.mark.parametrize("construct", IN_MEMORY_CONSTRUCTORS)
def test_in_memory_error_names_the_record_index(construct):
    data = construct([{"id": 7, "text": "a", "labels": ["A"]}, {"id": 8, "text": "b", "labels": ["A", "B"]}])
    with pytest.raises(UserError, match=rf"^<{type(data).__name__}>, index 1 \(id 8\): has 2 labels"):
        read_annotations(data, SINGLELABEL_SCHEMA)


def test_dataset_is_read_with_its_class_labels_and_row_selection():
    dataset = build_tagged_dataset([["a"], TOKENS], [["O"], TAGS]).select([1]).with_format("numpy")
    assert serialize_examples(read_annotations(dataset, ENTITY_SCHEMA)) == [{"text": TEXT, "entities": ENTITIES}]


def test_class_label_id_without_a_name_is_rejected():
    with pytest.raises(UserError, match="index 1: the ClassLabel ID -1 has no name"):
        read_annotations(build_tagged_dataset([["a"], ["b"]], [[0], [-1]]), ENTITY_SCHEMA)


def test_numpy_values_tuples_and_empty_dataframe_rows_are_supported():
    expected = [{"text": TEXT, "entities": ENTITIES}]
    spans = tuple((np.int64(start), np.int64(end), label) for start, end, label in SPANS)
    for data in ([(TEXT, {"entities": spans})], pd.DataFrame([{"tokens": np.array(TOKENS), "tags": np.array(TAGS)}])):
        assert serialize_examples(read_annotations(data, ENTITY_SCHEMA)) == expected
    frame = pd.DataFrame([*TOKEN_ROWS, [None, np.nan], *TOKEN_ROWS], columns=["token", "tag"])
    assert serialize_examples(read_annotations(frame, ENTITY_SCHEMA)) == 2 * expected


def test_in_memory_records_are_not_mutated():
    records = [{"text": TEXT, "spans": [list(span)], "answer": "accept", "_view_id": "ner"} for span in SPANS]
    original_records = copy.deepcopy(records)
    assert serialize_examples(read_annotations(records, ENTITY_SCHEMA)) == [{"text": TEXT, "entities": ENTITIES}]
    assert records == original_records


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        ([], "<list>: contains no examples"),
        (["a.jsonl"], "<list>, index 0: is not an object"),
        (datasets.DatasetDict(), "<DatasetDict>: is not a path.*pass one of them"),
        (pd.DataFrame([["a", 1, 0]], columns=["text", "A", "A"]), 'two columns named "A"'),
    ],
)
def test_invalid_in_memory_data_is_rejected(data, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_annotations(data, MULTILABEL_SCHEMA)


def test_in_memory_sources_are_named_by_their_key():
    sources = [[{"text": "a", "labels": [label], "document": "kira"}] for label in ("Fesih", "Fesih", "FESİH")]
    results = read_annotation_sources("data.path", sources, MULTILABEL_SCHEMA, ColumnOptions(), ())
    expected = [(("Fesih",), f"data.path[{index}]#kira") for index in range(3)]
    assert [(example.labels, example.document) for result in results for example in result.examples] == expected


class ScoreSchema(AnnotationSchema):
    def parse_records(self, records, context):
        for record in records:
            if not str(record.get("score")).isdecimal():
                raise RecordError(record.location, '"score" must be an integer')
            yield Example(record.get_text("text"), line=record.line, extra=int(record.get("score")))

    def serialize_targets(self, example):
        return {"score": example.extra}

    def validate_examples(self, examples):
        if len(self.count_labels(examples)) < 2:
            raise UserError("All scores are equal.")

    def count_labels(self, examples):
        return Counter(f"score {example.extra}" for example in examples)


def test_custom_schema_parses_validates_serializes_and_counts():
    records = [{"text": "a", "score": 3}, {"text": "b", "score": 0}]
    Path("a.csv").write_text("text;score\na;3\nb;0\n")
    for source in ("a.csv", records):
        annotations = read_annotations(source, ScoreSchema())
        assert serialize_examples(annotations) == records and "        1  score 3" in format_summary(annotations)
    with pytest.raises(UserError, match="All scores are equal"):
        read_annotations(records[:1], ScoreSchema())
    Path("a.csv").write_text("text;score\na;3\nb;x\n")
    with pytest.raises(UserError, match=r'a\.csv, line 3: "score" must be an integer'):
        read_annotations("a.csv", ScoreSchema())


@pytest.mark.parametrize("module", ["diagnostics", "examples", "formats", "records", "split"])
def test_docstring_examples_run(module):
    results = doctest.testmod(import_module(f"legalturk.annotations.{module}"), verbose=False)
    assert results.attempted and not results.failed


def test_very_large_document_is_assigned_to_training():
    examples = [Example("x" * (index + 1), labels=("a",), document=str(min(index // 20, 2))) for index in range(540)]
    for seed in range(4):
        assert list(map(len, split_examples(examples, SPLIT_FRACTIONS, seed))) == [500, 20, 20]


@given(st.integers(0, 1000), st.booleans())
def test_split_groups_documents_and_duplicates_and_stratifies_rare_labels(seed, has_documents):
    rng = random.Random(seed)
    texts = ["".join(rng.choices("abcdefg", k=9)) for _ in range(380)] + ["Madde 1", "MADDE 2"] * 10
    texts[240:] = rng.sample(texts[240:], 160)
    rare_labels = {0: "unique", 40: "rare", 120: "rare", 200: "rare"}
    examples = [
        Example(
            f"{text} {rare_labels.get(index, '')}",
            labels=(rare_labels.get(index, "common"),),
            document=str(index // 4) if has_documents else None,
            line=index,
        )
        for index, text in enumerate(texts)
    ]
    splits = split_examples(examples, SPLIT_FRACTIONS, seed)
    assert splits == split_examples(examples, SPLIT_FRACTIONS, seed)
    assert splits != split_examples(examples, SPLIT_FRACTIONS, seed + 1)
    assert list(map(len, splits)) == pytest.approx([320, 40, 40], abs=12)
    assert all(any("rare" in example.labels for example in split) for split in splits) and examples[0] in splits[0]
    split_counts = Counter(
        document for split in splits for document in {example.document for example in split} - {None}
    )
    assert max(split_counts.values(), default=1) == 1
    assert not any(example.text in ("Madde 1 ", "MADDE 2 ") for split in splits[1:] for example in split)
    assert all(example.text.lower().startswith("madde") for example in {*examples}.difference(*splits))


@pytest.mark.parametrize(
    ("path", "example_count", "label_count", "occurrence_count"),
    [
        ("ner/turkish_legal_ner/train.words.txt", 2124, 8, 3849),
        ("ner/turkish_wiki_ner/train.conll.gz", 15795, 19, None),
        ("ner/german_ler/ler_test.conll.gz", 6673, 19, None),
        ("exports/label_studio/annotations.json", 3, 18, 142),
        ("exports/label_studio/annotations.conll", 3, 18, None),
        ("exports/conll_docstart/FIN3.txt", 303, 4, None),
        ("exports/doccano/doccano_relation_extraction.jsonl", 1, 3, 4),
        ("exports/brat", 3, 6, None),
        ("multilabel/aym_rights.jsonl", 2065, 21, None),
        ("multilabel/yargitay_offences.jsonl.gz", 6552, 25, None),
        ("multilabel/cuad_clauses_31.csv.gz", 7191, 31, None),
    ],
)
def test_reference_datasets_have_their_published_counts(
    read_file, reference_data, path, example_count, label_count, occurrence_count
):
    if "multilabel" in path:
        examples = read_file(str(reference_data / path), None, "multilabel")
        labels = [label for example in examples for label in example["labels"]]
    else:
        examples = read_file(str(reference_data / path), None, "ner")
        labels = [entity["label"] for example in examples for entity in example["entities"]]
    assert (len(examples), len(set(labels))) == (example_count, label_count)
    assert occurrence_count in (None, len(labels))


def test_summary_reports_the_published_overlap(legalturk, reference_data):
    files = (reference_data / "ner" / "turkish_legal_ner" / f"{name}.words.txt" for name in ("train", "test"))
    legalturk("annotations", *files, "--task", "ner")
    assert "137 of its 584 texts" in legalturk.messages and "1,270  LEG" in legalturk.messages
