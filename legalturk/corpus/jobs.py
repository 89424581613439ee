"""Divides a build into jobs of about a second each, and runs them in worker processes.

Each job writes one Parquet file, so an interrupted build repeats only the jobs that were running.
"""

import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
from tqdm import tqdm

from legalturk import atomic
from legalturk.corpus.cleaning import clean_document
from legalturk.corpus.config import CorpusOptions
from legalturk.corpus.fingerprints import compute_job_fingerprint
from legalturk.corpus.sources import ResolvedSources, SourceFile
from legalturk.corpus.store import rows_to_table, write_tables
from legalturk.documents.document import Document, DocumentBlock
from legalturk.documents.formats import STREAMING_READERS, ReaderOptions, get_format, read_blocks
from legalturk.errors import UserError

_JOB_BYTES = 2**20
_FILE_OVERHEAD_BYTES = 2**12  # the cost of opening a file, in bytes of content
_LARGE_FILE_BYTES = 2**18  # a streamed file of at least this size gets one job per block


@dataclass(frozen=True)
class JobInput:
    """A file, one block of a file, or one block of the documents in memory."""

    name: str
    digest: str  # of the whole source
    content: SourceFile | list[Document]
    block_index: int | None = None  # None selects the whole file


type Job = list[JobInput]


def plan_jobs(sources: ResolvedSources, reader_options: ReaderOptions) -> list[Job]:
    """Divide `sources` into jobs. The result is independent of the machine, which sharding relies on."""
    if sources.in_memory:
        ((name, digest),) = sources.digests
        blocks = _batch_documents(sources.in_memory.documents)
        return [[JobInput(name, digest, block, block_index)] for block_index, block in enumerate(blocks)]
    jobs: list[Job] = []
    job_bytes = _JOB_BYTES
    for file, (name, digest) in zip(sources.files, sources.digests, strict=True):
        if file.size >= _LARGE_FILE_BYTES and get_format(file.path) in STREAMING_READERS:
            block_count = sum(1 for _ in read_blocks(file.path, reader_options))
            jobs += [[JobInput(name, digest, file, block_index)] for block_index in range(block_count)]
            job_bytes = _JOB_BYTES
            continue
        if job_bytes >= _JOB_BYTES:
            jobs.append([])
            job_bytes = 0
        jobs[-1].append(JobInput(name, digest, file))
        job_bytes += file.size + _FILE_OVERHEAD_BYTES
    return jobs


def run_jobs(jobs: Sequence[Job], work_directory: Path, options: CorpusOptions) -> list[Path]:
    """Run the jobs that have no result in `work_directory` yet, and return the result paths of all `jobs`."""
    keys = ([(item.name, item.digest, item.block_index) for item in job] for job in jobs)
    part_paths = [work_directory / f"{compute_job_fingerprint(key, options)}.parquet" for key in keys]
    pending = list({path: job for job, path in zip(jobs, part_paths, strict=True) if not path.exists()}.items())
    worker_count = min(options.workers or count_usable_cores(), len(pending))
    description = f"Cleaning ({len(part_paths) - len(pending)} of {len(part_paths)} parts done before)"
    runner = _JobRunner(options)
    if worker_count > 1:
        _run_in_parallel(runner, pending, worker_count, description)
    else:  # avoids importing `datasets`, which takes a second
        for part_path, job in tqdm(pending, desc=description, disable=len(pending) < 2):
            runner.run_job(part_path, job)
    return part_paths


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class _JobRunner:
    """Runs jobs in one process."""

    def __init__(self, options: CorpusOptions) -> None:
        self._options = options
        self._main_pid = os.getpid()
        self._cursor: tuple[Path, int, Iterator[DocumentBlock]] | None = (
            None  # a file, its next block index, and its blocks
        )

    def run_job(self, part_path: Path, job: Job) -> None:
        with atomic.stage_path(part_path) as temporary_path:
            rows = [
                clean_document(item.name, document, self._options.cleaning)
                for item in job
                for document in self._read_documents(item)
            ]
            write_tables(temporary_path, [rows_to_table(rows)])

    def run_pickled_job(self, payload: bytes) -> None:
        if self._main_pid not in (os.getpid(), os.getppid()):  # orphaned, and another build may be starting
            os._exit(1)
        self.run_job(*pickle.loads(payload))

    def _read_documents(self, item: JobInput) -> Iterator[Document]:
        if not isinstance(item.content, SourceFile):
            yield from item.content
        elif item.content.skip_reason:
            yield Document("", (item.content.skip_reason,))
        elif item.block_index is None:
            for block in read_blocks(item.content.path, self._options.reader_options):
                yield from block()
        else:
            yield from self._seek_block(item.content, item.block_index)()

    def _seek_block(self, file: SourceFile, block_index: int) -> DocumentBlock:
        # A gzipped file has no random access, so it stays open for the next job of this process.
        if self._cursor is None or self._cursor[0] != file.path or self._cursor[1] > block_index:
            self._cursor = (file.path, 0, read_blocks(file.path, self._options.reader_options))
        _, next_index, blocks = self._cursor
        self._cursor = (file.path, block_index + 1, blocks)
        if (block := next(islice(blocks, block_index - next_index, None), None)) is None:
            raise UserError(f"{file.name} changed while it was read. Repeat the command.")
        return block


def _run_in_parallel(runner: _JobRunner, pending: list[tuple[Path, Job]], worker_count: int, description: str) -> None:
    from datasets import Dataset

    # `Dataset.map` gives each process a contiguous range of rows. Round-robin order balances large and small files.
    ordered = (item for worker_index in range(worker_count) for item in pending[worker_index::worker_count])
    # With one Arrow chunk per job, a process receives only its own jobs, which may contain documents.
    table = pa.table({"job": pa.chunked_array([[pickle.dumps(item)] for item in ordered], pa.binary())})
    try:
        # The dataset is in memory and the function returns None, so `map` writes no cache file.
        Dataset(table, fingerprint="pending").map(
            runner.run_pickled_job, input_columns="job", num_proc=worker_count, new_fingerprint="jobs", desc=description
        )
    except RuntimeError as error:
        if "abruptly died" not in str(error):
            raise
        raise UserError("A worker was killed, perhaps for memory. Repeat the command with fewer --workers.") from error


def _batch_documents(documents: Sequence[Document]) -> Iterator[list[Document]]:
    batch, character_count = [], 0
    for document in documents:
        batch.append(document)
        if (character_count := character_count + len(document.text)) >= _JOB_BYTES:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch
