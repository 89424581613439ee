"""Compare corpus preprocessing with the paper's spaCy pipeline, and PDF extraction with pypdf.

    python benchmarks/corpus.py DATA [--rounds 3]

DATA contains `corpus/` (JSON Lines) and `documents/` (PDF). Prints two Markdown tables.
"""

import io
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Annotated

import pyarrow as pa
import pyarrow.parquet as pq
import pypdf
import typer
from process_metrics import BASELINES_DIRECTORY, ProcessMetrics, print_table, run_python

from legalturk.corpus.tokenizer import DEFAULT_VOCAB_SIZE, train_tokenizer
from legalturk.documents.decoding import read_bytes
from legalturk.documents.formats import ReaderOptions, read_documents

SPACY_PIPELINE = "spaCy and `datasets.map`"

# What a training run does with `data.path`: clean, redact, deduplicate, split and tokenize.
_PREPROCESSING_CODE = """
import sys
from legalturk.corpus.tokenizer import load_tokenizer
from legalturk.pretraining.data import load_corpus
from legalturk.pretraining.settings import PretrainingDataSettings
path, tokenizer_directory, cache_directory = sys.argv[1:]
cache = load_corpus(PretrainingDataSettings(path, cache_dir=cache_directory))
corpus = cache.get_or_tokenize(load_tokenizer(tokenizer_directory))
print(corpus.train.num_tokens + corpus.validation.num_tokens)
"""


def read_texts(paths: Iterable[Path]) -> list[str]:
    return [document.text for path in sorted(paths) for document in read_documents(path, ReaderOptions())]


def write_parquet(texts: Sequence[str], path: Path) -> Path:
    """The file is uncompressed, so its size is that of the text."""
    pq.write_table(pa.table({"text": texts}), path, compression="none", use_dictionary=False)
    return path


def write_tokenizer(texts: Sequence[str], directory: Path) -> Path:
    train_tokenizer(lambda: texts, DEFAULT_VOCAB_SIZE).save_pretrained(directory)
    return directory


def compare_preprocessing(parquet_path: Path, tokenizer_directory: Path, rounds: int) -> list[list[str]]:
    results: dict[str, list[ProcessMetrics]] = {SPACY_PIPELINE: [], "legalturk": [], "legalturk, cached": []}
    inputs = (parquet_path, tokenizer_directory)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache_root:
            baseline_script = BASELINES_DIRECTORY / "spacy_corpus.py"
            results[SPACY_PIPELINE].append(run_python(baseline_script, *inputs, f"{cache_root}/baseline"))
            for name in ("legalturk", "legalturk, cached"):
                results[name].append(run_python("-c", _PREPROCESSING_CODE, *inputs, f"{cache_root}/legalturk"))
    durations = {name: [process.seconds for process in processes] for name, processes in results.items()}
    return [
        [
            f"{parquet_path.stat().st_size / 1e6:.1f} MB",
            name,
            f"{median(durations[name]):.1f} ({min(durations[name]):.1f} to {max(durations[name]):.1f})",
            f"{median(durations[SPACY_PIPELINE]) / median(durations[name]):.2f}x",
            f"{max(process.peak_bytes for process in processes) / 1e9:.2f}",
            f"{int(processes[0].stdout):,}",
        ]
        for name, processes in results.items()
    ]


def compare_pdf_extraction(path: Path, rounds: int) -> list[str]:
    def extract_with_pypdf() -> list[str]:
        return [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(read_bytes(path))).pages]

    def measure_pages_per_second(extract: Callable[[], object]) -> float:
        extract()  # excludes lazy imports from the timing
        durations = []
        for _ in range(rounds):
            start_time = time.perf_counter()
            extract()
            durations.append(time.perf_counter() - start_time)
        return page_count / median(durations)

    page_count = len(extract_with_pypdf())
    baseline_throughput = measure_pages_per_second(extract_with_pypdf)
    throughput = measure_pages_per_second(lambda: read_texts([path]))
    speedup = throughput / baseline_throughput
    return [path.name, str(page_count), f"{baseline_throughput:.0f}", f"{throughput:.0f}", f"{speedup:.1f}x"]


def main(data: Path, rounds: Annotated[int, typer.Option(min=1)] = 3) -> None:
    texts, rows = read_texts(data.glob("corpus/*")), []
    with tempfile.TemporaryDirectory() as directory:
        tokenizer_directory = write_tokenizer(texts, Path(directory, "tokenizer"))
        for name, subset in {"sample": texts[::20], "full": texts}.items():
            parquet_path = write_parquet(subset, Path(directory, f"{name}.parquet"))
            rows += compare_preprocessing(parquet_path, tokenizer_directory, rounds)
    print_table(["Text", "Implementation", "Seconds (range)", "Speedup", "Peak GB", "Tokens"], rows)
    rows = [compare_pdf_extraction(path, rounds) for path in sorted(data.glob("documents/*.pdf*"))]
    print_table(["PDF", "Pages", "pypdf, pages/s", "legalturk, pages/s", "Speedup"], rows)


if __name__ == "__main__":
    typer.run(main)
