"""Redaction of labeled numbers, and of numbers and e-mail addresses in irregular formats."""

import re
import time
from collections import Counter
from pathlib import Path

import pytest
from files import write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from markup import SERIALIZERS, DocumentModel, ModelBlock, TextRun

from legalturk.corpus.pii import redact_paragraphs
from legalturk.corpus.store import Corpus
from legalturk.text.languages import TURKISH

REDACTED_TEXTS = {
    "IBAN: TR12 0001 0002 0003 0004 0005 6": "IBAN: [IBAN]",
    "IBAN: GB00 NWBK 6016 1331 9268 18": "IBAN: [IBAN]",
    "12 0001 0002 0003 0004 0005 67 IBAN numaralı hesap": "[IBAN] IBAN numaralı hesap",
    "Hesap No: 12 0001 0002 0003 0004 0005 67": "Hesap No: [ACCOUNT]",
    "Hesap No: Örnek Bankası Merkez Şubesi 6298765-5001": "Hesap No: Örnek Bankası Merkez Şubesi [ACCOUNT]",
    "62987 ve 7654321 nolu vadesiz TL hesapları": "[ACCOUNT] ve [ACCOUNT] nolu vadesiz TL hesapları",
    "T.C. Kimlik No: 10000000147": "T.C. Kimlik No: [ID]",
    "T.C. KİMLİK NUMARASI: 100 000 001 47 35 yaşında": "T.C. KİMLİK NUMARASI: [ID] 35 yaşında",
    "10000000147 T.C. kimlik numaralı davacı": "[ID] T.C. kimlik numaralı davacı",
    "10000000147 TCKN'li davacı": "[ID] TCKN'li davacı",
    "Kimlik No:\n\n10000000147": "Kimlik No: [ID]",
    "Can Deneme 10000000146 TL hesabı": "Can Deneme [ID] TL hesabı",
    "Can Deneme 10000000146 Dolar hesabına": "Can Deneme [ID] Dolar hesabına",
    "7,Can Deneme,10000000146,41,Bursa": "7,Can Deneme,[ID],41,Bursa",
    "Can Deneme,5330001234,41": "Can Deneme,[PHONE],41",
    "Can Deneme\t533 000 1234\t2500": "Can Deneme [PHONE] 2500",
    "İrtibat: 3120001234": "İrtibat: [PHONE]",
    "Tlf: 200 12 34": "Tlf: [PHONE]",
    "Tel: 0312 200 12 34 - 200 12 35": "Tel: [PHONE] - [PHONE]",
    "Tel: 0312 200 12 34 06100 Ankara": "Tel: [PHONE] 06100 Ankara",
    "200 12 34 numaralı hattı": "[PHONE] numaralı hattı",
    "0533/000/12/34": "[PHONE]",
    "can.deneme[at]example[dot]org": "[EMAIL]",
    "can.deneme@example,com": "[EMAIL]",
    "Kart No: 4000 1234 5678 9011": "Kart No: [CARD]",
    "4000 **** **** 9011 numaralı kredi kartı": "[CARD] numaralı kredi kartı",
    "Vergi Kimlik No: 0123456789": "Vergi Kimlik No: [TAX]",
    "Çankaya V.D. 1234567890": "Çankaya V.D. [TAX]",
    "2124567890 vergi numarasıyla": "[TAX] vergi numarasıyla",
    "Pasaport No: U 01234567": "Pasaport No: [PASSPORT]",
    "Passport number: C01X00T47": "Passport number: [PASSPORT]",
    "Dosya No: 54321 Hesap No: 67890 15.03.2020 tarihli": "Dosya No: 54321 Hesap No: [ACCOUNT] 15.03.2020 tarihli",
    "Hesap No: 123456 2019/77 E. 1.500 TL": "Hesap No: [ACCOUNT] 2019/77 E. 1.500 TL",
    "Tel: 200 12 34\n\n1. Davacı geldi.": "Tel: [PHONE]\n\n1. Davacı geldi.",
    "Ad | TCKN | Tutar\n\nCan | 10000000147 | 12500000": "Ad | TCKN | Tutar\n\nCan | [ID] | 12500000",
    "kimlik numarası 12.345.678.901 olan": "kimlik numarası [ID] olan",
    "hesap no 123.456.789 ve hesap no 123.456": "hesap no [ACCOUNT] ve hesap no [ACCOUNT]",
    "hesap no 123.456": "hesap no [ACCOUNT]",
    "123.456.789 numaralı hesap": "[ACCOUNT] numaralı hesap",
    "Hesap numarasının 123456 olduğu": "Hesap numarasının [ACCOUNT] olduğu",
    "Kart numaramı 123456 olarak bildirdim": "Kart numaramı [CARD] olarak bildirdim",
    "Davalının hesabı olan 1234567": "Davalının hesabı olan [ACCOUNT]",
    "Vergi Dairesi/No: Çankaya / 1234567890": "Vergi Dairesi/No: Çankaya / [TAX]",
    "Ad | Kimlik No\n\nDavalılar\n\nCan | 12345678901": "Ad | Kimlik No\n\nDavalılar\n\nCan | [ID]",
    "Ad | Hesap No\n\nEce | yok\n\nCan | 123456": "Ad | Hesap No\n\nEce | yok\n\nCan | [ACCOUNT]",
    "Ad\tHesap No\tTutar\nEce\t123456\t15000\nCan\t\t2500000": (
        "Ad Hesap No Tutar\n\nEce [ACCOUNT] 15000\n\nCan 2500000"
    ),
    "Kimlik No;Tutar\r\n12345678901;12500,50": "Kimlik No;Tutar\n\n[ID];12500,50",
    'Ad,Hesap No,Tutar\n"Deneme, Can",123456,25000': 'Ad,Hesap No,Tutar\n\n"Deneme, Can",[ACCOUNT],25000',
}
UNCHANGED_TEXTS = [
    "Davalının hesap numarasına 1.500.000 TL ve hesabına 2500000 TL yatırıldı.",
    "Telefon: 15.000,00 TL, Vergi: 1.250.000.000",
    "Kimlik numarası 01.02.2020 tarihinde 2019/123456 sayılı dosyada bildirildi.",
    "Vergi Mahkemesinin 2015/4073112 sayılı kararı ile 5464 sayılı Banka Kartları Kanunu uygulanır.",
    "2016011512345 numaralı Vergi Ceza İhbarnamesi ve 12345 numaralı parsel için hesap yapıldı.",
    "Hesaplanan 1234567 birim, 2018-2019 hesap dönemine aittir.",
    "T.C. Resmî Gazete Sayı: 29542",
    "550 825 1100 1375",
    "Hesap bakiyesi 1250000,50",
    "Hesap Bakiyesi: 12500000",
    "Hesapta 1250000,50 vardır.",
    "Bilirkişi hesabına göre 2345678 eksiktir.",
    "Vergi ziyaı cezası 12345678,90",
    "Hesap tarihi 12 03 2024",
    "Hesap kat tarihi 12.03.24-15.04.24",
    "Telefonla 09.00-17.00 arasında",
    "Vergi Usul Kanununun 341-344-359 maddeleri",
    "T.C. ANKARA 2019-12345 Esas",
    "Hesap no 1.500.000 TL için bildirildi, hesap numarasına 2.500.000 geçti.",
    "Ad | Hesap No\n\nÖdemeler\n\nKişi | Tutar\n\nCan | 2500000",
    "Ad | Hesap No | Tutar\n\nToplam | 2500000",
    "Yıl | Vergi\n\n2020 | 250000",
]


def test_corpus_redacts_pii_and_keeps_other_numbers(legalturk):
    expected_texts = REDACTED_TEXTS | {text: text for text in UNCHANGED_TEXTS}
    source = write_jsonl("a.jsonl", list(expected_texts))
    legalturk("corpus", source, "--out", "corpus", "--no-filter", "--no-deduplicate")
    texts = [re.sub(r"(?<!\n)\n(?!\n)", " ", text) for text in Corpus.load(Path("corpus"))]
    assert texts == list(expected_texts.values())


@pytest.mark.parametrize("suffix", SERIALIZERS)
def test_empty_cells_keep_columns_aligned(legalturk, suffix):
    rows = [("Ad", "Hesap No", "Tutar"), ("Ali", "", "2500000"), ("Ece", "123456", ""), ("", "654321", "3500000")]
    blocks = [ModelBlock("row", [[TextRun(cell, "plain")] for cell in row]) for row in rows]
    Path(f"a{suffix}").write_bytes(SERIALIZERS[suffix](DocumentModel(blocks, [], [])))
    legalturk("corpus", f"a{suffix}", "--out", "corpus", "--no-filter")
    expected = "Ad | Hesap No | Tutar\n\nAli | | 2500000\n\nEce | [ACCOUNT] |\n\n| [ACCOUNT] | 3500000"
    assert list(Corpus.load(Path("corpus"))) == [expected]


LABELS = ["T.C. Kimlik", "Hesap", "Telefon", "Kredi Kartı", "Vergi", "Pasaport", "IBAN", "TC", "Account"]


@settings(max_examples=500)
@given(
    label=st.sampled_from(LABELS),
    template=st.sampled_from(["{label} No: {number}", "{label} numarası {number}", "{label} no.{number}"]),
    groups=st.lists(st.text("0123456789", min_size=3, max_size=4), min_size=2, max_size=2)
    | st.lists(st.text("0123456789", min_size=5, max_size=26), min_size=1, max_size=1),
    separator=st.sampled_from(["", " ", "-"]),
    is_uppercase=st.booleans(),
)
def test_explicit_label_redacts_any_digits(label, template, groups, separator, is_uppercase):
    text = template.format(label=label, number=separator.join(groups))
    text = text.replace("i", "İ").upper() if is_uppercase else text
    redaction_counts = Counter()
    (redacted,) = redact_paragraphs(
        [f"Davacı, {text} olarak 12.03.2020 tarihinde bildirdi."], TURKISH, redaction_counts
    )
    assert re.findall(r"\d[\d.]*", redacted) == ["12.03.2020"] and redaction_counts.total() == 1


@pytest.mark.parametrize("unit", ["1 ", "1", "Tel: 1234567 ", "12345, ", "1A", "1."])
def test_redaction_time_is_linear(unit):
    def measure_seconds(length):
        start = time.process_time()
        redact_paragraphs(["Hesap " + unit * (length // len(unit))], TURKISH, Counter())
        return time.process_time() - start

    assert measure_seconds(32_000) < 24 * measure_seconds(4_000) + 0.05
