"""Mutation fuzzing. A reader must parse or reject each mutated file within limits on CPU time and memory.

Any other exception is a bug, and fails the test. Set `LEGALTURK_FUZZ_ROUNDS=5000` for a longer search.
"""

import gzip
import io
import json
import os
import random
import re
import signal
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from files import DOCUMENTS, lay_out_lines, make_docx, make_docx_paragraph, make_docx_run, make_pdf, make_zip
from markup import SERIALIZERS, DocumentModel, ModelBlock, TextRun
from test_annotations import MULTILABEL_FILES, NER_FILES, TAGS, TEXT
from test_bias_vectors import BINARY
from test_bias_vectors import TEXT as VECTORS

import bias
from legalturk.annotations.formats import read_annotations
from legalturk.corpus.cleaning import clean_document
from legalturk.corpus.config import CleaningConfig
from legalturk.documents.document import Document
from legalturk.documents.formats import ISOLATED_READERS, STREAMING_READERS, get_format
from legalturk.errors import UserError
from legalturk.tasks import get_task
from legalturk.text.languages import LANGUAGES
from legalturk.text.segmentation import find_clause_spans, find_sentence_spans

ROUND_COUNT = int(os.environ.get("LEGALTURK_FUZZ_ROUNDS", 40))
MAX_CPU_SECONDS, MAX_MEMORY_BYTES = 5, 200 * 2**20
INSERTED_BYTES = [b"\0", b"\n", b"\r", b"\t", b" ", b'"', b",", b";", b"[", b"{", b"<", b"-1", b"1e999", b"9" * 12]
INSERTED_BYTES += [b"null", b"\xff"]
INSERTED_BYTES += [b"[]", b"{}", b"true", b"NaN", b"B-", b"I-", b"\\ud800", "İ²\u00ad\u2028".encode()]
JSON_VALUES = [
    b"null",
    b"[]",
    b"{}",
    b"[[]]",
    b"true",
    b'""',
    b"-1",
    b"1.5",
    b"9" * 12,
    b'"9999999999"',
    b"[null]",
    b"NaN",
]
NUMBERS = [b"0", b"-1", b"1.5", b"9" * 9, b"9" * 38, b"9" * 400]
XML_VALUES = [b'"%s"' % value for value in [*NUMBERS, b"", b"x", b"NaN", b"D800", b"true"]]
NUMBERED_PARAGRAPH = '<w:p><w:pPr><w:numPr><w:ilvl w:val="1"/><w:numId w:val="1"/></w:numPr></w:pPr>{}</w:p>'
LEVEL = '<w:lvl w:ilvl="{}"><w:start w:val="1"/><w:numFmt w:val="{}"/><w:lvlText w:val="%1.%2"/></w:lvl>'
NUMBERING = (
    f'<w:abstractNum w:abstractNumId="0">{LEVEL.format(0, "upperRoman")}{LEVEL.format(1, "lowerLetter")}'
    '</w:abstractNum><w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
)
TABLE = f"<w:tbl><w:tr><w:tc>{make_docx_paragraph('Bedel')}</w:tc></w:tr></w:tbl>"
RUNS = [TextRun("Kiracı "), TextRun("öder", "field"), TextRun(" eski", "struck")]
MODEL = DocumentModel([ModelBlock("item", [RUNS]), ModelBlock("row", [RUNS, RUNS])], header=RUNS, footer=RUNS)
DOCX_OBJECTS = (
    '<w:p><w:r><w:sym w:char="00A7"/><w:drawing><extent cx="12700" cy="12700"/><blip/></w:drawing>'
    '<w:ddList><w:result w:val="0"/><w:listEntry w:val="Van"/></w:ddList></w:r></w:p>'
)
HTML = (
    '<meta charset=utf-8><style>.c3{text-decoration:line-through}</style><ol start="3" type="i"><li value="4">Bir'
    '<table><tr><td><p>iki<br>dava</table></ol><pre>a\n b</pre>bedel<sup>1</sup><img width="90" height="9">'
    '<select><option>Van</select><i class="c3">yok</i><p hidden>&lt;p&gt;Karar&lt;/p&gt;</p>'
)
# Mutations of a compressed stream would not reach the operators. PDFium rebuilds the missing cross-reference table.
UNCOMPRESSED_PDF = b"""%PDF-1.7
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R 3 0 R]/Count 2>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Rotate 0/Contents 4 0 R
/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Courier>>>>>>
/Annots[<</Subtype/FreeText/Rect[300 697 400 709]/Contents(Okudum)>>
<</Subtype/StrikeOut/Rect[70 683 90 695]>>]>> endobj
4 0 obj <<>> stream
1 0 0 1 0 0 cm BT /F 10 Tf 100 Tz 1 0 0 1 70 700 Tm (Bedel mahke-) Tj 0 -14 Td (mece belirlenir ve) Tj
0 -14 Td (tahsil edilir) Tj /F 6 Tf 4 Ts (1) Tj 0 Ts 0 -600 Td (1 Not.) Tj ET 70 703 30 1 re f
q 400 0 0 100 70 650 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 00> EI Q
endstream endobj
trailer <</Root 1 0 R>>"""
RECORDS = [{"id": 1, "text": "Kiracı öder."}, {"id": 2, "text": "Süre bir yıldır."}]


def make_table_file(writer_class):
    table, buffer = pa.Table.from_pylist(RECORDS), io.BytesIO()
    with writer_class(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


# For each file name: a factory for a valid file, and the values that keep its syntax valid.
DOCUMENT_SAMPLES = {
    "a.docx": (
        lambda: make_docx(
            NUMBERED_PARAGRAPH.format(make_docx_run("Kiracı öder.")) * 2 + TABLE + DOCX_OBJECTS, numbering=NUMBERING
        ),
        XML_VALUES,
    ),
    "a.udf": (lambda: SERIALIZERS[".udf"](MODEL), XML_VALUES),
    "a.odt": (lambda: SERIALIZERS[".odt"](MODEL), XML_VALUES),
    "a.rtf": (lambda: SERIALIZERS[".rtf"](MODEL), [*NUMBERS, b"78"]),
    "a.html": (lambda: HTML, XML_VALUES),
    "a.pdf": (
        lambda: make_pdf(lay_out_lines("MADDE 1- Kiracı bedeli", "öder."), lay_out_lines("Süre bir yıldır.")),
        NUMBERS,
    ),
    "uncompressed.pdf": (lambda: UNCOMPRESSED_PDF, NUMBERS),
    "a.json": (lambda: json.dumps({"total": 2, "data": RECORDS}), JSON_VALUES),
    "a.jsonl": (lambda: "\n".join(map(json.dumps, RECORDS)), JSON_VALUES),
    "a.txt": (lambda: "Kiracı öder.\n".encode("utf-16"), NUMBERS),
    "a.txt.gz": (lambda: gzip.compress(DOCUMENTS[0].encode(), mtime=0), NUMBERS),
    "a.parquet": (lambda: make_table_file(pq.ParquetWriter), NUMBERS),
    "a.arrow": (lambda: make_table_file(pa.ipc.new_stream), NUMBERS),
}


def mutate_content(content, rng, replacement_values=JSON_VALUES):
    if zipfile.is_zipfile(io.BytesIO(content)) and rng.random() < 0.9:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        name = rng.choice(list(parts))
        return make_zip({**parts, name: mutate_content(parts[name], rng, replacement_values)})
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(content))
        end, replacement = min(start + rng.choice([0, 1, 8, 80]), len(content)), rng.choice(INSERTED_BYTES)
        values = list(re.finditer(rb'"[^"]*"|\d+|\[[^][]*\]', content))
        match rng.randrange(5):
            case 0:
                replacement = b""
            case 1:
                replacement = rng.choice([replacement, content[start:end]]) * rng.choice([2, 300])
            case 2 | 3 if values:  # this mostly preserves the syntax, so the mutation gets past the parsing library
                (start, end), replacement = rng.choice(values).span(), rng.choice(replacement_values)
        content = content[:start] + replacement + content[end:]
    return content


def overwrite_bytes(content, rng):
    """Preserve the length, so that the offsets of a binary format remain valid."""
    mutated = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        mutated[rng.randrange(len(mutated))] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
    return bytes(mutated)


@contextmanager
def limit_resources(content):
    def fail_on_timeout(*_):
        pytest.fail(f"exceeded {MAX_CPU_SECONDS} s of CPU time on {content[:2000]!r}")

    previous_handler = signal.signal(signal.SIGVTALRM, fail_on_timeout)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MAX_MEMORY_BYTES
    except Exception as error:
        error.add_note(f"on {content[:2000]!r}")
        raise
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


def fuzz_reader(name, content, read_file, mutate=mutate_content):
    content, rng = content if isinstance(content, bytes) else content.encode(), random.Random(name)
    Path(name).write_bytes(content)
    assert read_file(name)  # also imports the libraries outside the resource limits
    for _ in range(ROUND_COUNT):
        Path(name).write_bytes(mutated := mutate(content, rng))
        with limit_resources(mutated), suppress(UserError):
            read_file(name)


def read_without_error_handling(name):
    """Call the reader directly, since `read_documents` converts even a bug to an error message."""
    file = Path(name)
    if (suffix := get_format(file)) in ISOLATED_READERS:
        documents = [resolve_name(ISOLATED_READERS[suffix])(file.read_bytes())]
    else:
        blocks = resolve_name(STREAMING_READERS[suffix])(file, "text")
        documents = [document for block in blocks for document in block()]
    "".join(message for document in documents for message in document.errors).encode()  # raises on a lone surrogate
    return "".join(document.text for document in documents).encode()


def fuzz_document_reader(name):
    make_content, values = DOCUMENT_SAMPLES[name]
    fuzz_reader(name, make_content(), read_without_error_handling, partial(mutate_content, replacement_values=values))


@pytest.mark.parametrize("name", DOCUMENT_SAMPLES)
def test_mutated_document_is_read_or_rejected(name):
    fuzz_document_reader(name)


@pytest.mark.parametrize("name", ["a.docx", "a.odt", "a.txt.gz", "a.parquet", "a.arrow"])
def test_binary_document_with_overwritten_bytes_is_read_or_rejected(name):
    make_content, _ = DOCUMENT_SAMPLES[name]
    fuzz_reader(name, make_content(), read_without_error_handling, overwrite_bytes)


def test_fuzzer_detects_missing_validation(monkeypatch):
    monkeypatch.setattr("legalturk.documents.udf.parse_integer", lambda value, name: int(value))
    with pytest.raises(ValueError, match="invalid literal"):
        fuzz_document_reader("a.udf")


@pytest.mark.parametrize(
    ("task", "name"), [("ner", name) for name in NER_FILES] + [("multilabel", name) for name in MULTILABEL_FILES]
)
def test_mutated_annotations_are_read_or_rejected(task, name):
    def read_examples(file):
        examples = read_annotations(file, get_task(task).annotation_schema).examples
        assert all(0 <= start < end <= len(example.text) for example in examples for start, end, _ in example.entities)
        return examples

    fuzz_reader(name, (NER_FILES if task == "ner" else MULTILABEL_FILES)[name], read_examples)


def test_mutated_two_file_annotations_are_read_or_rejected():
    Path("a.txt").write_text(TEXT)
    standoff = "T1\tMahkeme 0 8;9 19\tYargıtay 9. Dairesi\nR1\tA B:T1\n"
    fuzz_reader("a.ann", standoff, lambda file: read_annotations(file, get_task("ner").annotation_schema))
    Path("words.txt").write_text("a b c d e f\n")
    tags = " ".join(tag.partition(",")[0].partition(" ")[0] for tag in TAGS[:6])
    fuzz_reader("tags.txt", tags, lambda _: read_annotations("words.txt", get_task("ner").annotation_schema))


@pytest.mark.parametrize(("name", "content"), [("a.txt", VECTORS), ("a.bin", BINARY)], ids=["text", "binary"])
def test_mutated_vectors_are_read_or_rejected(name, content):
    fuzz_reader(name, content, lambda file: bias.load(file).words)


def test_mutated_text_is_cleaned_and_has_valid_spans():
    def clean_file(file):
        text = Path(file).read_text(errors="replace")
        spans = [*find_clause_spans(text), *find_sentence_spans(text, LANGUAGES["tr"])]
        assert all(0 <= start < end <= len(text) for start, end in spans)
        return clean_document("", Document(text), CleaningConfig()).text

    fuzz_reader("a.txt", DOCUMENTS[0], clean_file)
