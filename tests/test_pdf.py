"""All the text that a PDF displays is in the output, or a warning says what is missing."""

import io
import textwrap
from pathlib import Path

import pytest
from files import lay_out_lines, make_pdf, read_jsonl
from pypdf import PdfWriter
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    FloatObject,
    NameObject,
    NumberObject,
    TextStringObject,
)

PAGE_HEIGHT = 842
CHARACTER_WIDTH = 6.02  # at the font size of `lay_out_lines`
COURT = "Bursa 2. İş Mahkemesi 2031/45 Esas"
PROSE = (
    "İşçi, ödenmeyen fazla çalışma ücretinin faiziyle birlikte tahsilini istemiştir. İşveren, bordroların imzalı "
    "olduğunu bildirerek istemin reddini savunmuştur. Bilirkişi raporunda giriş kayıtları incelenmiş, tanık "
    "anlatımlarıyla desteklenen alacağın miktarı belirlenmiştir. Dairemiz gerekçeyi yerinde görerek hükmü onamıştır."
)
PROSE_LINES = textwrap.wrap(PROSE, 70)


def convert_to_pdf_object(value):
    match value:
        case dict() if type(value) is dict:
            return DictionaryObject({NameObject(f"/{key}"): convert_to_pdf_object(item) for key, item in value.items()})
        case list():
            return ArrayObject(map(convert_to_pdf_object, value))
        case str():
            return NameObject(value) if value.startswith("/") else TextStringObject(value)
        case int():
            return NumberObject(value)
        case float():
            return FloatObject(value)
    return value


def add_stream(writer, content, **entries):
    stream = DecodedStreamObject()
    stream.set_data(content.encode("latin-1"))
    stream.update(convert_to_pdf_object(entries))
    return writer._add_object(stream)


def serialize_pdf(writer):
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def add_annotations(content, *annotations, has_acroform=True):
    writer = PdfWriter(clone_from=io.BytesIO(content))
    fields = []
    for entries in annotations:
        if entries.get("FT") == "/Btn":
            entries = {**entries, "AP": {"N": {"Yes": add_stream(writer, "", BBox=[0, 0, 10, 10])}}}
        annotation = writer.add_annotation(0, convert_to_pdf_object({"Type": "/Annot", **entries}))
        fields += [annotation.indirect_reference] if "FT" in entries else []
    if fields and has_acroform:
        writer.root_object[NameObject("/AcroForm")] = convert_to_pdf_object({"Fields": fields})
    return serialize_pdf(writer)


def add_graphics(content, operators, page_index=0, form_matrix=None):
    """Append content stream operators to a page, within a form XObject if `form_matrix` is given."""
    writer = PdfWriter(clone_from=io.BytesIO(content))
    page = writer.pages[page_index]
    if form_matrix:
        form = add_stream(writer, operators, Subtype="/Form", BBox=[0, 0, 595, PAGE_HEIGHT], Matrix=form_matrix)
        page["/Resources"]["/XObject"][NameObject("/Added")] = form
        operators = "/Added Do"
    original = page.get_contents().get_data().decode("latin-1")
    page[NameObject("/Contents")] = add_stream(writer, f"q {original} Q {operators}")
    return serialize_pdf(writer)


def draw_image(left, bottom, width, height):
    return f"q {width} 0 0 {height} {left} {bottom} cm BI /W 2 /H 2 /BPC 8 /CS /G /F /AHx ID 00ffff00> EI Q"


def get_rectangle(row, first_column, last_column):
    """The rectangle around the characters [first_column, last_column) of a row of `lay_out_lines`."""
    baseline = PAGE_HEIGHT - 150 - 14 * row
    return [70 + CHARACTER_WIDTH * first_column, baseline - 3, 70 + CHARACTER_WIDTH * last_column, baseline + 9]


def make_field(name, rectangle, value, **entries):
    return {"Subtype": "/Widget", "FT": "/Tx", "T": name, "V": value, "Rect": rectangle, **entries}


@pytest.fixture
def read_pdf(legalturk):
    def run_command(content, *options):
        Path("a.pdf").write_bytes(content)
        return [line for line in legalturk("text", "a.pdf", *options).splitlines() if line]

    return run_command


def test_running_headers_and_footers_appear_once_outside_the_body(read_pdf, legalturk):
    pages = [
        [
            (70, 40, 10, COURT),
            *lay_out_lines(*PROSE_LINES[start : start + 2]),
            (70, 800, 10, f"Örnek Hukuk Bürosu {number}"),
        ]
        for number, start in enumerate(range(0, len(PROSE_LINES), 2), 7)
    ]
    assert read_pdf(make_pdf(*pages)) == [COURT, PROSE, "Örnek Hukuk Bürosu 7"]
    assert not legalturk.messages


def test_mirrored_headers_are_deduplicated(read_pdf):
    headers = ["112   İş Hukuku Dergisi   Cilt 4", "Cilt 4   İş Hukuku Dergisi   113"]
    pages = [
        [(70, 40, 9, headers[0]), *lay_out_lines(*PROSE_LINES[:3])],
        [(70, 40, 9, headers[1]), *lay_out_lines(*PROSE_LINES[3:])],
    ]
    assert read_pdf(make_pdf(*pages)) == ["112 İş Hukuku Dergisi Cilt 4", PROSE]


def test_official_gazette_header_is_filtered_from_a_corpus(legalturk):
    headers = [
        "Sayfa : 8  RESMÎ GAZETE  2 Ocak 2030 – Sayı : 39000",
        "2 Ocak 2030 – Sayı : 39000  RESMÎ GAZETE  Sayfa : 9",
    ]
    pages = [
        [(70, 40, 9, headers[0]), *lay_out_lines(*PROSE_LINES[:3])],
        [(70, 40, 9, headers[1]), *lay_out_lines(*PROSE_LINES[3:])],
    ]
    Path("a.pdf").write_bytes(make_pdf(*pages))
    legalturk("corpus", "a.pdf", "--out", "corpus")
    (entry,) = read_jsonl("corpus/manifest.jsonl")
    assert entry["characters"] == len(PROSE) and "running head in 1 of 2 paragraphs" in entry["reason"]


@pytest.mark.parametrize("headers", [["EK-1", "EK-2"], ["Dosya No: 101", "Dosya No: 102"]])
def test_headers_that_differ_in_a_content_number_are_preserved(read_pdf, headers):
    lines = read_pdf(
        make_pdf(*([(70, 40, 10, header), *lay_out_lines(PROSE_LINES[index])] for index, header in enumerate(headers)))
    )
    assert all(header in " ".join(lines) for header in headers)


def test_nonrepeating_header_does_not_interrupt_a_sentence(read_pdf):
    content = make_pdf(lay_out_lines(*PROSE_LINES[:2]), [(70, 40, 10, COURT), *lay_out_lines(*PROSE_LINES[2:])])
    assert read_pdf(content) == [PROSE, COURT]


def test_a_masthead_that_is_drawn_last_is_read_first(read_pdf):
    first_page = [*lay_out_lines(*PROSE_LINES[:2], top=300), (270, 70, 24, "T.C."), (190, 110, 28, "Resmî Gazete")]
    assert read_pdf(make_pdf(first_page, lay_out_lines(*PROSE_LINES[2:]))) == ["T.C.", "Resmî Gazete", PROSE]


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_text_is_invariant_to_page_rotation(read_pdf, angle):
    writer = PdfWriter(clone_from=io.BytesIO(make_pdf(lay_out_lines(*PROSE_LINES))))
    writer.pages[0].rotate(angle)
    assert read_pdf(serialize_pdf(writer)) == [PROSE]


def test_columns_keep_their_order(read_pdf):
    lines = textwrap.wrap(PROSE, 34)
    page = [(70 + 240 * (index // 6), 300 + 14 * (index % 6), 10, line) for index, line in enumerate(lines)]
    assert " ".join(read_pdf(make_pdf(page))) == PROSE


@pytest.mark.parametrize("note_size", [8, 10])
@pytest.mark.parametrize("is_number_drawn_last", [False, True])
def test_footnotes_are_moved_after_the_body(read_pdf, note_size, is_number_drawn_last):
    note = ["Bu fıkradaki süre sonradan çıkarılan bir kanunla on beş günden", "otuz güne çıkarılmıştır."]
    number, lines = [(70, 696, 6, "1")], [(75, 700, note_size, note[0]), (70, 712, note_size, note[1])]
    first_page = lay_out_lines(*PROSE_LINES[:2]) + (lines + number if is_number_drawn_last else number + lines)
    assert read_pdf(make_pdf(first_page, lay_out_lines(*PROSE_LINES[2:]))) == [PROSE, " ".join(note)]


def test_small_and_superscript_numbers_without_a_footnote_are_preserved(read_pdf):
    time = [*lay_out_lines("Duruşma saati 14"), (70 + 16 * CHARACTER_WIDTH, 146, 6, "30")]
    assert read_pdf(make_pdf([*time, (70, 300, 6, "450")])) == ["Duruşma saati 14³⁰", "450"]


@pytest.mark.parametrize(
    ("line_end", "line_start", "expected"),
    [
        ("e-", "tebligat", "e-tebligat"),
        ("2020-", "2021", "2020-2021"),
        ("53/1-", "a", "53/1-a"),
        ("alım-", "satımı", "alım-satımı"),
        ("mahke-", "mesi", "mahkemesi"),
        ("o-", "lağan", "olağan"),
    ],
)
def test_dehyphenation_preserves_hard_hyphens(read_pdf, line_end, line_start, expected):
    start, end = "Taraflar arasında uyuşmazlık konusu olan", "hakkında karar verilmiştir."
    assert read_pdf(make_pdf(lay_out_lines(f"{start} {line_end}", f"{line_start} {end}"))) == [
        f"{start} {expected} {end}"
    ]


@pytest.mark.parametrize("has_acroform", [True, False])
def test_form_values_are_read_where_they_are_displayed(read_pdf, legalturk, has_acroform):
    labels = [
        "Adı Soyadı:",
        "Kiracı               ilinde oturur.",
        "Süre:",
        "   Kefil var.",
        "   Depozito var.",
        "Not:",
    ]
    content = add_annotations(
        make_pdf(lay_out_lines(*labels)),
        make_field("name", get_rectangle(0, 15, 40), "Işıl Öğüt"),
        make_field("city", get_rectangle(1, 8, 19), "Muğla"),
        make_field("term", get_rectangle(2, 15, 40), "b", FT="/Ch", Ff=1 << 17, Opt=[["a", "1 yıl"], ["b", "2 yıl"]]),
        make_field("guarantor", get_rectangle(3, 0, 2), "/Yes", FT="/Btn", AS="/Yes"),
        make_field("deposit", get_rectangle(4, 0, 2), "/Off", FT="/Btn", AS="/Off"),
        make_field("note", get_rectangle(7, 0, 40), "Anahtar\rteslim edildi."),
        make_field("hidden", get_rectangle(9, 0, 40), "Görünmez", F=2),
        make_field("password", get_rectangle(10, 0, 40), "Parola", Ff=1 << 13),
        {"Subtype": "/FreeText", "Rect": get_rectangle(12, 0, 40), "Contents": "Okudum."},
        has_acroform=has_acroform,
    )
    assert " ".join(read_pdf(content)) == (
        "Adı Soyadı: Işıl Öğüt Kiracı Muğla ilinde oturur. Süre: 2 yıl ☒ Kefil var. ☐ Depozito var. "
        "Not: Anahtar teslim edildi. Okudum."
    )
    assert not legalturk.messages


@pytest.mark.parametrize(("subtype", "is_reported"), [("/Text", True), ("/Stamp", True), ("/Link", False)])
def test_comments_and_stamps_are_reported(read_pdf, legalturk, subtype, is_reported):
    annotation = {"Subtype": subtype, "Rect": get_rectangle(0, 0, 9), "Contents": "Kontrol edilecek"}
    assert read_pdf(add_annotations(make_pdf(lay_out_lines(*PROSE_LINES)), annotation)) == [PROSE]
    assert ("a comment, stamp or signature" in legalturk.messages) == is_reported


@pytest.mark.parametrize("method", ["annotation", "line", "rectangle", "form"])
def test_strikethrough_text_is_omitted_with_a_warning(read_pdf, legalturk, method):
    content = make_pdf(lay_out_lines("Ceza 5.000 9.000 TL olur."))
    left, bottom, right, top = rectangle = get_rectangle(0, 5, 10)
    middle = (bottom + top) / 2
    if method == "annotation":
        points = [left, top, right, top, left, bottom, right, bottom]
        content = add_annotations(content, {"Subtype": "/StrikeOut", "Rect": rectangle, "QuadPoints": points})
    elif method == "line":
        content = add_graphics(content, f"{left} {middle} m {right} {middle} l S")
    elif method == "rectangle":
        content = add_graphics(content, f"{left} {middle} {right - left} 0.6 re f")
    else:
        operators = f"{left} {middle - 100} {right - left} 0.6 re f"
        content = add_graphics(content, operators, form_matrix=[1, 0, 0, 1, 0, 100])
    assert read_pdf(content) == ["Ceza 9.000 TL olur."]
    assert "struck-out text left out on 1 of 1 pages (1)" in legalturk.messages


@pytest.mark.parametrize("operators", ["70 690.5 m 130 690.5 l S", "20 695 m 570 695 l S"], ids=["underline", "grid"])
def test_underlines_and_grid_lines_are_not_strikethrough(read_pdf, legalturk, operators):
    assert read_pdf(add_graphics(make_pdf(lay_out_lines("Ceza 9.000 TL olur.")), operators)) == ["Ceza 9.000 TL olur."]
    assert not legalturk.messages


@pytest.mark.parametrize(
    ("operators", "is_reported"),
    [
        (draw_image(70, 300, 455, 200), True),
        (draw_image(70, 300, 455, 14), True),
        (" ".join(draw_image(70, 300 + 4 * index, 455, 4) for index in range(40)), True),
        (" ".join(f"{x} 300 m {f'{x + 4} 308 l {x + 6} 300 l ' * 10} f" for x in range(70, 500, 7)), True),
        (draw_image(70, 740, 70, 70), False),
        (draw_image(0, 0, 595, PAGE_HEIGHT), False),
    ],
    ids=["body", "one_line", "strips", "outlines", "logo", "background"],
)
def test_an_image_that_may_contain_text_makes_the_document_partial(legalturk, operators, is_reported):
    Path("a.pdf").write_bytes(
        add_graphics(make_pdf(lay_out_lines(COURT), lay_out_lines(*PROSE_LINES)), operators, page_index=1)
    )
    legalturk("corpus", "a.pdf", "--out", "corpus")
    (entry,) = read_jsonl("corpus/manifest.jsonl")
    expected = ("partial", "an image whose text is not read on 1 of 2 pages (2)") if is_reported else ("kept", "")
    assert (entry["status"], entry["reason"]) == expected


def test_page_whose_coordinates_overflow_is_reported(read_pdf, legalturk):
    scale = f"{'9' * 30}.0"
    operators = f"{scale} 0 0 {scale} 0 0 cm " * 2 + "BT /F1 10 Tf (aaa) Tj ET"
    assert read_pdf(add_graphics(make_pdf(lay_out_lines(COURT), lay_out_lines("aaa")), operators, page_index=1)) == [
        COURT
    ]
    assert "damage on 1 of 2 pages (2)" in legalturk.messages


@pytest.mark.parametrize(("letter", "replacement"), [("i", "t"), ("i", " "), ("e", "c"), ("a", "o")])
def test_a_page_whose_font_maps_a_letter_wrongly_is_reported(read_pdf, legalturk, letter, replacement):
    garbled_lines = [line.replace(letter, replacement) for line in PROSE_LINES]
    assert read_pdf(make_pdf(lay_out_lines(*PROSE_LINES), lay_out_lines(*garbled_lines, top=300))) == [PROSE]
    assert "garbled text from a broken font on 1 of 2 pages (2)" in legalturk.messages


def test_a_table_that_repeats_few_words_is_not_garbled(read_pdf, legalturk):
    rows = [f"Tapu kaydı sayısı {number} arsa payı tam" for number in range(100, 130)]
    assert " ".join(read_pdf(make_pdf(lay_out_lines(*rows, top=200)))) == " ".join(rows)
    assert not legalturk.messages
