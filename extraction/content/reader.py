"""Extracts the main text, metadata and fingerprints of a page or a document.

The extraction modules are imported lazily, as readers of a stored `Content` do not need them.
"""

import re
from typing import TYPE_CHECKING

import msgspec

from webatlas.core.models.text_rules import NO_RULES, TextRules
from webatlas.core.parsing.documents.reader import MAX_FIELD_LENGTH, MAX_ITEM_COUNT
from webatlas.core.parsing.markup import HTML_TYPES, parse_media_type

if TYPE_CHECKING:
    from webatlas.extraction.content.parsing import ParsedHtml

CONTENT_VERSION = 6

_MAX_FALLBACK_TITLE_LENGTH = 120


class Content(msgspec.Struct, array_like=True):
    """Extracted content. It is cacheable, depending only on the body, Content-Type and rules."""

    title: str = ""
    description: str = ""
    keywords: list[str] = []
    author: str = ""
    language: str = ""
    headings: list[str] = []
    text: str = ""
    fingerprint: str = ""  # differs when the title, the description or the main text does
    sketch: bytes = b""  # for `minhash.group_near_duplicates`
    error: str = ""  # why the text is missing or incomplete
    published: str = ""  # as YYYY-MM-DD
    kind: str = "content"  # or "listing"
    extraction_version: str = ""  # see `get_extraction_version`


def get_extraction_version(rules: TextRules) -> str:
    """Return a string that changes whenever the same body might yield different content."""
    return f"{CONTENT_VERSION}\n{rules.keep}\n{rules.drop}"


def read_content(
    body: bytes, content_type: str, rules: TextRules = NO_RULES, parsed: ParsedHtml | None = None
) -> Content:
    """Read a page or a document. A failure is returned in `error`, never raised.

    `parsed` avoids parsing the page again. Its tree is modified.
    """
    from webatlas.extraction.content.bodies import read_text
    from webatlas.extraction.content.fingerprint import compute_text_fingerprint
    from webatlas.extraction.content.language import determine_language
    from webatlas.extraction.content.minhash import compute_sketch

    document = read_text(body, content_type, rules, parsed)
    keywords = filter(None, map(_normalize_line, re.split("[,;]", document.keywords)))
    content = Content(
        title=_normalize_line(document.title),
        description=_normalize_line(document.description),
        keywords=list(dict.fromkeys(keywords))[:MAX_ITEM_COUNT],
        author=_normalize_line(document.author),
        language=determine_language(document.text, document.language),
        headings=list(filter(None, map(_normalize_line, document.headings[:MAX_ITEM_COUNT]))),
        text=document.text,
        error=_normalize_line(document.error),
        published=document.published,
        kind="listing" if document.is_listing else "content",
        extraction_version=get_extraction_version(rules),
    )
    content.sketch = compute_sketch(content.text, content.title, next(iter(content.headings), ""))
    if not content.title and parse_media_type(content_type) not in HTML_TYPES:
        first_line = _normalize_line(document.text.lstrip("#=-*_ \t\r\n").partition("\n")[0])
        content.title = first_line[:_MAX_FALLBACK_TITLE_LENGTH]
    if content.error:
        content.fingerprint = create_unreadable_content(body, content.error, rules).fingerprint
    else:
        content.fingerprint = compute_text_fingerprint(
            content.title, content.description, content.text
        )
    return content


def create_unreadable_content(body: bytes, error: str, rules: TextRules) -> Content:
    """Return the content of a body whose text is unknown, so that any changed byte is an edit."""
    from webatlas.extraction.content.fingerprint import compute_digest

    return Content(
        fingerprint=compute_digest(body),
        error=error,
        extraction_version=get_extraction_version(rules),
    )


def extract_markdown(body: bytes, content_type: str, url: str, rules: TextRules = NO_RULES) -> str:
    """Return the main content as Markdown, with links made absolute."""
    from webatlas.extraction.content.bodies import read_markdown

    return read_markdown(body, content_type, url, rules).markdown


def compute_export_fingerprint(
    body: bytes, content_type: str, url: str, rules: TextRules = NO_RULES
) -> str:
    """Return a hash that differs after an edit to anything that is exported."""
    from webatlas.extraction.content.bodies import read_markdown
    from webatlas.extraction.content.fingerprint import compute_digest, compute_markdown_fingerprint

    document = read_markdown(body, content_type, url, rules, exact_times=True)
    return compute_digest(body) if document.error else compute_markdown_fingerprint(document)


def _normalize_line(text: str) -> str:
    return " ".join(text[: 10 * MAX_FIELD_LENGTH].split())[:MAX_FIELD_LENGTH]
