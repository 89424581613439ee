"""Builds a corpus from its sources, for `legalturk corpus`, for `data.path` and for Python callers."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

import platformdirs
import pyarrow as pa
from filelock import FileLock, Timeout

from legalturk import atomic
from legalturk.corpus.config import CleaningConfig, CorpusOptions, parse_shard, read_abbreviations
from legalturk.corpus.encoding import CorpusEncoder, compute_text_statistics
from legalturk.corpus.fingerprints import compute_corpus_fingerprint, compute_fingerprint, compute_plan_fingerprint
from legalturk.corpus.in_memory import CorpusSources, is_existing_path, parse_sources
from legalturk.corpus.jobs import plan_jobs, run_jobs
from legalturk.corpus.merging import merge_parts, read_manifest
from legalturk.corpus.sources import ResolvedSources, resolve_sources
from legalturk.corpus.store import (
    DOCUMENTS_DIRECTORY,
    MANIFEST_FILENAME,
    METADATA_FILENAME,
    WORK_DIRECTORY,
    Corpus,
    delete_work_files,
    get_corpus_output,
    write_tables,
)
from legalturk.corpus.tokenizer import DEFAULT_VOCAB_SIZE, load_backend, train_backend
from legalturk.documents.formats import ReaderOptions
from legalturk.errors import UserError
from legalturk.outputs import check_directory, check_not_input

logger = logging.getLogger(__name__)

_RULES_VERSION = 2  # increment it when reading or cleaning gives another result, to invalidate earlier builds
_LEGACY_RULES = 1  # of 0.1.0
_LOCK_FILENAME = ".lock"


def build_corpus(
    sources: CorpusSources,
    out: str | Path,
    *,
    language: str = "tr",
    abbreviations: str | Path | None = None,
    text_field: str = "text",
    filter: bool = True,
    mask: bool = True,
    deduplicate: bool = True,
    tokenizer: str | None = None,
    shard: str | None = None,
    workers: int | None = None,
    timeout: float = 120,
    overwrite: bool = False,
) -> Corpus:
    """Build a cleaned, redacted and deduplicated corpus, as `legalturk corpus` does.

    An interrupted build is resumed. A finished one is returned unchanged if its sources and options are the same.

    Args:
        sources: A path or a list of paths: files, directories, built corpora or `hf:OWNER/NAME`. Or documents in
            memory: a `datasets.Dataset`, `IterableDataset` or column, a `DatasetDict` (its `train` split), a pandas
            DataFrame or Series, or a list of dicts or texts. They give the same texts as the equivalent JSON Lines
            file, must fit in memory, and are written to disk only after cleaning. A list of strings is read as texts
            only if none can be a path: each has a line break, or over 255 characters without a slash. Pass shorter
            texts as dicts or as a Series.
        out: The output directory.
        language: The language to keep, `"tr"` or `"en"`.
        abbreviations: The path of a file of additional abbreviations, for sentence splitting.
        text_field: The column or key that contains the text.
        filter: Whether to drop cover pages, other languages and garbled text.
        mask: Whether to redact personal numbers and e-mail addresses. Names and postal addresses are not redacted.
        deduplicate: Whether to drop exact and near-duplicates.
        tokenizer: If set, its token counts are added to the summary: `"berturk"`, `"train"`, a Hub name or a directory.
        shard: `"K/N"` builds only the K-th of N shards, in a subdirectory of `out`.
        workers: The number of processes. The default is one per core.
        timeout: The limit in seconds for parsing one file.
        overwrite: Whether to replace a corpus in `out` that was built from other sources or options.

    Returns:
        The `Corpus`, which iterates over its texts. Its `manifest_path` lists the status of every input.

    Raises:
        UserError: If a path does not exist, no document is usable, or `out` contains something else.

    Example:
        >>> records = [{"text": "Dava reddedildi. Karar buro@example.org adresine bildirildi."}]
        >>> list(build_corpus(records, "corpus"))
        ['Dava reddedildi.\\nKarar [EMAIL] adresine bildirildi.']
    """
    if workers is not None and workers < 1:
        raise UserError(f"workers={workers} must be at least 1.")
    if timeout <= 0:
        raise UserError(f"timeout={timeout} must be positive.")
    cleaning = CleaningConfig(language, read_abbreviations(abbreviations), filter, mask, deduplicate)
    options = CorpusOptions(cleaning, ReaderOptions(text_field, timeout), parse_shard(shard), workers, overwrite)
    return build_corpus_with_options(sources, Path(out), options, tokenizer)


def build_corpus_with_options(
    sources: CorpusSources, output_directory: Path, options: CorpusOptions, tokenizer: str | None = None
) -> Corpus:
    """`build_corpus`, with its options as a `CorpusOptions`."""
    # Loaded first, so that an invalid name fails before the build.
    backend = load_backend(tokenizer) if tokenizer and tokenizer != "train" else None
    output_directory = output_directory.expanduser()
    directory = output_directory / options.shard.directory_name if options.shard else output_directory
    parsed_sources = parse_sources(sources, options.reader_options.text_field)
    if isinstance(parsed_sources, list):
        check_not_input(directory, [source for source in parsed_sources if is_existing_path(source)])
    _check_corpus_directory(directory)
    resolved_sources = resolve_sources(parsed_sources, outputs=[output_directory])
    corpus = _build_or_reuse(resolved_sources, directory, options, reuse=not options.overwrite)
    if not (tokenizer and corpus.filenames):
        return corpus
    encoder = CorpusEncoder((backend or train_backend(lambda: corpus, DEFAULT_VOCAB_SIZE)).to_str())
    return _update_summary(corpus, {**encoder.count_tokens(corpus.iter_batches()), "tokenizer": tokenizer})


def get_cache_directory(cache_dir: str | None = None) -> Path:
    """Return `cache_dir`, or else `$LEGALTURK_CACHE`, or else the platform's cache directory."""
    location = cache_dir or os.environ.get("LEGALTURK_CACHE") or platformdirs.user_cache_dir("legalturk")
    return Path(location).expanduser()


def open_corpus(sources: CorpusSources, cache_directory: Path, options: CorpusOptions) -> Corpus:
    """Return the corpus for `sources`, which are as in `build_corpus`.

    A single built corpus is loaded in place. Anything else is built under `cache_directory`, keyed by its content.
    """
    resolved = resolve_sources(parse_sources(sources, options.reader_options.text_field), outputs=[cache_directory])
    if resolved.corpora and all(file.skip_reason for file in resolved.files):
        cleaning = resolved.corpora[0].cleaning  # built corpora keep the options that they were built with
        if len(resolved.names) > 1:  # `options` controls deduplication across sources, as in `build_corpus`
            cleaning = replace(cleaning, deduplicate=options.cleaning.deduplicate)
        elif len(resolved.corpora) == 1 and not resolved.corpora[0].shard:
            return resolved.corpora[0]
        options = replace(options, cleaning=cleaning)
    if options.reuse_legacy:
        legacy_directory = cache_directory / f"corpus-{_compute_build_fingerprint(resolved, options, _LEGACY_RULES)}"
        if corpus := _load_if_complete(legacy_directory):
            logger.info(f"Continuing on the text as legalturk 0.1.0 cleaned it, in {legacy_directory}")
            return corpus
    directory = cache_directory / f"corpus-{_compute_build_fingerprint(resolved, options, _RULES_VERSION)}"
    return _build_or_reuse(resolved, directory, replace(options, overwrite=True), reuse=True)


def derive_corpus(parent: Corpus, get_tables: Callable[[], Iterable[pa.Table]], directory: Path) -> Corpus:
    """Build a corpus from rows of `parent`.

    A complete corpus in `directory` is reused, so the name of `directory` must identify the rows.
    """
    with _lock_directory(directory):
        if existing := _load_if_complete(directory):
            return existing
        (directory / WORK_DIRECTORY).mkdir(exist_ok=True)
        write_tables(part_path := directory / WORK_DIRECTORY / "rows.parquet", get_tables())
        corpus = replace(
            parent,
            directory=directory,
            cleaning=replace(parent.cleaning, deduplicate=False),
            fingerprint=compute_fingerprint(parent.fingerprint, directory.name),
        )
        return _write_corpus(corpus, [part_path], [])


def _load_if_complete(directory: Path) -> Corpus | None:
    is_complete = (directory / METADATA_FILENAME).exists() and (corpus := Corpus.load(directory)).is_complete()
    return corpus if is_complete else None


def _compute_build_fingerprint(sources: ResolvedSources, options: CorpusOptions, rules_version: int) -> str:
    corpus_fingerprints = [corpus.fingerprint for corpus in sources.corpora]
    return compute_corpus_fingerprint(rules_version, sources.digests, corpus_fingerprints, options)


def _build_or_reuse(sources: ResolvedSources, directory: Path, options: CorpusOptions, reuse: bool) -> Corpus:
    for corpus in sources.corpora:
        _check_can_include(corpus, options)
    fingerprint = _compute_build_fingerprint(sources, options, _RULES_VERSION)
    with _lock_directory(directory):
        if reuse and (existing := _load_if_up_to_date(directory, sources, fingerprint, options)):
            delete_work_files(directory)
            return existing
        get_corpus_output(directory).check_files()
        work_directory = directory / WORK_DIRECTORY / str(_RULES_VERSION)
        work_directory.mkdir(parents=True, exist_ok=True)
        jobs, shard = plan_jobs(sources, options.reader_options), options.shard
        if shard:  # a contiguous range of jobs, so that concatenating the shards preserves the document order
            jobs = jobs[len(jobs) * (shard.number - 1) // shard.count : len(jobs) * shard.number // shard.count]
            digests = [digest for _, digest in sources.digests]
            plan_fingerprint = compute_plan_fingerprint(_RULES_VERSION, digests, options, shard.count)
            shard = replace(shard, plan_fingerprint=plan_fingerprint)
        part_paths = run_jobs(jobs, work_directory, options)
        corpus = Corpus(directory, options.cleaning, sources.names, fingerprint, "", [], shard, {})
        return _write_corpus(corpus, part_paths, sources.corpora)


def _load_if_up_to_date(
    directory: Path, sources: ResolvedSources, fingerprint: str, options: CorpusOptions
) -> Corpus | None:
    """Return the corpus in `directory` if it needs no rebuild. Raises UserError if it may not be replaced."""
    if not (directory / METADATA_FILENAME).exists():
        return None
    try:
        existing = Corpus.load(directory)
    except UserError:
        if options.overwrite:
            return None
        raise
    if existing.fingerprint == fingerprint:
        return existing if existing.is_complete() else None
    # Data in memory has no name by which an update could be told from unrelated data.
    has_same_paths = not sources.in_memory and list(map(Path, existing.sources)) == list(map(Path, sources.names))
    if not (options.overwrite or (has_same_paths and existing.cleaning == options.cleaning)):
        raise UserError(
            f"{directory} holds a corpus of other sources or settings. "
            "Add --overwrite (overwrite=True in Python) to replace it."
        )
    return None


def _write_corpus(corpus: Corpus, part_paths: list[Path], included_corpora: Sequence[Corpus]) -> Corpus:
    """Merge the parts into `corpus.directory`, and return `corpus` with its digest, filenames and summary."""
    skipped_entries = (
        entry
        for included in included_corpora
        for entry in read_manifest(included.manifest_path)
        if entry["status"] == "skipped"
    )
    # Duplicates may be in different shards, so they are dropped when the shards are merged.
    deduplicate = corpus.cleaning.deduplicate and not corpus.shard
    paths = [*(path for included in included_corpora for path in included.parquet_paths), *part_paths]
    output = get_corpus_output(corpus.directory)
    with output.stage(DOCUMENTS_DIRECTORY, MANIFEST_FILENAME, METADATA_FILENAME) as staging_directory:
        result = merge_parts(paths, skipped_entries, deduplicate, staging_directory)
        if not result.filenames and not corpus.shard:
            manifest_path = _save_failed_manifest(staging_directory / MANIFEST_FILENAME, corpus.directory)
            examples = ". ".join(result.statistics.format_examples(3))
            raise UserError(f"Nothing is usable. {examples}. Every input is listed in {manifest_path}.")

        corpus = replace(corpus, digest=result.digest, filenames=result.filenames)
        summary = {
            **compute_text_statistics(replace(corpus, directory=staging_directory).iter_batches()),
            "masks": result.statistics.redaction_count,
            "inputs": dict(result.statistics.status_counts),
            "skipped": dict(result.statistics.skip_reason_counts.most_common()),
        }
        corpus = replace(corpus, summary=summary)
        (staging_directory / METADATA_FILENAME).write_text(corpus.to_json(), encoding="utf-8")
    delete_work_files(corpus.directory)
    return corpus


def _update_summary(corpus: Corpus, updates: dict[str, object]) -> Corpus:
    """Add `updates` to the summary, and save it unless another process has rebuilt the corpus since it was loaded."""
    corpus = replace(corpus, summary=corpus.summary | updates)
    with _lock_directory(corpus.directory):
        if Corpus.load(corpus.directory).fingerprint == corpus.fingerprint:
            get_corpus_output(corpus.directory).write_text(METADATA_FILENAME, corpus.to_json())
    return corpus


def _save_failed_manifest(manifest_path: Path, directory: Path) -> Path:
    """Move the manifest of a failed build into `directory`, without replacing that of an existing corpus."""
    if (directory / METADATA_FILENAME).exists():
        with atomic.stage_path(destination := directory / WORK_DIRECTORY / MANIFEST_FILENAME) as temporary_path:
            manifest_path.rename(temporary_path)
        return destination
    with get_corpus_output(directory).stage(MANIFEST_FILENAME) as staging_directory:
        manifest_path.rename(staging_directory / MANIFEST_FILENAME)
    return directory / MANIFEST_FILENAME


def _check_can_include(corpus: Corpus, options: CorpusOptions) -> None:
    """Require equal cleaning options, so that unredacted text cannot enter a corpus with `mask=True`."""
    if options.shard:
        raise UserError(f"{corpus.directory} is already a corpus, and --shard divides only documents.")
    requested, stored = asdict(options.cleaning), asdict(corpus.cleaning)
    if differences := [
        f"{key}={stored[key]}" for key in stored if key != "deduplicate" and stored[key] != requested[key]
    ]:
        raise UserError(
            f"{corpus.directory} was built with {', '.join(differences)}. Use the same options for all sources."
        )


def _check_corpus_directory(directory: Path) -> None:
    is_corpus = (directory / WORK_DIRECTORY).is_dir() or get_corpus_output(directory).has_output()
    check_directory(directory, "a corpus", is_corpus)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    _check_corpus_directory(directory)
    directory.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(PermissionError):  # a shared directory that another user owns
        directory.chmod(0o700)  # the text is confidential
    lock = FileLock(directory / _LOCK_FILENAME)
    try:
        lock.acquire(timeout=3)
    except Timeout:
        logger.info(f"Waiting for another process that is building {directory}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
