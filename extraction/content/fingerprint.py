"""Content fingerprints, which change with an edit but not with a timestamp or a counter."""

from hashlib import blake2b

import numpy as np

from webatlas.core.parsing.documents.reader import Document
from webatlas.extraction.content.volatile import mask_volatile_text, strip_timestamps

_EDGE_LINE_COUNT = 3
_WHITESPACE_TO_SPACE = bytes.maketrans(b"\t\n\v\f\r", b"     ")


def collapse_whitespace(text: str) -> bytes:
    """Return `text` with one space between words, three times faster than split and join."""
    data = np.frombuffer(text.encode(errors="replace").translate(_WHITESPACE_TO_SPACE), np.uint8)
    mask = data != ord(" ")
    mask[1:] |= mask[:-1].copy()
    return bytes(data[mask].data).strip()


def compute_text_fingerprint(title: str, description: str, text: str) -> str:
    """Hash only the words, so that a build detects duplicates regardless of their URL.

    Timestamps are stripped only from the first and last few lines, which is fast enough.
    """
    lines = text.split("\n")
    for index in {*range(len(lines))[:_EDGE_LINE_COUNT], *range(len(lines))[-_EDGE_LINE_COUNT:]}:
        lines[index] = strip_timestamps(lines[index])
    words = collapse_whitespace(" ".join(lines))
    return compute_digest(f"{title}\0{description}\0".encode() + words)


def compute_markdown_fingerprint(document: Document) -> str:
    """Hash all that is exported: the metadata, and the text with its links and structure."""
    language = document.language.lower()[:2]
    fields = (document.title, document.description, document.keywords, document.author, language)
    parts = [" ".join(field.split()) for field in (*fields, document.published)]
    return compute_digest(
        "\0".join([*parts, mask_volatile_text(document.markdown)]).encode(errors="replace")
    )


def compute_digest(data: bytes) -> str:
    return blake2b(data, digest_size=8).hexdigest()
