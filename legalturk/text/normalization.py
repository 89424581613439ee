"""Unicode normalization and mojibake repair. Case, diacritics and typographic punctuation are preserved."""

import re
import unicodedata
from collections.abc import Iterable

_INVISIBLE_CODE_POINTS = [*range(0x09), *range(0x0E, 0x20), *range(0x7F, 0xA0), 0xAD, *range(0x200B, 0x2010)]
_INVISIBLE_CODE_POINTS += [*range(0x202A, 0x202F), 0x2060, 0xFEFF, 0xFFFC, 0xFFFE, 0xFFFF]
_REPLACEMENTS = {
    **dict.fromkeys(map(chr, _INVISIBLE_CODE_POINTS), ""),
    **dict.fromkeys(map(chr, [0x09, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000]), " "),
    **dict.fromkeys("\r\v\u2028", "\n"),
    "\u2029": "\n\n",
    **dict.fromkeys("\u2010\u2011", "-"),
    **dict.fromkeys("\uf0a7\uf0b7\uf076\uf0d8\uf0fc", "•"),  # Word's bullets, in its symbol fonts
    **{ligature: unicodedata.normalize("NFKC", ligature) for ligature in "ﬀﬁﬂﬃﬄﬅﬆ"},
    **dict(zip("șȘǧǦȃȂȋȊȗȖ", "şŞğĞâÂîÎûÛ", strict=True)),  # homoglyphs from other alphabets
}
_REPLACED_CHARACTER = re.compile(f"[{''.join(_REPLACEMENTS)}]")
_SOFT_HYPHEN_BREAK = re.compile("\xad[ \t]*\n[ \t]*(?=[^\\W\\d])")

# Turkish letters in UTF-8, decoded as Windows-1254, Windows-1252 or Latin-1.
UTF_8_MOJIBAKE = re.compile("Ä[±°Ÿž\x9e\x9f]|Ã[¼¶§‡–œ¢®\x87\x96\x9c]|Å[Ÿž\x9e\x9f]|â[€\x80]")
_LATIN_1_MOJIBAKE = "ýþðÝÞÐ"  # Windows-1254 decoded as Latin-1 or Windows-1252
_LATIN_1_REPAIRS = str.maketrans(_LATIN_1_MOJIBAKE, "ışğİŞĞ")
_CORRECTLY_DECODED = re.compile("[ışğİŞĞáíóúæ]")  # Turkish with a foreign name, or Icelandic or Czech

_UNREADABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ue000-\uf8ff\ufffd]")
_SYMBOL = re.compile(r"""[^\w\s.,;:()'"’‘“”«»/%§…–—•|₺€$£-]""")


def normalize_text(text: str) -> str:
    """Return `text` in NFC, with ASCII spaces and Unix newlines, and without mojibake or invisible characters."""
    text = _SOFT_HYPHEN_BREAK.sub("", _repair_mojibake(text).replace("\r\n", "\n"))
    text = _REPLACED_CHARACTER.sub(lambda match: _REPLACEMENTS[match[0]], unicodedata.normalize("NFC", text))
    return text.replace("i\u0307", "i")  # the result of "İ".lower()


def join_paragraphs(paragraphs: Iterable[str]) -> str:
    """Normalize `paragraphs`, collapse their spaces, and join them with blank lines."""
    lines = normalize_text("\n\n".join(paragraphs)).split("\n")
    return re.sub(r"\n\n\n+", "\n\n", "\n".join(" ".join(line.split()) for line in lines)).strip()


def format_table_row(cells: Iterable[str]) -> str:
    """Join `cells` with " | ". Empty cells are kept to preserve the columns, unless at most one cell has text."""
    texts = [cell.strip() for cell in cells]
    return " | ".join(texts).strip() if sum(map(bool, texts)) > 1 else "".join(texts)


def compute_unreadable_ratio(text: str) -> float:
    """Return the fraction of control, private-use and replacement characters, typical of a font without a CMap."""
    return len(_UNREADABLE.findall(text)) / max(len(text), 1)


def compute_symbol_ratio(text: str) -> float:
    """Return the fraction of characters that are not letters, digits, whitespace or prose punctuation."""
    return len(_SYMBOL.findall(text)) / max(len(text), 1)


def _repair_mojibake(text: str) -> str:
    """Reverse the lossless misdecodings of Turkish: UTF-8 as a single-byte encoding, and Windows-1254 as Latin-1."""
    if not any(indicator in text for indicator in (*_LATIN_1_MOJIBAKE, "Ã", "Ä", "Å", "â€")):
        return text
    return "\n".join(map(_repair_line_mojibake, text.split("\n")))


def _repair_line_mojibake(line: str) -> str:
    if UTF_8_MOJIBAKE.search(line):
        from ftfy import fix_encoding  # slow to import, and rarely needed

        return fix_encoding(line)
    return line if _CORRECTLY_DECODED.search(line) else line.translate(_LATIN_1_REPAIRS)
