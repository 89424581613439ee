"""Paragraph reconstruction: decides which line breaks are wrapping and which end a paragraph, and dehyphenates.

The remaining width of a line is the number of further characters that would have fit on it. A line whose remaining
width is too small for the next word may be wrapped. An infinite remaining width marks a line that is not.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from legalturk.text.languages import LANGUAGES, LOWERCASE, TURKISH, UPPERCASE
from legalturk.text.normalization import normalize_text
from legalturk.text.pages import PAGE_LABEL, PAGE_LENGTH_RANGE, join_pages, remove_footnote_marks

_ARTICLE = r"(?:(?:EK|Ek|GEÇİCİ|Geçici) )*(?:MADDE|Madde|ARTICLE|Article) \d+(?:/\w)?"
_LETTERS = r"(?:(?P<letter>[^\W\d])(?P=letter){0,2}|[ivx]{2,4})"
_COUNTER = rf"(?:\d{{1,3}}|[IVX]+|{UPPERCASE}(?=\.\d))(?:\.\d\d?)*"
_NUMBERING = rf"\(\w{{1,3}}\)|{_LETTERS}(?:-?\)|[.-](?!\S))|{_COUNTER}(?:-?\)|\.(?!\d)|-)"
_FIELD = rf"(?:{UPPERCASE}{{2,}}+[ ()/]*){{1,6}}:"
# The optional prefix of an article or a list item, such as "MADDE 5-" or "(a)".
ITEM_LABEL = re.compile(rf"[“\"]?(?:{_ARTICLE} ?[-–—.:]? ?)?(?:[A-Z]\. )?(?:{_NUMBERING}|[•●▪*–-])?")
_ITEM = re.compile(
    rf"""[“"]?(?:
        {_ARTICLE.replace(" ", "[ ]")}[ ]?(?:[-–—:]|$)
      | [^\W\d]{{1,3}}\)[ ] | [•●▪]
      | (?:{_NUMBERING}|\d\d?(?:\.\d\d?)+[ ]|[*–-][ ])[ ]?(?:$|{UPPERCASE}|[(“"…]|\.\.|(?<=[ )])\d)
      | {_FIELD}
    )""",
    re.VERBOSE,
)
TOC_ENTRY = re.compile(r"\.{4} ?(?:\d{1,4}|[IVXivx]{1,5})$")
_UNAMBIGUOUS_ITEM = re.compile(rf"[•●▪]|\(\d{{1,4}}\) {UPPERCASE}|[“\"]?{_ARTICLE} ?[-–—]|{_FIELD}")
_ORDINAL = re.compile(r"\d+\. ")
_CONNECTIVES = frozenset(word for language in LANGUAGES.values() for word in language.connectives)
_INTRODUCTORY_VERB = re.compile(r"[dt][ıiuü]r?:$")  # "gereği düşünüldü:"
_WIDTH_TOLERANCE = 12  # characters
_WORD = re.compile(r"[^\W\d]+(?:-[^\W\d]+)*")
_SUBSECTION = re.compile(r"\d/\d+-$")  # "53/1-" before "a"
# Compounds that are spelled with a hyphen. The second part may have a suffix.
_COMPOUND = re.compile(
    r"(?:al[ıi]m-sat[ıi]m|al-sat|gelir-gider|giriş-çıkış|karı-koca|ana-baba|anne-baba|kâr-zarar|kar-zarar|borç-alacak"
    r"|işçi-işveren|neden-sonuç|sebep-sonuç|yap-işlet|işlet-devret|sosyo-(?!lo))"
    r"|dava[cl]ı-(?:karşı|dava|birleşen)"
)

_LETTER_SPACED = re.compile(rf"{UPPERCASE}(?: +{UPPERCASE}){{3,}}(?= *:|$)")
_ESCAPED_NUMBER = re.compile(r"\\(?<=\d\\)(?=\.)")  # "1\.", left by converters to Markdown
_DETACHED_PUNCTUATION = re.compile(r"\n(?:(?<=[“‘(]\n)|(?<=\S\n)(?=[”’),;]|\.(?!\.)))")
_PAGE_REFERENCE = re.compile(r"(?:sayfa|page) ?:? ?(\d{1,4})", re.IGNORECASE)  # may cite a register's page

_MIN_WRAPPED_FRACTION = 0.15  # of line breaks that must be in mid-sentence for a text to count as wrapped
_WIDTH_QUANTILE = 0.05  # of wrapped line lengths; shorter ones are outliers
_MAX_WRAP_WIDTH = 250  # characters; no page is wider
_LOWERCASE_WORD = re.compile(f" {LOWERCASE}{{3}}")
# The last alternative matches a court order such as "REDDİNE,".
_PARAGRAPH_END = re.compile(r"""(?<![.…])(?<!\b[A-Z])[.!?]["”’]*$|[.!?]\)["”’]$|[a-zçğıöşü] ?[:;]$|[NĞ][AE],$""")


def split_paragraphs(text: str) -> list[str]:
    r"""Normalize plain text and reconstruct its paragraphs.

    Args:
        text: Text with any line wrapping, and optionally with form feeds between pages.

    Returns:
        The unwrapped paragraphs, with each running header once, and without page numbers and footnote marks.

    Example:
        >>> split_paragraphs("Davacı mahke-\nmeye başvurdu.\n\nDava reddedildi.")
        ['Davacı mahkemeye başvurdu.', 'Dava reddedildi.']
    """
    text, detached_punctuation_count = _DETACHED_PUNCTUATION.subn("", join_pages(normalize_text(text)))
    text = _ESCAPED_NUMBER.sub("", remove_footnote_marks(text))
    lines = remove_double_spacing(_remove_page_numbers([_collapse_spaces(line) for line in text.split("\n")]))
    return join_lines(lines, estimate_remaining_widths(lines, detached_punctuation_count))


def _collapse_spaces(line: str) -> str:
    """Strip `line`, collapse repeated spaces, and join a letter-spaced heading such as "K A R A R"."""
    line = line.strip()
    if line[1:2] == " " and (heading := _LETTER_SPACED.match(line)):
        line = " ".join(word.replace(" ", "") for word in heading[0].split("  ")) + line[heading.end() :]
    return " ".join(line.split()) if "  " in line else line


def _remove_page_numbers(lines: list[str]) -> list[str]:
    """A number between blank lines is a page number if its predecessor or successor is about one page away."""
    padded_lines, offsets = ["", *lines, ""], [0, *accumulate(map(len, lines))]
    removed_indices, numbers, references = set(), {}, {}
    for index, line in enumerate(lines):
        if 0 < len(line) < 20 and not (padded_lines[index] or padded_lines[index + 2]):
            if len(line) <= 4 and line.isdecimal():
                numbers[index] = int(line)
            elif reference := _PAGE_REFERENCE.fullmatch(line):
                references[index] = int(reference[1])
            elif PAGE_LABEL.fullmatch(line):
                removed_indices.add(index)
    for series in (numbers, references):
        for first, second in pairwise(series):
            if series[second] == series[first] + 1 and offsets[second] - offsets[first] in PAGE_LENGTH_RANGE:
                removed_indices |= {first, second}
    return [line for index, line in enumerate(lines) if index not in removed_indices] if removed_indices else lines


def remove_double_spacing(lines: list[str]) -> list[str]:
    """Remove all blank lines if they often occur in mid-sentence, since they then do not separate paragraphs."""
    is_mid_sentence = [
        line[-1].isalpha() and is_continuation_line(next_line)
        for line, separator, next_line in zip(lines, lines[1:], lines[2:], strict=False)
        if not separator and line and next_line
    ]
    is_double_spaced = sum(is_mid_sentence) > _MIN_WRAPPED_FRACTION * len(is_mid_sentence) + 1
    return list(filter(None, lines)) if is_double_spaced else lines


def estimate_remaining_widths(lines: list[str], detached_punctuation_count: int) -> list[float]:
    """Estimate the remaining width of each line from the lengths of the lines that break in mid-sentence.

    `detached_punctuation_count` is the number of line breaks that were removed between a word and its punctuation.
    """
    if _is_scraped_from_html(lines, detached_punctuation_count):
        return [math.inf if _is_paragraph_end(previous, line) else 0.0 for previous, line in pairwise(["", *lines])]

    line_pairs = [(line, next_line) for line, next_line in pairwise(lines) if line and next_line]
    overflow_lengths = sorted(
        len(line) + len(next_line.partition(" ")[0]) for line, next_line in line_pairs if is_wrapped(line, next_line)
    )
    if len(overflow_lengths) <= _MIN_WRAPPED_FRACTION * len(line_pairs):
        return [math.inf] * len(lines)
    median_length = overflow_lengths[len(overflow_lengths) // 2]
    quantile_length = overflow_lengths[int(_WIDTH_QUANTILE * len(overflow_lengths))]
    if quantile_length < median_length / 2 and lines.count("") > len(lines) / 15:
        return [0.0] * len(lines)  # wrapped at no fixed width, as statutes are: only blank lines end paragraphs
    width = max(quantile_length, 0.8 * median_length) - 2
    return [width - len(line) if len(line) < 1.5 * median_length else math.inf for line in lines]


def _is_scraped_from_html(lines: list[str], detached_punctuation_count: int) -> bool:
    """Such text has a line break at the start and the end of each inline element."""
    if detached_punctuation_count >= max(3, len(lines) / 100):
        return True
    if sum(len(line) > _MAX_WRAP_WIDTH for line in lines) <= len(lines) / 20:
        return False
    detached_label_count = sum(1 for line in lines if 0 < len(line) < 5 and ITEM_LABEL.fullmatch(line))
    return detached_punctuation_count + detached_label_count >= 3


def _is_paragraph_end(previous_line: str, line: str) -> bool:
    if _PARAGRAPH_END.search(line[-4:]):
        return True
    # In mid-sentence, capitalized words are a name rather than a heading.
    return _is_title_case(line) and bool(
        _PARAGRAPH_END.search(previous_line[-4:]) or not _LOWERCASE_WORD.search(previous_line)
    )


def _is_title_case(line: str) -> bool:
    if len(line) > 150 or not line[-1:].isalnum():
        return False
    words = [word for word in line.split() if len(word) > 4 and word[0].isalpha()]
    return bool(words) and not any(word[0].islower() for word in words)


def is_continuation_line(line: str) -> bool:
    """Return whether `line` starts in mid-sentence."""
    return line[:1].islower() and (line[:4].isalpha() or not _ITEM.match(line))


def is_wrapped(line: str, next_line: str) -> bool:
    """Return whether the words around the break between `line` and `next_line` show that it is in mid-sentence."""
    return (
        is_continuation_line(next_line)
        or line.rpartition(" ")[2] in _CONNECTIVES
        or (line[-1:] == "-" and _is_split_number(line, next_line))
    )


def detect_paragraph_starts(lines: Sequence[str], remaining_widths: Sequence[float]) -> Iterator[bool]:
    """Yield, for each nonempty line of `lines`, whether it starts a paragraph."""
    paragraph: list[str] = []
    previous_width, follows_blank_line = 0.0, False
    for line, remaining_width in zip(lines, remaining_widths, strict=True):
        if line:
            if paragraph and not _is_same_paragraph(paragraph, line, follows_blank_line, previous_width):
                paragraph = []
            yield not paragraph
            paragraph.append(line)
            previous_width = remaining_width
        follows_blank_line = not line


def join_lines(lines: Sequence[str], remaining_widths: Sequence[float]) -> list[str]:
    """Join `lines` into paragraphs, and rejoin the words that are hyphenated across lines."""
    classifier = _HyphenClassifier(lines)
    paragraphs: list[list[str]] = []
    for line, is_start in zip(filter(None, lines), detect_paragraph_starts(lines, remaining_widths), strict=True):
        if is_start:
            paragraphs.append([line])
        elif (previous_line := paragraphs[-1][-1])[-1] == "-" and previous_line[-2:-1].isalpha():
            is_hard_hyphen = classifier.is_hard_hyphen(previous_line, line)
            paragraphs[-1][-1:] = previous_line if is_hard_hyphen else previous_line[:-1], line
        elif previous_line[-1] == "-" and _is_split_number(previous_line, line):
            paragraphs[-1].append(line)
        else:
            paragraphs[-1] += (" ", line)
    return ["".join(parts) for parts in paragraphs]


def _is_split_number(line: str, next_line: str) -> bool:
    """Return whether the hyphen that ends `line` is inside a range or a citation, as in "2018-2019"."""
    if not line[-2:-1].isdecimal() or ITEM_LABEL.fullmatch(line) or _ITEM.match(next_line):
        return False
    return next_line[0].isdecimal() or bool(_SUBSECTION.search(line[-8:]))


def _is_same_paragraph(paragraph: list[str], line: str, follows_blank_line: bool, remaining_width: float) -> bool:
    """Return whether `line` continues the lines of `paragraph`, the last of which has `remaining_width`."""
    previous_line = paragraph[-1]
    last_character, word_length = previous_line[-1], len(line.partition(" ")[0])
    is_full_width = not follows_blank_line and remaining_width <= word_length
    if is_continuation_line(line):
        if is_full_width or last_character.isalnum() or last_character == "-":
            return True
        is_list_end = last_character in ",;:)" and _ITEM.match(paragraph[0])
        return not (is_list_end or (follows_blank_line and last_character != ","))
    if len(paragraph) <= 3 and sum(map(len, paragraph)) < 28 and ITEM_LABEL.fullmatch(" ".join(paragraph)):
        return not (follows_blank_line and last_character.isdigit())  # "MADDE 5" alone is a heading
    if is_item := bool(_ITEM.match(line)):
        if _UNAMBIGUOUS_ITEM.match(line) and last_character != ")" and not is_wrapped(previous_line, line):
            return False
        # As in "9. Hukuk Dairesi".
        is_ordinal = last_character == "," and _ORDINAL.match(line) and not _ITEM.match(paragraph[0])
        is_full_width = is_full_width and bool(last_character not in '.:;,”"' or is_ordinal)
    if "...." in previous_line and TOC_ENTRY.search(previous_line[-12:]):
        return False
    if follows_blank_line or (last_character == ":" and _INTRODUCTORY_VERB.search(previous_line[-5:])):
        return False
    # Indentation and wide uppercase letters make the character count underestimate the width of a line.
    if last_character.isalpha() and remaining_width <= _WIDTH_TOLERANCE + 1.5 * word_length and not is_item:
        is_full_width = is_full_width or (len(previous_line) > 3 * _WIDTH_TOLERANCE and not previous_line.isupper())
    return is_full_width or is_wrapped(previous_line, line)


class _HyphenClassifier:
    """Distinguishes a hard hyphen ("kesme-bağlama") from hyphenation ("mahke-mesi") by the document's vocabulary."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines

    @cached_property
    def _vocabulary(self) -> set[str]:
        """The lowercased words of the document, except those that are hyphenated across lines."""
        tokens = set("\n".join(self._lines).replace("-\n", "\0").split())
        return set(_WORD.findall(TURKISH.lower(" ".join(token for token in tokens if "\0" not in token))))

    def is_hard_hyphen(self, line: str, next_line: str) -> bool:
        """Return whether the hyphen that ends `line` is part of the word's spelling."""
        last_word, next_word = _WORD.findall(line[-80:])[-1], _WORD.match(next_line)
        if next_word is None or last_word[-1].islower() != next_word[0][0].islower():
            return True
        prefix, suffix = TURKISH.lower(last_word), TURKISH.lower(next_word[0])
        if prefix + suffix in self._vocabulary:
            return False
        # Hyphenation leaves a single letter on a line only if it is a vowel that forms a syllable.
        if (len(prefix) == 1 and prefix not in "aıioöuü") or _COMPOUND.match(f"{prefix}-{suffix}"):
            return True
        are_words = all(len(part) > 2 and part in self._vocabulary for part in (prefix, suffix))
        return are_words or "-" in prefix + suffix or f"{prefix}-{suffix}" in self._vocabulary
