"""Rule-based sentence splitting for legal text."""

import re
from collections.abc import Iterator

from legalturk.text.languages import LOWERCASE, UPPERCASE, Language
from legalturk.text.paragraphs import ITEM_LABEL

_AMENDMENT = "Ek|Değişik|Mülga|İptal|Yeniden"  # an amendment note belongs to the following sentence
_BOUNDARY_CANDIDATE = re.compile(
    rf"""(?P<terminator>[.!?…])
    (?:
        ["'”’»)\]/]*
        (?P<citation>[ ]?\((?!(?:{_AMENDMENT})\b)(?:[^()]|\([^()]{{0,80}}\)){{5,400}}\)\.?(?=[ ]|$))?+
        [ ]+
      | (?<={LOWERCASE}{{4}}\.)(?={UPPERCASE}{LOWERCASE})  # the space after the period is missing
    )""",
    re.VERBOSE,
)
_NEXT_TOKEN = re.compile(r"""["'“‘«(\[•*–-]*[ ]?(?:(?P<ellipsis>\.\.+|…)|(?P<word>\w+)(?P<item>\)[ ])?)""")
_LAST_WORD = re.compile(r"[\w.]*")  # matched against the reversed text
_NUMBER_OR_INITIAL = re.compile(r"[\d.]*\d|[IVXL]+|(?:.*\.)?[^\W\d]")
_NUMBERED_NOUN = re.compile(r"(?i:madde|fıkra|bend|sokak|sk\b|cadde|parsel|esas|karar\b)")
_VOWEL = re.compile("[aeıioöuüâîû]")
_PREDICATE = re.compile(r"\w{2}(?:[dt][ıiuü]r?|[ıiuüae]r|m[ae]z)(?:l[ae]r)?$")
_NONFINAL_ABBREVIATIONS = ("bkz", "krş", "örn", "cf", "v", "vs")  # these never end a sentence
_MAX_PARENTHESIS_DISTANCE = 300


def split_sentences(paragraph: str, language: Language) -> list[str]:
    """Split one paragraph into sentences. No character other than whitespace is dropped.

    Args:
        paragraph: Text with single spaces and no line breaks, as `split_paragraphs` returns it.
        language: Supplies the abbreviations and the casing rules.

    Returns:
        The nonempty sentences, in order.

    Example:
        >>> from legalturk.text.languages import TURKISH
        >>> split_sentences("Yargıtay 9. Hukuk Dairesi hükmü bozdu. Dosya iade edildi.", TURKISH)
        ['Yargıtay 9. Hukuk Dairesi hükmü bozdu.', 'Dosya iade edildi.']
    """
    return list(filter(None, _iterate_sentences(paragraph, language)))


def _iterate_sentences(text: str, language: Language) -> Iterator[str]:
    start = position = 0
    while match := _BOUNDARY_CANDIDATE.search(text, position):
        position = match.end()
        if _is_boundary(match, start, language):
            yield text[start:position].strip()
            start = position
    yield text[start:].strip()


def _is_boundary(match: re.Match[str], start: int, language: Language) -> bool:
    """Return whether the boundary candidate `match` ends the sentence that begins at `start`."""
    text, end = match.string, match.start()  # `end` is the index of the terminator
    next_token = _NEXT_TOKEN.match(text, match.end())
    if next_token is None:
        return False
    next_word = next_token["word"] or ""
    if next_word[:1].islower() and not next_word[1:2].isupper() and not (next_token["item"] and len(next_word) <= 2):
        return False
    if end - start < 30 and ITEM_LABEL.fullmatch(text, start, end + 1):
        return False

    word = next(_LAST_WORD.finditer(text[max(start, end - 30) : end][::-1]))[0][::-1]
    lowercase_word = language.lower(word)
    is_known_abbreviation = (
        lowercase_word in language.abbreviations or lowercase_word.rpartition(".")[2] in language.abbreviations
    )
    if language.code == "tr" and not is_known_abbreviation and not word.istitle() and _PREDICATE.search(lowercase_word):
        return match["terminator"] != "…" or not next_token["ellipsis"]  # Turkish is verb-final
    if _is_in_parentheses(text, start, match.end()):
        return False
    if text[end - 1 : end] == "(" or text.endswith("(..", start, end):  # "(!)", or "(…)" for omitted words
        return False
    if match["terminator"] in "!?":
        return True
    if match["terminator"] == "…" or word.endswith("."):  # courts redact names as "..."
        return next_word in language.sentence_starters
    if word.isdigit() and (len(word) > 3 or text.endswith(f"/{word}", start, end)):  # a year or a case number
        return not _NUMBERED_NOUN.match(next_word)
    is_abbreviation = word and (
        is_known_abbreviation
        or _NUMBER_OR_INITIAL.fullmatch(word)
        or not _VOWEL.search(lowercase_word.replace("y", "i") if language.code == "en" else lowercase_word)
        or (language.code == "tr" and len(word) <= 4 and word.istitle())
    )
    if not is_abbreviation:
        return True
    is_amendment_note = ")" in match[0] and not match["citation"]  # "(Ek: 3/7/2005-5400/1 md.) Bu Kanun ..."
    return (
        next_word in language.sentence_starters
        and not is_amendment_note
        and lowercase_word not in _NONFINAL_ABBREVIATIONS
    )


def _is_in_parentheses(text: str, start: int, position: int) -> bool:
    window_start = max(start, position - _MAX_PARENTHESIS_DISTANCE)
    is_open = text.rfind("(", window_start, position) > text.rfind(")", window_start, position)
    return is_open and text.find(")", position, position + _MAX_PARENTHESIS_DISTANCE) >= 0
