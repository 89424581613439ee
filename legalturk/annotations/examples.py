"""Annotated examples, and the schemas that define how they are parsed, validated and serialized.

The parsers import this module, so the built-in schemas import them on first use.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from legalturk.annotations.diagnostics import RepairLog
from legalturk.annotations.records import Record

_MAX_LISTED_LABEL_COLUMNS = 5


class Entity(NamedTuple):
    """A labeled character span, `text[start:end]`.

    Its `repr` is hashed into the resume check of fine-tuning runs, so the class and field names are a stored format.
    """

    start: int
    end: int
    label: str


class Example(NamedTuple):
    """One annotated text.

    Args:
        text: The input text.
        entities: Its entities, sorted by offset.
        labels: The labels of the whole text.
        document: The ID of the document that contains the text. A split keeps the examples of a document together.
        line: The number of the line, row or record at which the example starts, from 1.
        source: The file name, or the name of the data in memory.
        record_location: `Record.location`. Empty if `line` identifies the record.
        extra: The data of a custom schema, such as a question or a score. The built-in schemas leave it None.

    Example:
        >>> Example("Kars ili", entities=(Entity(0, 4, "LOC"),)).all_labels
        ('LOC',)
    """

    text: str
    entities: tuple[Entity, ...] = ()
    labels: tuple[str, ...] = ()
    document: str | None = None
    line: int = 1
    source: str = ""
    record_location: str = ""
    extra: Any = None

    @property
    def location(self) -> str:
        """Identifies the record in its source, for messages: "line 3 (id 17)"."""
        return self.record_location or f"line {self.line}"

    @property
    def source_location(self) -> str:
        """`location` with its source: "train.jsonl, line 3 (id 17)"."""
        return f"{self.source}, {self.location}"

    @property
    def all_labels(self) -> tuple[str, ...]:
        """The labels of the text, or else the label of each entity."""
        return self.labels or tuple(entity.label for entity in self.entities)


def count_labels(examples: Iterable[Example]) -> Counter[str]:
    """Count the occurrences of each text label and entity label."""
    return Counter(label for example in examples for label in example.all_labels)


@dataclass(frozen=True)
class ColumnOptions:
    """The names of the columns or JSON fields to read. A column that is not named here is found by its default names.

    Args:
        text: The column of texts or tokens.
        label: The column of labels, tags or spans.
        document: The column of document IDs, or "none" to read no such column.
        label_separator: The string between the labels in one cell.

    Example:
        >>> columns = ColumnOptions(text="gövde", label="tür", label_separator="/")
    """

    text: str | None = None
    label: str | None = None
    document: str | None = None
    label_separator: str | None = None


class AnnotationSchema(ABC):
    """Defines how the annotations of a task are parsed, validated and serialized.

    The file readers convert tables, JSON, Parquet and data in memory into `Record`s. A subclass implements
    `parse_records` and `serialize_targets`, and so supports all of these formats.

    Attributes:
        has_spans: Whether the examples hold entities. If so, CoNLL, brat and WebAnno files are read too, by readers
            that do not call `parse_records`.
        is_single_label: Whether each example has exactly one label.

    Example:
        >>> class ScoreSchema(AnnotationSchema):
        ...     def parse_records(self, records, context):
        ...         for record in records:
        ...             if record.fields:
        ...                 text, score = record.get_text("text"), float(record.get("score"))
        ...                 yield Example(text, line=record.line, record_location=record.location, extra=score)
        ...
        ...     def serialize_targets(self, example):
        ...         return {"score": example.extra}
    """

    has_spans: bool = False
    is_single_label: bool = False

    @abstractmethod
    def parse_records(self, records: Sequence[Record], context: "AnnotationReaderContext") -> Iterable[Example]:
        """Convert the records of one file into examples.

        Args:
            records: At least one has fields. An empty table row is a record without fields.
            context: The user's column names, and the logs to write repairs and notes to.

        Returns:
            The examples. The caller sets their `source`.

        Raises:
            RecordError: A record is invalid.
        """

    @abstractmethod
    def serialize_targets(self, example: Example) -> dict[str, Any]:
        """Return the JSON fields that hold the annotations of `example`."""

    def serialize_example(self, example: Example) -> dict[str, Any]:
        """Return `example` as a JSON object that `parse_records` can read back."""
        document_fields = {} if example.document is None else {"document": example.document}
        return {"text": example.text, **self.serialize_targets(example), **document_fields}

    def validate_examples(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Raise `UserError` if the examples of a source are invalid as a whole. The default accepts all."""

    def count_labels(self, examples: Iterable[Example]) -> Counter[str]:
        """Return the label counts that `legalturk annotations` prints."""
        return count_labels(examples)


@dataclass(frozen=True)
class AnnotationReaderContext:
    """The options of a reader, and the logs that it writes to.

    Attributes:
        repair_log: Counts the records that were corrected or skipped, by reason.
        is_in_memory: Whether the source is a Python object instead of a file.
        class_names_by_column: The names of each `ClassLabel` column, in the order of their IDs.
        label_columns: The columns that labels were read from, as passed to `log_columns`.
    """

    schema: AnnotationSchema
    columns: ColumnOptions = field(default_factory=ColumnOptions)
    repair_log: RepairLog = field(default_factory=RepairLog)
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set
    is_in_memory: bool = False
    class_names_by_column: dict[str, list[str]] = field(default_factory=dict)
    label_columns: list[str] = field(default_factory=list)

    def add_note(self, note: str) -> None:
        """Log a warning or an interpretation of the input. A repeated note is logged once."""
        self.notes[note] = None

    def log_columns(
        self,
        text_column: str,
        label_columns: Sequence[str],
        document_column: str | None,
        unread_columns: Sequence[str] = (),
    ) -> None:
        """Add a note that states the role of each column, and record `label_columns`."""
        self.label_columns.extend(label_columns)
        columns_by_role = {
            "text": [text_column],
            "labels": label_columns,
            "document": [document_column] if document_column else [],
            "not read": unread_columns,
        }
        summaries = {role: ", ".join(f'"{name}"' for name in names) for role, names in columns_by_role.items() if names}
        if len(label_columns) > _MAX_LISTED_LABEL_COLUMNS:
            summaries["labels"] = f"{len(label_columns)} columns of 0 and 1"
        self.add_note("; ".join(f"{role}: {summary}" for role, summary in summaries.items()))

    def replace_label_field(self, name: str) -> Self:
        """Return a copy that reads labels from the field `name`. It shares this context's logs."""
        return replace(self, columns=replace(self.columns, label=name))


@dataclass(frozen=True)
class Annotations:
    """The result of `read_annotations`.

    Attributes:
        source: The path, the dataset name, or the name of the data in memory.
        examples: The examples, in the order of the source.
        repairs: The records that were repaired or skipped.
        notes: Warnings, and the role that each column was read in.
        schema: The schema that parsed the examples.
        class_names: The names of the label column's `ClassLabel`, in the order of their IDs. Empty without one.
    """

    source: str
    examples: list[Example]
    repairs: RepairLog
    notes: list[str]
    schema: AnnotationSchema
    class_names: Sequence[str] = ()


class EntitySchema(AnnotationSchema):
    """Texts with entities, given as character spans or as tagged tokens."""

    has_spans = True

    def parse_records(self, records: Sequence[Record], context: AnnotationReaderContext) -> Iterable[Example]:
        from legalturk.annotations.entity_records import parse_entity_records
        from legalturk.annotations.tool_exports import parse_export

        return parse_export(records, context, parse_entity_records)

    def serialize_targets(self, example: Example) -> dict[str, Any]:
        text = example.text
        return {"entities": [{**span._asdict(), "text": text[span.start : span.end]} for span in example.entities]}

    def validate_examples(self, examples: Sequence[Example]) -> None:
        from legalturk.annotations.spans import check_word_alignment

        check_word_alignment(examples)


class LabelSchema(AnnotationSchema):
    """Texts with class labels, given as a list or as a 0/1 column per label.

    Args:
        is_single_label: Require exactly one label per text.
    """

    def __init__(self, is_single_label: bool = False) -> None:
        self.is_single_label = is_single_label

    def parse_records(self, records: Sequence[Record], context: AnnotationReaderContext) -> Iterable[Example]:
        from legalturk.annotations.label_records import parse_label_records
        from legalturk.annotations.tool_exports import parse_export

        return parse_export(records, context, parse_label_records)

    def serialize_targets(self, example: Example) -> dict[str, Any]:
        return {"labels": list(example.labels)}


ENTITY_SCHEMA = EntitySchema()
MULTILABEL_SCHEMA = LabelSchema()
SINGLELABEL_SCHEMA = LabelSchema(is_single_label=True)
