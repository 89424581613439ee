"""The `legalturk text` command."""

import logging
import sys
from pathlib import Path

from legalturk.documents.document import format_location
from legalturk.documents.formats import ReaderOptions, get_format, read_documents
from legalturk.errors import UserError
from legalturk.text.languages import Language
from legalturk.text.normalization import UTF_8_MOJIBAKE
from legalturk.text.paragraphs import split_paragraphs
from legalturk.text.sentences import split_sentences

logger = logging.getLogger(__name__)

_MAX_WARNINGS = 20
_MOJIBAKE_MESSAGE = (
    "has mojibake, as when UTF-8 is truncated or mixed with Windows-1254. Cleaning and prediction repair it"
)


def print_text(file: Path, options: ReaderOptions, sentence_language: Language | None) -> None:
    """Write the text of `file` to stdout in UTF-8, without newline translation, and log a warning for each error.

    With `sentence_language`, the text is normalized and written as one sentence per line.
    """
    if not file.is_file():
        raise UserError(f"{file}: {'is a directory. Name one file' if file.is_dir() else 'no such file'}.")
    is_plain_text = get_format(file) == ".txt"  # its blocks are concatenated without a separator
    messages, has_output = [], False
    for document in read_documents(file, options):
        location, text = format_location(str(file), document.line), document.text
        messages += [f"{location}: {message}." for message in document.errors]
        if UTF_8_MOJIBAKE.search(text):
            messages.append(f"{location}: {_MOJIBAKE_MESSAGE}.")
        if sentence_language:
            text = _format_sentences(text, sentence_language)
        if text.strip() or (is_plain_text and has_output):
            separator = "\n" if has_output and not is_plain_text else ""
            terminator = "" if is_plain_text or text.endswith("\n") else "\n"
            sys.stdout.buffer.write((separator + text + terminator).encode())
            has_output = True
    sys.stdout.buffer.flush()
    if not has_output:
        raise UserError(messages[0] if messages else f"{file}: is empty.")
    for message in messages[:_MAX_WARNINGS]:
        logger.warning("Warning: %s", message)
    if len(messages) > _MAX_WARNINGS:
        logger.warning(f"Warning: {len(messages) - _MAX_WARNINGS:,} more warnings are not shown.")


def _format_sentences(text: str, language: Language) -> str:
    paragraphs = split_paragraphs(text)
    return "".join(f"{sentence}\n" for paragraph in paragraphs for sentence in split_sentences(paragraph, language))
