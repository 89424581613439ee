"""Counterfactual data augmentation (CDA): replace each gendered word with its counterpart. Names are not replaced."""

import re

from bias.lexicons.lexicon import TURKISH_HOMOGRAPHS, Lexicon
from legalturk.text.languages import LANGUAGES

_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_CONTEXT_LENGTH = 12  # characters
_ENGLISH_REPLACEMENTS = {"she": "he", "he": "she", "him": "her", "hers": "his", "her": "his", "his": "her"}
_ENGLISH_REPLACEMENTS |= {"mr": "ms", "ms": "mr", "mrs": "mr"}
# As a modifier of these nouns, kız is the counterpart of erkek: "kız kardeş" is a sister, not a daughter.
_TURKISH_MODIFIER_REPLACEMENTS = {"kız": "erkek", "erkek": "kız"}
_TURKISH_MODIFIED_NOUN = re.compile(r"\s+(kardeş|arkadaş|çocu[kğ]|öğrenci|evla[td]|torun|yeğen|bebe[kğ])")
_DITRANSITIVE_VERB = re.compile(
    r"(?i)\b(?:gave|giv(?:e|es|en|ing)|(?:grant|award|offer|allow|caus|refus)(?:e?s?|ed|ing)|denied|sent) $"
)
# If one of these follows "her" or "his", the pronoun is not a determiner.
_NON_NOUN_CONTINUATION = re.compile(
    r"(?i)\s*(?:$|[^\w\s\"“'‘(]|(?:a|about|after|against|an|and|any|are|as|at|be|because|before|but|by|during|for|from"
    r"|had|has|if|in|into|is|not|of|off|on|or|out|shall|so|that|the|this|to|under|until|up|was|were|when|which|with"
    r"|within|without)\b)"
)
# The other pronoun of a coordination such as "his or her".
_PRECEDING_CONJUNCT = re.compile(r"(?i)\b(his|him)(?: or | and |/)$")
_FOLLOWING_CONJUNCT = re.compile(r"(?i)(?: or | and |/)(her|his)\b")


class GenderSwapper:
    """Swaps the words of the lexicon's equalize pairs in a text, preserving case and Turkish inflection.

    Example:
        >>> GenderSwapper(load_builtin_lexicon("en"))("He told his wife.")
        'She told her husband.'
    """

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon, self._lowercase = lexicon, LANGUAGES[lexicon.language].lower
        replacements = {
            word: counterpart
            for pair in reversed(lexicon.inflect_pairs())  # so that the first pair of a word takes precedence
            for word, counterpart in (pair, pair[::-1])
            if word not in TURKISH_HOMOGRAPHS
        }
        self._replacements = replacements | (_ENGLISH_REPLACEMENTS if lexicon.language == "en" else {})

    def __call__(self, text: str) -> str:
        return _WORD_PATTERN.sub(self._replace_word, text)

    def _replace_word(self, match: re.Match[str]) -> str:
        word, text = self._lowercase(match[0]), match.string
        if word not in self._replacements:
            return match[0]
        if word == "he" and text.endswith(("(s)", "(S)", "s/", "S/"), 0, match.start()):  # "(s)he" is neutral
            return match[0]
        replacement = _resolve_pronoun(word, match) if word in ("her", "his") else self._replacements[word]
        if word in _TURKISH_MODIFIER_REPLACEMENTS:
            right_context = self._lowercase(text[match.end() : match.end() + _CONTEXT_LENGTH])
            if _TURKISH_MODIFIED_NOUN.match(right_context):
                replacement = _TURKISH_MODIFIER_REPLACEMENTS[word]
        lowercase, titlecase, uppercase = self._lexicon.get_case_variants(replacement)
        return uppercase if match[0].isupper() else titlecase if match[0][0].isupper() else lowercase


def _resolve_pronoun(pronoun: str, match: re.Match[str]) -> str:
    """Choose by context between "his" and "him" for "her", and between "her" and "hers" for "his"."""
    text = match.string
    following_conjunct = _FOLLOWING_CONJUNCT.match(text, match.end())
    is_determiner = not _NON_NOUN_CONTINUATION.match(text, (following_conjunct or match).end())
    if pronoun == "his":
        return "her" if is_determiner or following_conjunct else "hers"
    left_context = text[max(match.start() - _CONTEXT_LENGTH, 0) : match.start()]
    if preceding_conjunct := _PRECEDING_CONJUNCT.search(left_context):
        return preceding_conjunct[1].lower()
    return "his" if is_determiner and not _DITRANSITIVE_VERB.search(left_context) else "him"
