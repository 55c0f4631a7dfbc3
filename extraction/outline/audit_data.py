"""Extracts the page data that only the audit uses, and detects broken fragments."""

import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from turbohtml import Document, Element

from webatlas.extraction.outline.model import AuditData

_MAX_TEXT_LENGTH = 200
# `#top` and `#` need no id, and the other forms are client-side routes or parameters.
_NON_ID_FRAGMENT = re.compile(r"top$|[!/?]|.*=|$", re.I)


def read_audit_data(audit_data: AuditData, document: Document, inert: set[Element]) -> None:
    nodes = document.select("[id]")
    ids = [node.attr("id") or "" for node in nodes if not inert or node not in inert]
    ids += [node.attr("name") or "" for node in document.select("a[name]")]
    for node in document.select("meta[name=description i]"):
        text = " ".join((node.attr("content") or "").split())
        audit_data.description = audit_data.description or text[:_MAX_TEXT_LENGTH]
    audit_data.ids = "\n".join(ids)


def extract_fragment(href: str) -> str:
    """Return the fragment of `href` as a URL has it, without any text directive."""
    fragment = href.partition("#")[2].partition(":~:")[0].rstrip()
    return fragment if fragment.isalnum() and fragment.isascii() else _escape_fragment(fragment)


def find_missing_fragments(fragments: Iterable[str], ids: str) -> set[str]:
    """Return the `fragments` that match none of `ids`, a value of `AuditData.ids`."""
    known_ids = set(ids.split("\n"))
    return {
        fragment
        for fragment in fragments
        if fragment not in known_ids
        and unquote(fragment) not in known_ids
        and not _NON_ID_FRAGMENT.match(fragment)
    }


def _escape_fragment(fragment: str) -> str:
    return quote(fragment, safe="!#$%&'()*+,/:;=?@[\\]^{|}", errors="replace")
