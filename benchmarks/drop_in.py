"""Time the scripts in examples/ with `PackedTrainer`, and with that one import replaced by `transformers.Trainer`.

    python benchmarks/drop_in.py MODEL --text CORPUS --ner NER_DATA --labels MULTILABEL_DATA [--examples 480]

Both trainers run with the default allocator settings. Prints a Markdown table.
"""

import json
import random
import tempfile
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import typer
from process_metrics import REPOSITORY_ROOT, print_table, run_python

from legalturk.annotations.examples import ENTITY_SCHEMA, MULTILABEL_SCHEMA, Example
from legalturk.annotations.formats import read_annotations
from legalturk.corpus.build import build_corpus
from legalturk.text.segmentation import find_word_spans

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
PACKED_IMPORT = "from legalturk import PackedTrainer as Trainer"
IMPORTS = {"Trainer": "from transformers import Trainer", "PackedTrainer": PACKED_IMPORT}
SAMPLING_STRATEGIES = ("random", "group_by_length")


def convert_to_tags(example: Example) -> dict[str, list[str]]:
    tokens, tags = [], []
    for start, end in find_word_spans(example.text):
        entity = next((entity for entity in example.entities if entity.start <= start < entity.end), None)
        tokens.append(example.text[start:end])
        tags.append(f"{'B' if start == entity.start else 'I'}-{entity.label}" if entity else "O")
    return {"tokens": tokens, "ner_tags": tags}


def read_lines(corpus_path: Path, ner_path: Path, multilabel_path: Path, directory: Path) -> dict[str, list[str]]:
    """Return the lines of each script's input file."""

    def serialize_records(records: Any) -> list[str]:
        return [json.dumps(record) for record in records]

    documents = islice(build_corpus(corpus_path, directory / "corpus"), 1000)
    return {
        "run_mlm.py": [line for document in documents for line in document.splitlines() if line.strip()],
        "run_ner.py": serialize_records(map(convert_to_tags, read_annotations(ner_path, ENTITY_SCHEMA).examples)),
        "run_classification.py": serialize_records(
            map(MULTILABEL_SCHEMA.serialize_example, read_annotations(multilabel_path, MULTILABEL_SCHEMA).examples)
        ),
    }


def time_script(script: str, trainer: str, arguments: Sequence[str], directory: Path) -> tuple[float, int]:
    """Return the seconds in `trainer.train()`, and the peak memory in bytes."""
    path = directory / script
    path.write_text((EXAMPLES_DIRECTORY / script).read_text().replace(PACKED_IMPORT, IMPORTS[trainer]))
    process = run_python(path, *arguments)
    return json.loads(process.stdout.splitlines()[-1])["train_runtime"], process.peak_bytes


def main(
    model: str,
    text: Annotated[Path, typer.Option(help="The documents for run_mlm.py.")],
    ner: Annotated[Path, typer.Option(help="The annotations for run_ner.py.")],
    labels: Annotated[Path, typer.Option(help="The multi-label annotations for run_classification.py.")],
    example_count: Annotated[int, typer.Option("--examples", min=1)] = 480,
    batch_size: Annotated[int, typer.Option(min=1)] = 16,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for script, lines in read_lines(text, ner, labels, directory).items():
            sample = random.Random(0).sample(lines, example_count)
            (directory / "train").write_text("\n".join(sample))
            (directory / "validation").write_text("\n".join(sample[:4]))
            arguments = [f"--model_name_or_path={model}", f"--output_dir={directory / 'output'}"]
            arguments += [f"--{split}_file={directory / split}" for split in ("train", "validation")]
            arguments += [f"--per_device_train_batch_size={batch_size}", "--num_train_epochs=1", "--save_strategy=no"]
            results: dict[tuple[str, str], list[tuple[float, int]]] = {}
            for _, strategy, trainer in product(range(rounds), SAMPLING_STRATEGIES, IMPORTS):
                result = time_script(script, trainer, [*arguments, f"--train_sampling_strategy={strategy}"], directory)
                results.setdefault((strategy, trainer), []).append(result)
            for strategy in SAMPLING_STRATEGIES:
                seconds = [median(seconds for seconds, _ in results[strategy, trainer]) for trainer in IMPORTS]
                peaks = [min(peak for _, peak in results[strategy, trainer]) for trainer in IMPORTS]
                cells = [
                    f"{duration:.1f} s, {peak / 1e9:.1f} GB" for duration, peak in zip(seconds, peaks, strict=True)
                ]
                rows.append([f"`{script}`", f"`{strategy}`", *cells, f"{seconds[0] / seconds[1]:.2f}x"])
    print_table(["Script", "Sampling", *IMPORTS, "Speedup"], rows)


if __name__ == "__main__":
    typer.run(main)
