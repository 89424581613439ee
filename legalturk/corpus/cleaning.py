"""Cleans one document: removes markup, filters paragraphs, redacts personal data and splits sentences.

The filters are the paper's three: cover pages, other languages and garbled text. The last two apply per paragraph.
A paragraph's drop reason is a message, "" to keep it, or None while it is undecided. Reasons go into the manifest.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any

from legalturk.corpus.config import CleaningConfig
from legalturk.corpus.deduplication import compute_signature
from legalturk.corpus.markup import remove_markup
from legalturk.corpus.pii import redact_delimited_tables, redact_paragraphs
from legalturk.corpus.store import DIGEST_BYTES, DocumentRow
from legalturk.documents.document import EMPTY_MESSAGE, Document
from legalturk.text.languages import LOWERCASE, Language
from legalturk.text.normalization import UTF_8_MOJIBAKE, compute_symbol_ratio, compute_unreadable_ratio
from legalturk.text.paragraphs import TOC_ENTRY, split_paragraphs
from legalturk.text.sentences import split_sentences

_MIN_CLASSIFIED_CHARACTERS = 40  # a shorter paragraph is decided by its neighbors
_LANGUAGE_SAMPLE_CHARACTERS = 600
_MIN_MARKER_DENSITY = 1 / 50  # language markers per character, above which language identification is skipped
_MIN_FOREIGN_LIKELIHOOD_RATIO = 20
_MIN_KEPT_FRACTION = 0.2  # of a document; a smaller remainder consists of stray headings
_MAX_COVER_CHARACTERS = 2000
_MAX_HEADER_CHARACTERS = 100
_MIN_PROSE_WORDS = 25  # more than a title has

_REPLACED_LETTER = re.compile(rf"[?\ufffdýþð](?<={LOWERCASE}.){LOWERCASE}")  # "san?k"
_LEADER = re.compile(r"[._=*~-]{3,}")  # a dot leader or a rule
_PROSE = re.compile(rf"""(?<!\S)(?:{LOWERCASE}\S* ){{3}}|[^\W\d]{{3}}\S* (?:\S+ )?[^\W\d]{{3}}\S*[.!?]["”’)]*$""")
_THESIS_WORDS = re.compile(r"üniversite|enstitü|fakülte|anabilim|danışman|\btezi?\b|university|thesis|supervisor")
_FORM_FIELD = re.compile(r"[:/] ?\.{4}")
_RULING_FORMULA = re.compile(
    r"karar veril(?:di|miştir)|\b(?:redd[iı]ne|kabulüne|onanmasına|bozulmasına)\b|is (?:dismissed|ordered)"
)
_SENTENCE_END = re.compile(rf" {LOWERCASE}{{3,}}[.!?]$")
# Uppercase prose is recognized by the finite verb that ends a Turkish sentence: "... İHTAR EDERİM".
_UPPERCASE_SENTENCE_END = re.compile(
    r" \S+ \w{2,}(?:[RY][Iİ][MZ]|R[UÜ][MZ]|[DT][IİUÜ][RMK]?|[NL][IİUÜ]R|DER|M[AE]Z|[IİUÜ]N[IİUÜ]Z)(?:L[AE]R)?[.!]?$"
)
_FIELD_OR_TABLE_ROW = re.compile(r"[^\W\d] ?: ?\S| \| ")
_GAZETTE_HEADER = re.compile(r"(?=.*Sayfa ?: ?\d)(?=.*Sayı ?: ?\d).*RESM[ÎİI] GAZETE")


def clean_document(source: str, document: Document, cleaning: CleaningConfig) -> DocumentRow:
    """Return the corpus row for `document`, which was read from `source`. A skipped document has an empty text."""
    language, reasons = cleaning.language_rules, list(document.errors)
    if document.text.lstrip().startswith("{\\rtf"):
        return DocumentRow(source, document.line, document.id, "is RTF. Save it in a file whose name ends in .rtf")
    plain = remove_markup(document.text)  # first, since redaction would miss "0532&nbsp;..."
    redaction_counts = Counter[str]()
    text = redact_delimited_tables(plain.text, redaction_counts) if cleaning.mask else plain.text
    paragraphs = split_paragraphs(text)
    reasons += plain.errors
    if paragraphs and cleaning.filter:
        paragraphs, drop_reasons = filter_paragraphs(paragraphs, language)
        reasons += drop_reasons
    if not paragraphs:
        return DocumentRow(source, document.line, document.id, "; ".join(reasons) or EMPTY_MESSAGE)

    if cleaning.mask:
        paragraphs = redact_paragraphs(paragraphs, language, redaction_counts)
    text = "\n\n".join("\n".join(split_sentences(paragraph, language)) for paragraph in paragraphs)
    row = DocumentRow(source, document.line, document.id, "; ".join(reasons), masks=redaction_counts.total())
    return replace_text(row, text)


def replace_text(row: DocumentRow, text: str) -> DocumentRow:
    """Return `row` with `text`, and with the length, digest and signature of `text`."""
    digest = hashlib.sha256(text.encode()).digest()[:DIGEST_BYTES]
    return row._replace(text=text, characters=len(text), digest=digest, signature=compute_signature(text))


def filter_paragraphs(paragraphs: Sequence[str], language: Language) -> tuple[list[str], list[str]]:
    """Return the kept paragraphs, and a message with a count for each drop reason."""
    contents_indices = _find_table_of_contents(paragraphs)
    initial_reasons = [
        "a table of contents" if index in contents_indices else _classify_paragraph(paragraph, language)
        for index, paragraph in enumerate(paragraphs)
    ]
    reasons = _resolve_undecided(initial_reasons, paragraphs, language)
    kept = [paragraph for paragraph, reason in zip(paragraphs, reasons, strict=True) if not reason]
    counts = Counter(filter(None, reasons))
    messages = [f"{reason} in {count:,} of {len(paragraphs):,} paragraphs" for reason, count in counts.most_common()]
    if not kept or sum(map(len, kept)) < _MIN_KEPT_FRACTION * sum(map(len, paragraphs)):
        return [], messages
    if _is_cover_page(kept, language):
        return [], [*messages, "only a cover page or headings, without running text"]
    return kept, messages


def _find_table_of_contents(paragraphs: Sequence[str]) -> set[int]:
    """Return the indices of its entries. A filled-in form has dot leaders too, but its numbers do not ascend."""
    page_numbers = {
        index: int(page) if (page := match[0].strip(". ")).isdecimal() else 0
        for index, paragraph in enumerate(paragraphs)
        if "...." in paragraph and (match := TOC_ENTRY.search(paragraph[-12:])) and not _FORM_FIELD.search(paragraph)
    }
    is_ascending = [first <= second < 2000 for first, second in pairwise(page_numbers.values())]
    return set(page_numbers) if len(is_ascending) >= 2 and sum(is_ascending) >= 0.7 * len(is_ascending) else set()


def _classify_paragraph(paragraph: str, language: Language) -> str | None:
    """Return the drop reason of `paragraph`."""
    if _is_garbled(paragraph):
        return "garbled text"
    if len(paragraph) < _MAX_HEADER_CHARACTERS and "GAZETE" in paragraph and _GAZETTE_HEADER.match(paragraph):
        return "the Official Gazette's running head"
    if len(paragraph) < _MIN_CLASSIFIED_CHARACTERS:
        return None
    min_marker_count = _MIN_MARKER_DENSITY * len(paragraph)
    marker_counts = accumulate(map(paragraph.count, language.markers))
    # Azerbaijani has the Turkish markers too, and "ə".
    if any(map(min_marker_count.__lt__, marker_counts)) and "ə" not in paragraph:
        return ""
    if compute_symbol_ratio(_LEADER.sub("", paragraph)) > 0.2:
        return "garbled text"
    return _classify_language(paragraph, language)


def _is_garbled(paragraph: str) -> bool:
    """Whether `paragraph` has encoding errors, which language identification does not detect."""
    if not paragraph.isprintable() and compute_unreadable_ratio(paragraph) > 0.05:
        return True
    if not any(map(paragraph.__contains__, "?\ufffdýþðÃÄÅ")):
        return False
    error_count = len(_REPLACED_LETTER.findall(paragraph)) + len(UTF_8_MOJIBAKE.findall(paragraph))
    return error_count > max(1, len(paragraph) / 200) or compute_unreadable_ratio(paragraph) > 0.05


def _classify_language(text: str, language: Language) -> str | None:
    """Return the drop reason of `text` by the language of a sample from its middle."""
    start = max(0, (len(text) - _LANGUAGE_SAMPLE_CHARACTERS) // 2)
    return _classify_sample(text[start : start + _LANGUAGE_SAMPLE_CHARACTERS], language)


@lru_cache(maxsize=4096)  # court decisions repeat boilerplate paragraphs
def _classify_sample(sample: str, language: Language) -> str | None:
    if sum(map(str.isalpha, sample)) < _MIN_CLASSIFIED_CHARACTERS * 0.75:
        return None
    sample = language.lower(sample) if sample.isupper() else sample
    identifier = _load_language_identifier()
    predicted_code, probability = identifier.classify(sample)  # twice as fast as `rank`, which few samples need
    if predicted_code == language.code:
        return ""
    if probability < 0.5 or probability < _MIN_FOREIGN_LIKELIHOOD_RATIO * dict(identifier.rank(sample))[language.code]:
        return None
    return "garbled text" if predicted_code == "zxx" else f"a language other than {language.name} ({predicted_code})"


@cache
def _load_language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _resolve_undecided(reasons: list[str | None], paragraphs: Sequence[str], language: Language) -> list[str]:
    """An undecided paragraph is dropped only if its nearest decided neighbors are in another language."""
    if not any(reasons) and "" in reasons:
        return [""] * len(reasons)
    if "" not in reasons:
        document_reason = _classify_language(" ".join(paragraphs), language) or ""
        return [reason or document_reason for reason in reasons]
    previous_reasons, next_reasons = _forward_fill(reasons), _forward_fill(reasons[::-1])[::-1]
    resolved = []
    for reason, *neighbors in zip(reasons, previous_reasons, next_reasons, strict=True):
        if reason is None:
            decided = [neighbor for neighbor in neighbors if neighbor is not None]
            reason = decided[0] if all(neighbor.startswith("a language") for neighbor in decided) else ""
        resolved.append(reason)
    return resolved


def _forward_fill(reasons: list[str | None]) -> list[str | None]:
    previous = None
    return [previous := reason if reason is not None else previous for reason in reasons]


def _is_prose(paragraph: str) -> bool:
    is_long = paragraph.count(" ") >= _MIN_PROSE_WORDS
    return is_long or bool(_PROSE.search(paragraph) or _UPPERCASE_SENTENCE_END.search(paragraph[-80:]))


def _is_cover_page(paragraphs: Sequence[str], language: Language) -> bool:
    """Length alone is not sufficient, since a court decision may be a single sentence."""
    character_count = sum(map(len, paragraphs))
    if character_count > _MAX_COVER_CHARACTERS or _RULING_FORMULA.search(language.lower(" ".join(paragraphs))):
        return False
    if not any(map(_is_prose, paragraphs)) and sum(map(bool, map(_FIELD_OR_TABLE_ROW.search, paragraphs))) < 2:
        return True
    headings = " ".join(
        paragraph
        for paragraph in paragraphs
        if not (_SENTENCE_END.search(paragraph) or _UPPERCASE_SENTENCE_END.search(paragraph[-80:]))
    )
    thesis_words = set(_THESIS_WORDS.findall(language.lower(headings)))
    return (
        len(headings) > character_count / 2
        and len(thesis_words) >= 2
        and bool(thesis_words & {"tez", "tezi", "danışman", "thesis", "supervisor"})
    )
