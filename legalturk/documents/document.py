"""The result of every reader, the errors of readers, and the conversion of records to documents.

A reader raises `UnreadableError` for invalid input. It catches only the specific errors of a parsing library, at the
call that raises them, and validates everything else. Any exception outside `INPUT_ERRORS` therefore indicates a bug.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from legalturk.errors import UserError, get_first_line

MAX_CHARACTERS = 2**25
EMPTY_MESSAGE = "is empty"
ENCRYPTED_MESSAGE = "is encrypted. Save it without a password"


@dataclass(frozen=True)
class Document:
    """The text of one document. With `errors`, it is incomplete, or unreadable if `text` is empty.

    Args:
        text: The extracted text.
        errors: Messages that each complete the sentence "FILE: ...".
        line: The line or record number at which the document starts, in a file that contains several.
        id: The value of the record's `id` field.

    Example:
        >>> Document("Dava reddedildi.", errors=("has comments, which are left out",)).text
        'Dava reddedildi.'
    """

    text: str = ""
    errors: tuple[str, ...] = ()
    line: int | None = None
    id: str | None = None


# A few megabytes of a file. Parsing is deferred until the call, so a worker can skip the blocks of other workers.
DocumentBlock = Callable[[], Iterable[Document]]


class UnreadableError(UserError):
    """A file or a record is invalid. The message completes the sentence "FILE: ..."."""


# Besides invalid content, a file may be inaccessible, or exceed the memory limit or the recursion limit.
INPUT_ERRORS = (UnreadableError, OSError, MemoryError, RecursionError)


@contextmanager
def translate_parser_errors(*error_types: type[Exception], part_name: str | None = None) -> Iterator[None]:
    """Convert `error_types` to `UnreadableError`. Enclose only the library calls that raise them."""
    try:
        yield
    except error_types as error:
        prefix = f"{part_name}: " if part_name else ""
        raise UnreadableError(f"is damaged: {prefix}{get_first_line(error).removesuffix('.')}") from error


def format_error(error: Exception) -> str:
    """Return a message that completes "FILE: ..." for an `error` that the file is known to have caused."""
    match error:
        case UnreadableError():
            return str(error).removesuffix(".")
        case RecursionError():
            return "is nested too deeply"
        case MemoryError():
            return "took too much memory to read"
        case OSError() if error.strerror:
            return f"cannot be read: {error.strerror}"
    return f"is damaged: {get_first_line(error).removesuffix('.')}"


def report_reader_error(error: Exception, file: Path) -> str:
    """Return the message for any `error` of the reader of `file`, and log the traceback of an unexpected one."""
    if isinstance(error, INPUT_ERRORS):
        return format_error(error)
    import logging  # deferred, to shorten the startup of the worker process

    logging.getLogger(__name__).error("%s: unexpected error in the reader", file, exc_info=error)
    return f"is damaged, or its reader has a bug ({type(error).__name__}: {get_first_line(error)})"


def format_location(source: str, line: int | None) -> str:
    """Return "SOURCE, line N", or "SOURCE, record N" for a .json file, or `source` alone if `line` is None."""
    unit = "record" if source.lower().endswith((".json", ".json.gz")) else "line"
    return source if line is None else f"{source}, {unit} {line}"


def convert_record(text: object, record_id: object, text_field: str, line: int) -> Document:
    """Build a document from the `text` and `record_id` values of a JSON object or a table row."""
    document_id = remove_surrogates(str(record_id)) if isinstance(record_id, str | int) else None
    if not isinstance(text, str | None):
        return Document("", (f'"{text_field}" must be a string, not {type(text).__name__}',), line, document_id)
    return Document(remove_surrogates(text or ""), (), line, document_id)


def remove_surrogates(text: str) -> str:
    """Remove unpaired surrogates, which remain when a tool truncates UTF-16 text within an emoji."""
    return text.encode(errors="ignore").decode()


def find_field(name: str, fields: Iterable[str]) -> str | None:
    """Return the element of `fields` that equals `name`, or else its only case-insensitive match, or else None."""
    matches = [field for field in fields if _fold_case(field) == _fold_case(name)]
    return name if name in matches else matches[0] if len(matches) == 1 else None


def require_field(name: str, fields: Iterable[str]) -> str:
    """Like `find_field`, but raise `UnreadableError` if there is no match."""
    fields = list(fields)
    if (field := find_field(name, fields)) is None:
        field_list = remove_surrogates(", ".join(fields)[:200])
        raise UnreadableError(
            f'has no "{name}" field (it has: {field_list}). Name yours with --text-field or data.text_field'
        )
    return field


def _fold_case(field: str) -> str:
    return field.strip().replace("İ", "i").replace("ı", "i").lower()
