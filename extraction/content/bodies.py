"""Reads a body of any type, as text or as Markdown. A failure is returned in `error`."""

import re

from webatlas.core.models.text_rules import TextRules
from webatlas.core.parsing.documents.reader import (
    MAX_TEXT_LENGTH,
    Document,
    extract_pdf_links,
    read_document,
)
from webatlas.core.parsing.markup import HTML_TYPES, decode_body, parse_media_type
from webatlas.extraction.content.document_repair import repair_document
from webatlas.extraction.content.parsing import ParsedHtml, ParseLimitError
from webatlas.extraction.content.serialization import convert_text_to_markdown
from webatlas.extraction.content.webpage import read_webpage, read_webpage_markdown


def read_text(
    body: bytes, content_type: str, rules: TextRules, parsed: ParsedHtml | None = None
) -> Document:
    """Return the metadata and plain text of `body`. `parsed` avoids parsing HTML again."""
    if parse_media_type(content_type) not in HTML_TYPES:
        return _truncate_document(_read_file(body, content_type))
    try:
        markup, tree = parsed or (decode_body(body, content_type)[0], None)
        return _truncate_document(read_webpage(markup, rules, tree))
    except ParseLimitError as error:
        return Document(error=str(error))


def read_markdown(
    body: bytes, content_type: str, url: str, rules: TextRules, exact_times: bool = False
) -> Document:
    """Return the metadata and Markdown of `body`. See `read_webpage_markdown` for `exact_times`."""
    mime_type = parse_media_type(content_type)
    if mime_type in HTML_TYPES:
        try:
            markup, encoding = decode_body(body, content_type)
            return _truncate_document(
                read_webpage_markdown(markup, url, encoding, rules, exact_times)
            )
        except ParseLimitError as error:
            return Document(error=str(error))
    document = read_text(body, content_type, rules)
    if mime_type == "text/markdown":
        document.markdown = document.text
    elif (is_pdf := b"%PDF-" in body[:1024]) or not _is_binary(body, mime_type):
        links = "".join(f"\n\n<{link}>" for link in extract_pdf_links(url, body)) if is_pdf else ""
        document.markdown = convert_text_to_markdown(document.text) + links
    elif document.text:
        document.markdown = read_document(
            body, as_markdown=True
        ).markdown or convert_text_to_markdown(document.text)
    return _truncate_document(document)


def _is_binary(body: bytes, mime_type: str) -> bool:
    return not mime_type.startswith("text/") or body.startswith(
        (b"%PDF-", b"{\\rtf", b"PK\x03\x04")
    )


def _read_file(body: bytes, content_type: str) -> Document:
    mime_type = parse_media_type(content_type)
    if _is_binary(body, mime_type):
        return repair_document(read_document(body))
    text = decode_body(body, content_type)[0].replace("\r\n", "\n").strip()
    if "\0" in text:
        return Document(error="it is not text")
    headings = re.findall(r"^#{1,6} +(.*)", text, re.M) if mime_type == "text/markdown" else []
    return Document(title=next(iter(headings), ""), headings=headings, text=text)


def _truncate_document(document: Document) -> Document:
    if max(len(document.text), len(document.markdown)) > MAX_TEXT_LENGTH:
        document.text, document.markdown = (
            document.text[:MAX_TEXT_LENGTH],
            document.markdown[:MAX_TEXT_LENGTH],
        )
        document.error = f"its text is truncated at {MAX_TEXT_LENGTH:,} characters"
    return document
