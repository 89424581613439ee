"""Cache keys and resume checks.

A fingerprint is stored in `corpus.json` and in file names, so its input is part of the storage format. Options are
therefore serialized by the templates in this module, never by a dataclass's own `repr`.
"""

import hashlib
from collections.abc import Sequence

from legalturk.corpus.config import CleaningConfig, CorpusOptions, Shard
from legalturk.documents.formats import ReaderOptions


def compute_fingerprint(*values: object) -> str:
    """Return 32 hexadecimal digits that identify `values`, which are built-in scalars, lists, tuples and dicts."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def compute_corpus_fingerprint(
    rules_version: int, source_digests: list[tuple[str, str]], corpus_fingerprints: list[str], options: CorpusOptions
) -> str:
    """Identify a build by its (name, digest) sources, the corpora that it includes, and its options."""
    return compute_fingerprint(
        rules_version,
        source_digests,
        corpus_fingerprints,
        _serialize_reader_options(options.reader_options),
        _serialize_cleaning(options.cleaning),
        options.shard and _serialize_shard(options.shard),
    )


def compute_plan_fingerprint(
    rules_version: int, digests: Sequence[str], options: CorpusOptions, shard_count: int
) -> str:
    """Identify a sharded build. Source names and the timeout are excluded, since they may differ between machines."""
    text_field, cleaning = options.reader_options.text_field, _serialize_cleaning(options.cleaning)
    return compute_fingerprint(rules_version, list(digests), text_field, cleaning, shard_count)


def compute_job_fingerprint(inputs: list[tuple[str, str, int | None]], options: CorpusOptions) -> str:
    """Identify a job's result by its (name, digest, block index) inputs and its options."""
    return compute_fingerprint(
        inputs, _serialize_reader_options(options.reader_options), _serialize_cleaning(options.cleaning)
    )


class _Verbatim(str):
    """A string that `ascii` writes without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _serialize_reader_options(options: ReaderOptions) -> _Verbatim:
    return _format_record("Reading", {"text_field": options.text_field, "timeout": options.timeout})


def _serialize_cleaning(cleaning: CleaningConfig) -> _Verbatim:
    fields = {
        "language": cleaning.language,
        "abbreviations": cleaning.abbreviations,
        "filter": cleaning.filter,
        "mask": cleaning.mask,
        "deduplicate": cleaning.deduplicate,
    }
    return _format_record("Cleaning", fields)


def _serialize_shard(shard: Shard) -> _Verbatim:
    return _format_record("Shard", shard.to_dict())


def _format_record(stored_name: str, fields: dict[str, object]) -> _Verbatim:
    return _Verbatim(f"{stored_name}({', '.join(f'{key}={value!r}' for key, value in fields.items())})")
