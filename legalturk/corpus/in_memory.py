"""Reads documents from Python objects: a `datasets` or pandas container, or a list of texts or dicts.

The documents stay in memory until they are cleaned, so no unredacted text is written to disk.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from legalturk.documents.document import (
    MAX_CHARACTERS,
    Document,
    UnreadableError,
    convert_record,
    find_field,
    require_field,
)
from legalturk.errors import UserError

type CorpusSources = str | os.PathLike[str] | Iterable[Any]

IN_MEMORY_SOURCE = "<memory>"  # the source name in the manifest

_MAX_FILENAME_LENGTH = 255


@dataclass(frozen=True)
class InMemoryDocuments:
    """Uncleaned documents. The `line` of each is its row number, from 1, as in the equivalent JSON Lines file."""

    documents: list[Document]

    def compute_digest(self) -> str:
        digest = hashlib.sha256()
        for document in self.documents:
            digest.update(ascii((document.id, document.errors, len(document.text))).encode())
            digest.update(document.text.encode())
        return digest.hexdigest()


def parse_sources(sources: CorpusSources, text_field: str) -> list[str] | InMemoryDocuments:
    """Return the paths that `sources` lists, or the documents that it contains.

    In a list, a string is a text only if it cannot be a path, so a mistyped path never becomes a document.
    """
    if isinstance(sources, str | os.PathLike):
        return [os.fspath(sources)]
    records = None if isinstance(sources, list | tuple) else _read_container(sources, text_field)
    if records is None:
        items = list(sources)
        if _is_path_list(items):
            return list(map(str, items))
        records = items
    documents = [_parse_record(record, text_field, row_number) for row_number, record in enumerate(records, 1)]
    if not documents:
        raise UserError("sources is empty. Pass at least one path or document.")
    return InMemoryDocuments(documents)


def is_existing_path(name: str) -> bool:
    """Unlike `pathlib`, this does not raise for a text that is too long for a path or that starts with "~"."""
    return os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111


def _read_container(container: object, text_field: str) -> Iterable[object] | None:
    """Return the records of a `datasets` or pandas container, or None for any other iterable."""
    import datasets
    import pandas as pd

    match container:
        case datasets.DatasetDict() | datasets.IterableDatasetDict():
            if "train" not in container:
                splits = ", ".join(map(str, container))
                raise UserError(f'sources has no "train" split (it has: {splits}). Pass one of its splits.')
            return _read_container(container["train"], text_field)
        case datasets.Dataset():
            return container.with_format(None).select_columns(_select_columns(container.column_names, text_field))
        case datasets.IterableDataset():
            return container.with_format(None)
        case datasets.Column() | datasets.IterableColumn():
            return container
        case pd.DataFrame():
            return _replace_missing_values(container[_select_columns(container.columns, text_field)]).to_dict("records")
        case pd.Series():
            return _replace_missing_values(container).tolist()
    if isinstance(container, Mapping | bytes) or not isinstance(container, Iterable):
        raise UserError(
            f"sources has the type {type(container).__name__}. Expected a path, a Dataset, a DataFrame, a Series, "
            "or a list of paths, texts or dicts."
        )
    return None


def _replace_missing_values(container: Any) -> Any:
    """Replace NaN and NA by None in a pandas DataFrame or Series."""
    return container.astype(object).where(container.notna(), None)


def _select_columns(column_names: Iterable[object], text_field: str) -> list[str]:
    try:
        text_column, id_column = _find_fields(column_names, text_field)
    except UnreadableError as error:
        raise UserError(f"sources {error} (text_field= in Python).") from error
    return [text_column] if id_column in (None, text_column) else [text_column, str(id_column)]


def _find_fields(keys: Iterable[object], text_field: str) -> tuple[str, str | None]:
    """Return the keys of the text and of the id."""
    names = [key for key in keys if isinstance(key, str)]
    return require_field(text_field, names), find_field("id", names)


def _is_path_list(items: list[object]) -> bool:
    """Whether `items` are paths instead of documents. Raises UserError if they may include both."""
    path_indices = [index for index, item in enumerate(items) if _may_be_path(item)]
    if len(path_indices) == len(items):
        return bool(items)
    for index in path_indices:
        if str(items[index]).strip():  # among documents, a blank string is an empty document
            raise UserError(
                f"sources[{index}] is a path or a short single-line string, and other items are documents. Pass only "
                'paths or only documents. For short texts, use dicts such as {"text": ...} or a pandas Series.'
            )
    return False


def _may_be_path(item: object) -> bool:
    """A trailing line break, as `readlines` leaves it, does not make a string a text."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    is_text = "\n" in item.strip() or max(map(len, item.split("/"))) > _MAX_FILENAME_LENGTH
    return not is_text or is_existing_path(item)


def _parse_record(record: object, text_field: str, row_number: int) -> Document:
    """Return the document in a text or a dict. An invalid record gives a document with an error message."""
    text, document_id = record, None
    if isinstance(record, Mapping):
        try:
            text_field, id_field = _find_fields(record, text_field)
        except UnreadableError as error:
            return Document("", (str(error),), row_number)
        text, document_id = record[text_field], record.get(id_field)
    if isinstance(text, str) and len(text) > MAX_CHARACTERS:
        return Document("", (f"is longer than the limit of {MAX_CHARACTERS:,} characters",), row_number)
    return convert_record(text, document_id, text_field, row_number)
