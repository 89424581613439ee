"""The `audit` command."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bias.api import audit
from bias.auditing import Audit
from bias.cli.debias import LoadOptions
from bias.debiasers import METHODS
from bias.report.audit import AUDIT_REPORT_TYPE, format_conclusion, serialize_summary, write_report
from bias.report.output import resolve_output_directory
from bias.sources import parse_named_sources
from bias.tasks.base import DownstreamTask
from bias.tasks.emotions import EmotionGaps
from bias.tasks.outcomes import OutcomePrediction
from bias.tasks.pos import PartsOfSpeech
from bias.tasks.retrieval import GenderedRetrieval, Retrieval
from bias.tasks.similarity import WordSimilarity, load_default_similarity_tasks
from bias.vectors.formats import require_source
from bias.vectors.synthetic import SYNTHETIC_WARNING, generate_synthetic_vectors
from bias.word_statistics import load_word_statistics
from legalturk.cli.process import print_json_lines
from legalturk.errors import UserError, require_choice

logger = logging.getLogger(__name__)

# The tasks that take one path, in report order. The name of each one's option is its `key_prefix`.
_TASK_CLASSES = (PartsOfSpeech, OutcomePrediction, WordSimilarity, Retrieval, GenderedRetrieval)


def load_tasks(paths_by_option: Mapping[str, Sequence[Path]], eec_path: Path | None) -> list[DownstreamTask]:
    """Load a task for each path. Datasets with the same file name are distinguished by their parent directories."""
    emotion_paths = paths_by_option["emotions"]
    if bool(emotion_paths) != bool(eec_path):
        raise UserError(
            "--emotions and --eec require each other: the first is the training set, the second the test set."
        )
    tasks: list[DownstreamTask] = [
        task_class(path) for task_class in _TASK_CLASSES for path in paths_by_option[task_class.key_prefix]
    ]
    tasks += [EmotionGaps(path, eec_path) for path in emotion_paths if eec_path]
    keys = [task.key for task in tasks]
    for task in tasks:
        if keys.count(task.key) > 1:
            task.set_dataset_name(f"{task.path.parent.name}/{task.path.name}")
    return tasks


def audit_and_report(
    source_arguments: Sequence[str],
    load_options: LoadOptions,
    methods: Sequence[str],
    tasks: Sequence[DownstreamTask],
    held_out: bool,
    seed: int,
    output_directory: Path | None,
) -> None:
    output_directory = resolve_output_directory(output_directory, AUDIT_REPORT_TYPE)
    sources = parse_named_sources(source_arguments)
    for method in methods:
        require_choice("--method", method, METHODS)
    for source in sources.values():
        require_source(source)

    def audit_source(name: str, source: str) -> Audit:
        vectors = replace(load_options.load_vectors(source), name=name)
        lexicon, all_tasks = load_options.load_lexicon(vectors), list(tasks)
        if lexicon.language == "en" and not any(isinstance(task, WordSimilarity) for task in tasks):
            all_tasks += load_default_similarity_tasks()
        return audit(vectors, methods, lexicon, all_tasks, held_out, seed, load_word_statistics(source))

    def audit_synthetic_vectors() -> Audit:
        logger.info(f"No vectors were given. {SYNTHETIC_WARNING}")
        vectors, _ = generate_synthetic_vectors(seed)
        result = audit(vectors, methods, load_options.load_lexicon(vectors), tasks, held_out, seed)
        return replace(result, warnings=[SYNTHETIC_WARNING, *result.warnings])

    audits = [audit_source(name, source) for name, source in sources.items()] or [audit_synthetic_vectors()]
    report_path = write_report(audits, output_directory)
    print_json_lines(map(serialize_summary, audits))
    for result in audits:
        for method in result.states[1:]:
            logger.info(f"{result.name}, after {method} debiasing: {format_conclusion(result, method)}")
    logger.info(f"Report: {report_path}")
