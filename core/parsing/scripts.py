"""Extracts literal navigation URLs from scripts, without executing them."""

import re
from html import unescape

from webatlas.core.utils.lazy_regex import compile_lazily

MAX_REDIRECT_PAGE_BYTES = 16_000
"""Maximum size of a page that is checked for a script-only redirect."""

_NAVIGATION_CALL = compile_lazily(
    r"""(?:(?<![\w$.-])(?:(?:window|document|self|top|parent)\.){0,2}location"""
    r"""(?:(?:\.href)?\s*=|\.(?:assign|replace)\s*\()|\bwindow\.open\s*\()"""
    r"""\s*(["'`])([^"'`<>{}\n]{1,2000})\1(?!\s*[+.])"""
)
_SCRIPTS = compile_lazily(
    r"""<!--.*?(?:-->|\Z)|<script\b[^<>]*>(.*?)(?:</script|\Z)"""
    r"""|<body\b[^<>]*?\sonload\s*=\s*(?:"([^"]*)"|'([^']*)')""",
    re.I | re.S,
)
_COMMENTS = compile_lazily(r"/\*.*?(?:\*/|\Z)|(?<![^\s;])//[^\n]*|<!--|-->", re.S)
# A script redirects unconditionally if it has no identifiers other than these.
_UNCONDITIONAL_IDENTIFIERS = frozenset({"window", "onload", "setTimeout", "function", "javascript"})
_URL_LIKE = compile_lazily(r"(?=.*[/?.])[^\s{}<>#][^{}<>]*")


def extract_onclick_url(handler: str) -> str | None:
    """Return the URL in a `handler` such as `location.href = '/next'`, or None."""
    match = _NAVIGATION_CALL.search(handler)
    return _unescape_literal(match[2]) if match else None


def extract_data_url(value: str) -> str | None:
    """Return a data attribute's `value` if it looks like a URL rather than an ID or a template."""
    return value if len(value) <= 2000 and _URL_LIKE.fullmatch(value) else None


def extract_script_targets(markup: str) -> tuple[list[str], str | None]:
    """Return all navigation URLs in a page's scripts, and the unconditional redirect, if any."""
    candidates, redirect_url = [], None
    for match in _SCRIPTS.finditer(markup):
        script = _COMMENTS.sub(" ", match[1] or unescape(match[2] or match[3] or ""))
        urls = [_unescape_literal(call[2]) for call in _NAVIGATION_CALL.finditer(script)]
        candidates += urls
        identifiers = re.findall(r"[^\W\d]\w*", _NAVIGATION_CALL.sub(" ", script))
        if (
            len(urls) == 1
            and _UNCONDITIONAL_IDENTIFIERS.issuperset(identifiers)
            and "window.open" not in script
        ):
            redirect_url = redirect_url or urls[0]
    return candidates, redirect_url


def _unescape_literal(literal: str) -> str:
    return literal.replace("\\/", "/").replace("\\u0026", "&")
