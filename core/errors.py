"""Failures that the user can act on. The command line prints them as one line."""

import shlex
import sys


class WebatlasError(Exception):
    """Base class of user-facing errors. The message names the cause."""


class UsageError(WebatlasError):
    """An argument or a setting is invalid."""


def create_missing_extra_error(feature: str, extra: str) -> UsageError:
    """Return the error for a feature whose optional dependencies are not installed."""
    return UsageError(
        f"{feature} needs the {extra} extra. In a clone of webatlas, run: "
        f"{shlex.quote(sys.executable)} -m pip install -c constraints.txt -e '.[{extra}]'"
    )
