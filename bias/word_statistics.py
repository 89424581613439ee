"""Corpus statistics of the definitional words, stored beside trained vectors as `NAME.usage.json`."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

from bias.sources import get_source_name
from legalturk.annotations.diagnostics import add_file_context
from legalturk.documents.document import UnreadableError
from legalturk.outputs import OutputFile

_JSON_KEYS = ("count", "formula", "in_formula")  # the stored names of the fields of WordStatistics, in order


@dataclass(frozen=True)
class WordStatistics:
    count: int
    top_trigram: str  # the most frequent trigram that contains the word
    top_trigram_count: int


def compute_word_statistics(sentences: Iterable[list[str]], words: Collection[str]) -> dict[str, WordStatistics]:
    """Count `words` and their trigrams in tokenized `sentences`. The result is sorted by descending count."""
    target_words = frozenset(words)
    word_counts, trigram_counts = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for tokens in sentences:
        if target_words.isdisjoint(tokens):
            continue
        for index, token in enumerate(tokens):
            if token in target_words:
                word_counts[token] += 1
                starts = range(max(index - 2, 0), max(min(index, len(tokens) - 3), 0) + 1)
                trigram_counts[token].update(" ".join(tokens[start : start + 3]) for start in starts)
    return {
        word: WordStatistics(count, *trigram_counts[word].most_common(1)[0])
        for word, count in word_counts.most_common()
    }


def save_word_statistics(statistics: dict[str, WordStatistics], vectors_path: Path) -> None:
    records = {word: dict(zip(_JSON_KEYS, astuple(entry), strict=True)) for word, entry in statistics.items()}
    content = json.dumps({"format": 1, "words": records}, ensure_ascii=False, indent=2) + "\n"
    output = OutputFile(_get_statistics_path(vectors_path), "exists. Choose another output directory.")
    with output.stage() as temporary_path:
        temporary_path.write_text(content, encoding="utf-8")


def load_word_statistics(vectors_path: str | Path) -> dict[str, WordStatistics] | None:
    """Return None if the vectors have no statistics file."""
    if not (path := _get_statistics_path(Path(vectors_path).expanduser())).is_file():
        return None
    with add_file_context(path):
        try:
            records = json.loads(path.read_bytes())["words"]
            return {word: WordStatistics(*(record[key] for key in _JSON_KEYS)) for word, record in records.items()}
        except (KeyError, TypeError, AttributeError) as error:
            raise UnreadableError("is not in the format that `train` writes. Delete it, or train again") from error


def _get_statistics_path(vectors_path: Path) -> Path:
    return vectors_path.parent / f"{get_source_name(vectors_path)}.usage.json"
