"""XML parts in a zip archive, the container of DOCX, ODT and UDF files."""

import io
import lzma
import zipfile
import zlib
from xml.etree import ElementTree

from legalturk.documents.document import ENCRYPTED_MESSAGE, UnreadableError, translate_parser_errors

MAX_PART_BYTES = 2**27
# `zipfile` raises ValueError for an invalid offset or file name, and NotImplementedError for an unknown version.
# `bz2` raises OSError.
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, NotImplementedError, ValueError)

_COMPOUND_FILE_MAGIC = b"\xd0\xcf\x11\xe0"  # the container of .doc files and of encrypted .docx files
_MAX_INTEGER = 2**63


class Archive:
    """A zip archive in memory, with case-insensitive part names."""

    def __init__(self, content: bytes) -> None:
        if content.startswith(_COMPOUND_FILE_MAGIC):
            raise UnreadableError("is encrypted, or is in the old .doc format. Save it as .docx without a password")
        try:
            self._zip_file = zipfile.ZipFile(io.BytesIO(content))
        except ZIP_ERRORS as error:
            raise UnreadableError("is damaged: it is not a whole zip archive") from error
        self._parts = {part.filename.lower(): part for part in self._zip_file.infolist()}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._parts

    def check_part(self, name: str) -> zipfile.ZipInfo:
        """Raise `UnreadableError` if the part `name` is missing, encrypted or larger than `MAX_PART_BYTES`."""
        if name not in self:
            raise UnreadableError(f"is damaged: it has no {name}")
        part = self._parts[name.lower()]
        if part.flag_bits & 1:
            raise UnreadableError(ENCRYPTED_MESSAGE)
        _check_size(part.file_size)  # zipfile reads no further than the declared size
        return part

    def read_xml(self, name: str) -> ElementTree.Element:
        """Return the root element of the part `name`, without namespaces."""
        part = self.check_part(name)
        with translate_parser_errors(*ZIP_ERRORS, part_name=name):
            content = self._zip_file.read(part)
        return parse_xml(content, name)


def parse_xml(content: bytes, name: str) -> ElementTree.Element:
    """Parse the part `name`, and remove its namespaces, which differ between the editions of a format."""
    _check_size(len(content))
    # The declaration of an unknown encoding raises LookupError, and that of a multibyte encoding ValueError.
    with translate_parser_errors(ElementTree.ParseError, LookupError, ValueError, part_name=name):
        root = ElementTree.fromstring(content)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.attrib.items()}
    return root


def parse_integer(value: str | int, name: str, base: int = 10) -> int:
    """Convert the `value` of the XML attribute or element `name`. Raise `UnreadableError` unless it is an integer."""
    try:
        number = int(value, base) if isinstance(value, str) else value
    except ValueError:
        number = None
    if number is None or abs(number) > _MAX_INTEGER:
        raise UnreadableError(f"is damaged: {name}={value!r:.40} is not a 64-bit integer")
    return number


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_PART_BYTES:
        raise UnreadableError(f"is larger than the limit of {MAX_PART_BYTES:,} bytes of XML, unzipped")
