"""The options of a corpus build."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from legalturk.documents.decoding import decode_text, read_bytes
from legalturk.documents.document import format_error
from legalturk.documents.formats import ReaderOptions
from legalturk.errors import UserError, require_choice
from legalturk.text.languages import LANGUAGES, Language
from legalturk.text.normalization import normalize_text


@dataclass(frozen=True)
class CleaningConfig:
    """The options that determine the text of a corpus. They are stored in `corpus.json`.

    Attributes:
        language: The code of the language to keep and to split sentences in.
        abbreviations: Abbreviations in addition to those of `language`.
        filter: Whether to drop cover pages, other languages and garbled text.
        mask: Whether to redact personal numbers and e-mail addresses.
        deduplicate: Whether to drop exact and near-duplicates.
    """

    language: str = "tr"
    abbreviations: tuple[str, ...] = ()
    filter: bool = True
    mask: bool = True
    deduplicate: bool = True

    def __post_init__(self) -> None:
        require_choice("language", self.language, LANGUAGES)
        object.__setattr__(self, "abbreviations", tuple(sorted(set(self.abbreviations))))

    @cached_property
    def language_rules(self) -> Language:
        return LANGUAGES[self.language].with_abbreviations(self.abbreviations)


@dataclass(frozen=True)
class Shard:
    """One of `count` independently built parts of a corpus. `number` starts at 1."""

    number: int
    count: int
    plan_fingerprint: str = ""  # equal for all shards of one build

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["number"], stored["count"], stored["plan"])

    def to_dict(self) -> dict[str, Any]:
        return {"number": self.number, "count": self.count, "plan": self.plan_fingerprint}

    @property
    def directory_name(self) -> str:
        return f"shard-{self.number:0{len(str(self.count))}}-of-{self.count}"


@dataclass(frozen=True)
class CorpusOptions:
    """All options of a build.

    Attributes:
        cleaning: How documents are filtered, redacted and deduplicated.
        reader_options: How files are read.
        shard: The shard to build, or None for the whole corpus.
        workers: The number of processes, or None for one per core.
        overwrite: Whether to replace a corpus that was built from other sources or options.
        reuse_legacy: Whether to prefer the cache entry of 0.1.0, so that its runs resume on the same text.
    """

    cleaning: CleaningConfig = field(default_factory=CleaningConfig)
    reader_options: ReaderOptions = field(default_factory=ReaderOptions)
    shard: Shard | None = None
    workers: int | None = None
    overwrite: bool = False
    reuse_legacy: bool = False


def parse_shard(value: str | None) -> Shard | None:
    """Parse the `K/N` value of `--shard`."""
    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", value)
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise UserError(f"--shard {value} must be K/N with K from 1 to N, such as 2/8.")
    return Shard(int(match[1]), int(match[2]))


def read_abbreviations(path: Path | str | None) -> tuple[str, ...]:
    """Read a file of abbreviations separated by whitespace, commas or semicolons. `#` starts a comment."""
    if not path:
        return ()
    try:
        lines = normalize_text(decode_text(read_bytes(Path(path).expanduser()))).splitlines()
    except (OSError, UserError) as error:
        raise UserError(f"{path}: {format_error(error)}.") from error
    return tuple(word for line in lines for word in line.partition("#")[0].replace(",", " ").replace(";", " ").split())
