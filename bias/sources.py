"""Input sources: `NAME=SOURCE` arguments, display names, and opening a text source as a corpus."""

import logging
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from legalturk.documents.formats import HUB_PREFIX, ReaderOptions, read_documents
from legalturk.errors import UserError
from legalturk.text.languages import detect_language

if TYPE_CHECKING:
    from legalturk.corpus.store import Corpus

logger = logging.getLogger(__name__)

_FILE_SUFFIX = r"(?i)(\.(bin|txt|vec|kv|model|jsonl|parquet))?(\.gz)?$"
# The size of the sample for language detection.
_SAMPLE_FILE_COUNT, _SAMPLE_DOCUMENT_COUNT, _SAMPLE_CHARACTER_COUNT = 8, 40, 5000


def get_source_name(source: str | Path) -> str:
    """Return the display name of a file, directory or Hub model: its base name without a format suffix."""
    base_name = Path(str(source).removeprefix(HUB_PREFIX)).absolute().name
    return re.sub(_FILE_SUFFIX, "", base_name, count=1) or "vectors"


def parse_named_sources(arguments: Sequence[str]) -> dict[str, str]:
    """Map names to sources, from `NAME=SOURCE` or `SOURCE` arguments.

    A default name that is not unique is prefixed with the name of its parent directory.
    """
    parsed_arguments = [_split_argument(argument) for argument in arguments]
    names = [explicit_name or get_source_name(source) for explicit_name, source in parsed_arguments]
    sources: dict[str, str] = {}
    for (explicit_name, source), name in zip(parsed_arguments, names, strict=True):
        if not explicit_name and names.count(name) > 1:
            name = f"{Path(source).absolute().parent.name}-{name}"
        if name in sources:
            raise UserError(f"Two sources have the name {name}. Give each a unique name, as in: canada={source}")
        sources[name] = source
    return sources


def _split_argument(argument: str) -> tuple[str, str]:
    match = re.fullmatch(r"([^=/\\]+)=(.+)", argument)
    return (match[1], match[2]) if match and not Path(argument).exists() else ("", argument)


def open_source_corpus(
    source: str, language: str | None = None, text_field: str = "text", reuse_legacy: bool = False
) -> "Corpus":
    """Build or reuse the corpus of `source`. A prebuilt corpus keeps its language; otherwise it is detected."""
    # Deferred, because loading vectors imports this module and needs no corpus.
    from legalturk.corpus.build import get_cache_directory, open_corpus
    from legalturk.corpus.config import CleaningConfig, CorpusOptions

    reader_options = ReaderOptions(text_field)
    language = language or _detect_source_language(source, reader_options)
    options = CorpusOptions(CleaningConfig(language), reader_options, reuse_legacy=reuse_legacy)
    corpus = open_corpus(source, get_cache_directory(), options)
    status_counts = ", ".join(f"{count:,} {status}" for status, count in corpus.summary["inputs"].items())
    language_name = corpus.cleaning.language_rules.name
    logger.info(f"{source}: {language_name}; {status_counts}. Each input is listed in {corpus.manifest_path}")
    return corpus


def _detect_source_language(source: str, reader_options: ReaderOptions) -> str:
    from legalturk.corpus.sources import resolve_sources

    paths = [item.path for item in resolve_sources([source]).files if not item.skip_reason]
    sample_texts = (
        document.text[:_SAMPLE_CHARACTER_COUNT]
        for path in paths[:: len(paths) // _SAMPLE_FILE_COUNT + 1]
        for document in islice(read_documents(path, reader_options), _SAMPLE_DOCUMENT_COUNT)
    )
    return detect_language(" ".join(sample_texts)).code
