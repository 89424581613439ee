"""Measure time and memory at the paper's data sizes: a 2 GB corpus, and 614,541 NER sentences.

    python benchmarks/scale.py DATA [--copies 33] [--sentences 614541]

DATA contains `corpus/` and `ner/turkish_wiki_ner/`. Each run trains `model=tiny` for five steps, so that the data
dominates memory use. Prints a Markdown table.
"""

import gzip
import json
import random
import re
import tempfile
from itertools import count, islice
from pathlib import Path
from typing import Annotated

import typer
from corpus import read_texts, write_tokenizer
from process_metrics import ProcessMetrics, print_table, run_python

from legalturk.corpus.store import Corpus

_CLI_CODE = "from legalturk.cli.commands import app; app()"
_PERMUTED_CONSONANTS = "bcfghjpsvyz"
_TRAINER_OVERRIDES = ["trainer.max_steps=5", "trainer.save_strategy=no", "trainer.eval_strategy=no"]


def build_translation_table(copy_index: int) -> dict[int, int]:
    """Permute consonants in each copy except the first, so that deduplication keeps all copies."""
    permutation = "".join(random.Random(copy_index).sample(_PERMUTED_CONSONANTS, len(_PERMUTED_CONSONANTS)))
    return str.maketrans(_PERMUTED_CONSONANTS, permutation if copy_index else _PERMUTED_CONSONANTS)


def write_corpus_copies(texts: list[str], path: Path, copy_count: int) -> Path:
    with path.open("w", encoding="utf-8") as file:
        for table in map(build_translation_table, range(copy_count)):
            file.writelines(json.dumps({"text": text.translate(table)}, ensure_ascii=False) + "\n" for text in texts)
    return path


def write_conll_copies(source_path: Path, path: Path, sentence_count: int) -> Path:
    """Repeat a gzipped CoNLL file up to `sentence_count` sentences, translating the tokens but not the tags."""
    blocks = gzip.decompress(source_path.read_bytes()).decode().strip().split("\n\n")
    sentences = [re.findall(r"^(\S+)(.*)", block, re.MULTILINE) for block in blocks]
    translated_blocks = (
        "".join(f"{token.translate(table)}{tag}\n" for token, tag in sentence)
        for table in map(build_translation_table, count())
        for sentence in sentences
    )
    path.write_text("\n".join(islice(translated_blocks, sentence_count)), encoding="utf-8")
    return path


def run_command(*arguments: str | Path) -> ProcessMetrics:
    return run_python("-c", _CLI_CODE, *arguments)


def format_row(command: str, input_size: str, process: ProcessMetrics) -> list[str]:
    peaks = [f"{peak_bytes / 1e9:.2f}" for peak_bytes in (process.peak_private_bytes, process.peak_bytes)]
    return [command, input_size, f"{process.seconds:.0f}", *peaks]


def main(
    data: Path,
    copies: Annotated[int, typer.Option(min=1, help="Copies of the corpus in the large input.")] = 33,
    sentences: Annotated[int, typer.Option(min=1, help="NER sentences in the large input.")] = 614_541,
) -> None:
    texts, rows = read_texts(data.glob("corpus/*")), []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        tokenizer_directory = write_tokenizer(texts, directory / "tokenizer")
        for copy_count in sorted({1, copies}):
            jsonl_path = write_corpus_copies(texts, directory / "text.jsonl", copy_count)
            corpus_directory = directory / f"corpus-{copy_count}"
            process = run_command("corpus", jsonl_path, "--out", corpus_directory)
            corpus_bytes = Corpus.load(corpus_directory).summary["bytes"]
            rows.append(format_row("`corpus`", f"{corpus_bytes / 1e6:,.0f} MB after filtering", process))
            overrides = [f"data.path={corpus_directory}", f"data.cache_dir={directory / 'cache'}", "model=tiny"]
            overrides += [f"tokenizer={tokenizer_directory}", *_TRAINER_OVERRIDES]
            for cache_state in ("uncached", "cached"):
                pretraining_directory = directory / f"{cache_state}-{copy_count}"
                process = run_command("pretrain", *overrides, f"output_dir={pretraining_directory}")
                token_count = json.loads(process.stdout)["corpus"]["tokens"]
                rows.append(format_row(f"`pretrain`, {cache_state}", f"{token_count / 1e6:,.0f} M tokens", process))
        for sentence_count in sorted({sentences // 10, sentences}):
            source_path = data / "ner/turkish_wiki_ner/train.conll.gz"
            conll_path = write_conll_copies(source_path, directory / "train.conll", sentence_count)
            overrides = ["task=ner", f"data.path={conll_path}", f"model.init_from={pretraining_directory}"]
            overrides += [f"output_dir={directory / f'ner-{sentence_count}'}", *_TRAINER_OVERRIDES]
            rows.append(format_row("`finetune`", f"{sentence_count:,} sentences", run_command("finetune", *overrides)))
    print_table(["Command", "Input", "Seconds", "Peak GB, private", "Peak GB, with mapped files"], rows)


if __name__ == "__main__":
    typer.run(main)
