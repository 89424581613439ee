"""Errors that name a file and a record, and the log of the records that a reader repaired or skipped."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from legalturk.documents.document import INPUT_ERRORS, format_error
from legalturk.errors import UserError

# A source is rejected if its skipped records exceed both limits.
MAX_SKIPPED_FRACTION = 0.1  # of the records that have spans
MAX_SKIPPED_COUNT = 2

_MAX_VALUE_LENGTH = 60
_INDENT = " " * 13


class RecordError(UserError):
    """An invalid record. `add_file_context` prefixes the message with the file name.

    Args:
        location: Identifies the record in its source, as `Record.location` does.
        reason: What is invalid, without a final period.

    Example:
        >>> str(RecordError("line 3", '"score" must be a number'))
        'line 3: "score" must be a number'
    """

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(f"{location}: {reason}")
        self.location, self.reason = location, reason


class LineError(RecordError):
    """An invalid record that a line number identifies."""

    def __init__(self, line_number: int, reason: str) -> None:
        super().__init__(f"line {line_number}", reason)


class MissingColumnError(RecordError):
    """A required column or JSON field is absent."""


class InvalidSpanError(RecordError):
    """A span cannot be repaired, so its record is skipped."""


@contextmanager
def add_file_context(file: object) -> Iterator[None]:
    """Convert the errors of a reader into a `UserError` whose message starts with `file`."""
    try:
        yield
    except RecordError as error:
        raise UserError(_add_period(f"{file}, {error}")) from error
    except INPUT_ERRORS as error:
        raise UserError(_add_period(f"{file}: {format_error(error)}")) from error


def format_value(value: object) -> str:
    """Return the `repr` of `value`, truncated for use in a message."""
    text = repr(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def _add_period(message: str) -> str:
    return message if message.endswith("?") else f"{message}."


class RepairLog:
    """Counts each type of repair in one source, and lists the records that it was applied to."""

    def __init__(self, source: str = "") -> None:
        self.source = self.current_file = source
        self._counts: Counter[str] = Counter()
        # By description, then by detail. The innermost dict is an ordered set.
        self._locations: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
        self._span_record_count = 0
        self._skip_messages: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._counts)

    def add(self, description: str, location: str = "", detail: str = "", *, count: int = 1, file: str = "") -> None:
        """Log a repair.

        Args:
            description: A plural noun phrase, which is printed after the count.
            location: Identifies the record in its file.
            detail: The affected value. Locations with the same detail are printed on one line.
            count: The number of repairs.
            file: Defaults to `current_file`. It is printed only if `source` is a directory.
        """
        file = file or self.current_file
        self._counts[description] += count
        if location and file != self.source:
            location = f"{file.removeprefix(self.source).lstrip('/')} {location}"
        if location or detail:
            self._locations[description][detail][location] = None

    def items(self) -> Iterator[tuple[str, int]]:
        """Yield each description with its count. Indented lines after the description list the records."""
        for description, count in self._counts.items():
            lines = [
                _INDENT + ": ".join(filter(None, [", ".join(locations), detail]))
                for detail, locations in self._locations[description].items()
            ]
            yield "\n".join([description, *lines]), count

    @contextmanager
    def skip_on_invalid_span(self) -> Iterator[None]:
        """Wrap the conversion of one record that has spans: log and suppress its `InvalidSpanError`."""
        self._span_record_count += 1
        try:
            yield
        except InvalidSpanError as error:
            self._skip_messages.append(f"{self.current_file}, {error}")
            self.add("records skipped because of an invalid span", error.location, error.reason)

    def check_skip_limit(self, example_count: int) -> None:
        """Raise `UserError` if too many records were skipped. With `example_count` 0, one is too many."""
        skipped_count = len(self._skip_messages)
        limit = max(MAX_SKIPPED_FRACTION * self._span_record_count, MAX_SKIPPED_COUNT) if example_count else 0
        if skipped_count > limit:
            raise UserError(
                f"{_add_period(self._skip_messages[0])} Records with an invalid span: {skipped_count:,} of "
                f"the {self._span_record_count:,} that have spans. The limit is {MAX_SKIPPED_FRACTION:.0%}."
            )
