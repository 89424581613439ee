"""All visible text of a file is in the output of `legalturk text`, or a warning names what is missing."""

import base64
import gzip
import html
import json
import struct
from itertools import count
from pathlib import Path

import pytest
from files import DOCUMENTS, make_docx, make_docx_paragraph, make_docx_run, make_zip, read_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from markup import (
    SERIALIZERS,
    DocumentModel,
    ModelBlock,
    TextRun,
    make_docx_with_margins,
    make_numbered_docx,
    make_odt,
    make_rtf,
    make_udf_from_elements,
)

from legalturk.documents.formats import ReaderOptions, read_documents


@pytest.fixture
def read_file(legalturk):
    """Run `legalturk text` on `content`, and return its paragraphs and its warnings."""

    def run_command(name, content):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        paragraphs = legalturk("text", name).strip().split("\n\n")
        return paragraphs, [line.removeprefix(f"Warning: {name}: ") for line in legalturk.messages.splitlines()]

    return run_command


STRUCK_TEXT_WARNING = "has struck-out text, which is left out."
TRACKED_CHANGES_WARNING = "has tracked changes, which were accepted."
IMAGE_WARNING = "has an image, whose text is not read."


@st.composite
def generate_model(draw):
    """Each word ends in a serial number, and may be divided between two runs."""
    serial_numbers = count()

    def draw_runs(styles=("plain", "bold", "struck", "hidden", "field")):
        runs = []
        for style in ["plain", *draw(st.lists(st.sampled_from(styles), max_size=3))]:
            word = draw(st.text("abcçğıiöşüÇĞİŞ<&{}\\'\"", min_size=1, max_size=5)) + str(next(serial_numbers))
            index = draw(st.integers(0, len(word))) if style == "bold" else 0
            runs += [TextRun(word[:index]), TextRun(word[index:], style), TextRun(" ")]
        return runs

    tags = draw(st.lists(st.sampled_from(["paragraph", "item", "row"]), min_size=1, max_size=5))
    blocks = [ModelBlock(tag, [draw_runs() for _ in range(2 if tag == "row" else 1)]) for tag in tags]
    return DocumentModel(blocks, draw_runs(["plain", "bold", "field"]), draw_runs(["plain", "bold", "field"]))


@pytest.mark.parametrize("suffix", SERIALIZERS)
@settings(max_examples=40)
@given(model=generate_model())
def test_generated_documents_lose_no_word(read_file, suffix, model):
    def get_visible_text(runs):
        return " ".join("".join(run.text for run in runs if run.style not in ("struck", "hidden")).split())

    numbers = count(1)
    body = [
        (f"{next(numbers)}. " if block.tag == "item" else "") + " | ".join(map(get_visible_text, block.cells))
        for block in model.blocks
    ]
    has_struck_text = any(run.style == "struck" for block in model.blocks for cell in block.cells for run in cell)
    paragraphs, warnings = read_file(f"a{suffix}", SERIALIZERS[suffix](model))
    assert paragraphs == [get_visible_text(model.header), *body, get_visible_text(model.footer)]
    # Whether hidden text is reported depends on the generated lengths.
    assert [warning for warning in warnings if "hidden" not in warning] == [STRUCK_TEXT_WARNING] * has_struck_text


def test_manifest_reports_omitted_content(legalturk):
    Path("sources").mkdir()
    for text, (suffix, serialize) in zip(DOCUMENTS, SERIALIZERS.items(), strict=False):
        runs = [TextRun(text.replace("\n", " ").encode("cp1254", "ignore").decode("cp1254"))]
        Path(f"sources/complete{suffix}").write_bytes(serialize(DocumentModel([ModelBlock("paragraph", [runs])])))
        runs.append(TextRun("mülga", "struck"))
        Path(f"sources/struck{suffix}").write_bytes(serialize(DocumentModel([ModelBlock("paragraph", [runs])])))
    legalturk("corpus", "sources", "--out", "corpus", "--no-deduplicate", "--workers", "1")
    entries = read_jsonl("corpus/manifest.jsonl")
    assert len(entries) == 2 * len(SERIALIZERS)
    assert {(Path(entry["source"]).stem, entry["status"], entry["reason"]) for entry in entries} == {
        ("complete", "kept", ""),
        ("struck", "partial", STRUCK_TEXT_WARNING.removesuffix(".")),
    }


@pytest.mark.parametrize("is_zipped", [True, False])
def test_udf_form_fields_show_their_values(read_file, is_zipped):
    xml = (
        "<template><content><![CDATA[DAVALI: ad\nVEKİL: vekil\n]]></content><elements>"
        '<paragraph><content startOffset="0" length="8"/><field fieldName="ad" startOffset="8" length="2"/></paragraph>'
        '<paragraph><content startOffset="11" length="7"/><field fieldName="vekil" startOffset="18" length="5"/>'
        "</paragraph></elements><data><ad>Oya Deneme</ad></data></template>"
    )
    content = make_zip({"content.xml": xml}) if is_zipped else xml.encode("utf-8-sig")
    assert read_file("a.udf", content) == (["DAVALI: Oya Deneme", "VEKİL:"], [])


def test_udf_repeating_groups_show_every_record_and_unused_values_are_reported(read_file):
    elements = (
        '<paragraph GroupName="taraf"><field fieldName="sifat" startOffset="0" length="5"/>'
        '<content startOffset="5" length="2"/><field fieldName="ad" startOffset="7" length="2"/></paragraph>'
    )
    records = "<taraf><sifat>Davacı</sifat><ad>Ali</ad></taraf><taraf><sifat>Davalı</sifat><ad>Oya</ad></taraf>"
    paragraphs, warnings = read_file(
        "a.udf", make_udf_from_elements("sifat: ad\n", elements, f"<data>{records}<no>7</no></data>")
    )
    assert (paragraphs, warnings) == (["Davacı: Ali", "Davalı: Oya"], ["has form values that are not read."])


def test_udf_lists_count_per_list_and_level(read_file):
    dash, letter = 'ListId="1" NumberType="NUMBER_TYPE_NUMBER_TRE"', 'NumberType="NUMBER_TYPE_CHAR_SMALL_PARANTHESE"'
    sublevel = f'{dash} ListLevel="2"'
    items = [dash, sublevel, sublevel, dash, sublevel, f'ListId="2" {letter} NumberSetted="3"', f'ListId="2" {letter}']
    elements = "".join(
        f'<paragraph Numbered="true" {attributes}><content startOffset="{3 * index}" length="3"/></paragraph>'
        for index, attributes in enumerate(items)
    )
    paragraphs, _ = read_file(
        "a.udf", make_udf_from_elements("😀\n" * len(items), elements)
    )  # 3 UTF-16 code units each
    assert paragraphs == [f"{label} 😀" for label in ["1-", "a.", "b.", "2-", "a.", "ç)", "d)"]]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=6))
def test_udf_offsets_cannot_lose_or_repeat_characters(read_file, spans):
    text = "Davanın kabulüne\nkarar verildi.\n"
    leaves = (f'<paragraph><content startOffset="{start}" length="{length}"/></paragraph>' for start, length in spans)
    paragraphs, _ = read_file("a.udf", make_udf_from_elements(text, "".join(leaves)))
    assert sorted("".join("".join(paragraphs).split())) == sorted("".join(text.split()))


def make_file_with_image(suffix, width, height):
    """The word "Hakim" after an image of `width` by `height` points."""
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)).decode()
    image = f'<image imageData="{png}" startOffset="0" length="1"/><content startOffset="1" length="6"/>'
    drawing = f'<w:drawing><extent cx="{width * 12700}" cy="{height * 12700}"/><blip/></w:drawing>'
    frame = f'<draw:frame svg:width="{width}pt" svg:height="{height}pt"><draw:image/></draw:frame>'
    picture = rf"{{\*\shppict{{\pict\picwgoal{width * 20}\pichgoal{height * 20}\bin3 }}{chr(0)}{{}}}}"
    return {
        ".udf": make_udf_from_elements("¸Hakim\n", f"<paragraph>{image}</paragraph>"),
        ".docx": make_docx(f"<w:p><w:r>{drawing}</w:r>{make_docx_run('Hakim')}</w:p>"),
        ".odt": make_odt(f"<text:p>{frame}Hakim</text:p>"),
        ".rtf": make_rtf(f"{picture}Hakim"),
        ".html": f'<img src="a.png" style="width:{width}pt; height:{height}pt">Hakim',
    }[suffix]


@pytest.mark.parametrize("suffix", SERIALIZERS)
@pytest.mark.parametrize(("width", "height", "warnings"), [(400, 20, [IMAGE_WARNING]), (30, 30, []), (400, 1, [])])
def test_images_are_reported_unless_they_are_icons_or_rules(read_file, suffix, width, height, warnings):
    assert read_file(f"a{suffix}", make_file_with_image(suffix, width, height)) == (["Hakim"], warnings)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.docx",
            make_docx(
                f"<w:p><w:del><w:r><w:delText>on</w:delText></w:r></w:del><w:ins>{make_docx_run('beş')}</w:ins></w:p>"
            ),
        ),
        ("a.rtf", make_rtf(r"{\deleted on}{\revised be\'fe}")),
        (
            "a.odt",
            make_odt(
                "<text:tracked-changes><text:changed-region><text:deletion><text:p>on</text:p></text:deletion>"
                "</text:changed-region></text:tracked-changes><text:p><text:change/>beş</text:p>"
            ),
        ),
    ],
    ids=["docx", "rtf", "odt"],
)
def test_accepted_changes_are_reported(read_file, name, content):
    assert read_file(name, content) == (["beş"], [TRACKED_CHANGES_WARNING])


@pytest.mark.parametrize(
    ("restart", "expected"),
    [(None, "1 1 1 2 1 2 1"), (0, "1 1 1 2 2 2 3"), (1, "1 1 1 2 2 2 1")],
)
def test_docx_list_levels_restart_according_to_lvl_restart(read_file, restart, expected):
    levels = [f'<w:lvlText w:val="%{number}"/>' for number in (1, 2, 3)]
    levels[2] += "" if restart is None else f'<w:lvlRestart w:val="{restart}"/>'
    paragraphs, _ = read_file("a.docx", make_numbered_docx(levels, [0, 1, 2, 1, 2, 0, 2]))
    assert paragraphs == [f"{number} x" for number in expected.split()]


CUSTOM_FORMAT = (
    '<AlternateContent><Choice><w:numFmt w:val="custom" w:format="{}"/></Choice>'
    '<Fallback><w:numFmt w:val="decimal"/></Fallback></AlternateContent>'
)


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        (CUSTOM_FORMAT.format("a, ç, ĝ, ..."), "a b ç ı"),
        (CUSTOM_FORMAT.format("A, Ç, Ĝ, ..."), "A B Ç I"),
        (CUSTOM_FORMAT.format("001, 002, 003, ..."), "001 002 004 011"),
        ('<w:numFmt w:val="ordinalText"/>', "Birinci İkinci Dördüncü On birinci"),
        ('<w:numFmt w:val="cardinalText"/>', "Bir İki Dört On bir"),
        ('<w:numFmt w:val="ordinal"/>', "1. 2. 4. 11."),
        ('<w:numFmt w:val="ordinal"/><w:rPr><w:lang w:val="en-GB"/></w:rPr>', "1st 2nd 4th 11th"),
        ('<w:numFmt w:val="ordinalText"/><w:rPr><w:lang w:val="en-US"/></w:rPr>', "First Second Fourth Eleventh"),
        ('<w:numFmt w:val="upperRoman"/>', "I II IV XI"),
    ],
)
def test_docx_number_formats_are_rendered(read_file, level, expected):
    paragraphs, warnings = read_file("a.docx", make_numbered_docx([f'{level}<w:lvlText w:val="%1"/>'], [0] * 11))
    assert " ".join(paragraphs[index].removesuffix(" x") for index in (0, 1, 3, 10)) == expected and not warnings


def test_an_unsupported_number_format_is_reported(read_file):
    content = make_numbered_docx(['<w:numFmt w:val="arabicAbjad"/><w:lvlText w:val="%1)"/>'], [0])
    paragraphs, warnings = read_file("a.docx", content)
    assert paragraphs == ["1) x"] and "unsupported format" in warnings[0]


def test_docx_numbers_and_strikethrough_are_inherited_from_styles(read_file):
    styles = (
        '<w:style w:styleId="Liste"><w:pPr><w:numPr><w:numId w:val="2"/></w:numPr></w:pPr></w:style>'
        '<w:style w:styleId="Madde"><w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style>'
        '<w:style w:styleId="Mulga"><w:basedOn w:val="Madde"/><w:rPr><w:dstrike/></w:rPr></w:style>'
    )
    numbering = (
        '<w:abstractNum w:abstractNumId="1"><w:numStyleLink w:val="Liste"/></w:abstractNum>'
        '<w:abstractNum w:abstractNumId="2"><w:lvl w:ilvl="1"><w:start w:val="1"/><w:pStyle w:val="Madde"/>'
        '<w:lvlText w:val="MADDE %2"/></w:lvl></w:abstractNum>'
    ) + "".join(f'<w:num w:numId="{number}"><w:abstractNumId w:val="{number}"/></w:num>' for number in (1, 2))
    items = [("Madde", "Amaç"), ("Mulga", "Kapsam"), ("Madde", "Süre")]
    body = "".join(
        f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr>{make_docx_run(text)}</w:p>' for style, text in items
    )
    content = make_docx(body, styles=styles, numbering=numbering)
    assert read_file("a.docx", content) == (["MADDE 1 Amaç", "MADDE 3 Süre"], [STRUCK_TEXT_WARNING])


def test_margins_omit_page_numbers_and_unused_variants(read_file):
    page, page_count = (
        f'<w:fldSimple w:instr=" {name} ">{make_docx_run("2")}</w:fldSimple>' for name in ("PAGE", "NUMPAGES")
    )
    docx_content = make_docx_with_margins(
        make_docx_paragraph("Karar"),
        '<w:headerReference w:type="first" id="unused"/><w:footerReference w:type="default" id="footer"/>',
        {
            "unused": ("hdr", make_docx_paragraph("Eski")),
            "footer": (
                "ftr",
                f"<w:p>{make_docx_run('2024/5 E. Sayfa ')}{page}{make_docx_run(' / ')}{page_count}</w:p>",
            ),
        },
    )
    rtf_content = make_rtf(r"{\headerf Eski}{\footer 2024/5 E. Sayfa {\field{\*\fldinst{\b  PAGE }}{\fldrslt 2}}}Karar")
    odt_content = make_odt(
        "<text:p>Karar</text:p>",
        master_pages='<style:master-page style:name="Standard"><style:footer><text:p>2024/5 E. Sayfa '
        "<text:page-number>2</text:page-number></text:p></style:footer></style:master-page>"
        '<style:master-page style:name="Index"><style:header><text:p>Eski</text:p></style:header></style:master-page>',
    )
    for name, content in {"a.docx": docx_content, "a.rtf": rtf_content, "a.odt": odt_content}.items():
        assert read_file(name, content) == (["Karar", "2024/5 E."], [])


def test_docx_form_controls_show_their_state(read_file):
    checkbox = '<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>'
    choices = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Ankara"/><w:listEntry w:val="Van"/></w:ddList>'
    fields = "".join(f"<w:r><w:fldChar><w:ffData>{xml}</w:ffData></w:fldChar></w:r>" for xml in (checkbox, choices))
    assert read_file("a.docx", make_docx(f"<w:p>{make_docx_run('Yetki:')}{fields}</w:p>")) == (["Yetki: ☒ Van"], [])


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("a.docx", make_docx(f"<w:p>{make_docx_run('Karar')}<w:r><w:commentReference/></w:r></w:p>"), "has comments"),
        (
            "a.docx",
            make_docx(f"<w:p>{make_docx_run('Karar')}<w:r><w:drawing><chart/></w:drawing></w:r></w:p>"),
            "holds an embedded",
        ),
        (
            "a.docx",
            make_docx(f'<w:p>{make_docx_run("Karar")}<w:r><w:sym w:char="F0FE"/></w:r></w:p>'),
            "has characters of a symbol",
        ),
        (
            "a.docx",
            make_docx(f'<w:p>{make_docx_run("Karar")}<w:sym w:char="D800"/></w:p>'),
            "has characters of a symbol",
        ),
        ("a.odt", make_odt("<text:p>Karar<office:annotation>Not</office:annotation></text:p>"), "has comments"),
        ("a.rtf", make_rtf(r"Karar{\*\annotation Not}"), "has comments"),
        ("a.rtf", make_rtf(r"\pard\ls1 Karar"), "has automatic numbers"),
        ("a.rtf", make_rtf(r"Karar{\*\formfield\fftype1\ffres1}"), "has form values"),
        ("a.rtf", rb"{\rtf1 Karar", "is truncated"),
        ("a.html", "<nav>Ana sayfa</nav>Karar", "has a navigation menu"),
        ("a.html", "Karar<iframe src=a.pdf><p>Yok</p></iframe>", "holds an embedded"),
        ("a.html", "Karar<div hidden>Davanın reddine karar verildi.</div>", "has more hidden than visible text"),
        ("a.html", "<style>.c3{text-decoration:line-through}</style>Karar <i class=c3>yok</i>", "has struck-out"),
    ],
    ids=lambda value: value if isinstance(value, str) and "<" not in value else "",
)
def test_content_that_is_not_read_is_reported(read_file, name, content, warning):
    paragraphs, warnings = read_file(name, content)
    assert paragraphs == ["Karar"] and len(warnings) == 1 and warnings[0].startswith(warning)


def test_html_forms_lists_and_superscripts_are_rendered(read_file):
    page = """<p>Ad:<input value="Oya Deneme"><input type=hidden value=token><input type=password value=parola>
        İl: <select><option>Van<option selected>Muş</select><input type=checkbox checked>Kabul</p>
        <ol type=a start=26><li><p>bir</p><li>iki<ol style="list-style-type: upper-roman"><li value=4>üç</ol></ol>
        <p>Saat 09<sup>45</sup>'te, 10<sup>3</sup> TL<svg><title>simge</title><text>Şema</text></svg>"""
    expected = ["Ad: Oya Deneme İl: Muş ☒ Kabul", "z. bir", "aa. iki", "IV. üç", "Saat 09⁴⁵'te, 10³ TL", "Şema"]
    assert read_file("a.html", page) == (expected, [])


@pytest.mark.parametrize("is_also_visible", [False, True])
@pytest.mark.parametrize(
    "template", ['<p style="display: none">{}</p>', "<textarea hidden>{}</textarea>", '<input type=hidden value="{}">']
)
def test_escaped_html_in_a_hidden_element_is_read_once(read_file, template, is_also_visible):
    decision = "<b>Danıştay 4. Daire</b><p>İstemin reddine karar verildi.</p>"
    page = f"<h1>Arama</h1><div>{decision * is_also_visible}</div>{template.format(html.escape(decision))}"
    assert read_file("a.html", page) == (["Arama", "Danıştay 4. Daire", "İstemin reddine karar verildi."], [])


def test_rtf_notes_text_boxes_and_hyperlinks_are_rendered(read_file):
    link = r'{\field{\*\fldinst{HYPERLINK "http://example.invalid"}}{\fldrslt ilan}}'
    box = r"{\shp{\*\shpinst{\sp{\sn a}{\sv 1}}{\shptxt Kutu}}}"
    content = make_rtf(rf"Bedel{{\*\footnote KDV hari\'e7}} 5.000{{\super 1}}\line {link}{box} edildi.\par")
    assert read_file("a.rtf", content) == (["Bedel 5.000¹\nilan edildi.", "KDV hariç", "Kutu"], [])


def test_odt_headings_nested_lists_notes_text_boxes_and_controls_are_rendered(read_file):
    styles = (
        '<text:outline-style><text:outline-level-style text:level="1" style:num-format="I" style:num-prefix="BÖLÜM "/>'
        '</text:outline-style><text:list-style style:name="L">'
        '<text:list-level-style-number text:level="1" style:num-format="1" text:start-value="3"/>'
        '<text:list-level-style-number text:level="2" style:num-format="a" text:display-levels="2" '
        'style:num-suffix=")"/></text:list-style>'
    )
    body = (
        '<office:forms><form:form><form:text form:id="c1" form:current-value="Oya"/></form:form></office:forms>'
        '<text:h text:outline-level="1">Genel</text:h><text:list text:style-name="L"><text:list-item>'
        "<text:p>Bedel<text:note><text:note-citation>1</text:note-citation><text:note-body><text:p>KDV hariç</text:p>"
        "</text:note-body></text:note> ödenir.</text:p><text:list><text:list-item><text:p>Peşin</text:p>"
        '</text:list-item></text:list></text:list-item></text:list><text:p>Ad:<draw:control draw:control="c1"/>'
        '<!-- comment --><x:a xmlns:x="urn:example">Deneme</x:a>'
        "<draw:frame><draw:text-box><text:p>Kutu</text:p></draw:text-box></draw:frame></text:p>"
    )
    expected = ["BÖLÜM I Genel", "3 Bedel ödenir.", "3.a) Peşin", "Ad: Oya Deneme", "Kutu", "KDV hariç"]
    assert read_file("a.odt", make_odt(body, styles)) == (expected, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1254"])
@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ('[{"id": 7, "text": "İlk"}, {"id": "b", "Text": "Son"}]', ["7", "b"]),
        ('["İlk", "Son"]', [None, None]),
        ('{"2024/1": "İlk", "2024/1": "Son"}', ["2024/1", "2024/1"]),
        ('{"a": {"text": "İlk"}, "b": {"text": "Son"}}', ["a", "b"]),
        ('{"total": 2, "data": [{"text": "İlk"}, {"text": "Son"}]}', [None, None]),
        ('{"id": 1, "text": "İlk"}\n{"id": 2, "text": "Son"}\n', ["1", "2"]),
    ],
)
def test_json_file_yields_one_document_per_record(read_file, content, ids, encoding):
    assert read_file("a.json.gz", gzip.compress(content.encode(encoding))) == (["İlk", "Son"], [])
    documents = list(read_documents(Path("a.json.gz"), ReaderOptions()))
    assert [(document.id, document.line) for document in documents] == [(ids[0], 1), (ids[1], 2)]


def test_invalid_json_record_is_reported_and_the_others_are_read(read_file, monkeypatch):
    monkeypatch.setattr("legalturk.documents.json_records._BLOCK_RECORDS", 2)
    paragraphs, warnings = read_file("a.json", json.dumps([{"text": "İlk"}, {"metin": "a"}, {"text": 5}, "Son", "Ek"]))
    assert paragraphs == ["İlk", "Son", "Ek"]
    assert 'a.json, record 2: has no "text" field' in warnings[0] and "a.json, record 3: " in warnings[1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'[\n{"text": "a"},\n{"text": "b', "is not valid JSON (Unterminated string starting at: line 3"),
        ("a.json", b"[" * 200_000, "is nested too deeply"),
        ("a.json", b"[]", "is empty"),
        ("a.rtf", b"Karar", "is damaged: it does not start with {\\rtf"),
        ("a.rtf", rb"{\rtf1{\fonttbl{\f0\fcharset78 A;}}\f0\'e7 }", "is damaged: unknown encoding"),
        ("a.docx", make_numbered_docx([""], ["bir"]), "is damaged: ilvl='bir' is not a 64-bit integer"),
        ("a.udf", make_udf_from_elements("a", '<content startOffset=""/>'), "is damaged: startOffset='' is not"),
        ("a.udf", b'<?xml version="1.0" encoding="yok"?><a/>', "is damaged: XML: unknown encoding"),
        ("a.odt", b"Karar", "is damaged: it is not a whole zip archive"),
        ("a.odt", make_odt("", manifest="<encryption-data/>"), "is encrypted"),
        ("a.udf", b"<html><body>Oturum sona erdi</body></html>", "is damaged: its XML has no content element"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_is_rejected_with_its_cause(legalturk, name, content, message):
    Path(name).write_bytes(content)
    assert legalturk("text", name, fails=True).startswith(f"Error: {name}: {message}")
