"""The outcome of visiting a URL. The values are stored, and docs/crawling.md documents them."""

from enum import StrEnum
from typing import NamedTuple

from webatlas.core.models.reasons import Reason


class Outcome(StrEnum):
    """The result of one visit."""

    STORED = "stored"
    DUPLICATE = "duplicate"
    NOINDEX = "noindex"
    UNCHANGED = "unchanged"  # HTTP 304
    SITEMAP = "sitemap"
    CHECKED = "checked"  # verified by `--check`, but not stored
    REDIRECT = "redirect"
    ERROR = "error"
    DEFERRED = "deferred"
    CHALLENGE = "challenge"
    SOFT_404 = "soft-404"
    SOFT_REDIRECT = "soft-redirect"
    PARKED = "parked"
    SIGN_IN = "sign-in"
    SHELL = "shell"
    ROBOTS = "robots"
    FILTERED = "filtered"
    DEPTH = "depth"
    BUDGET = "budget"
    BLOCKED = "blocked"
    TRAP = "trap"
    TYPE = "type"
    TOO_LARGE = "too-large"
    TOO_LONG = "too-long"
    DROPPED = "dropped"
    HANDLED = "handled"
    CRASH = "crash"
    EVICTED = "evicted"
    REMOVED = "removed"
    SOURCE = "source"  # the record with the original response of a rendered page
    # These two are never stored: the catalogue derives them.
    MISSING = "missing"
    DOUBTED = "doubted"


class Rejection(NamedTuple):
    """The outcome and reason for a URL that yields no page."""

    outcome: Outcome
    detail: str
    reason: Reason
    cause_status: int | None = None  # the HTTP status that caused it, if any
    trap_pattern: str = ""  # the URL pattern, for `Reason.NO_NEW_CONTENT`


INDEXABLE_OUTCOMES = frozenset({Outcome.STORED, Outcome.DUPLICATE})
"""Pages that belong in search and in text exports."""

PAGE_OUTCOMES = INDEXABLE_OUTCOMES | {Outcome.NOINDEX}
"""Outcomes whose visit has a stored page."""

FETCHED_OUTCOMES = PAGE_OUTCOMES | {Outcome.UNCHANGED}
"""The server returned the page, or confirmed that the stored copy is current."""

BROKEN_OUTCOMES = frozenset({Outcome.ERROR, Outcome.DEFERRED, Outcome.SOFT_404, Outcome.PARKED})
"""A link to such a URL is broken."""

SUSPENDED_OUTCOMES = frozenset(
    {
        Outcome.DEFERRED,
        Outcome.BUDGET,
        Outcome.DEPTH,
        Outcome.FILTERED,
        Outcome.BLOCKED,
        Outcome.ROBOTS,
        Outcome.CHALLENGE,
        Outcome.SIGN_IN,
        Outcome.SHELL,
        Outcome.DOUBTED,
        Outcome.TRAP,
    }
)
"""Outcomes that time or other options may change, so the next run queues their URLs again."""
