"""Merges cleaned Parquet files into a corpus, drops duplicates, and lists every input in `manifest.jsonl`."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from legalturk.corpus.deduplication import find_representatives
from legalturk.corpus.store import (
    DOCUMENTS_DIRECTORY,
    MANIFEST_FILENAME,
    DocumentIndex,
    filter_tables,
    read_tables,
    write_tables,
)
from legalturk.documents.document import format_location
from legalturk.errors import UserError

type ManifestEntry = dict[str, Any]

_ROW_GROUP_BYTES = 2**23
_ROW_GROUPS_PER_FILE = 64
_MANIFEST_COLUMNS = ["source", "line", "id", "reason", "characters", "masks"]
# The part of a skip reason that differs between documents: a location, a count or an explanation.
_REASON_DETAILS = re.compile(r" (?:of|in|on) (?:\d|\S+[./]|hf:|<memory>).*| \(.*|[:;.] .*")


class ManifestStatistics:
    """Counts manifest entries by status, and skipped entries by the category of their reason."""

    def __init__(self) -> None:
        self.status_counts = Counter(kept=0, partial=0, skipped=0)
        self.skip_reason_counts = Counter[str]()
        self.redaction_count = 0
        self._first_examples: dict[str, str] = {}

    def add_entry(self, entry: ManifestEntry) -> None:
        self.status_counts[entry["status"]] += 1
        self.redaction_count += entry["masks"]
        if entry["status"] == "skipped":
            category = _REASON_DETAILS.sub("", entry["reason"])
            self.skip_reason_counts[category] += 1
            self._first_examples.setdefault(
                category, f"{format_location(entry['source'], entry['line'])}: {entry['reason']}"
            )

    def format_examples(self, max_count: int) -> list[str]:
        """Return one skipped input for each of the `max_count` most frequent reasons."""
        return [
            self._first_examples[category] + (f" (and {count - 1:,} more like it)" if count > 1 else "")
            for category, count in self.skip_reason_counts.most_common(max_count)
        ]


@dataclass(frozen=True)
class MergeResult:
    filenames: list[str]
    digest: str  # of the kept texts
    statistics: ManifestStatistics


def merge_parts(
    part_paths: Sequence[Path], skipped_entries: Iterable[ManifestEntry], deduplicate: bool, output_directory: Path
) -> MergeResult:
    """Write the documents of `part_paths` and their manifest to `output_directory`.

    `skipped_entries` are appended to the manifest. They are the inputs that an included corpus has no row for.
    """
    index = DocumentIndex.from_parquet(part_paths)
    representatives = row_indices = np.arange(len(index.character_counts))
    if deduplicate:
        representatives = find_representatives(index.character_counts, index.digests, index.signatures)
    keep_mask = (representatives == row_indices) & (index.character_counts > 0)

    statistics = ManifestStatistics()
    with (output_directory / MANIFEST_FILENAME).open("w", encoding="utf-8", newline="\n") as manifest:
        for entry in chain(_iter_manifest_entries(part_paths, index, representatives), skipped_entries):
            statistics.add_entry(entry)
            manifest.write(json.dumps(entry, ensure_ascii=False) + "\n")

    documents_directory = output_directory / DOCUMENTS_DIRECTORY
    documents_directory.mkdir()
    row_groups, filenames = _batch_by_size(filter_tables(read_tables(part_paths), keep_mask)), []
    for file_index, first_group in enumerate(row_groups):
        filenames.append(f"{file_index:05}.parquet")
        file_groups = chain([first_group], islice(row_groups, _ROW_GROUPS_PER_FILE - 1))
        write_tables(documents_directory / filenames[-1], file_groups)
    return MergeResult(filenames, hashlib.sha256(index.digests[keep_mask].tobytes()).hexdigest(), statistics)


def read_manifest(path: Path) -> Iterator[ManifestEntry]:
    with path.open(encoding="utf-8") as lines:
        for line_number, line in enumerate(lines, 1):
            try:
                yield json.loads(line)
            except ValueError as error:
                raise UserError(f"{path}, line {line_number}: is damaged. Copy or build the corpus again.") from error


def _iter_manifest_entries(
    part_paths: Sequence[Path], index: DocumentIndex, representatives: np.ndarray
) -> Iterator[ManifestEntry]:
    def iter_rows() -> Iterator[dict[str, Any]]:
        return (row for table in read_tables(part_paths, _MANIFEST_COLUMNS) for row in table.to_pylist())

    referenced_indices = set(representatives[representatives != np.arange(len(representatives))].tolist())
    locations = {
        row_index: format_location(row["source"], row["line"])
        for row_index, row in enumerate(iter_rows())
        if row_index in referenced_indices
    }
    for row_index, (row, representative) in enumerate(zip(iter_rows(), representatives.tolist(), strict=True)):
        if representative != row_index:
            relation = (
                "a duplicate" if index.digests[representative] == index.digests[row_index] else "a near-duplicate"
            )
            row.update(reason=f"{relation} of {locations[representative]}", characters=0, masks=0)
        status = "skipped" if not row["characters"] else "partial" if row["reason"] else "kept"
        yield {"source": row["source"], "status": status, "reason": row["reason"]} | row


def _batch_by_size(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    batch, byte_count = [], 0
    for table in filter(len, tables):
        batch.append(table)
        if (byte_count := byte_count + table.nbytes) >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(batch)
            batch, byte_count = [], 0
    if batch:
        yield pa.concat_tables(batch)
