"""Factories for word-processor and HTML files. `SERIALIZERS` converts one `DocumentModel` to each format."""

import re
from dataclasses import dataclass, field
from xml.sax.saxutils import escape, quoteattr

from files import make_docx, make_zip


@dataclass
class TextRun:
    text: str
    style: str = "plain"  # or bold, struck, hidden, field


@dataclass
class ModelBlock:
    """A paragraph or a list item with one list of runs, or a table row with one list per cell."""

    tag: str
    cells: list[list[TextRun]]


@dataclass
class DocumentModel:
    blocks: list[ModelBlock]
    header: list[TextRun] = field(default_factory=list)
    footer: list[TextRun] = field(default_factory=list)


def make_udf_from_elements(content, elements, data=""):
    xml = f"<template><content><![CDATA[{content}]]></content><elements>{elements}</elements>{data}</template>"
    return make_zip({"content.xml": xml})


def make_docx_with_margins(body, section_properties, margins, **parts):
    """`margins` maps each relationship id to its root tag, hdr or ftr, and its paragraphs."""
    main = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    links = "".join(f'<Relationship Id="{name}" Target="{name}.xml"/>' for name in margins)
    files = {f"word/{name}.xml": f"<w:{tag} {main}>{xml}</w:{tag}>" for name, (tag, xml) in margins.items()}
    parts["document"] = f"<w:body>{body}<w:sectPr>{section_properties}</w:sectPr></w:body>"
    files |= {f"word/{name}.xml": f"<w:{name} {main}>{xml}</w:{name}>" for name, xml in parts.items()}
    return make_zip({**files, "word/_rels/document.xml.rels": f"<Relationships>{links}</Relationships>"})


def make_numbered_docx(levels, depths, **parts):
    """A paragraph "x" at each of `depths`, in one list whose w:lvl elements have the contents `levels`."""
    numbering = "".join(
        f'<w:lvl w:ilvl="{index}"><w:start w:val="1"/>{xml}</w:lvl>' for index, xml in enumerate(levels)
    )
    item = (
        '<w:p><w:pPr><w:numPr><w:ilvl w:val="{}"/><w:numId w:val="1"/></w:numPr></w:pPr><w:r><w:t>x</w:t></w:r></w:p>'
    )
    return make_docx("".join(map(item.format, depths)), numbering=_define_docx_list(numbering), **parts)


def _define_docx_list(levels):
    instance = '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    return f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>{instance}'


def make_odt(body, styles="", master_pages="", manifest=""):
    base = "urn:oasis:names:tc:opendocument:xmlns"
    names = {name: name for name in ("office", "text", "table", "style", "form")}
    names |= {"draw": "drawing", "svg": "svg-compatible"}
    namespaces = " ".join(f'xmlns:{prefix}="{base}:{name}:1.0"' for prefix, name in names.items())
    return make_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.text",
            "META-INF/manifest.xml": f'<manifest xmlns="{base}:manifest:1.0">{manifest}</manifest>',
            "content.xml": f"<office:document-content {namespaces}><office:body><office:text>{body}</office:text>"
            "</office:body></office:document-content>",
            "styles.xml": f"<office:document-styles {namespaces}><office:styles>{styles}</office:styles>"
            f"<office:master-styles>{master_pages}</office:master-styles></office:document-styles>",
        }
    )


def make_rtf(body):
    fonts = r"{\fonttbl{\f0\fcharset162 Arial;}}{\stylesheet{\s1\strike Unused;}}"
    return (r"{\rtf1\ansi\ansicpg1254\deff0" + fonts + body + "}\r\n\0").encode("ascii")


def serialize_docx(model):
    def serialize_run(run):
        properties = {"bold": "<w:b/>", "struck": "<w:strike/>", "hidden": "<w:vanish/>"}.get(run.style, "")
        xml = f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{escape(run.text)}</w:t></w:r>'
        return f"<w:sdt><w:sdtContent>{xml}</w:sdtContent></w:sdt>" if run.style == "field" else xml

    def serialize_paragraph(runs, properties=""):
        return f"<w:p><w:pPr>{properties}</w:pPr>{''.join(map(serialize_run, runs))}</w:p>"

    def serialize_block(block):
        if block.tag == "row":
            cells = "".join(f"<w:tc>{serialize_paragraph(cell)}</w:tc>" for cell in block.cells)
            return f"<w:tbl><w:tr>{cells}</w:tr></w:tbl>"
        return serialize_paragraph(block.cells[0], '<w:numPr><w:numId w:val="1"/></w:numPr>' * (block.tag == "item"))

    header, footer = ("hdr", serialize_paragraph(model.header)), ("ftr", serialize_paragraph(model.footer))
    return make_docx_with_margins(
        "".join(map(serialize_block, model.blocks)),
        '<w:headerReference w:type="default" id="header1"/><w:headerReference w:type="first" id="header2"/>'
        '<w:footerReference w:type="default" id="footer1"/><w:titlePg/>',
        {"header1": header, "header2": header, "footer1": footer},
        numbering=_define_docx_list('<w:lvl w:ilvl="0"><w:start w:val="1"/><w:lvlText w:val="%1."/></w:lvl>'),
    )


def serialize_odt(model):
    def serialize_paragraph(runs):
        spans = (
            f"<text:text-input>{escape(run.text)}</text:text-input>"
            if run.style == "field"
            else f'<text:span text:style-name="{run.style}">{escape(run.text).replace(" ", "<text:s/>")}</text:span>'
            for run in runs
        )
        return f"<text:p>{''.join(spans)}</text:p>"

    def serialize_block(block):
        if block.tag == "row":
            cells = "".join(f"<table:table-cell>{serialize_paragraph(cell)}</table:table-cell>" for cell in block.cells)
            return f"<table:table><table:table-row>{cells}</table:table-row></table:table>"
        xml = serialize_paragraph(block.cells[0])
        attributes = 'text:style-name="L" text:continue-numbering="true"'
        return (
            f"<text:list {attributes}><text:list-item>{xml}</text:list-item></text:list>"
            if block.tag == "item"
            else xml
        )

    style = '<style:style style:family="text" style:name="{}"><style:text-properties {}/></style:style>'
    header = serialize_paragraph(model.header)
    return make_odt(
        "".join(map(serialize_block, model.blocks)),
        style.format("struck", 'style:text-line-through-style="solid"')
        + style.format("hidden", 'text:display="none"')
        + '<text:list-style style:name="L"><text:list-level-style-number text:level="1" style:num-format="1" '
        'style:num-suffix="."/></text:list-style>',
        f'<style:master-page style:name="Standard"><style:header>{header}</style:header><style:header-left>{header}'
        f"</style:header-left><style:footer>{serialize_paragraph(model.footer)}</style:footer></style:master-page>",
    )


def serialize_rtf(model):
    def serialize_run(run):
        text = re.sub(r"[\\{}]", r"\\\g<0>", run.text)
        if run.style == "bold":
            return r"{\b " + re.sub(r"[^ -~]", lambda match: f"\\u{ord(match[0])}?", text) + "}"
        text = re.sub(r"[^ -~]", lambda match: f"\\'{match[0].encode('cp1254').hex()}", text)
        templates = {"struck": r"\strike %s\strike0 ", "hidden": r"{\v %s}"}
        return (templates | {"field": r"{\field{\*\fldinst FORMTEXT}{\fldrslt %s}}"}).get(run.style, "%s") % text

    def serialize_runs(runs):
        return "".join(map(serialize_run, runs))

    body, number = "", 0
    for block in model.blocks:
        if block.tag == "row":
            body += r"\trowd\intbl " + "".join(serialize_runs(cell) + r"\cell " for cell in block.cells) + r"\row "
        else:
            number += block.tag == "item"
            body += (
                rf"\pard{{\pntext {number}.\tab}}" * (block.tag == "item") + serialize_runs(block.cells[0]) + r"\par "
            )
    header, footer = serialize_runs(model.header), serialize_runs(model.footer)
    return make_rtf(rf"\titlepg{{\header {header}\par}}{{\headerf {header}\par}}{{\footer {footer}\par}}{body}")


def serialize_udf(model):
    text_parts, values = [], []

    def serialize_leaf(run):
        tag, text, attributes = "content", run.text, 'strikethrough="true"' * (run.style == "struck")
        if run.style == "field":
            tag, text = "field", f"alan{len(values)}"
            attributes = f'fieldName="{text}"'
            values.append(f"<{text}>{escape(run.text)}</{text}>")
        start = sum(map(len, text_parts))
        text_parts.append(text)
        return f'<{tag} {attributes} startOffset="{start}" length="{len(text)}"/>'

    def serialize_paragraph(runs, attributes=""):
        leaves = [serialize_leaf(run) for run in [*runs, TextRun("\n")] if run.style != "hidden"]
        return f"<paragraph {attributes}>{''.join(leaves)}</paragraph>"

    def serialize_block(block):
        if block.tag == "row":
            cells = "".join(f"<cell>{serialize_paragraph(cell)}</cell>" for cell in block.cells)
            return f"<table><row>{cells}</row></table>"
        return serialize_paragraph(block.cells[0], 'Numbered="true" ListId="1"' * (block.tag == "item"))

    elements = "".join(map(serialize_block, model.blocks))
    elements += f"<header>{serialize_paragraph(model.header)}</header>"
    elements += f"<footer>{serialize_paragraph(model.footer)}</footer>"
    return make_udf_from_elements("".join(text_parts), elements, f"<data>{''.join(values)}</data>")


def serialize_html(model):
    def serialize_runs(runs):
        templates = {"bold": "<b>{}</b>", "struck": "<s>{}</s>", "hidden": "<span hidden>{}</span>"}
        return "".join(
            f"<input value={quoteattr(run.text)}>"
            if run.style == "field"
            else templates.get(run.style, "{}").format(escape(run.text))
            for run in runs
        )

    body, number = "", 0
    for block in model.blocks:
        number += block.tag == "item"
        templates = {"row": "<table><tr>{}</table>", "item": f"<ol start={number}><li>{{}}</ol>"}
        cells = ("<td>" * (block.tag == "row") + serialize_runs(cell) for cell in block.cells)
        body += templates.get(block.tag, "<p>{}</p>").format("".join(cells))
    return f"<header>{serialize_runs(model.header)}</header>{body}<footer>{serialize_runs(model.footer)}".encode()


SERIALIZERS = {".docx": serialize_docx, ".odt": serialize_odt, ".rtf": serialize_rtf, ".udf": serialize_udf}
SERIALIZERS |= {".html": serialize_html}
