"""Redaction, filtering and deduplication in `legalturk corpus`."""

import random
from pathlib import Path

import numpy as np
import pytest
from files import DOCUMENTS, read_jsonl, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

from legalturk.corpus.deduplication import compute_signature
from legalturk.corpus.store import Corpus

ENGLISH_TEXT = (
    "The tenant shall pay the rent on the first day of each month, and shall keep the premises in good repair."
)
COVER_PAGE = """T.C.\n\nÖRNEK ÜNİVERSİTESİ\n\nSosyal Bilimler Enstitüsü\n\nKira sözleşmesinde erken tahliye ve sonuçları

Yüksek Lisans Tezi\n\nANKARA 2019"""


@pytest.fixture
def clean_texts(legalturk):
    """A function that builds a corpus from texts, and returns its texts and its manifest."""

    def run_corpus_command(texts, *options):
        legalturk("corpus", write_jsonl("a.jsonl", texts), "--out", "corpus", "--overwrite", *options)
        return list(Corpus.load(Path("corpus"))), read_jsonl("corpus/manifest.jsonl")

    return run_corpus_command


def append_id_checksum(digits):
    tenth_digit = (7 * sum(digits[0::2]) - sum(digits[1::2])) % 10
    return "".join(map(str, [*digits, tenth_digit, (sum(digits) + tenth_digit) % 10]))


@given(st.integers(10**8, 10**9 - 1))
def test_unlabeled_id_number_is_redacted_only_with_valid_checksum(clean_texts, id_prefix):
    valid_id = append_id_checksum(list(map(int, str(id_prefix))))
    invalid_id = valid_id[:-1] + str((int(valid_id[-1]) + 1) % 10)
    texts, _ = clean_texts([f"Davacının (T.C. No:{valid_id}) açtığı {invalid_id} barkodlu dava reddedildi."])
    assert texts == [f"Davacının (T.C. No:[ID]) açtığı {invalid_id} barkodlu dava reddedildi."]


@pytest.mark.parametrize(
    ("placeholder", "formats"),
    [
        ("[IBAN]", ["TR33 0006 1005 1978 6457 8413 26", "tr330006100519786457841326", "DE89 3704 0044 0532 0130 00"]),
        ("[IBAN]", ["TR33 0006 1005\n1978 6457 8413 26", "TR34-0006-1005-1978-6457-8413-26"]),
        ("[PHONE]", ["0532 000 00 00", "+90 (212) 000 00 00", "0(312) 000 0000", "05320000000", "532 000 00 00"]),
        ("[EMAIL]", ["büro.avukat@example.com.tr", "BURO_1@EXAMPLE.ORG", "buro [at] example.org"]),
    ],
)
def test_pii_is_redacted_in_every_format(clean_texts, placeholder, formats):
    for value in formats:
        texts, (entry,) = clean_texts([f"Bildirim için yalnızca {value} kullanılır\nve başka bir yol kabul\nedilmez."])
        assert texts == [f"Bildirim için yalnızca {placeholder} kullanılır ve başka bir yol kabul edilmez."]
        assert entry["masks"] == 1


def test_case_numbers_dates_amounts_and_names_are_not_redacted(clean_texts, legalturk):
    text = (
        "Ali Veli, 2015/4073112 E. sayılı dosyada 02.12.2015 12.30 tarihli kararla 5.320.000.000 TL, "
        "532 000 00 00 TL ve 2124567890 sicil numarasıyla 0301.11.00.00.00 tarifesinden vergi ödemiştir."
    )
    assert clean_texts([text])[0] == [text]
    assert "Names and postal addresses are NOT masked" in legalturk("corpus", "a.jsonl", "--out", "corpus")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tel: 0532 000 00 00,05330000000 Europa Apt.", "Tel: [PHONE],[PHONE] Europa Apt."),
        ("T.C. 10000000146,45 yaşında", "T.C. [ID],45 yaşında"),
        ("Kimlik No: 100.000.001.46 Euro Yapı", "Kimlik No: [ID] Euro Yapı"),
        (f"Kimlik No | {' | '.join('10000000146')}", "Kimlik No | [ID]"),
        ("IBAN | TR33 | 0006 | 1005 | 1978 | 6457 | 8413 | 26", "IBAN | [IBAN]"),
        ("IBAN Numarası: 33 0006 1005 1978 6457 8413 26", "IBAN Numarası: [IBAN]"),
        ("IBAN: TR33–0006 1005 1978\n\n6457 8413 26", "IBAN: [IBAN]"),
        ("Tel: (0212)\n\n000 00 00", "Tel: [PHONE]"),
        ("Tel: 532/000 00 00 buro@example. com", "Tel: [PHONE] [EMAIL]"),
        ("<p>Tel:&nbsp;0532&nbsp;000&nbsp;00&nbsp;00 buro&#64;example.com</p>", "Tel: [PHONE] [EMAIL]"),
    ],
)
def test_pii_is_redacted_next_to_numbers_and_across_cells_and_lines(clean_texts, text, expected):
    assert clean_texts([text], "--no-filter")[0] == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "TEMYİZ İSTEMİNİN REDDİNE OYBİRLİĞİYLE KARAR VERİLDİ 12.03.2015",
        "DAVALI: Örnek Üniversitesi Enstitüsü\n\nKONU: Tez danışman değişikliği\n\nİstemin reddine hükmedildi.",
        "Kiracı bedeli her ay öder.\n\nAylık bedel (TL): ..........7500\n\nDepozito ..........900",
    ],
)
def test_short_decisions_and_filled_in_forms_are_kept(clean_texts, text):
    assert clean_texts([text])[0] == [text]


def test_table_of_contents_is_dropped(clean_texts):
    contents = "\n".join(f"Bölüm {name} ........ {page}" for name, page in [("Bir", 1), ("İki", 9), ("Üç", 30)])
    texts, (entry,) = clean_texts([f"{contents}\n\n{DOCUMENTS[0]}"])
    assert "Bölüm" not in texts[0] and "a table of contents in 3 of" in entry["reason"]


def test_table_of_amounts_is_not_redacted(clean_texts):
    id_number = append_id_checksum([1, 0, 0, 0, 0, 0, 1, 0, 0])
    text = (
        f"Aylık ücretler şöyle belirlendi: 8 850 900 1000 1100 ve 120 000 {id_number[:3]} {id_number[3:]} 80 000 olur."
    )
    assert clean_texts([text])[0] == [text]


def test_no_mask_disables_redaction(clean_texts):
    text = "Bildirim için yalnızca buro@example.org kullanılır."
    assert clean_texts([text], "--no-mask")[0] == [text]


def test_cover_pages_other_languages_and_garbled_text_are_dropped_with_reason(clean_texts):
    short = "Temyiz isteminin reddine karar verildi."
    garbled = "San?k hakk?nda a??lan davada mahkemece yap?lan yarg?lama sonunda karar verilmi?tir."
    texts, manifest = clean_texts([COVER_PAGE, ENGLISH_TEXT, garbled, short, f"{DOCUMENTS[0]}\n\n{ENGLISH_TEXT}", " "])
    assert texts == [short, *clean_texts(DOCUMENTS[:1])[0]]
    assert [entry["status"] for entry in manifest] == ["skipped"] * 3 + ["kept", "partial", "skipped"]
    for entry, reason in zip(manifest, ["cover page", "(en)", "garbled", "", "(en) in 1 of", "empty"], strict=True):
        assert reason in entry["reason"]


def test_language_option_selects_kept_language(clean_texts):
    assert clean_texts([DOCUMENTS[0], ENGLISH_TEXT], "--language", "en")[0] == [ENGLISH_TEXT]


def test_deduplication_keeps_longest_document(clean_texts):
    text = "\n\n".join(DOCUMENTS[:3])
    copies = [text, text.replace("\n", "\r\n"), text.replace("1", "7"), f"{text} Karar kesindir.", DOCUMENTS[5]]
    _, manifest = clean_texts(copies)
    assert [entry["reason"] for entry in manifest] == ["a near-duplicate of a.jsonl, line 4"] * 3 + ["", ""]
    assert clean_texts(copies[:2])[1][1]["reason"] == "a duplicate of a.jsonl, line 1"
    assert len(clean_texts(copies, "--no-deduplicate")[0]) == 5


@pytest.mark.parametrize("overlap", [0.2, 0.6, 0.9])
def test_minhash_estimates_jaccard_similarity_of_shingles(overlap):
    rng, errors = random.Random(0), []
    for _ in range(20):
        words = ["".join(rng.choices("abcçdeğ", k=7)) for _ in range(600)]
        offset = int(300 * (1 - overlap))
        pair = [words[:300], words[offset : offset + 300]]
        first, second = ({tuple(document[index : index + 5]) for index in range(296)} for document in pair)
        agreement = np.mean(np.equal(*(list(compute_signature(" ".join(document))) for document in pair)))
        errors.append(agreement - len(first & second) / len(first | second))
    assert abs(np.mean(errors)) < 0.02 and np.std(errors) < 0.06
