"""Parses a page, or rejects it if building its tree would take too much time or memory.

The HTML standard's repair of misnested tags is quadratic in their number. The parser cannot be
interrupted, so a page with many tags is first parsed in a subprocess with resource limits.
"""

import re
import subprocess
import sys
from typing import NamedTuple

from turbohtml import Document, parse

from webatlas.core.errors import WebatlasError

MAX_TAG_COUNT = 1_000_000
TRIAL_TIMEOUT_SECONDS = 3
TRIAL_MEMORY_BYTES = 500 << 20

_MAX_TAGS_WITHOUT_TRIAL = 25_000  # with this many, the worst known markup takes under a second
_TRIAL_SCRIPT = """
import contextlib, resource, sys, turbohtml
seconds, memory = map(int, sys.argv[1:])
for kind, limit in ("CORE", 0), ("CPU", seconds), ("DATA", memory):
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(getattr(resource, "RLIMIT_" + kind), (limit, limit))
turbohtml.parse(sys.stdin.buffer.read().decode(), positions=False)
"""
# By the standard, such a tag stays open to the end of the page. The crawler's parser closes it.
_SELF_CLOSED_IFRAME = re.compile(r"<iframe\s[^<>]*[\"'\s]/>")


class ParseLimitError(WebatlasError):
    """The page exceeds a parser limit, so it has neither text nor outline."""


class ParsedHtml(NamedTuple):
    """A page's decoded markup and its tree."""

    markup: str
    tree: Document


def parse_page(markup: str) -> Document:
    """Return a page's tree. Shadow roots stay templates, where selectors reach them."""
    tree = _parse_within_limits(markup)
    if tree.select_one("iframe:not(:empty)") and _SELF_CLOSED_IFRAME.search(markup):
        return _parse_within_limits(_SELF_CLOSED_IFRAME.sub(r"\g<0></iframe>", markup))
    return tree


def _parse_within_limits(markup: str) -> Document:
    tag_count = markup.count("<")
    if tag_count > MAX_TAG_COUNT:
        raise ParseLimitError(f"it has over {MAX_TAG_COUNT:,} tags")
    if tag_count > _MAX_TAGS_WITHOUT_TRIAL:
        _run_trial_parse(markup)
    return parse(markup, positions=False, allow_declarative_shadow_roots=False)


def _run_trial_parse(markup: str) -> None:
    command = [
        sys.executable,
        "-P",
        "-c",
        _TRIAL_SCRIPT,
        str(TRIAL_TIMEOUT_SECONDS),
        str(TRIAL_MEMORY_BYTES),
    ]
    trial = subprocess.run(command, input=markup.encode(errors="replace"), capture_output=True)
    if trial.returncode:
        raise ParseLimitError(
            f"parsing it took over {TRIAL_TIMEOUT_SECONDS} s or {TRIAL_MEMORY_BYTES >> 20} MiB"
        )
