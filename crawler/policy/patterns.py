"""Generalizes URLs to the patterns by which `TrapDetector` groups its statistics."""

import re
from collections import Counter
from urllib.parse import unquote

_MAX_SEGMENT_COUNT, _MAX_REPEAT_COUNT = 40, 4
_MAX_PATTERN_LENGTH = 160

# The values of these parameters select a type of page, not an individual page.
_ACTION_PARAMETERS = frozenset(
    {"act", "action", "cmd", "controller", "do", "mode", "module", "op", "option", "task", "view"}
)
# Matches a path segment that contains a number.
_VARIABLE_SEGMENT = re.compile(r"(?<![^/])[^/]*?(?<!%)(?<!%[0-9A-F])\d[^/]*")
_NAMESPACE = re.compile(r"[^\W\d]+:(?:[^\W\d]+/)?")  # as in a wiki's `Special:Log/`
_DIGITS = re.compile(r"\d+")
_PUNCTUATION = re.compile(r"%(?:25)*[0-9A-Fa-f]{2}|[\W_]")


def compute_url_patterns(target: str) -> tuple[str, ...]:
    """Return the patterns that match `target`, a path and query, narrowest first.

    `/shop/7/list?page=2` gives `/shop/*/list?page`, `/shop/*/*?page` and `/shop/**?*`.
    """
    path, _, query = target.partition("?")
    path = _VARIABLE_SEGMENT.sub("*", path.rstrip("/")[:_MAX_PATTERN_LENGTH]) or "/"
    directory, _, name = path.rpartition("/")
    pattern = f"{directory}/{_extract_namespace(name)}*"
    top_segment = path.split("/", 2)[1] if directory or query else "*"
    section = f"/{top_segment}/**" if directory else f"/{top_segment}"
    if not query:
        return (pattern, section) if pattern != section else (pattern,)
    names = "&".join(sorted({_generalize_parameter(part) for part in query.split("&")}))[
        :_MAX_PATTERN_LENGTH
    ]
    return f"{path}?{names}", f"{pattern}?{names}", f"{section}?*"


def detect_repetition(target: str) -> str | None:
    """Return a `detail` message if the path or query of `target` is too repetitive, else None."""
    path, _, query = target.partition("?")
    if path.count("/") >= _MAX_REPEAT_COUNT:
        segments = [part for part in path.split("/") if len(part) > 1 and not part.isdigit()]
        if path.count("/") > _MAX_SEGMENT_COUNT or _count_max_repeats(segments) > _MAX_REPEAT_COUNT:
            return "its path keeps repeating"
    if query.count("&") >= _MAX_REPEAT_COUNT:
        parameters = [part for part in query.split("&") if part[-1:] not in "="]
        if _count_max_repeats(parameters) > _MAX_REPEAT_COUNT:
            return "its query keeps repeating"
    return None


def is_refinement(link: str, page: str) -> bool:
    """Whether `link` is `page` with other query values, or with parameters added or removed."""
    (link_path, _, link_query), (path, _, query) = link.partition("?"), page.partition("?")
    if not query or link_path != path:
        return False
    page_parameters, link_parameters = set(query.split("&")), set(link_query.split("&"))
    is_same_form = set(map(_generalize_parameter, page_parameters)) == set(
        map(_generalize_parameter, link_parameters)
    )
    return is_same_form or page_parameters <= link_parameters or link_parameters <= page_parameters


def extract_page_name(target: str) -> str:
    """Return the part of `target` that the page's edit or sign-in links would contain."""
    path, _, query = target.partition("?")
    values = [
        unquote(part.partition("=")[2])
        for part in query.split("&")
        if _is_identifying_parameter(part)
    ]
    return strip_punctuation(
        max(values, key=len) if values else unquote(path.rstrip("/").rpartition("/")[2])
    )


def strip_punctuation(text: str) -> str:
    """Remove punctuation, whether literal or percent-encoded any number of times."""
    return _PUNCTUATION.sub("", text)


def _is_identifying_parameter(part: str) -> bool:
    name, _, value = part.partition("=")
    return name.lower() not in _ACTION_PARAMETERS and bool(value) and not value.isdigit()


def _generalize_parameter(part: str) -> str:
    name, _, value = part.partition("=")
    if name.lower() in _ACTION_PARAMETERS and value.replace("_", "").isalpha():
        return part
    name = _DIGITS.sub("*", name)
    return f"{name}={namespace}*" if (namespace := _extract_namespace(value)) else name


def _extract_namespace(name: str) -> str:
    match = _NAMESPACE.match(name.replace("%3A", ":").replace("%2F", "/"))
    return match[0] if match else ""


def _count_max_repeats(parts: list[str]) -> int:
    return max(Counter(parts).values(), default=0)
