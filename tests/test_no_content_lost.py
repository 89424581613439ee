"""A document whose status is `kept` has lost no word, in `legalturk text` or in `legalturk corpus`."""

import re
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from files import lay_out_lines, make_pdf, read_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st

from legalturk.corpus.store import Corpus

WORDS = """davacı kiracı işveren bilirkişi sözleşme bedeli alacağın faiziyle taşınmazın ödenmesini ve ile ilişkin
süresinde dilekçesinde raporunda uyarınca Ankara Ayşe Örnek TBK 750 2031 12.03.2031 5.000 %18 2031/45""".split()
# Content that resembles markup, a footnote mark or a page number.
AMBIGUOUS_PHRASES = [
    "<Ayşe Örnek>",
    "süre <a gün",
    "<title> alanı",
    "a<b ve c>d",
    "&notlar;",
    "parsel15, Çankaya",
    "Madde112, ve",
    "ödeyecektir.750 TL",
    "ertelenmiştir.10 Ocak",
    "uygulanır.(2) Süre",
    "[30] gün",
    "40 metre²",
    "Sayfa 12",
    "e-posta",
]
words = st.sampled_from(WORDS)
sentences = st.builds(
    lambda first, second, phrase, verb: " ".join(["Mahkeme ve taraflar için", *first, phrase, *second, verb]),
    st.lists(words, max_size=8),
    st.lists(words, min_size=1, max_size=8),
    st.sampled_from(AMBIGUOUS_PHRASES),
    st.sampled_from(["istemiştir.", "yazılıdır.", "anlaşılmıştır."]),
)
paragraphs = st.lists(sentences, min_size=1, max_size=3).map(" ".join)
pages = st.lists(st.lists(paragraphs, min_size=1, max_size=3), min_size=1, max_size=4, unique_by=str)
headers = st.sampled_from(["", "Bursa 2. İş Mahkemesi 2031/45 Esas", "GİZLİ"])


def count_words(text):
    return Counter(re.findall(r"\w+", text))


def wrap_page(page, page_index, width):
    """Paragraphs are numbered so that only the header repeats between pages."""
    numbered = (
        f"MADDE {10 * page_index + index}- {text[:-1]} k{page_index}x{index}." for index, text in enumerate(page)
    )
    return [line for text in numbered for line in [*textwrap.wrap(text, width, break_on_hyphens=False), ""]]


@pytest.fixture
def build_corpus(legalturk):
    """Returns the text of a file in a corpus with default settings, and asserts that its status is `kept`."""

    def run_command(name, content):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        legalturk("corpus", name, "--out", "corpus", "--overwrite")
        (entry,) = read_jsonl("corpus/manifest.jsonl")
        assert (entry["status"], entry["reason"]) == ("kept", "")
        (text,) = Corpus.load(Path("corpus"))
        return text

    return run_command


@settings(max_examples=40)
@given(pages, headers, st.integers(50, 400), st.sampled_from(["\n", "\r\n", "<br>\n"]), st.sampled_from(["\n", "\f"]))
def test_generated_plain_texts_lose_no_word(legalturk, build_corpus, pages, header, width, line_end, page_break):
    bodies = [wrap_page(page, index, width) for index, page in enumerate(pages)]
    expected = count_words(" ".join([header, *(line for body in bodies for line in body)]))
    corpus_text = build_corpus("a.txt", page_break.join(line_end.join([header, *body]) for body in bodies))
    for output in (corpus_text, legalturk("text", "a.txt", "--sentences")):
        assert not expected - count_words(output)


@settings(max_examples=12)
@given(pages, headers, st.integers(50, 75), st.sampled_from([60, 200]), st.sampled_from(["{}", "- {} -", "Sayfa {}"]))
def test_generated_pdfs_lose_no_word(legalturk, build_corpus, pages, header, width, top, page_label):
    bodies = [wrap_page(page, index, width) for index, page in enumerate(pages)]
    expected = count_words(" ".join([header, *(line for body in bodies for line in body)]))
    layouts = (
        [(70, 30, 9, header), *lay_out_lines(*body, top=top), (290, 825, 9, page_label.format(number))]
        for number, body in enumerate(bodies, 1)
    )
    corpus_text = build_corpus("a.pdf", make_pdf(*layouts))
    for output in (corpus_text, legalturk("text", "a.pdf"), legalturk("text", "a.pdf", "--sentences")):
        assert count_words(output) == expected


def test_angle_brackets_are_preserved_in_text_with_one_html_tag(build_corpus):
    articles = [
        "MADDE 1 - Satıcı <Ali Deneme> malı teslim eder.",
        "MADDE 2 - Gecikme <b gün ise ceza istenemez.",
        "MADDE 3 - Sözleşme iki yıl sürer.",
    ]
    assert build_corpus("a.txt", f"{articles[0]}<br>\n\n{articles[1]}\n\n{articles[2]}") == "\n\n".join(articles)


def test_html_in_a_text_is_removed(build_corpus):
    text = (
        '<html><head><style>p { color: red }</style></head><body><!-- taslak --><p class="a" align=center>Satıcı\n'
        "<b>malı</b><o:p></o:p> süresinde <Ali Deneme> adına&nbsp;teslim eder.</p><p>Bedel peşin ödenir.</p></body>"
    )
    assert build_corpus("a.txt", text) == "Satıcı malı süresinde <Ali Deneme> adına teslim eder.\n\nBedel peşin ödenir."


@pytest.mark.parametrize(
    "text",
    [
        "Alıcı her ay taksit ödeyecektir.900 TL olan bu bedel değişmez.",
        "Duruşma sonraya bırakılmıştır.12 Şubat günü taraflar dinlenir ve\n12 Şubat günü karar verilir.",
        "Davaya konu olan yer parsel15, Çankaya ilçesindedir.\n15 Numaralı parsel davalıya aittir.",
        "Bu halde genel hükümler uygulanır.(2) İzin süresi iki gündür.",
        "Bu halde genel hükümler uygulanır.(2)\nİzin süresi iki gündür.",
        "[12] Başvurucu süresinde itiraz etmiştir.",
        "Taşınmaz tapuya şöyle kayıtlıdır ve değişmemiştir.\n\nCilt: 4\n\nSayfa: 312\n\nKayıt incelendi.",
    ],
)
def test_numbers_without_a_footnote_are_preserved(build_corpus, text):
    assert build_corpus("a.txt", text).split() == text.split()


@pytest.mark.parametrize("page_break", ["\n", "\f"])
def test_attached_number_with_a_footnote_is_removed(build_corpus, page_break):
    text = (
        f"Şirket bu payları devralmıştır7. Devir tescil edilmiştir.\n7 Kurulun kararına bakınız.{page_break}İtiraz yok."
    )
    output = build_corpus("a.txt", text)
    assert "devralmıştır.\n" in output and "7 Kurulun kararına bakınız." in output


@pytest.mark.parametrize(
    "text",
    [
        "İHTARNAME\n\nBORCUNUZU YEDİ GÜN İÇİNDE ÖDEMENİZİ İHTAR EDERİZ",
        "İLAN\n\nDURUŞMAYA GELMEDİĞİNİZ TAKDİRDE YOKLUĞUNUZDA KARAR VERİLECEĞİ İLANEN TEBLİĞ OLUNUR",
        "KİRA SÖZLEŞMESİ\n\nKİRACI: AYŞE ÖRNEK\n\nAYLIK BEDEL: 7.500 TL",
    ],
)
def test_uppercase_notices_and_forms_are_not_cover_pages(build_corpus, text):
    assert build_corpus("a.txt", text) == text


def test_uppercase_cover_page_is_skipped(legalturk):
    Path("a.txt").write_text("T.C.\n\nÖRNEK BAROSU YAYINLARI\n\nKİRA HUKUKUNDA GÜNCEL SORUNLAR\n\nANKARA 2031")
    assert "only a cover page" in legalturk("corpus", "a.txt", "--out", "corpus", fails=True)
