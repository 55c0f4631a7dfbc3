"""Detects the media type of a file that is served with a generic download type."""

import mimetypes
import re
from urllib.parse import unquote

from webatlas.core.parsing.markup import PDF_TYPE
from webatlas.core.utils.lazy_regex import compile_lazily

UNKNOWN_TYPE = "application/octet-stream"
DOWNLOAD_TYPES = frozenset(
    {
        UNKNOWN_TYPE,
        "application/binary",
        "application/download",
        "application/force-download",
        "application/octetstream",
        "application/x-download",
        "application/x-force-download",
        "application/x-pdf",
        "binary/octet-stream",
    }
)

_OOXML_PREFIX = "application/vnd.openxmlformats-officedocument."
_OFFICE_TYPES = {
    "docx": _OOXML_PREFIX + "wordprocessingml.document",
    "xlsx": _OOXML_PREFIX + "spreadsheetml.sheet",
    "pptx": _OOXML_PREFIX + "presentationml.presentation",
}
_MAIN_PARTS = {b"word/document": "docx", b"xl/workbook": "xlsx", b"ppt/presentation": "pptx"}
_LEGACY_OFFICE_TYPES = {
    "WordDocument": "application/msword",
    "PowerPoint Document": "application/vnd.ms-powerpoint",
    "Workbook": "application/vnd.ms-excel",
}
_OPEN_DOCUMENT = compile_lazily(rb"mimetype(application/vnd\.oasis\.opendocument\.[a-z-]+)")
_FILE_NAME = compile_lazily(r"""filename\*?\s*=\s*(?:"([^"]*)"|([^;]*))""", re.I)
_SERVER_SCRIPT_SUFFIX = compile_lazily(
    r"\.(?:php\d?|as[phm]x?|jspx?|cfm|cgi|pl|do|action|dll)$", re.I
)


def guess_type_by_name(url: str, disposition: str = "") -> str | None:
    """Return the media type implied by the file name in `disposition` or `url`, or None."""
    match = _FILE_NAME.search(disposition)
    name = unquote((match[1] or match[2] or "") if match else url.partition("?")[0]).strip()
    if _SERVER_SCRIPT_SUFFIX.search(name):
        return None
    guess, encoding = mimetypes.guess_type(f"/{name.rpartition('/')[2]}")
    guess = _OFFICE_TYPES.get(name.rpartition(".")[2].lower(), guess)
    if not guess and not encoding:
        return None
    # Text or a page that a server offers as a download is not shown by a browser either.
    return guess if guess and not encoding and guess.startswith("application/") else UNKNOWN_TYPE


def guess_type_by_content(body: bytes) -> str | None:
    """Return the media type of a PDF, RTF or Office file from its signature, or None."""
    if body.startswith(b"PK\x03\x04"):
        if match := _OPEN_DOCUMENT.match(body, 30):
            return match[1].decode()
        if b"[Content_Types].xml" in body:
            return next(
                (
                    _OFFICE_TYPES[extension]
                    for part, extension in _MAIN_PARTS.items()
                    if part in body
                ),
                None,
            )
    elif body.startswith(b"\xd0\xcf\x11\xe0"):
        return next(
            (v for name, v in _LEGACY_OFFICE_TYPES.items() if name.encode("utf-16le") in body), None
        )
    elif b"%PDF-" in body[:1024]:
        return PDF_TYPE
    return "application/rtf" if body.startswith(b"{\\rtf") else None
