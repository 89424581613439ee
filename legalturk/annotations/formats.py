"""`read_annotations`: list the files of a source, select the reader of each, and check the examples."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from legalturk.annotations.checks import drop_empty_examples, unify_label_spelling
from legalturk.annotations.diagnostics import RepairLog, add_file_context
from legalturk.annotations.examples import (
    AnnotationReaderContext,
    Annotations,
    AnnotationSchema,
    ColumnOptions,
    Example,
    count_labels,
)
from legalturk.annotations.record_formats import (
    InMemoryData,
    convert_to_records,
    is_fasttext,
    read_arrow_records,
    read_fasttext_records,
    read_json_records,
)
from legalturk.annotations.records import Record, normalize_name
from legalturk.annotations.span_formats import WEBANNO_SIGNATURE, read_brat, read_webanno
from legalturk.annotations.tables import read_table_records
from legalturk.annotations.token_formats import read_conll, read_words_and_tags
from legalturk.documents.decoding import read_lines
from legalturk.documents.document import UnreadableError
from legalturk.documents.formats import HUB_PREFIX, download_dataset_files, get_format
from legalturk.errors import UserError

type AnnotationSource = str | os.PathLike[str] | InMemoryData

# The formats that every schema can read, by file extension.
RECORD_READERS: dict[str, Callable[[Path, AnnotationReaderContext], list[Record]]] = {
    **dict.fromkeys([".csv", ".tsv", ".xlsx"], read_table_records),
    **dict.fromkeys([".parquet", ".arrow"], read_arrow_records),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json_records),
}

_CONLL_EXTENSIONS = (".conll", ".conll03", ".conll2003", ".iob", ".iob2", ".bio", ".txt")
_FASTTEXT_EXTENSIONS = (".txt", ".ft", ".train", ".valid", ".test")
_SPLIT_NAME = re.compile(r"(?<![a-z])(?:train|dev|valid|validation|val|test|egitim|dogrulama)(?![a-z])")
_MIN_FILES_AS_DOCUMENTS = 10  # in a directory with this many files, each file is one document
_SAMPLE_LINE_COUNT = 1000  # to distinguish formats that share a file extension


def read_annotations(
    source: AnnotationSource,
    schema: AnnotationSchema,
    columns: ColumnOptions | None = None,
    known_labels: Iterable[str] = (),
    *,
    name: str | None = None,
) -> Annotations:
    """Read, repair and validate annotated examples.

    Args:
        source: A file, a directory, `hf:OWNER/NAME[:CONFIG[:SPLIT]]`, a `datasets.Dataset`, a `pandas.DataFrame` or a
            list of dicts.
        schema: Defines what a record holds: `ENTITY_SCHEMA`, `MULTILABEL_SCHEMA`, `SINGLELABEL_SCHEMA` or a custom one.
        columns: The column names, if they are not among the defaults.
        known_labels: A label that differs from one of these only in case or whitespace takes its spelling.
        name: Identifies data in memory in messages. Defaults to its type, as in "<DataFrame>".

    Returns:
        The examples, with the log of repairs.

    Raises:
        UserError: The source is unreadable or invalid. The message names the file and the record, or for data in
            memory the record's index, from 0.

    Example:
        >>> from legalturk.annotations.examples import ENTITY_SCHEMA
        >>> records = [{"tokens": ["Kars", "ili"], "ner_tags": ["B-LOC", "O"]}]
        >>> read_annotations(records, ENTITY_SCHEMA).examples[0].entities
        (Entity(start=0, end=4, label='LOC'),)
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else name or f"<{type(source).__name__}>"
    is_in_memory = not isinstance(source, str | os.PathLike)
    context = AnnotationReaderContext(schema, columns or ColumnOptions(), RepairLog(name), is_in_memory=is_in_memory)
    if isinstance(source, str | os.PathLike):
        examples = list(_read_files(name, context))
    else:
        with add_file_context(name):
            records = convert_to_records(source, context)
            examples = [example._replace(source=name) for example in _parse_records(records, context)]
    examples = list(drop_empty_examples(examples, context.repair_log))
    examples = unify_label_spelling(examples, context.repair_log, known_labels)
    context.repair_log.check_skip_limit(len(examples))
    if not examples:
        raise UserError(f"{name}: contains no examples.")
    schema.validate_examples(examples)
    class_names = next(filter(None, map(context.class_names_by_column.get, context.label_columns)), [])
    return Annotations(name, examples, context.repair_log, list(context.notes), schema, class_names)


def read_annotation_sources(
    key: str,
    sources: Sequence[AnnotationSource],
    schema: AnnotationSchema,
    columns: ColumnOptions,
    known_labels: Collection[str],
) -> list[Annotations]:
    """Read `sources` as one dataset: labels share a spelling, and document IDs are prefixed with their source.

    `key` is the configuration key that lists the sources. It identifies them in messages.
    """
    datasets = [
        read_annotations(source, schema, columns, known_labels, name=f"{key}[{index}]" if len(sources) > 1 else key)
        for index, source in enumerate(sources)
    ]
    if len(datasets) < 2:
        return datasets
    _require_disjoint_files(key, datasets)
    all_examples = [example for dataset in datasets for example in dataset.examples]
    labels = count_labels(unify_label_spelling(all_examples, RepairLog(), known_labels))
    results = []
    for dataset in datasets:
        examples = [
            example._replace(document=example.document and f"{dataset.source}#{example.document}")
            for example in unify_label_spelling(dataset.examples, dataset.repairs, labels)
        ]
        results.append(replace(dataset, examples=examples))
    return results


def _require_disjoint_files(key: str, datasets: Sequence[Annotations]) -> None:
    """A file that is listed together with its directory would contribute its examples twice."""
    sources_by_file: dict[Path, str] = {}
    for dataset in datasets:
        for file in dict.fromkeys(example.source for example in dataset.examples):
            first_source = sources_by_file.setdefault(Path(file).expanduser().resolve(), dataset.source)
            if first_source != dataset.source:
                raise UserError(f"{key} includes {file} twice: through {first_source} and {dataset.source}.")


def _read_files(source: str, context: AnnotationReaderContext) -> Iterator[Example]:
    """Yield the examples of each file, with their source and document ID."""
    files = _list_files(source, context)
    for file in files:
        name = source if source.startswith(HUB_PREFIX) else str(file)
        relative_name = str(file.relative_to(Path(source).expanduser())) if name != source and len(files) > 1 else None
        context.repair_log.current_file = name
        with add_file_context(name):
            examples = list(_read_file(file, context))
        for example in examples:
            document = example.document
            if relative_name and file.suffix.lower() in _CONLL_EXTENSIONS and document:
                document = f"{relative_name}#{document}"  # each CoNLL file numbers its documents from 1
            elif document is None and len(files) >= _MIN_FILES_AS_DOCUMENTS:
                document = relative_name
            yield example._replace(source=name, document=document)


def _list_files(source: str, context: AnnotationReaderContext) -> list[Path]:
    if source.startswith(HUB_PREFIX):
        return download_dataset_files(source)
    path = Path(source).expanduser()
    if not path.is_dir():
        if not path.is_file():
            raise UserError(f"{source}: no such file or directory.")
        return [path]
    visible_files = [
        file for file in sorted(path.rglob("[!.~]*")) if file.is_file() and "/." not in f"/{file.relative_to(path)}"
    ]
    # Next to files of other formats, a .txt file is probably a license, or the text or tags of another file.
    extensions = {*RECORD_READERS, *_CONLL_EXTENSIONS, ".ann"} - {".txt"}
    files = [file for file in visible_files if get_format(file) in extensions]
    files += [file for file in visible_files if _normalize_file_name(file).endswith("words.txt")]
    files = files or [file for file in visible_files if get_format(file) == ".txt"]

    used_names = set(map(_normalize_file_name, files))
    used_names |= {name.replace("words.txt", "tags.txt").replace(".ann", ".txt") for name in used_names}
    if unread_files := [file for file in visible_files if _normalize_file_name(file) not in used_names]:
        context.add_note(f"not read: {len(unread_files):,} of the directory's files, such as {unread_files[0].name}")
    if len({_find_split_names(file.relative_to(path)) for file in files}) > 1:
        raise UserError(
            f"{source} contains several splits. Pass each file separately, or as data.path, data.validation and "
            "data.test."
        )
    return files


def _find_split_names(relative_path: Path) -> frozenset[str]:
    words = map(normalize_name, re.split(r"[\W_]", str(relative_path)))
    return frozenset(_SPLIT_NAME.findall("/".join(words)))


def _read_file(file: Path, context: AnnotationReaderContext) -> Iterable[Example]:
    extension, has_spans = get_format(file), context.schema.has_spans
    if extension == ".tsv" and "".join(_read_first_lines(file)[:1]).startswith(WEBANNO_SIGNATURE):
        if not has_spans:
            raise UnreadableError("is WebAnno TSV, which contains spans. Is the task ner?")
        return read_webanno(file, context)
    if extension in RECORD_READERS:
        return _parse_records(RECORD_READERS[extension](file, context), context)
    if has_spans:
        return _read_entity_file(file, context)
    if extension in _FASTTEXT_EXTENSIONS and is_fasttext(_read_first_lines(file)):
        return _parse_records(read_fasttext_records(file, context), context)
    if extension == ".txt":  # Excel saves tab-separated values with this extension
        return _parse_records(read_table_records(file, context), context)
    raise UnreadableError(f"has an unsupported file extension for this task. Use {', '.join(RECORD_READERS)} or .txt")


def _read_entity_file(file: Path, context: AnnotationReaderContext) -> Iterable[Example]:
    """Read brat, a pair of words and tags files, or else CoNLL."""
    extension, name = get_format(file), _normalize_file_name(file)
    if name.endswith("tags.txt"):
        raise UnreadableError("contains only tags. Pass the matching words.txt file instead")
    if name.endswith("words.txt"):
        return read_words_and_tags(file, _find_sibling(file, "words.txt", "tags.txt"), context)
    if extension == ".ann":
        return read_brat(file, _find_sibling(file, ".ann", ".txt"), context)
    if extension == ".txt" and file.with_suffix(".ann").exists():
        return read_brat(_find_sibling(file, ".txt", ".ann"), file, context)
    return read_conll(file, context)


def _parse_records(records: Sequence[Record], context: AnnotationReaderContext) -> Iterable[Example]:
    return context.schema.parse_records(records, context) if any(record.fields for record in records) else []


def _read_first_lines(file: Path) -> list[str]:
    return [line for line in islice(read_lines(file), _SAMPLE_LINE_COUNT) if line.strip()]


def _normalize_file_name(file: Path) -> str:
    return file.name.lower().removesuffix(".gz")


def _find_sibling(file: Path, suffix: str, sibling_suffix: str) -> Path:
    """Return the file whose name has `sibling_suffix` instead of `suffix`, in any case and possibly gzipped."""
    name = _normalize_file_name(file).removesuffix(suffix) + sibling_suffix
    if (actual_name := _index_directory(file.parent.resolve(), file.parent.stat().st_mtime_ns).get(name)) is None:
        raise UnreadableError(f"requires {name} in the same directory")
    return file.with_name(actual_name)


@lru_cache(maxsize=1)
def _index_directory(directory: Path, mtime_ns: int) -> dict[str, str]:
    """Map normalized file names to actual ones. `mtime_ns` invalidates the cache."""
    return {_normalize_file_name(file): file.name for file in directory.iterdir()}
