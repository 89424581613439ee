"""Writes the inputs of the speed benchmarks, in each implementation's format."""

from pathlib import Path

import finetuning
import pretraining
import typer

from legalturk.annotations.examples import ENTITY_SCHEMA
from legalturk.annotations.formats import read_annotations

_MAX_CHARACTERS = 32_000_000  # more than the timed steps read


def main(corpus_path: Path, ner_path: Path, output_directory: Path, filter: bool = True) -> None:
    pretraining.write_inputs(corpus_path, output_directory, filter, _MAX_CHARACTERS)
    finetuning.write_inputs(read_annotations(ner_path, ENTITY_SCHEMA).examples, ENTITY_SCHEMA, output_directory)


if __name__ == "__main__":
    typer.run(main)
