"""Paragraphs and sentences, through `legalturk text --sentences`."""

import re
import textwrap
import unicodedata
from pathlib import Path

import pytest
from files import DOCUMENTS
from hypothesis import assume, given
from hypothesis import strategies as st

from legalturk.text.languages import TURKISH
from legalturk.text.sentences import split_sentences


@pytest.fixture
def get_sentences(legalturk):
    def run_command(text, *options):
        Path("a.txt").write_text(text, newline="")
        return legalturk("text", "a.txt", "--sentences", *options).splitlines()

    return run_command


@pytest.mark.parametrize(
    "sentences",
    [
        ["Yargıtay 9. Hukuk Dairesi hükmü bozdu.", "TBK m. 182 (bkz. Dr. A. B.) uygulanır."],
        ["Davalı X A.Ş. Genel Müdürlüğü borcu ödemedi.", "Dava 12.03.2015 tarihinde açıldı."],
        ["Sanık ... Hakkında dava açıldı!", "“Neden?” diye sordu.", "(2) Süre otuz gündür."],
        ["Y. 4. HD. 2019/12 E. 2020/7 K. Sayılı ilam, s. 15 vd. Bakımından emsaldir.", "İtiraz yersizdir."],
        ["MADDE 5. (Değişik: 3/7/2005-5400/1 md.) Bu Kanun uygulanır.", "Av. Z. Yılmaz hazır bulundu."],
        ["Karar kesindir. (HMK md. 362)", "Dosya iade edildi.", "Taraflara tebliğ olundu."],
    ],
)
def test_abbreviations_ordinals_and_citations_do_not_end_a_sentence(get_sentences, sentences):
    assert get_sentences(" ".join(sentences)) == sentences


def test_language_and_abbreviations_options_select_the_abbreviations(get_sentences):
    assert get_sentences("See para. Five. It holds.", "--language", "en") == ["See para. Five.", "It holds."]
    text = "Dosya istinf. Dairesine gitti."
    assert len(get_sentences(text)) == 2
    Path("list.txt").write_text("# bizim\r\nİSTİNF.; başka", encoding="cp1254")
    assert get_sentences(text, "--abbreviations", "list.txt") == [text]


@given(st.text('aAİı1.?!… ")('))
def test_split_sentences_drops_only_whitespace(text):
    assert "".join(split_sentences(text, TURKISH)).replace(" ", "") == text.replace(" ", "")


@given(st.sampled_from(DOCUMENTS), st.integers(60, 110), st.sampled_from(["\n", "\r\n"]))
def test_sentences_are_invariant_to_hard_wrapping(get_sentences, document, width, line_end):
    wrapped = "\n".join(textwrap.fill(line, width, break_on_hyphens=False) for line in document.split("\n"))
    # Known limit: a line that ends in a paragraph number such as "(2)" can be read as the end of a paragraph.
    assume(not re.search(r"\. \(\d\)\n", wrapped))
    assert get_sentences(wrapped.replace("\n", line_end)) == get_sentences(document)


def test_dehyphenation_preserves_hard_hyphens(get_sentences):
    text = "Alım-satım için mahke-\nmeye gidilir ve alım-\nsatım tes\xad\ncil edilir."
    assert get_sentences(text) == ["Alım-satım için mahkemeye gidilir ve alım-satım tescil edilir."]


def test_running_headers_are_deduplicated_and_page_numbers_and_footnote_marks_removed(get_sentences):
    bodies = ["Davacı, alacağın[1] faiziyle", "birlikte ödenmesini ve davalının", "kusurlu sayılmasını istemiştir.²"]
    text = "\f".join(f"T.C. ANKARA MAHKEMESİ\n{body}\n- {page} -\n" for page, body in enumerate(bodies, 1))
    expected = "Davacı, alacağın faiziyle birlikte ödenmesini ve davalının kusurlu sayılmasını istemiştir."
    assert get_sentences(text) == ["T.C. ANKARA MAHKEMESİ", expected]


@pytest.mark.parametrize(
    "text",
    [
        "İhbar tazminatı\n\n1200\n\nolarak hesaplandı.\n\nParsel\n\n101\n\nParsel\n\n102",
        "Paylar şöyledir.\nEşi\n1/4\nOğlu\n2/4\nKızı\n1/4\nKarar verildi.",
        "Bedel [30] gün içinde %[5] faizle ödenir. Buna ilişkin128. maddesi ve madde.53 Uyarınca.",
    ],
)
def test_numbers_that_resemble_page_numbers_or_footnote_marks_are_preserved(get_sentences, text):
    assert "".join("".join(get_sentences(text)).split()) == "".join(text.split())


def test_consecutive_numbers_one_page_apart_are_removed(get_sentences):
    page = "Davacı alacağını istemiştir. " * 30
    assert set(get_sentences(f"{page}\n\n41\n\n{page}\n\n42\n\n{page}")) == {"Davacı alacağını istemiştir."}


@pytest.mark.parametrize(
    "corrupt_text",
    [
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.encode("cp1254").decode("latin-1"),
        lambda text: text.encode().decode("cp1252"),
        lambda text: text.replace(" ", "\xa0").replace("ş", "ş\u200b"),
    ],
)
def test_normalization_repairs_encoding_and_preserves_case_and_diacritics(get_sentences, corrupt_text):
    text = "SANIK İşçi öldü ve dağıtım yapılmadı."
    assert get_sentences(corrupt_text(text)) == [text]


def test_turkish_lowercasing_distinguishes_dotted_and_dotless_i():
    assert TURKISH.lower("SANIK İŞÇİ") == "sanık işçi"
