"""The reader of each format, tested through `legalturk text`."""

import gzip
import io
import json
import struct
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pypdf
import pytest
from files import (
    SCANNED_PAGE,
    lay_out_lines,
    make_docx,
    make_docx_paragraph,
    make_docx_run,
    make_pdf,
    make_udf,
    make_zip,
    read_jsonl,
    write_jsonl,
)
from hypothesis import given
from hypothesis import strategies as st

from legalturk.documents.formats import ReaderOptions, read_documents

SENTENCE = "İşçi, öğrendiği sırları açıklayamaz."
turkish_texts = st.text("abcçdefgğhıijklmnoöprsştuüvyzÇĞİÖŞÜâ .,;'\"0123456789\n", min_size=1).map(
    lambda s: f"Karar {s}."
)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1254"])


def write_file(name, content):
    Path(name).write_bytes(gzip.compress(content) if name.lower().endswith(".gz") else content)
    return Path(name)


def read_texts(name, content, **options):
    return [document.text for document in read_documents(write_file(name, content), ReaderOptions(**options))]


def make_parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def make_arrow(texts, names):
    table, buffer = pa.table([texts] * len(names), names=names), io.BytesIO()
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def make_arrow_with_invalid_offset():
    offsets, invalid_offsets = struct.pack("<3i", 0, 3, 6), struct.pack("<3i", 0, 2**30, 6)
    return make_arrow(["bir", "iki"], ["text"]).replace(offsets, invalid_offsets)


def make_encrypted_pdf():
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(make_pdf(lay_out_lines(SENTENCE))))
    writer.encrypt("parola")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("compression_suffix", ["", ".GZ"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", lambda: f"{SENTENCE}\n".encode("cp1254")),
        ("a.JSONL", lambda: json.dumps({"text": SENTENCE}).encode()),
        ("a.parquet", lambda: make_parquet(Text=[SENTENCE])),
        ("a.htm", lambda: f"<meta charset=windows-1254><p>{SENTENCE}".encode("cp1254")),
        ("a.udf", lambda: make_udf(f"\u200b{SENTENCE}\ufffc\n")),
        ("a.docx", lambda: make_docx(make_docx_paragraph(SENTENCE))),
        ("A.PDF", lambda: make_pdf(lay_out_lines(SENTENCE))),
    ],
)
def test_every_format_is_read_with_and_without_gzip(legalturk, name, content, compression_suffix):
    assert legalturk("text", write_file(name + compression_suffix, content())) == f"{SENTENCE}\n"


@given(turkish_texts, encodings, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["a.txt", "A.TXT.GZ"]))
def test_text_file_is_decoded_without_newline_translation(legalturk, text, encoding, line_end, name):
    text = text.replace("\n", line_end)
    assert legalturk("text", write_file(name, text.encode(encoding))) == text


@pytest.mark.parametrize("text", ["˒", "§§", "₺¹²", "→ ½"])
def test_utf_8_with_only_symbols_is_decoded_as_utf_8(legalturk, text):
    Path("a.txt").write_text(text, encoding="utf-8")
    assert legalturk("text", "a.txt") == text


@given(st.lists(turkish_texts, min_size=1), encodings, st.sampled_from(["\n", "\r\n", "\r", "\n\n"]), st.booleans())
def test_json_lines_are_invariant_to_encoding_newlines_and_escaping(expected, encoding, line_end, ensure_ascii):
    lines = (json.dumps({"id": 1, "Text": text}, ensure_ascii=ensure_ascii) for text in expected)
    assert read_texts("a.jsonl.gz", line_end.join(lines).encode(encoding)) == expected


def test_long_text_file_is_read_in_blocks_and_printed_completely(legalturk, monkeypatch):
    monkeypatch.setattr("legalturk.documents.decoding._BLOCK_WORDS", 10)
    text = f"{SENTENCE}\r\n\r\n" * 20
    assert len(read_texts("a.txt", text.encode("utf-16"))) > 5
    assert legalturk("text", "a.txt") == text


def test_json_lines_accept_repeated_boms_line_separators_nulls_and_surrogates():
    assert read_texts("a.jsonl", '{"id": 1, "text": "Karar aİb."}'.encode()) == ["Karar aİb."]  # not Windows-1254
    assert read_texts("a.jsonl", '{"text": "üç"}\n'.encode("utf-8-sig") * 2) == ["üç", "üç"]  # two concatenated files
    content = '{"metin": "bir\u2028iki"}\n{"metin": null}\n{"METİN": "üç\\ud83d"}'
    assert read_texts("a.jsonl", content.encode(), text_field="metin") == ["bir\u2028iki", "", "üç"]


def test_invalid_json_line_is_reported_and_the_others_are_read(legalturk):
    content = b'{"text": "a"}\n\n{"text": "b\n{"text": "\x00"}\n{"text": "c"}'
    assert legalturk("text", write_file("a.jsonl", content)) == "a\n\nc\n"
    assert "a.jsonl, line 3: is not valid JSON" in legalturk.messages and "line 4: is not text" in legalturk.messages


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", lambda: b'{"metin": "a"}', ', line 1: has no "text" field (it has: metin)'),
        ("a.jsonl", lambda: b'{"text": 5}', ', line 1: "text" must be a string'),
        ("a.jsonl", lambda: b'["a"]', ", line 1: is not an object"),
        ("a.jsonl", lambda: b"[" * 100_000, ", line 1: is nested too deeply"),
        ("a.txt", lambda: bytes(range(256)), ": is not text"),
        ("a.txt", lambda: "Şüpheli\n".encode() + "güç".encode("cp1254"), ": is not text"),
        ("a.txt", lambda: b"", ": is empty"),
        ("a.doc", lambda: b"Karar", ": is in none of the formats"),
        ("a.parquet", lambda: make_parquet(metin=["a"]), ': has no "text" field (it has: metin)'),
        ("a.parquet", lambda: make_parquet(text=["a"])[:-9], ": is damaged"),
        ("a.arrow", make_arrow_with_invalid_offset, ": is damaged"),
        ("a.arrow", lambda: make_arrow(["a"], ["text", "text"]), ': has two columns named "text"'),
        ("a.pdf", lambda: b"", ": is empty"),
        ("a.pdf", lambda: b"%PDF-1.7 and no more", ": is damaged"),
        ("a.pdf", make_encrypted_pdf, ": is encrypted"),
        (
            "a.pdf",
            lambda: make_pdf(SCANNED_PAGE, SCANNED_PAGE),
            ": a scan or image instead of text on 2 of 2 pages (1-2)",
        ),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(99), ": is encrypted, or is in the old .doc format"),
        ("a.docx", lambda: make_docx(make_docx_paragraph(SENTENCE))[:-30], ": is damaged"),
        ("a.docx", lambda: make_docx("<w:sdt>" * 5000 + "</w:sdt>" * 5000), ": is nested too deeply"),
        ("a.udf", lambda: make_zip({"content.xml": b" " * (2**27 + 1)}), ": is larger than the limit of 134,217,728"),
        ("a.udf", lambda: make_zip({"sign.sgn": ""}), ": is damaged: it has no content.xml"),
    ],
)
def test_invalid_file_is_reported_with_its_line_and_cause(legalturk, name, content, message):
    assert legalturk("text", write_file(name, content()), fails=True).startswith(f"Error: {name}{message}")


def test_truncated_and_oversized_gzip_files_are_rejected(legalturk, monkeypatch):
    Path("truncated.txt.gz").write_bytes(gzip.compress(SENTENCE.encode())[:-12])
    assert "truncated.txt.gz: is damaged" in legalturk("text", "truncated.txt.gz", fails=True)
    monkeypatch.setattr("legalturk.documents.decoding.MAX_FILE_BYTES", 1000)
    assert "limit of 1,000 bytes, unzipped" in legalturk("text", write_file("a.parquet.gz", b"a" * 1001), fails=True)


def test_html_yields_the_rendered_text(legalturk):
    page = """<title>Başlık</title><style>p {}</style><nav>Menü</nav><script>gizli()</script>
        <p>Kira <b>bedeli</b>
        80 m<sup>2</sup> i&ccedil;in ödenir.<sup>1</sup><span style="display:none">gizli</span></p>
        <table><tr><td><p>Ay</p><td>Tutar<tr><td>Ocak<td>5 TL</table>"""
    expected = "Kira bedeli 80 m2 için ödenir.\n\nAy | Tutar\n\nOcak | 5 TL\n"
    assert legalturk("text", write_file("a.html", page.encode())) == expected


def test_docx_yields_accepted_changes_list_numbers_tables_and_footnotes(legalturk):
    numbered = '<w:pPr><w:numPr><w:ilvl w:val="0"/><w:numId w:val="1"/></w:numPr></w:pPr>'
    amount = f"<w:del><w:r><w:delText>500</w:delText></w:r></w:del><w:ins>{make_docx_run('9.000')}</w:ins>"
    note = '<w:r><w:footnoteReference w:id="2"/></w:r>'
    cells = "".join(f"<w:tc>{make_docx_paragraph(cell)}</w:tc>" for cell in ("Vade", "30 gün"))
    content = make_docx(
        f"<w:p>{numbered}{make_docx_run('Ceza ')}{amount}{make_docx_run(' TL olur.')}{note}</w:p>"
        f"<w:tbl><w:tr>{cells}</w:tr></w:tbl><w:p>{numbered}{make_docx_run('Fesih')}</w:p>",
        footnotes=f'<w:footnote w:id="1">{make_docx_paragraph("Silindi.")}</w:footnote>'
        f'<w:footnote w:id="2">{make_docx_paragraph("KDV hariçtir.")}</w:footnote>',
        numbering='<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0"><w:start w:val="1"/>'
        '<w:lvlText w:val="MADDE %1-"/></w:lvl></w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>',
    )
    assert legalturk("text", write_file("a.docx", content)).split("\n\n") == [
        "MADDE 1- Ceza 9.000 TL olur.",
        "Vade | 30 gün",
        "MADDE 2- Fesih",
        "KDV hariçtir.\n",
    ]


def test_sentence_spans_pages_without_headers_page_numbers_and_footnotes(legalturk):
    def make_page(number, *items):
        return [(70, 50, 10, "KİRA HUKUKUNDA FESİH"), *items, (290, 800, 10, str(number))]

    first = lay_out_lines(
        "Kiraya veren, bedelin ödenmemesi hâlinde mahke-", "meye başvurarak taşınmazın boşaltılmasını ister"
    )
    mark = (70 + 6.02 * len(first[1][3]), first[1][1] - 4, 6, "1")
    footnote = [(70, 740, 8, "1 Aksi görüş de savunulur.")]
    second = lay_out_lines("ve birikmiş alacağını da aynı davada talep eder", "yahut sözleşmeyi sürdürür.")
    content = make_pdf(make_page(1, *first, mark, *footnote), make_page(2, *second))
    assert legalturk("text", write_file("a.pdf", content), "--sentences").splitlines() == [
        "KİRA HUKUKUNDA FESİH",
        "Kiraya veren, bedelin ödenmemesi hâlinde mahkemeye başvurarak taşınmazın boşaltılmasını ister ve birikmiş "
        "alacağını da aynı davada talep eder yahut sözleşmeyi sürdürür.",
        "1 Aksi görüş de savunulur.",
    ]


def test_identical_pages_keep_their_body_and_final_number(legalturk):
    lines = ["Borcunuzu yedi gün içinde ödeyiniz.", "Aksi hâlde icra takibi başlatılır.", "Tutar (TL):", "750"]
    for top in (60, 300):
        assert (
            legalturk("text", write_file("a.pdf", make_pdf(*[lay_out_lines(*lines, top=top)] * 2))).split("\n\n")[:4]
            == lines
        )


def test_superscript_digits_are_not_appended_to_a_number(legalturk):
    superscript = '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>1</w:t></w:r>'
    assert (
        legalturk("text", write_file("a.docx", make_docx(f"<w:p>{make_docx_run('5.000')}{superscript}</w:p>")))
        == "5.000¹\n"
    )
    assert legalturk("text", write_file("a.html", b"Pay <sup>1</sup>/<sub>2</sub>")) == "Pay 1/2\n"


def test_scanned_page_among_text_pages_is_reported(legalturk):
    assert legalturk("text", write_file("a.pdf", make_pdf(lay_out_lines(SENTENCE), SCANNED_PAGE))) == f"{SENTENCE}\n"
    assert "a.pdf: a scan or image instead of text on 1 of 2 pages (2)" in legalturk.messages


@pytest.mark.parametrize(
    ("statement", "reason", "diagnostic"),
    [
        ("os.write(2, b'native error'); os.abort()", "crashed the program", "native error"),
        pytest.param(
            "print('stalled', flush=True); time.sleep(60)", "the limit of 3 seconds", "stalled", marks=pytest.mark.slow
        ),
        ("raise KeyError('font')", "its reader has a bug (KeyError: 'font')", "a.pdf: unexpected error"),
    ],
    ids=["crash", "timeout", "bug"],
)
def test_reader_failure_affects_only_one_file_and_reaches_stderr(statement, reason, diagnostic):
    Path("pypdfium2.py").write_text(f"import os, time\n{statement}")
    write_file("a.pdf", b"%PDF-1.7")
    write_file("b.udf", make_udf(SENTENCE))
    program = "import sys; sys.path.insert(0, '.'); from legalturk.cli.commands import app; app()"
    command = [sys.executable, "-c", program, "corpus", "a.pdf", "b.udf", "--out", "corpus", "--timeout", "3"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    pdf_entry, udf_entry = read_jsonl("corpus/manifest.jsonl")
    assert (pdf_entry["status"], udf_entry["status"]) == ("skipped", "kept") and reason in pdf_entry["reason"]
    assert diagnostic in result.stderr


@pytest.mark.parametrize("function", ["read_line_blocks", "_parse_line"])
def test_bug_in_a_streaming_reader_is_logged_and_affects_only_one_file(legalturk, monkeypatch, function):
    monkeypatch.setattr(f"legalturk.documents.json_records.{function}", lambda *_: 1 / 0)
    sources = write_jsonl("a.jsonl", [SENTENCE]), write_file("b.txt", SENTENCE.encode())
    legalturk("corpus", *sources, "--out", "corpus")
    jsonl_entry, text_entry = read_jsonl("corpus/manifest.jsonl")
    assert (jsonl_entry["status"], text_entry["status"]) == ("skipped", "kept")
    assert "its reader has a bug (ZeroDivisionError" in jsonl_entry["reason"]
    assert "a.jsonl: unexpected error in the reader\nTraceback" in legalturk.messages


def test_text_and_corpus_commands_do_not_import_torch():
    write_file("a.pdf", make_pdf(lay_out_lines(SENTENCE)))
    program = "import sys; from legalturk.cli.commands import app; app(standalone_mode=False); print(list(sys.modules))"
    for arguments in (["text", "a.pdf"], ["corpus", "a.pdf", "--out", "corpus"]):
        result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=True)
        assert "'legalturk.documents.formats'" in result.stdout and "'torch'" not in result.stdout


def test_reference_documents_match_independent_readers(legalturk, reference_data):
    for file in (reference_data / "documents" / "yargitay_cp1254").iterdir():
        assert legalturk("text", file) == file.read_bytes().decode("cp1254")
    file = reference_data / "documents" / "yonetmelik_genel_aydinlatma.pdf"
    expected = "".join(page.extract_text() for page in pypdf.PdfReader(file).pages)
    assert [*filter(str.isalpha, legalturk("text", file))] == [*filter(str.isalpha, expected)]
