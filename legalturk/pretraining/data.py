"""The input of pre-training: the corpus of the `data.*` keys, or texts in memory."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from tokenizers import Tokenizer

from legalturk.corpus.build import get_cache_directory, open_corpus
from legalturk.corpus.cache import TokenCache
from legalturk.corpus.config import CleaningConfig, CorpusOptions, read_abbreviations
from legalturk.corpus.encoding import CorpusEncoder
from legalturk.corpus.in_memory import IN_MEMORY_SOURCE, CorpusSources, InMemoryDocuments, parse_sources
from legalturk.corpus.split import CorpusSplit
from legalturk.corpus.store import Corpus
from legalturk.corpus.tokens import TokenStore, TokenWriter
from legalturk.documents.formats import ReaderOptions
from legalturk.errors import UserError
from legalturk.pretraining.settings import PretrainingDataSettings

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

log = logging.getLogger(__name__)

SAMPLE_PATH = Path(__file__).with_name("sample.jsonl")

_TOKENIZATION_BATCH_SIZE = 1000  # documents


def load_corpus(
    settings: PretrainingDataSettings, reuse_legacy: bool = False, data: Iterable[Any] | None = None
) -> TokenCache:
    """Clean and split the corpus, or reuse its cache entry. `data` takes the place of `settings.path`."""
    settings.validate_path_lists()
    cache_directory = get_cache_directory(settings.cache_dir)
    abbreviations = read_abbreviations(settings.abbreviations)
    cleaning = CleaningConfig(settings.language, abbreviations, settings.filter, settings.mask, settings.deduplicate)
    options = CorpusOptions(cleaning, ReaderOptions(settings.text_field), reuse_legacy=reuse_legacy)
    if data is not None:
        corpus = _open_corpus(_convert_to_container(data), cache_directory, options)
    elif settings.path == IN_MEMORY_SOURCE:
        raise UserError(f"data.path={IN_MEMORY_SOURCE} stands for data in memory. Call pretrain(settings, data=...).")
    elif paths := settings.get_paths("path"):
        corpus = _open_corpus(paths, cache_directory, options)
    else:
        corpus = _open_corpus([str(SAMPLE_PATH)], cache_directory, CorpusOptions(reuse_legacy=reuse_legacy))

    validation_paths, options = settings.get_paths("validation"), replace(options, cleaning=corpus.cleaning)
    validation_corpus = _open_corpus(validation_paths, cache_directory, options) if validation_paths else None
    return TokenCache(CorpusSplit(corpus, validation_corpus), cache_directory)


def _open_corpus(sources: CorpusSources, cache_directory: Path, options: CorpusOptions) -> Corpus:
    corpus = open_corpus(sources, cache_directory, options)
    source_names = ", ".join(sources) if isinstance(sources, list) else IN_MEMORY_SOURCE
    input_counts = corpus.summary["inputs"]
    if input_counts["skipped"] or input_counts["partial"]:
        log.warning(
            f"{source_names}: of {sum(input_counts.values()):,} inputs, {input_counts['skipped']:,} are skipped and "
            f"{input_counts['partial']:,} are partially read. The reasons are in {corpus.manifest_path}."
        )
    if not corpus.cleaning.mask:
        log.warning(f"{source_names}: personal data is not redacted.")
    return corpus


def iter_texts(data: Iterable[Any], text_field: str) -> Iterator[str]:
    """Yield the text of each record of `data`, without cleaning it. A missing value yields an empty string."""
    parsed = parse_sources(_convert_to_container(data), text_field)
    assert isinstance(parsed, InMemoryDocuments)
    for index, document in enumerate(parsed.documents):
        if document.errors:
            raise UserError(f"The record at index {index}: {'; '.join(document.errors)}.")
        yield document.text


def _convert_to_container(data: Iterable[Any]) -> Iterable[Any]:
    """Return `data` as a `datasets` or pandas container, whose strings are always texts and never paths."""
    import datasets
    import pandas as pd

    if isinstance(data, datasets.Dataset | datasets.DatasetDict | datasets.IterableDatasetDict | pd.DataFrame):
        return data
    if isinstance(data, str | bytes | PathLike | Mapping) or not isinstance(data, Iterable):
        raise UserError(
            f"Expected a Dataset, a DataFrame, or an iterable of texts or dicts, but got a {type(data).__name__}."
        )
    return pd.Series(list(data), dtype=object)


@contextmanager
def tokenize_to_store(texts: Iterable[str], tokenizer: "PreTrainedTokenizerFast") -> Iterator[TokenStore]:
    """Tokenize documents into a temporary token store. Each line of a text is a sentence."""
    encoder = CorpusEncoder(copy_backend(tokenizer).to_str())
    with TemporaryDirectory() as directory:
        with TokenWriter(path := Path(directory, "tokens.arrow")) as writer:
            for batch in batched(texts, _TOKENIZATION_BATCH_SIZE):
                writer.write(encoder.encode(pa.array(batch, pa.string())))
        store = TokenStore(path)
        if not store.num_tokens:
            raise UserError("The texts contain no tokens.")
        yield store


def copy_backend(tokenizer: "PreTrainedTokenizerFast") -> Tokenizer:
    """Return a copy of the backend without the truncation and padding that the tokenizer's last call left enabled."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"Expected a fast tokenizer, but got a {type(tokenizer).__name__}.")
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.no_padding()
    return backend
