"""Sample texts, and factories for minimal files of each document format."""

import io
import json
import zipfile
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from legalturk.pretraining.data import SAMPLE_PATH

DOCUMENTS = [json.loads(line)["text"] for line in SAMPLE_PATH.read_text(encoding="utf-8").splitlines()]
SCANNED_PAGE = object()


def write_jsonl(name, texts):
    Path(name).write_text("".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts))
    return name


def read_jsonl(name):
    return [json.loads(line) for line in Path(name).read_text().split("\n") if line]


def make_zip(parts):
    """`parts` maps each member name to its content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_udf(text):
    elements = '<elements><paragraph><content startOffset="0" length="5"/></paragraph></elements>'
    return make_zip({"content.xml": f"<template><content><![CDATA[{text}]]></content>{elements}</template>"})


def make_docx(body, **parts):
    """`body` is the XML within w:body, and each of `parts` the XML within the root of word/NAME.xml."""
    namespace = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    parts["document"] = f"<w:body>{body}</w:body>"
    return make_zip({f"word/{name}.xml": f"<w:{name} {namespace}>{xml}</w:{name}>" for name, xml in parts.items()})


def make_docx_run(text):
    return f"<w:r><w:t>{text}</w:t></w:r>"


def make_docx_paragraph(text):
    return f"<w:p>{make_docx_run(text)}</w:p>"


def make_pdf(*pages):
    """Each page is `SCANNED_PAGE`, or a list of (x, y, font size, text) in points from the top left.

    The font is monospaced, with a character width of 0.6 times its size.
    """
    buffer = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42, "font.family": "monospace"}), PdfPages(buffer) as file:
        for page in pages:
            figure = Figure((595 / 72, 842 / 72))
            if page is SCANNED_PAGE:
                figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[]).imshow(np.eye(8), aspect="auto")
            for x, y, size, text in [] if page is SCANNED_PAGE else page:
                figure.text(x / 595, 1 - y / 842, text, size=size)
            file.savefig(figure)
    return buffer.getvalue()


def lay_out_lines(*lines, top=150):
    """Return a page for `make_pdf` with `lines` in one left-aligned column."""
    return [(70, top + 14 * index, 10, line) for index, line in enumerate(lines)]
