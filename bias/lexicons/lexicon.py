"""The word lists of one language: loading, user overrides, and the inflection of Turkish nouns."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from bias.lexicons.readers import WeatTest, WordPair, read_pairs, read_weat_tests, read_words
from bias.vectors.embedding import Vectors
from legalturk.annotations.diagnostics import add_file_context
from legalturk.annotations.records import normalize_name
from legalturk.errors import UserError, require_choice
from legalturk.text.languages import LANGUAGES

logger = logging.getLogger(__name__)

# File stem -> (field of Lexicon, reader).
_LIST_FILES: dict[str, tuple[str, Callable[[Path], Any]]] = {
    "definitional_pairs": ("definitional_pairs", read_pairs),
    "equalize_pairs": ("equalize_pairs", read_pairs),
    "gender_specific_seed": ("gender_specific_seed", read_words),
    "gender_specific_full": ("gender_specific_full", read_words),
    "professions": ("professions", read_words),
    "crimes": ("crimes", read_words),
    "weat": ("weat_tests", read_weat_tests),
}
_GENDER_LABELS = {"female", "male", "f", "m", "kadın", "erkek"}

# Forms of gendered nouns that more often mean something else: profit, belly, "still", "come", brain.
TURKISH_HOMOGRAPHS = frozenset("karı karın karını karına karının karında karıyla hala gelin beyin".split())
# The last vowel of a word -> the realizations of the archiphonemes A and I after it.
_VOWEL_HARMONY = dict(zip("aıeiouöü", zip("aaeeaaee", "ııiiuuüü", strict=True), strict=True))
_PREVOCALIC_STEMS = {"oğul": "oğl", "damat": "damad", "rahip": "rahib"}
# A and I follow vowel harmony, and D is t after a voiceless consonant. Parentheses mark a buffer letter.
_NUMBER_SUFFIXES = ("", "lAr")
_POSSESSIVE_SUFFIXES = ("(s)I", "", "(I)m")  # if two forms have the same spelling, the earlier one is more frequent
_CASE_SUFFIXES = ("", "(y)I", "(y)A", "DA", "DAn", "(n)In", "(y)lA")
_CASE_SUFFIXES_AFTER_THIRD_PERSON = ("", "nI", "nA", "ndA", "ndAn", "nIn", "ylA")


@dataclass(frozen=True)
class Lexicon:
    """The word lists of one language. Create one with `bias.lexicon_for`.

    Attributes:
        language: `"tr"` or `"en"`.
        definitional_pairs: The female and male words that define the gender direction.
        equalize_pairs: The pairs that debiasing makes symmetric, in either order.
        gender_specific_seed: Words that are gendered by definition. A classifier extends the list.
        professions: Profession words that should be neutral.
        crimes: Crime words that should be neutral.
        weat_tests: The target and attribute sets of each WEAT.
        gender_specific_full: If given, the complete list of gender-specific words, which replaces the classifier.
        custom_filenames: The user's files that override built-in lists.

    Example:
        >>> lexicon = dataclasses.replace(bias.lexicon_for(vectors), crimes=("arson", "fraud", "theft"))
        >>> audit = bias.audit(vectors, lists=lexicon)
    """

    language: str
    definitional_pairs: tuple[WordPair, ...]
    equalize_pairs: tuple[WordPair, ...]
    gender_specific_seed: tuple[str, ...]
    professions: tuple[str, ...]
    crimes: tuple[str, ...]
    weat_tests: tuple[WeatTest, ...]
    gender_specific_full: tuple[str, ...] | None = None
    custom_filenames: tuple[str, ...] = ()

    @property
    def evaluation_words(self) -> list[str]:
        """The words that measures look up: definitional pairs, professions, crimes and WEAT sets."""
        definitional_words = (word for pair in self.definitional_pairs for word in pair)
        weat_words = (word for test in self.weat_tests for word_set in test for word in word_set.words)
        return [*definitional_words, *self.professions, *self.crimes, *weat_words]

    @property
    def pair_words(self) -> list[str]:
        """The words of the definitional and equalize pairs."""
        return [word for pair in (*self.definitional_pairs, *self.equalize_pairs) for word in pair]

    def inflect_pairs(self) -> list[WordPair]:
        """Return the equalize pairs in lowercase. Turkish pairs are expanded to all inflected forms."""
        lowercase = LANGUAGES[self.language].lower
        inflect = inflect_turkish_noun if self.language == "tr" else lambda word: [word]
        pairs = (
            pair
            for first, second in self.equalize_pairs
            for pair in zip(inflect(lowercase(first)), inflect(lowercase(second)), strict=True)
        )
        return list(dict.fromkeys(pairs))

    def get_case_variants(self, word: str) -> tuple[str, str, str]:
        """Return `word` in lowercase, Titlecase and UPPERCASE."""
        lowercase = LANGUAGES[self.language].lower(word)
        uppercase = (lowercase.replace("i", "İ") if self.language == "tr" else lowercase).upper()
        return lowercase, uppercase[:1] + lowercase[1:], uppercase


def lexicon_for(vectors: Vectors, lists: str | Path | None = None, language: str | None = None) -> Lexicon:
    """Load the word lists for an embedding.

    Args:
        vectors: The embedding. Its vocabulary determines the default language.
        lists: A directory in which each file overrides the built-in list of the same name.
        language: `"tr"` or `"en"`.

    Returns:
        The lexicon, which `bias.audit` and `bias.debias` accept as `lists`.

    Example:
        >>> bias.lexicon_for(vectors, "lists/", language="en").crimes
        ('arson', 'fraud', 'theft')
    """
    language = language or max(LANGUAGES, key=lambda code: _compute_language_score(vectors, code))
    return override_lists(load_builtin_lexicon(language), lists)


def _compute_language_score(vectors: Vectors, language: str) -> float:
    """Lexicon coverage weighted by frequency rank, because any large vocabulary contains rare English words."""
    words = set(load_builtin_lexicon(language).evaluation_words)
    indices = vectors.get_indices(words).values()
    return sum(math.log((len(vectors.words) + 1) / (index + 1)) for index in indices) / len(words)


@cache
def load_builtin_lexicon(language: str) -> Lexicon:
    require_choice("language", language, LANGUAGES)
    word_lists, _ = _read_list_directory(Path(__file__).with_name(language))
    seed_pairs = word_lists["equalize_pairs"]
    if language != "tr":
        seed_pairs = (*word_lists["definitional_pairs"], *seed_pairs)
    seed_words = [*(word for pair in seed_pairs for word in pair), *word_lists.pop("gender_specific_seed")]
    if language == "tr":
        forms = (form for word in seed_words for form in inflect_turkish_noun(word))
        seed_words = [form for form in forms if form not in TURKISH_HOMOGRAPHS]
    return Lexicon(language, gender_specific_seed=tuple(dict.fromkeys(seed_words)), **word_lists)


def override_lists(lexicon: Lexicon, lists_directory: str | Path | None, warn_unused: bool = False) -> Lexicon:
    """Replace each list of `lexicon` that has a file in `lists_directory`. `warn_unused` logs its other files."""
    if lists_directory is None:
        return lexicon
    if not (directory := Path(lists_directory).expanduser()).is_dir():
        raise UserError(f"{lists_directory}: no such directory.")
    word_lists, filenames = _read_list_directory(directory)
    hint = f"The recognized names are {', '.join(_LIST_FILES)}, with .json or .txt."
    if not word_lists:
        raise UserError(f"{lists_directory} contains no word list. {hint}")
    for path in sorted(directory.glob("[!.]*")):
        if warn_unused and path.name not in filenames and not path.name.upper().startswith(("LICEN", "README")):
            logger.warning(f"Warning: {path} is ignored. {hint}")
    return replace(lexicon, **word_lists, custom_filenames=tuple(filenames))


def _read_list_directory(directory: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the lists by Lexicon field, and the names of the files that were read."""
    word_lists, filenames = {}, []
    for stem, (field_name, read_list) in _LIST_FILES.items():
        paths = [path for path in sorted(directory.iterdir()) if normalize_name(path.stem) == normalize_name(stem)]
        if len(paths) > 1:
            raise UserError(f"{directory} contains both {paths[0].name} and {paths[1].name}. Remove one.")
        for path in paths:
            with add_file_context(path):
                word_lists[field_name] = entries = read_list(path)
            is_neutral_list = field_name in ("professions", "crimes")
            if is_neutral_list and (labels := _GENDER_LABELS.intersection(map(str.lower, entries))):
                raise UserError(f'{path}: lists "{min(labels)}". If that is a second column, add a header: word,gender')
            filenames.append(path.name)
    return word_lists, filenames


def inflect_turkish_noun(noun: str) -> list[str]:
    """Return the forms of a person noun by number, possessor and case, in the same order for every noun."""
    return [
        _append_suffix(_append_suffix(_append_suffix(noun, number), possessive), case)
        for number, possessive in product(_NUMBER_SUFFIXES, _POSSESSIVE_SUFFIXES)
        for case in (_CASE_SUFFIXES_AFTER_THIRD_PERSON if possessive == "(s)I" else _CASE_SUFFIXES)
    ]


def _append_suffix(word: str, suffix: str) -> str:
    if suffix.startswith("("):
        needs_buffer = (word[-1] in _VOWEL_HARMONY) != (suffix[1] == "I")
        suffix = suffix[1] * needs_buffer + suffix[3:]
    last_vowel = next((letter for letter in reversed(word) if letter in _VOWEL_HARMONY), "e")
    low_vowel, high_vowel = _VOWEL_HARMONY[last_vowel]
    dental = "t" if word[-1] in "çfhkpsşt" else "d"
    prevocalic_stem = _PREVOCALIC_STEMS.get(word, word[:-1] + "ğ" if word.endswith("k") else word)
    stem = prevocalic_stem if suffix.startswith(("A", "I")) else word
    return stem + suffix.replace("A", low_vowel).replace("I", high_vowel).replace("D", dental)
