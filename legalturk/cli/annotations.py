"""`legalturk annotations`."""

import logging
from collections.abc import Sequence
from itertools import combinations

from legalturk.annotations.checks import format_overlap, format_summary
from legalturk.annotations.examples import ColumnOptions, count_labels
from legalturk.annotations.formats import read_annotations
from legalturk.cli.process import print_json_lines
from legalturk.tasks import get_task

log = logging.getLogger(__name__)


def print_annotations(sources: Sequence[str], task_name: str, columns: ColumnOptions) -> None:
    """Print the examples of all `sources` as JSON Lines, and log a summary of each and the overlap of each pair."""
    schema = get_task(task_name).annotation_schema
    datasets = [read_annotations(sources[0], schema, columns)]
    known_labels = count_labels(datasets[0].examples)
    datasets += [read_annotations(source, schema, columns, known_labels) for source in sources[1:]]
    sections = [*map(format_summary, datasets), *(format_overlap(*pair) for pair in combinations(datasets, 2))]
    log.info("\n\n".join(map("\n".join, sections)))
    print_json_lines(schema.serialize_example(example) for dataset in datasets for example in dataset.examples)
