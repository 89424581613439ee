"""Checks that apply to the examples of every format, and the summary that `legalturk annotations` prints."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from legalturk.annotations.diagnostics import RepairLog, format_value
from legalturk.annotations.examples import Annotations, Example, count_labels
from legalturk.annotations.records import get_label_key, normalize_label
from legalturk.errors import UserError


def drop_empty_examples(examples: Iterable[Example], repairs: RepairLog) -> Iterator[Example]:
    """Skip the examples without text. Raise `UserError` if one of them has a label."""
    for example in examples:
        if example.text.strip():
            yield example
        elif any(example.all_labels):
            raise UserError(f"{example.source_location}: has labels, but no text.")
        else:
            repairs.add("examples skipped because they have no text", example.location, file=example.source)


def unify_label_spelling(
    examples: Sequence[Example], repairs: RepairLog, known_labels: Iterable[str] = ()
) -> list[Example]:
    """Merge labels that differ only in case or whitespace, and sort the labels of each example.

    A label takes its spelling from `known_labels`, or else from its most frequent variant.
    """
    counts = count_labels(examples)
    spelling_by_key = {get_label_key(label): normalize_label(label) for label, _ in reversed(counts.most_common())}
    spelling_by_key |= {get_label_key(label): label for label in known_labels}
    spellings = {label: spelling_by_key[get_label_key(label)] for label in counts}
    recased_labels = {label for label in counts if spellings[label] != normalize_label(label)}
    for example in examples if recased_labels else ():
        for label in example.all_labels:
            if label in recased_labels:
                detail = f"{format_value(label)} as {format_value(spellings[label])}"
                repairs.add("labels whose case was normalized", example.location, detail, file=example.source)

    def apply_spellings(example: Example) -> Example:
        entities = tuple(entity._replace(label=spellings[entity.label]) for entity in example.entities)
        labels = tuple(sorted({spellings[label] for label in example.labels} - {""}))
        return example._replace(entities=entities, labels=labels)

    has_changes = any(label != spelling for label, spelling in spellings.items())
    return [apply_spellings(example) if has_changes or example.labels else example for example in examples]


def get_text_key(example: Example) -> str:
    """Return a key that is equal for texts that differ only in whitespace. Its hash is stored in run directories."""
    return " ".join(example.text.split())


def compute_overlap_mask(examples: Iterable[Example], reference_examples: Iterable[Example]) -> list[bool]:
    """Return, for each of `examples`, whether its text occurs in `reference_examples`."""
    reference_keys = set(map(get_text_key, reference_examples))
    return [get_text_key(example) in reference_keys for example in examples]


def format_summary(annotations: Annotations) -> list[str]:
    """Return the lines that report the examples, duplicates, labels and repairs of one source."""
    examples, label_sets_by_text = annotations.examples, defaultdict(set)
    for example in examples:
        label_sets_by_text[get_text_key(example)].add(example.all_labels)
    label_counts = annotations.schema.count_labels(examples)
    document_count = len({example.document for example in examples} - {None})
    statistics = {
        "without a label": sum(not example.all_labels and example.extra is None for example in examples),
        "with two or more labels": sum(len(example.labels) > 1 for example in examples),
        "duplicates of an earlier text": len(examples) - len(label_sets_by_text),
        "duplicated texts with different labels": sum(len(labels) > 1 for labels in label_sets_by_text.values()),
    }
    document_summary = f" from {document_count:,} documents" if document_count else ""
    return [
        f"{annotations.source}: {len(examples):,} examples{document_summary}",
        *(f"{'':>9}  {note}" for note in annotations.notes),
        *_format_counts(statistics.items()),
        f"{len(label_counts):,} labels, used {label_counts.total():,} times",
        *_format_counts(label_counts.most_common()),
        "Repairs" if annotations.repairs else "No repairs",
        *_format_counts(annotations.repairs.items()),
    ]


def format_overlap(reference: Annotations, other: Annotations) -> list[str]:
    """Return the lines that report the texts of `other` that `reference` has, and the labels that it lacks."""
    overlap_count = sum(compute_overlap_mask(other.examples, reference.examples))
    lines = [f"{other.source}: {overlap_count:,} of its {len(other.examples):,} texts are in {reference.source} too"]
    reference_labels = reference.schema.count_labels(reference.examples).keys()
    if unknown_labels := other.schema.count_labels(other.examples).keys() - reference_labels:
        lines.append(f"  labels that are not in {reference.source}: {', '.join(sorted(unknown_labels))}")
    return lines


def _format_counts(counts: Iterable[tuple[str, int]]) -> list[str]:
    return [f"{count:>9,}  {description}" for description, count in counts if count]
