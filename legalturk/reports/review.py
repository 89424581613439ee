"""The review page: one HTML file that highlights the predictions in their documents."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from legalturk.outputs import OutputFile, is_legacy_page
from legalturk.reports.rendering import render_template

LOW_CONFIDENCE_THRESHOLD = 0.7  # a prediction with a lower score gets a dashed outline

_DOCTYPE = b"<!doctype html>\n"


def get_review_output(path: Path) -> OutputFile:
    """Return an output file that replaces only an unmodified review page."""
    message = "exists, and is not an earlier review page, or was modified since. Choose another name."
    return OutputFile(path, message, _is_unmodified_page)


def write_review_page(documents: Sequence[tuple[str, Mapping[str, Any]]], path: Path) -> None:
    """Write the result of `render_review_page` to `path`, with a checksum."""
    body = render_review_page(documents).encode(errors="replace").removeprefix(_DOCTYPE)
    with get_review_output(path).stage() as temporary_path:
        temporary_path.write_bytes(_DOCTYPE + _format_checksum_line(body) + body)


def _format_checksum_line(body: bytes) -> bytes:
    """Return the second line of a page, which contains the checksum of the lines after it."""
    return f"<!-- legalturk sha256={hashlib.sha256(body).hexdigest()} -->\n".encode()


def _is_unmodified_page(path: Path) -> bool:
    with path.open("rb") as page:
        if page.read(len(_DOCTYPE)) == _DOCTYPE and page.readline() == _format_checksum_line(page.read()):
            return True
    return is_legacy_page(path, "Review of ")


def render_review_page(documents: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
    """Return the HTML for `documents`, each a text and its prediction as `legalturk predict` prints it."""
    label_counts = [
        Counter(entity["label"] for entity in prediction.get("entities", []))
        + Counter(label for clause in prediction.get("clauses", []) for label in clause["labels"])
        for _, prediction in documents
    ]
    labels = sorted({label for counts in label_counts for label in counts})
    return render_template(
        "review.html",
        documents=documents,
        label_counts=label_counts,
        label2id={label: label_id for label_id, label in enumerate(labels)},
        low_confidence_threshold=LOW_CONFIDENCE_THRESHOLD,
    )
