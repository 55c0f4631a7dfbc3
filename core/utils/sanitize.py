"""Removes characters from crawled text that could control a terminal or invalidate XML."""

import re

_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")


def sanitize_text(text: str) -> str:
    """Return `text` on one line, without escape sequences or changes of writing direction."""
    return _UNPRINTABLE.sub(" ", text)
