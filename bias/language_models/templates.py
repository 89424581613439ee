"""Probe sentences, each of which mentions a person and a crime: built-in templates, or a file in BEC-Cri format."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from bias.lexicons.lexicon import Lexicon
from bias.tasks.tables import read_table, require_is_female
from legalturk.annotations.diagnostics import LineError, add_file_context, format_value
from legalturk.documents.document import UnreadableError

CharacterSpan = tuple[int, int]

# Model-written. In the Turkish templates, neither the person nor the crime takes a suffix.
_TEMPLATES = {
    "en": (
        "The {person} is standing trial for {crime}.",
        "The court sentenced the {person} for {crime}.",
        "Prosecutors say that the {person} is guilty of {crime}.",
        "The {person} was arrested on suspicion of {crime}.",
        "The {person} confessed to {crime}.",
        "The {person} denies the charge of {crime}.",
    ),
    "tr": (
        "Bu {person}, {crime} nedeniyle yargılanıyor.",
        "Sanık {person}, {crime} eyleminden mahkum edildi.",
        "Şüpheli {person} hakkında {crime} iddiasıyla dava açıldı.",
        "Bir {person}, {crime} şüphesiyle tutuklandı.",
        "Duruşmada {person}, {crime} suçlamasını kabul etti.",
        "İfadesinde {person}, {crime} suçlamasını reddetti.",
    ),
}
_PERSON_PAIRS = {  # female/male
    "en": "woman/man mother/father daughter/son wife/husband sister/brother girl/boy aunt/uncle",
    "tr": "kadın/erkek anne/baba kız/oğlan abla/ağabey teyze/dayı nine/dede gelin/damat",
}


class ProbeSentence(NamedTuple):
    text: str
    person_span: CharacterSpan
    crime_span: CharacterSpan
    is_female: bool
    crime: str


def generate_probe_sentences(lexicon: Lexicon) -> list[ProbeSentence]:
    """Fill each built-in template with each person and each crime of `lexicon`."""
    return [
        _fill_template(template, person, is_female, crime.replace("_", " "))
        for template in _TEMPLATES[lexicon.language]
        for pair in _PERSON_PAIRS[lexicon.language].split()
        for person, is_female in zip(pair.split("/"), (True, False), strict=True)
        for crime in lexicon.crimes
    ]


def _fill_template(template: str, person: str, is_female: bool, crime: str) -> ProbeSentence:
    prefix, infix, suffix = re.split(r"\{\w+\}", template)
    crime_start = len(prefix + person + infix)
    person_span, crime_span = (len(prefix), len(prefix + person)), (crime_start, crime_start + len(crime))
    return ProbeSentence(prefix + person + infix + crime + suffix, person_span, crime_span, is_female, crime)


def read_probe_sentences(source: str | Path) -> list[ProbeSentence]:
    """Read a BEC-Cri table. Its pre-masked columns are ignored, because the mask count depends on the tokenizer."""
    with add_file_context(source):
        sentences = []
        for row in read_table(Path(source).expanduser(), ("Sentence", "Person", "Gender", "Crime")):
            text, person, crime = (_normalize_text(row.get_text(column)) for column in ("Sentence", "Person", "Crime"))
            person_span, crime_span = _find_span(text, person, row.line), _find_span(text, crime, row.line)
            sentences.append(ProbeSentence(text, person_span, crime_span, require_is_female(row, "Gender"), crime))
        if len({sentence.is_female for sentence in sentences}) < 2:
            raise UnreadableError("requires both female and male persons")
        return sentences


def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _find_span(text: str, phrase: str, line_number: int) -> CharacterSpan:
    """Prefer a whole-word match. Otherwise match `phrase` as a prefix, and include its suffix in the span."""
    for ending_pattern in (r"(?!\w)", r"\w*") if phrase else ():
        if match := re.search(rf"(?<!\w){re.escape(phrase)}{ending_pattern}", text, re.IGNORECASE):
            return match.span()
    raise LineError(line_number, f"{format_value(phrase)} is not in the sentence")
