"""The conventions of Label Studio, Prodigy and doccano, whose exports are converted to one record per example."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from legalturk.annotations.diagnostics import RecordError, format_value
from legalturk.annotations.examples import AnnotationReaderContext, Example
from legalturk.annotations.records import LABEL_COLUMNS, Record, find_column, get_field_names
from legalturk.documents.document import UnreadableError

_UNANNOTATED_REPAIR = "tasks skipped because they are not annotated"
_MULTIPLE_ANNOTATIONS_REPAIR = "tasks with several annotations, of which the ground truth or latest is read"
_MERGED_ANSWERS_REPAIR = "binary answers merged into the first record of their text"


def parse_export(
    records: Sequence[Record],
    context: AnnotationReaderContext,
    parse_records: Callable[[Sequence[Record], AnnotationReaderContext], Iterable[Example]],
) -> list[Example]:
    """Detect which tool exported `records`, if any, convert them, and pass the result to `parse_records`."""
    if _is_label_studio_full_export(records):
        records, context = _convert_label_studio_full_export(records, context)
    elif is_label_studio_flat_export(get_field_names(records)):
        records = _convert_label_studio_flat_export(records, context)
    elif _is_prodigy_export(records):
        records, context = _convert_prodigy_export(records, context)
    else:
        examples = list(parse_records(records, context))
        _warn_about_unfinished_examples(records, examples, context)
        return examples
    return list(parse_records(records, context)) if any(record.fields for record in records) else []


# Label Studio


def _is_label_studio_full_export(records: Sequence[Record]) -> bool:
    fields = records[0].fields
    return isinstance(fields.get("data"), dict) and isinstance(fields.get("annotations"), list)


def is_label_studio_flat_export(field_names: Sequence[str]) -> bool:
    """The flat exports are JSON-MIN, CSV and TSV, which have one record per annotation."""
    return {"id", "annotator", "annotation_id", "lead_time"} <= set(field_names)


def _convert_label_studio_full_export(
    tasks: Sequence[Record], context: AnnotationReaderContext
) -> tuple[list[Record], AnnotationReaderContext]:
    """Return one record per annotated task, and a context that names their label field."""
    annotated_tasks = []
    for task in tasks:
        try:
            annotations = [item for item in task.fields["annotations"] if not item.get("was_cancelled")]
            if not annotations:
                context.repair_log.add(_UNANNOTATED_REPAIR, task.location)
                continue
            if len(annotations) > 1:
                context.repair_log.add(_MULTIPLE_ANNOTATIONS_REPAIR, task.location)
            results = max(annotations, key=_get_annotation_priority)["result"]
            annotated_tasks.append((task, {**task.fields["data"]}, list(_parse_answers(results, task, context))))
        except (KeyError, TypeError, AttributeError) as error:
            raise RecordError(task.location, f"is not a valid Label Studio task ({error!r})") from error

    all_questions = list(dict.fromkeys(question for *_, answers in annotated_tasks for question, _ in answers))
    questions = _select_questions(all_questions, context)
    # The prefix avoids a collision with the fields of `data` and with the default names of the document column.
    label_field, records = f"question {'+'.join(questions)}".strip(), []
    for task, data, answers in annotated_tasks:
        data[label_field] = [answer for question, answer in answers if question in questions]
        records.append(task._replace(fields=data, record_id=task.get_id()))
    return records, context.replace_label_field(label_field)


def _convert_label_studio_flat_export(records: Sequence[Record], context: AnnotationReaderContext) -> list[Record]:
    records_by_task = defaultdict(list)
    for record in records:
        if record.get_identifier("annotation_id"):
            records_by_task[record.get_id() or record.location].append(record)
        elif record.fields:
            context.repair_log.add(_UNANNOTATED_REPAIR, record.location)
    default_fields, results = dict.fromkeys(get_field_names(records)), []  # JSON-MIN omits an empty answer
    for annotations in records_by_task.values():
        record = max(annotations, key=lambda annotation: _get_annotation_priority(annotation.fields))
        if len(annotations) > 1:
            context.repair_log.add(_MULTIPLE_ANNOTATIONS_REPAIR, record.location)
        results.append(record._replace(fields=default_fields | record.fields))
    return results


def _get_annotation_priority(annotation: dict[str, Any]) -> tuple[bool, str]:
    return annotation.get("ground_truth") is True, str(annotation.get("updated_at") or "")


def _parse_answers(
    results: list[dict[str, Any]], task: Record, context: AnnotationReaderContext
) -> Iterator[tuple[str, Any]]:
    """Yield each span or label with its question, which is the name of its control tag."""
    has_spans = context.schema.has_spans
    for result in results:
        question, value = str(result.get("from_name") or "labels"), result.get("value", {})
        if has_spans and "labels" in value:
            yield question, value
        elif not has_spans and "start" not in value and ("choices" in value or "taxonomy" in value):
            labels = value.get("choices") or ["/".join(path) for path in value.get("taxonomy", [])]
            yield from ((question, label) for label in labels)
        else:
            context.repair_log.add(
                "results skipped because of their type", task.location, f"type {result.get('type')!r}"
            )


def _select_questions(questions: list[str], context: AnnotationReaderContext) -> list[str]:
    """Span questions are merged by default. Choice questions are merged only if the label field lists several."""
    label_field = context.columns.label
    if len(questions) < 2 or (context.schema.has_spans and not label_field):
        return questions
    requested_names: Sequence[str | None] = label_field.split("+") if label_field else [None]
    selected_questions = [
        question for name in requested_names if (question := find_column(questions, LABEL_COLUMNS, name))
    ]
    if len(selected_questions) < len(requested_names):
        raise UnreadableError(
            f"has answers to several questions ({', '.join(questions)}). "
            "Select one with --label-field or data.label_field, or several joined by +"
        )
    if unread_questions := [question for question in questions if question not in selected_questions]:
        context.add_note(f"questions not read: {', '.join(unread_questions)}")
    return selected_questions


# Prodigy


def _is_prodigy_export(records: Sequence[Record]) -> bool:
    return any(record.fields.get("answer") in ("accept", "reject", "ignore") for record in records)


def _convert_prodigy_export(
    records: Sequence[Record], context: AnnotationReaderContext
) -> tuple[list[Record], AnnotationReaderContext]:
    """A rejected binary label is a negative example. Other rejected records carry no label, so they are skipped."""
    answered_records = []
    for record in records:
        answer = record.fields.get("answer")
        if answer == "ignore" or (answer == "reject" and not _is_binary_label(record, context)):
            context.repair_log.add("examples skipped because Prodigy's answer is reject or ignore", record.location)
        else:
            answered_records.append(record)
    if context.schema.has_spans:
        return _merge_binary_spans(answered_records, context), context
    if any(_is_binary_label(record, context) for record in answered_records):
        return _merge_binary_labels(answered_records, context), context.replace_label_field("label")
    if not context.columns.label and any("accept" in record.fields for record in answered_records):
        return answered_records, context.replace_label_field("accept")  # "label" is then the question's heading
    return answered_records, context


def _is_binary_label(record: Record, context: AnnotationReaderContext) -> bool:
    return (
        not context.schema.has_spans
        and context.columns.label in (None, "label")
        and isinstance(record.fields.get("label"), str)
        and "accept" not in record.fields
    )


def _get_merge_key(record: Record, context: AnnotationReaderContext) -> str:
    return record.get_identifier(context.columns.text or "text") or record.location


def _merge_binary_labels(records: Sequence[Record], context: AnnotationReaderContext) -> list[Record]:
    """Each record accepts or rejects one label for one text. The last answer for a label overrides earlier ones."""
    results = []
    decisions_by_text: dict[str, tuple[Record, dict[str, bool]]] = {}
    for record in records:
        if not _is_binary_label(record, context):
            label_fields = {"label": record.fields["accept"]} if "accept" in record.fields else {}
            results.append(record._replace(fields=record.fields | label_fields))
            continue
        label, is_accepted = record.fields["label"], record.fields.get("answer") != "reject"
        _, decisions = decisions_by_text.setdefault(_get_merge_key(record, context), (record, {}))
        if decisions.get(label, is_accepted) != is_accepted:
            context.repair_log.add("binary answers that override an earlier one", record.location, format_value(label))
        elif decisions:
            context.repair_log.add(_MERGED_ANSWERS_REPAIR, record.location)
        decisions[label] = is_accepted

    all_labels = {label for _, decisions in decisions_by_text.values() for label in decisions}
    context.add_note("Prodigy's binary answers: accept is a positive, and reject a negative")
    for record, decisions in decisions_by_text.values():
        labels = [label for label, is_accepted in decisions.items() if is_accepted]
        if not context.schema.is_single_label:
            if len(decisions) < len(all_labels):
                context.repair_log.add("texts without an answer for some labels, read as negatives", record.location)
        elif len(all_labels) == 1:
            labels = labels or [f"not {label}" for label in all_labels]
        elif not labels:
            context.repair_log.add("examples skipped because no label is accepted", record.location)
            continue
        results.append(record._replace(fields=record.fields | {"label": labels}))
    return results


def _merge_binary_spans(records: Sequence[Record], context: AnnotationReaderContext) -> list[Record]:
    """In the `ner` interface each record has one span, so a text with several spans has several records."""
    results, spans_by_text = [], dict[str, list[object]]()
    for record in records:
        spans = record.fields.get("spans")
        if record.fields.get("_view_id") != "ner" or not isinstance(spans, list):
            results.append(record)
        elif (merge_key := _get_merge_key(record, context)) in spans_by_text:
            spans_by_text[merge_key] += spans
            context.repair_log.add(_MERGED_ANSWERS_REPAIR, record.location)
        else:
            spans_by_text[merge_key] = spans
            results.append(record)
    if spans_by_text:
        context.add_note("Warning: Prodigy's binary NER answers are partial: an entity without an answer is tagged O")
    return results


# doccano


def is_doccano_export(field_names: Sequence[str]) -> bool:
    return "id" in field_names and not {"Comments", "annotation_approver"}.isdisjoint(field_names)


def _warn_about_unfinished_examples(
    records: Sequence[Record], examples: Sequence[Example], context: AnnotationReaderContext
) -> None:
    """doccano exports an unfinished example exactly like one without labels."""
    unlabeled_examples = [example for example in examples if not example.all_labels]
    field_names = get_field_names(records)
    # Some versions add no field that identifies the tool.
    is_likely_doccano = {"id", "text", "label"} <= set(field_names) and 2 * len(unlabeled_examples) > len(examples)
    if unlabeled_examples and (is_likely_doccano or is_doccano_export(field_names)):
        context.add_note(
            f"Warning: {len(unlabeled_examples):,} of {len(examples):,} examples have no label and are read as "
            f"negatives, starting with {unlabeled_examples[0].location}. doccano also exports unfinished examples: "
            "if these are unfinished, export only the approved documents"
        )
