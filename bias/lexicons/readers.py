"""Parse word list files: JSON arrays, as Bolukbasi et al. publish theirs, or delimited text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from legalturk.annotations.diagnostics import LineError, format_value
from legalturk.annotations.records import normalize_name
from legalturk.documents.decoding import decode_text, read_bytes
from legalturk.documents.document import EMPTY_MESSAGE, UnreadableError

WordPair = tuple[str, str]
_Location = int | str  # a line number in a text file, or a label such as "entry 2" in a JSON array

_WEAT_KEYS = ("first_target", "second_target", "first_attribute", "second_attribute")
_HEADER_NAMES = {
    name + plural_suffix
    for name in "word term profession occupation job crime offence offense kelime sozcuk meslek suc".split()
    for plural_suffix in ("", "s", "ler", "lar")
}


class WordSet(NamedTuple):
    name: str
    words: tuple[str, ...]


WeatTest = tuple[WordSet, ...]  # two target sets, then two attribute sets


def read_words(path: Path) -> tuple[str, ...]:
    """Return the unique words. Numeric cells are ignored. With a header, only the first column is read."""
    words, entries = [], _read_entries(path)
    first_location, first_cells = entries[0]
    if isinstance(first_location, int) and normalize_name(first_cells[0]) in _HEADER_NAMES:
        entries = [(location, cells[:1]) for location, cells in entries[1:]]
    for location, cells in entries:
        word_cells = [cell for cell in cells if not re.fullmatch(r"[-+]?[\d.,]+", str(cell))]
        if not all(isinstance(cell, str) for cell in word_cells):
            raise _create_entry_error(location, f"{format_value(cells)} is not a word")
        words += word_cells
    return tuple(dict.fromkeys(words))


def read_pairs(path: Path) -> tuple[WordPair, ...]:
    pairs = []
    for location, cells in _read_entries(path):
        match cells[0].split() if len(cells) == 1 and isinstance(cells[0], str) else cells:
            case [str(first), str(second)] if first != second:
                pairs.append((first, second))
            case _:
                raise _create_entry_error(
                    location, f"{format_value(cells)} is not a pair of two words, such as woman, man"
                )
    return tuple(dict.fromkeys(pairs))


def read_weat_tests(path: Path) -> tuple[WeatTest, ...]:
    tests = []
    for test_number, record in enumerate(_parse_json_array(decode_text(read_bytes(path))), 1):
        word_sets = []
        for key in _WEAT_KEYS:
            match record.get(key) if isinstance(record, dict) else None:
                case {"name": str(name), "words": [*words]} if all(isinstance(word, str) for word in words):
                    word_sets.append(WordSet(name, tuple(words)))
                case _:
                    message = f'requires "{key}", as {{"name": "...", "words": ["...", "..."]}}'
                    raise _create_entry_error(f"test {test_number}", message)
        tests.append(tuple(word_sets))
    return tuple(tests)


def _read_entries(path: Path) -> list[tuple[_Location, list[Any]]]:
    text = decode_text(read_bytes(path))
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("[")
    if not (entries := list(_parse_json_entries(text) if is_json else _parse_text_entries(text))):
        raise UnreadableError(EMPTY_MESSAGE)
    return entries


def _parse_json_entries(text: str) -> Iterator[tuple[_Location, list[Any]]]:
    for entry_number, entry in enumerate(_parse_json_array(text), 1):
        cells = entry if isinstance(entry, list) else [entry]
        yield f"entry {entry_number}", [cell.strip() if isinstance(cell, str) else cell for cell in cells]


def _parse_text_entries(text: str) -> Iterator[tuple[_Location, list[Any]]]:
    for line_number, line in enumerate(text.splitlines(), 1):
        cells = (" ".join(cell.replace('"', "").split()) for cell in re.split("[,;\t|]", line.partition("#")[0]))
        if nonempty_cells := list(filter(None, cells)):
            yield line_number, nonempty_cells


def _parse_json_array(text: str) -> list[Any]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise LineError(error.lineno, f"is not valid JSON ({error.msg}: column {error.colno})") from error
    if not isinstance(value, list):
        raise UnreadableError("is not a JSON array")
    return value


def _create_entry_error(location: _Location, message: str) -> Exception:
    return LineError(location, message) if isinstance(location, int) else UnreadableError(f"{location}: {message}")
