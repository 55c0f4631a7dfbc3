"""Repairs text from PDF and Office files: hyphenation, ligatures and default titles."""

import re
from unicodedata import normalize

from webatlas.core.parsing.documents.reader import Document

_LIGATURES = {code: normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_LINE_END_HYPHEN = "\x02"  # as PDFium marks it
_WORD = re.compile(r"\w+(?:-\w+)*")
_LAST_WORD = re.compile(r"(?<![\w-])[\w-]*\Z")
_MAX_WORD_LENGTH = 40
_COMPOUND_PREFIXES = (
    "self",
    "well",
    "non",
    "cross",
    "half",
    "quasi",
    "twenty",
    "thirty",
    "forty",
    "fifty",
)
# Default titles of authoring programs: the program's name, a placeholder or the file name.
_DEFAULT_TITLE = re.compile(
    r"microsoft (office )?(word|excel|powerpoint) - .*|.*\.(docx?|xlsx?|pptx?|od[tsp]|rtf|pdf|txt"
    r"|dvi|tex|indd|qx[dp]|cdr|ai|psd|e?ps|pub|pages|fm|tmp|png|jpe?g|tiff?)|[a-z]:\\.*"
    r"|(untitled|unbenannt|sans titre|sin título|no title|unknown|none|title|print|layout|slide"
    r"|folie|diapositiv[ae]|sheet|book|(untitled|new|word|scanned|pdf) document|do[ck]ument[o]?"
    r"|presentation|powerpoint[ -]pr\w+|présentation powerpoint|scan|(\w+ )?(graphics output|plot)"
    r"|no slide title|full page photo)[\s_-]*\d*|\W*",
    re.I,
)


def repair_document(document: Document) -> Document:
    if _DEFAULT_TITLE.fullmatch(document.title[:300].strip(" ()")):
        document.title = ""
    if not document.text.isascii():
        document.text = document.text.translate(_LIGATURES)
    if _LINE_END_HYPHEN in document.text:
        document.text = _join_lines(document.text)
    return document


def _join_lines(text: str) -> str:
    """Keep a hyphen at a line's end only where the author seems to have typed it."""
    words = set(_WORD.findall(text.lower()))
    first, *others = text.split(_LINE_END_HYPHEN)
    parts = [first]
    for part in others:
        before, after = _LAST_WORD.search(parts[-1][-_MAX_WORD_LENGTH:]), _WORD.match(part)
        parts += "-" * bool(before and after and _is_compound(before[0], after[0], words)), part
    return "".join(parts)


def _is_compound(before: str, after: str, words: set[str]) -> bool:
    if f"{before}{after}".lower() in words:
        return False
    if f"{before}-{after}".lower() in words or "-" in before + after:
        return True
    if before[-1:].isdigit() or after[0].isdigit():
        return True
    return (
        after[0].isupper() != (before.isupper() and len(before) > 1)
        or before.lower() in _COMPOUND_PREFIXES
    )
