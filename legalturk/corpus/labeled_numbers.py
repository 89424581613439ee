"""Detects the numbers that the surrounding text labels as personal, regardless of their checksum.

An explicit label ("Hesap No: 12345", "12345 numaralı hesap") applies to any number of `MIN_DIGIT_COUNT` digits. A noun
alone ("Tel", "pasaportu") applies only to a number of the usual length for its type, and not to an amount, a date, or
an article or case number.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MIN_DIGIT_COUNT = 5
LABEL_WINDOW = 70  # characters before a number

type PiiSpan = tuple[int, int, str]  # start, end, PII type


class PiiLabel(NamedTuple):
    pii_type: str
    is_explicit: bool


class _PiiPatterns(NamedTuple):
    nouns: str  # a regular expression, as is `complete_number`
    digit_counts: range  # the lengths that a noun alone applies to
    complete_number: str  # digits after which a space starts another number


_PII_PATTERNS = {
    "TAX": _PiiPatterns(
        r"vergi(?: kimlik| dairesi| sicil| hesap)?|v\.? ?k\.? ?n|vkno|v\.?d|v\.(?= ?no)|mükellef(?= n)"
        r"|tax(?:payer)?(?: id(?:entification)?)?|vat|tin",
        range(8, 12),
        r"\d{10,11}",
    ),
    "ID": _PiiPatterns(
        r"(?:kimli[kğ]\w*|nüfus cüzdan\w*)(?: kartı| belgesi)?|t\.? ?c(?:\.? ?k\.? ?no?|no)?|ykn|vatandaşlık"
        r"|(?:identity|identification|(?-i:ID))(?: card)?|ssn|social security|national insurance",
        range(8, 14),
        r"\d{11}",
    ),
    "IBAN": _PiiPatterns(r"iban\w*", range(10, 33), r"\d{24}"),
    "ACCOUNT": _PiiPatterns(
        r"hesa(?:p(?:lar\w*|t[ae]n?|no)?|b\w+)|hes\.(?= ?no)|hsp|account|acct", range(7, 33), r"\d{24}"
    ),
    "CARD": _PiiPatterns(r"kart(?:ı\w*|lar\w*|tan?|l?a|no)?|(?:master)?card", range(10, 20), r"\d{16}"),
    "PASSPORT": _PiiPatterns(r"pasaport\w*|passport", range(6, 11), r"\d{8,9}"),
    "PHONE": _PiiPatterns(
        r"tel(?:no)?|tlf|telf|telefon\w*|(?:belgegeçer|faks)\w*|fax|gsm|cep|irtibat|iletişim(?= ?:| n)|whatsapp"
        r"|(?:tele)?phone|mobile?|cell",
        range(7, 16),
        r"(?:\+?90|0090|0)?[2-8]\d{9}",
    ),
}
_NOUN_GROUPS = "|".join(f"(?P<{name}>{patterns.nouns})" for name, patterns in _PII_PATTERNS.items())
# The lookbehind excludes placeholders such as [IBAN].
_NOUN = re.compile(rf"(?<![\w\[])(?:{_NOUN_GROUPS})(?![^\W\d_])", re.IGNORECASE)
_PHONE_LINE = re.compile(r"hat(?:t\w+|lar\w*)?\b", re.IGNORECASE)
# Several times faster than `_NOUN`, since it is case-sensitive. It is applied to case-folded text.
_FOLDED_NOUNS = "|".join(patterns.nouns for patterns in _PII_PATTERNS.values()).lower().replace("ı", "i")
_LABEL_HINT = re.compile(rf"[ -@_|“–](?=[a-z][a-zü. ])(?:{_FOLDED_NOUNS}|{_PHONE_LINE.pattern})(?![a-z])")
# With possessive, genitive and accusative suffixes. An amount may follow other cases: "numarasına 1.500.000 yatırdı".
_NUMBER_WORD = r"(?:n[our]|num|no['’]?su(?:nun?)?|no['’]?nun|numara(?:lar)?(?:s?ı|m|mız|nız)?(?:n?ın?|yı)?|numbers?|#)"
_EXPLICIT_GAP = re.compile(
    rf"[ ._/-]*(?:(?:seri|ve|/) ?)*{_NUMBER_WORD}\.?(?: \([^()]*\)| (?:olan|olarak|ise|is|d[ae]))?[ :=|.…(\"'“–-]*",
    re.IGNORECASE,
)
_IMPLICIT_GAP = re.compile(r"[^\d\[]{0,20}|[^\d\[:]{0,20}:[^\d\[:]{0,40}")
# In "Hesap bakiyesi" or "Vergi Usul Kanunu", the noun only modifies the word that labels the number.
QUANTITY_NOUN = re.compile(
    r"\b(?:bakiye|tutar|bedel|miktar|ücret|ceza|bor[cç](?!lu)|alaca[kğ](?!l)|faiz|limit|matrah|toplam|fatura|tarih"
    r"|dönem|saat|kanun|madde|esas|karar|dosya|balance|amount|total|fee\b|date|period)",
    re.IGNORECASE,
)
# A lowercase word, except one that links a label to its number.
_OTHER_WORD = re.compile(
    r"(?<![\w'’])(?!(?:ol(?:an|arak|up)|ise|is|d[ae]|ve|bilgi\w*|sahib\w+|şube\w*|n[our]|num\w*|kimlik)\b)[a-zçğıöşü]{2}"
)
_MONETARY_TYPES = ("TAX", "ACCOUNT")  # "hesap" is also a calculation, and "vergi" a sum of money
_HEADER_GAP = re.compile(rf"[ ._/-]*{_NUMBER_WORD}?[.:]?(?: \([^()]*\))?", re.IGNORECASE)
_LIST_SEPARATOR = r" ?[,;/–-]? ?(?:(?:ve|veya|ya da|ile|and|or) )?"
_LIST_GAP = re.compile(_LIST_SEPARATOR)
_NUMBERED = r"(?:numaralı|n[ou]\.?['’]?[ ]?l[uı])"
# "numaralı vadesiz TL hesabı" or "T.C. kimlik numaralı", possibly after further numbers of a list.
_FOLLOWING_LABEL = re.compile(
    rf"""(?:(?:,|,?[ ]ve|[ ]veya|[ ]ile)[ ][A-Z]{{0,2}}\d[\d -]{{3,30}}\d){{0,8}}["”)]?[ ]
    (?: (?:seri[ ])?(?:{_NUMBERED}|sayılı(?=[ ](?-i:hesab|pasaport)))[ ]
        (?P<noun_phrase>(?:(?:(?-i:[A-ZÇĞİÖŞÜ])[\w.]*|vade\w+|banka|kredi|mevduat|döviz|cari|ortak|sabit)[ ]){{0,3}}\w+)
      | (?P<attribute>(?:[^\W\d][\w.]*[ ]){{0,2}}?[^\W\d][\w.]*)
        (?:[ ](?:{_NUMBERED}|numaras\w+\b(?![ ]?[:|])|no[ ]ile)|['’]l[iu]\b)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_OTHER_LABEL = re.compile(rf" (?:seri|sayılı|{_NUMBERED})", re.IGNORECASE)

CURRENCY = re.compile(
    r"(?:,\d\d?)?[.,\- ]{0,3}(?:[₺€$£]|(?:y?tl|try|usd|eur|avro|euro)\b|(?:türk )?lira|dolar)(?!\w* hesab[ıi]\b)",
    re.IGNORECASE,
)
_DATE = r"(?:[0-3]?\d[./-][0-3]?\d[./-](?:1[39]|20)\d\d|(?:19|20)\d\d[.-][01]\d[.-][0-3]\d)(?!\d)"
_CASE_NUMBER = r"(?:19|20)\d\d ?/ ?\d+"
_DOTTED_INTEGER = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+(?!\.?\d)")
_FRACTION = re.compile(r",\d\d?(?![\d,])")
_AMOUNT = rf"{_DOTTED_INTEGER.pattern}|\d[\d.]{{0,20}}(?i:{CURRENCY.pattern})"
_QUANTITY = r"(?:19|20)\d\d(?:[–-]\d{4})? yıl|\d{3,4} sayılı (?!hesa)|\d\d? yaş"
_DATE_PATTERN = re.compile(_DATE)
_NON_PII_NUMBER = re.compile(rf"{_CASE_NUMBER}|{_AMOUNT}|{_QUANTITY}")
_DAY, _MONTH, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:0?[1-9]|1[0-2])", r"(?:19|20)\d\d"
_PERIOD = rf"{_DAY}[ ./-]{_MONTH}[ ./-](?:19|20)?\d\d|(?:{_MONTH}[./-]){{1,2}}{_YEAR}|{_YEAR}|[0-2]\d\.[0-5]\d"
_OTHER_FORMAT = re.compile(
    rf"""(?:{_PERIOD})(?:[ –-]{{1,3}}(?:{_PERIOD})){{0,5}}  # dates, years and times
      | {_YEAR}[ ]?[–-][ ]?\d{{1,6}}  # a case number
      | [1-9]\d{{0,2}}(?:[ ]\d{{3}})+ | [1-9]\d*\.\d\d? | \d{{4}}[–-]\d{{4}}  # an amount or a range""",
    re.VERBOSE,
)
_OTHER_SUFFIX = re.compile(
    r"\.?(?:['’]?[ ]?[iıuü]?nc[iıuü])? (?:madde|md\b|esas\b|(?-i:[EK]\.)|tarihleri|tutarı|yatırıl|öden)", re.IGNORECASE
)
_GROUP = r"[\d*][\dA-Z*]{0,33}|X{2,}\d*|x{2,}\d*"
_NUMBER = re.compile(
    rf"""[0-9](?<![0-9][0-9])(?=[\dA-Z ()./|*x–-]{{{MIN_DIGIT_COUNT - 1}}})[\dA-Z*]*
    (?:(?:[./–-]|[ ()/|–-]{{1,3}}(?!(?-x:{_DATE}|{_NON_PII_NUMBER.pattern})))
       (?:{_GROUP}|[A-Z]{{4}}(?=[ ]\d{{4}}[ ]))){{0,30}}
    (?<![A-Z])""",
    re.VERBOSE,
)
_GROUP_SEPARATOR = re.compile(r"([ ()./|–-]+)")
_PREFIX = re.compile(r"(?:\(?\+ ?|\(|\b(?!NO|NU|NR|TC|VD|VKN|TEL|TLF|GSM|FAX|CEP|ID|SSN|VE)[A-Z]{1,3}[ -]?|\btr)$")


def find_labeled_numbers(text: str, header: PiiLabel | None = None) -> Iterator[PiiSpan]:
    """Yield the spans of labeled numbers. If `text` is a table cell, `header` is the label of its column."""
    if not (header or contains_label(text)):
        return
    position, previous_end, previous_type = 0, 0, None
    while match := _NUMBER.search(text, position):
        start, position = match.span()
        if date := _DATE_PATTERN.match(text, start):
            position = date.end()
            continue
        if _count_digits(match[0]) < MIN_DIGIT_COUNT:
            continue
        prefix = _PREFIX.search(text, max(start - 4, previous_end), start)
        span_start = prefix.start() if prefix else start
        pii_type, gap = _find_preceding_noun(text, max(span_start - LABEL_WINDOW, previous_end), span_start)
        is_explicit = bool(pii_type and _EXPLICIT_GAP.fullmatch(gap))
        if header and header.is_explicit and not is_explicit and not _is_other_number(text, *match.span()):
            pii_type, gap, is_explicit = header.pii_type, "", True
        following_type = None if is_explicit else _find_following_type(text, match.end())
        non_pii_match = _NON_PII_NUMBER.match(text, start)
        if non_pii_match and not (is_explicit and re.search("[:|]", gap)):
            is_amount = CURRENCY.match(text, non_pii_match.end()) or _FRACTION.match(text, non_pii_match.end())
            if is_amount or not ((is_explicit or following_type) and _DOTTED_INTEGER.fullmatch(non_pii_match[0])):
                position = max(non_pii_match.end(), start + 1)
                continue
        if following_type:
            pii_type, end = following_type, match.end()
        else:
            if not (is_explicit or (pii_type and _IMPLICIT_GAP.fullmatch(gap))):
                is_listed = previous_type and _LIST_GAP.fullmatch(text, previous_end, span_start)
                pii_type, gap = previous_type if is_listed else header.pii_type if header else None, ""
            if pii_type is None:
                continue
            end = start + _measure_number(match[0], pii_type, "+" in text[span_start:start])
            if not (is_explicit or _is_plausible(text, start, end, pii_type, gap)):
                continue
        if text[span_start] == "(" and ")" not in text[span_start:end]:
            span_start += 1
        yield span_start, end, pii_type
        position, previous_end, previous_type = end, end, pii_type


def contains_label(text: str) -> bool:
    return bool(_LABEL_HINT.search(f" {text}".replace("İ", "i").lower().replace("ı", "i")))


def parse_header(cell: str) -> PiiLabel | None:
    """Return the label that the table header `cell` gives to its column."""
    pii_type, gap = _find_preceding_noun(cell, 0, len(cell)) if len(cell) <= LABEL_WINDOW else (None, "")
    return PiiLabel(pii_type, bool(_EXPLICIT_GAP.fullmatch(gap))) if pii_type and _HEADER_GAP.fullmatch(gap) else None


def _count_digits(number: str) -> int:
    return sum(map(str.isdigit, number))


def _find_preceding_noun(text: str, start: int, end: int) -> tuple[str | None, str]:
    """Return the PII type of the last noun in `text[start:end]`, and the text after that noun."""
    nouns = list(_NOUN.finditer(text, start, end))
    return (nouns[-1].lastgroup, text[nouns[-1].end() : end]) if nouns else (None, "")


def _find_following_type(text: str, end: int) -> str | None:
    if not (label := _FOLLOWING_LABEL.match(text, end)):
        return None
    if label["attribute"]:
        pii_type, gap = _find_preceding_noun(text, *label.span("attribute"))
        return None if gap.strip(". ") else pii_type
    start, end = label.span("noun_phrase")
    pii_types = [noun.lastgroup for noun in _NOUN.finditer(text, start, end)]
    # "numaralı Vergi Ceza İhbarnamesi" and "numaralı T.C. Resmî Gazete" identify a document, not a person.
    if "TAX" in pii_types or (pii_types == ["ID"] and "kimli" not in label["noun_phrase"].lower()):
        return None
    return pii_types[-1] if pii_types else "PHONE" if _PHONE_LINE.match(text, start) else None


def _measure_number(groups_text: str, pii_type: str, is_international: bool) -> int:
    """Return the length of the first number in `groups_text`, where other numbers may follow after a space."""
    length, digits = 0, "+" * is_international
    parts = _GROUP_SEPARATOR.split(groups_text)
    for group, separator, next_group in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        length, digits = length + len(group), digits + re.sub(r"\D", "", group)
        is_complete = re.fullmatch(_PII_PATTERNS[pii_type].complete_number, digits)
        is_last_group = len(group) >= 5 and (separator == " | " or len(group) >= 7 or len(next_group) < 4)
        if (is_complete and (" " in separator or len(next_group) > 2)) or (is_last_group and " " in separator):
            return length
        length += len(separator)
    return len(groups_text)


def _is_plausible(text: str, start: int, end: int, pii_type: str, gap: str) -> bool:
    """Whether a noun of `pii_type`, followed by `gap`, labels `text[start:end]`."""
    number = text[start:end]
    if _count_digits(number) + number.count("*") not in _PII_PATTERNS[pii_type].digit_counts or CURRENCY.match(
        text, end
    ):
        return False
    if _OTHER_FORMAT.fullmatch(number) or (pii_type != "PHONE" and _OTHER_LABEL.match(text, end)):
        return False
    if pii_type not in _MONETARY_TYPES and re.fullmatch(_PII_PATTERNS[pii_type].complete_number, number):
        return True
    if QUANTITY_NOUN.search(gap) or _is_other_number(text, start, end):
        return False
    return pii_type not in _MONETARY_TYPES or not _OTHER_WORD.search(gap) or bool(_EXPLICIT_GAP.match(gap))


def _is_other_number(text: str, start: int, end: int) -> bool:
    """Whether the text after `text[start:end]` makes it an amount, a date, or an article or case number."""
    return bool(_OTHER_SUFFIX.match(text, end) or (text[start:end].isdigit() and _FRACTION.match(text, end)))
