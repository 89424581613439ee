"""Redacts personally identifiable information (PII): personal numbers and e-mail addresses.

Names and postal addresses are not detected. This module detects numbers by their format and checksum, and
`labeled_numbers` detects them by their label.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import phonenumbers
from stdnum import iban
from stdnum.tr import tckimlik

from legalturk.corpus.labeled_columns import detect_delimiters, find_column_numbers
from legalturk.corpus.labeled_numbers import CURRENCY, LABEL_WINDOW, PiiSpan, contains_label, find_labeled_numbers
from legalturk.text.languages import Language

# Prefilters: few paragraphs match, and only those are searched. The first two alternatives consume a date, an amendment
# note (12/7/2013-6495/73) or a case number. The group captures the rest of a number that may be personal.
_NUMBER_HINT = re.compile(
    r"""[0-9](?<![0-9]{2})(?=[0-9A-Z ()./|*x–-]{4})
    (?: [0-9]?[./][0-9][0-9]?[./](?:19|20)[0-9]{2}(?![0-9])(?:[ ]?[–-][ ]?[0-9]{3,4}/[0-9]{1,3}(?![0-9]))?
      | (?:(?<=1)9|(?<=2)0)[0-9]{2}/[0-9]{1,6}(?=[ ]?[EK]|[ ]?-[ ]?20[0-9]{2}/)
      | ( (?:[ ()|*–-]{0,3}[0-9]){4} | (?:[ ()./|–-]{0,3}[0-9]){8} | [0-9]{2}[./][0-9]{2}[./]?[0-9]{2}
        | [0-9]{0,2}\.[0-9]{3}(?![.,][0-9]|[ .,-]{0,3}(?:Y?TL|[Ll]ira|Türk))
        | [0-9]{0,3}(?:[A-Z]{1,2}[0-9]|[ ]?(?:[*X]{2}|xx|[A-Z]{4}[ ]?[0-9])) ) )""",
    re.VERBOSE,
)
_LONG_NUMBER_HINT = re.compile(r"[0-9](?:(?:[ ()./|–-]{0,3}\d){9}|(?<=[A-Za-z]{2}\d)\d ?[A-Za-z]{4} ?\d)")
_IBAN_HINT = re.compile(r"[0-9](?:(?<=[A-Za-z]{2}\d)\d|(?:[ .|–-]{0,3}\d){23})")

_EMAIL = re.compile(
    r"""(?<![\w.%+-])[\w.%+'-]{1,64}(?:[ ]?[\[(](?:dot|nokta)[\])][ ]?[\w.-]{1,64}){0,3}
    [ ]?(?:@|[\[(]at[\])])[ ]?[\w-]{1,63}
    (?: (?:\.|[ ]?[\[(](?:dot|nokta)[\])][ ]?)[\w-]{1,63}
      | (?:[.,][ ]?|[ ]\.?)(?:com|org|gov|edu|kep)\b | (?:\.[ ]|,)(?:net|tr)\b  # a typo, or a line break after a dot
    ){1,6}""",
    re.VERBOSE | re.IGNORECASE,
)
_TURKISH_IBAN = re.compile(r"T[ |]{0,3}R[ :.|–-]{0,3}\d(?:[ .|–-]{0,3}\d){23}(?!\d)", re.IGNORECASE)
_IBAN = re.compile(r"\b(?=([A-Z]{2}\d\d(?:[ -]?[A-Z\d]){11,30})\b)", re.IGNORECASE | re.ASCII)
_ID_NUMBER = re.compile(r"[1-9](?<!\d\d)(?:[ -]?\d){10}(?!\d)", re.ASCII)
_PHONE = re.compile(
    r"""(?=[\d(+])(?<!\d)(?=(
        \(?(?:\+|00)[ ]?[1-9](?:[ ()./–-]{0,3}\d){7,14}
      | \(?(?:90[ ]?|0[ -]?)\(?[ ]?[1-9]\d{1,3}[ ]?\)?[ /|–-]{0,3}\d(?:[ |–-]{0,3}\d){5,7}
      | \(?(?:0[ ./]?)?\(?[2-9]\d\d\)?[ ./-]{0,2}\d{3}[ ./-]?\d\d[ ./-]?\d\d
    )(?!\d))""",
    re.VERBOSE | re.ASCII,
)
_MOBILE = re.compile(r"\(?(?:0|\+90) ?\(?5\d\d")
_UNPREFIXED_MOBILE = re.compile(r"(?!..[05] ..[05] ...[05])5\d\d ?\d{3} ?\d{4}")  # not three round amounts
_ACCOUNT_NOUN = re.compile(r"\w* (?:hesab|hesaplar)", re.IGNORECASE)
_GROUP_END = re.compile(r"\w\b")
_NUMBER_START = re.compile(r"[(+]{0,2}+[A-Z]{0,2}+\d(?!\d{0,2}(?:[.-]| \|) ?\D|\d?\))")  # not a list marker
_CELL_SEPARATOR = " | "


def redact_paragraphs(paragraphs: Sequence[str], language: Language, redaction_counts: Counter[str]) -> list[str]:
    """Replace PII by placeholders such as `[PHONE]`, and increment `redaction_counts` for each by its PII type."""
    rows = _redact_labeled_columns(_join_split_numbers(paragraphs, language), "|", redaction_counts)
    return [_redact_paragraph(paragraph, language, redaction_counts) for paragraph in rows]


def redact_delimited_tables(text: str, redaction_counts: Counter[str]) -> str:
    """Redact labeled columns in `text` before it is split into paragraphs, which removes tabs and joins lines."""
    for delimiter in detect_delimiters(text):
        text = "\n".join(_redact_labeled_columns(text.split("\n"), delimiter, redaction_counts))
    return text


def _has_candidate_number(text: str) -> bool:
    return any(_NUMBER_HINT.findall(text))


def _join_split_numbers(paragraphs: Sequence[str], language: Language) -> Sequence[str]:
    """Join two paragraphs if their boundary lies inside a labeled number, or between the label and the number."""
    split_indices = {
        index
        for index, (first, second) in enumerate(pairwise(paragraphs), 1)
        if first[-1] not in ";," and _NUMBER_START.match(second) and _is_split_number(first, second, language)
    }
    if not split_indices:
        return paragraphs
    starts = [index for index in range(len(paragraphs) + 1) if index not in split_indices]
    return [" ".join(paragraphs[start:end]) for start, end in pairwise(starts)]


def _is_split_number(first: str, second: str, language: Language) -> bool:
    suffix, prefix = first[-LABEL_WINDOW:], second[:LABEL_WINDOW]
    if _CELL_SEPARATOR in prefix or not _has_candidate_number(f"{suffix[-12:]} {prefix[:16]}"):
        return False
    if not ("TR" in suffix or contains_label(suffix)):
        return False
    *redacted_parts, redacted_whole = (
        _redact_paragraph(text, language, Counter()) for text in (suffix, prefix, f"{suffix} {prefix}")
    )
    return " ".join(redacted_parts) != redacted_whole


def _redact_labeled_columns(rows: Sequence[str], delimiter: str, redaction_counts: Counter[str]) -> list[str]:
    redacted_rows = list(rows)
    for index, spans in find_column_numbers(rows, delimiter):
        redacted_rows[index] = _replace_spans(rows[index], spans, redaction_counts)
    return redacted_rows


def _redact_paragraph(text: str, language: Language, redaction_counts: Counter[str]) -> str:
    if "@" in text or "at)" in text or ("]" in text and "at]" in text.lower()):
        text = _replace_spans(text, _find_matches(_EMAIL, text, "EMAIL"), redaction_counts)
    if not _has_candidate_number(text):
        return text
    has_long_number = _LONG_NUMBER_HINT.search(text)
    if has_long_number and _IBAN_HINT.search(text):
        # The checksum is ignored: a mistyped Turkish IBAN still identifies the account.
        text = _replace_spans(text, _find_matches(_TURKISH_IBAN, text, "IBAN"), redaction_counts)
        text = _replace_spans(text, _find_longest_valid(_IBAN, text, "IBAN", _is_iban), redaction_counts)
    text = _replace_spans(text, find_labeled_numbers(text), redaction_counts)
    if has_long_number:
        text = _replace_spans(text, _find_id_numbers(text), redaction_counts)
        phones = _find_longest_valid(_PHONE, text, "PHONE", partial(_is_phone, language=language))
        text = _replace_spans(text, phones, redaction_counts)
    return text


def _replace_spans(text: str, spans: Iterable[PiiSpan], redaction_counts: Counter[str]) -> str:
    segments, position = [], 0
    for start, end, pii_type in spans:
        if start >= position:
            segments += [text[position:start], f"[{pii_type}]"]
            position = end
            redaction_counts[pii_type] += 1
    return "".join([*segments, text[position:]])


def _find_matches(pattern: re.Pattern[str], text: str, pii_type: str) -> Iterator[PiiSpan]:
    return ((match.start(), match.end(), pii_type) for match in pattern.finditer(text))


def _find_id_numbers(text: str) -> Iterator[PiiSpan]:
    position = 0
    while match := _ID_NUMBER.search(text, position):
        (start, end), number, position = match.span(), match[0], match.start() + 1
        if not tckimlik.is_valid(re.sub(r"\D", "", number)):
            continue
        is_in_number_table = not number.isdigit() and _count_adjacent_numbers(text, start, end)
        is_case_number = re.search(r"\b\d{4}/$", text[max(start - 6, 0) : start])
        currency = CURRENCY.match(text, end)
        is_amount = currency and not _ACCOUNT_NOUN.match(text, currency.end())  # "TL hesabına" is a lira account
        if not (is_in_number_table or is_case_number or is_amount):
            yield start, end, "ID"


def _find_longest_valid(
    pattern: re.Pattern[str], text: str, pii_type: str, is_valid: Callable[[str, int, int], bool]
) -> Iterator[PiiSpan]:
    """Yield the longest valid prefix of each match, since a match may extend into the next number or word."""
    for match in pattern.finditer(text):
        start, end = match.span(1)
        for group_end in reversed(list(_GROUP_END.finditer(text, start, end))):
            if is_valid(text, start, group_end.end()):
                is_bracket_open = text[start] == "(" and ")" not in text[start : group_end.end()]
                yield start + is_bracket_open, group_end.end(), pii_type
                break


def _count_adjacent_numbers(text: str, start: int, end: int) -> int:
    """Return 0, 1 or 2. In a table of amounts, 1% of digit sequences pass a checksum or have an area code."""
    is_after_number = re.search(r"\d[ /]$", text[max(start - 2, 0) : start])
    return bool(is_after_number) + bool(re.match(r"[ .]\d", text[end : end + 2]))


def _is_iban(text: str, start: int, end: int) -> bool:
    return iban.is_valid(text[start:end], check_country=False)


def _is_phone(text: str, start: int, end: int, language: Language) -> bool:
    number = text[start:end]
    if len(re.sub(r"\D", "", number)) < 8:
        return False
    if not _MOBILE.match(number) and _is_non_phone_number(text, start, end):
        return False
    # With a trunk prefix, a possible number is sufficient. Otherwise the area code must exist.
    has_prefix = number.lstrip("(")[0] in "+0" and not number.isdigit()
    for region in language.phone_regions:
        try:
            parsed = phonenumbers.parse(number.replace("|", ""), region)
        except phonenumbers.NumberParseException:
            continue
        is_possible = len(str(parsed.national_number)) == 10 and phonenumbers.is_possible_number(parsed)
        if phonenumbers.is_valid_number(parsed) or (has_prefix and is_possible):
            return True
    return False


def _is_non_phone_number(text: str, start: int, end: int) -> bool:
    number = text[start:end]
    if number.isdigit() and number[0] not in "059":
        return True  # file numbers have ten digits too
    is_grouped = re.search(r"\D\d\d\D\d\d$", number)  # amounts do not end in two pairs of digits
    has_prefix = re.match(r"\(?(?:0|\+90)", number)
    is_fragment = re.search(r"\d[.,/]$", text[max(start - 2, 0) : start]) or re.search("[/|]", number)
    if is_fragment and not (has_prefix and is_grouped):
        return True
    max_adjacent_count = 2 if is_grouped or has_prefix else 1 if _UNPREFIXED_MOBILE.fullmatch(number) else 0
    return bool(CURRENCY.match(text, end)) or _count_adjacent_numbers(text, start, end) > max_adjacent_count
