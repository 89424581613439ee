"""Per-language word lists and casing rules, and language detection."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

# Regular expression character classes for the Turkish and English alphabets.
UPPERCASE = "[A-ZÇĞİÖŞÜÂÎÛ]"
LOWERCASE = "[a-zçğıöşüâîû]"


@dataclass(frozen=True)
class Language:
    """The language-specific data of the text rules."""

    code: str  # ISO 639-1
    name: str
    abbreviations: frozenset[str]  # lowercase, without the final period
    sentence_starters: frozenset[str]  # words that are capitalized only at the start of a sentence
    connectives: frozenset[str]  # words that never end a paragraph
    markers: tuple[str, ...]  # substrings that are frequent in this language and rare in others
    phone_regions: tuple[str, ...]  # region codes for `phonenumbers`

    def lower(self, text: str) -> str:
        """Like `str.lower`, but "I" becomes "ı" in Turkish, and "İ" becomes "i" without a combining dot."""
        return (text.replace("I", "ı") if self.code == "tr" else text).replace("İ", "i").lower()

    def with_abbreviations(self, abbreviations: Iterable[str]) -> Self:
        """Return a copy that also recognizes `abbreviations`, in any case and with or without the final period."""
        added = {self.lower(word).removesuffix(".") for word in abbreviations}
        return replace(self, abbreviations=self.abbreviations | added)


def _parse_word_list(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Initials ("E.", "A.Ş.") and words without a vowel ("Bşk.", "HD.") are matched by pattern, and need no entry.
TURKISH = Language(
    "tr",
    "Turkish",
    abbreviations=_parse_word_list(
        """age agm alb apt arş astsb av aym bakz bk bkz blv bul bulv cad cmuk cumh çev dai dan doç ecz ed fak fık gaz
        gen gör hak huk humk ibk iik inş ist iyuk kad kan koop korg mad mah mahk mak mal mük müd müh no nolu op org
        ort öğr örn parag paz prof sa san say sayf sok şti tar tel tic tur turz uzm ünv üniv vuk yarg yay yön yrd
        yük"""
    ),
    sentence_starters=_parse_word_list(
        """Ancak Aksi Ayrıca Aynı Anılan Açıklanan Böylece Bu Buna Bunlar Bunun Bununla Burada Çünkü Dolayısıyla Fakat
        Nitekim Oysa Öte Somut Söz Şu Yani Yine Yukarıda Zira"""
    ),
    connectives=_parse_word_list(
        """ve veya ile ilâ ila yahut ya sayılı tarihli günlü olan ilişkin dair ait bu Bu Madde MADDE Ek EK Geçici GEÇİCİ
        Mükerrer"""
    ),
    markers=("ı", "ş", "ğ", "İ", "Ş", " ve ", " veya ", " ile "),
    phone_regions=("TR",),
)
ENGLISH = Language(
    "en",
    "English",
    abbreviations=_parse_word_list(
        """app apr art arts assn aug ave cf cir co corp dec dept ed eds esq feb fed fig gov hon ibid id inc jan messrs
        no nos nov oct op para paras prof pub reg regs rev sec secs seq sept stat subs subsec supp viz vol"""
    ),
    sentence_starters=_parse_word_list(
        "Accordingly However If In It Such That The There Therefore These This Those Thus Where"
    ),
    connectives=_parse_word_list("and or of the to by with for from under"),
    markers=(" the ", " of ", " and ", " to "),
    phone_regions=("US", "GB", "TR"),
)
LANGUAGES = {language.code: language for language in (TURKISH, ENGLISH)}


def detect_language(text: str) -> Language:
    """Return the language whose `markers` occur most often in `text`."""
    return max(LANGUAGES.values(), key=lambda language: sum(map(text.count, language.markers)))
