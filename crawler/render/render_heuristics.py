"""Heuristics for whether a page needs JavaScript rendering, and whether rendering added content.

They run on every HTML page, so each starts with a substring search that rules out most pages.
"""

import re
from enum import StrEnum
from zlib import crc32

import stringzilla

from webatlas.core.parsing.markup import build_skip_pattern, extract_visible_text
from webatlas.core.utils.lazy_regex import compile_lazily

_MAX_LINK_COUNT = 6
_SMALL_MARKUP_BYTES = 30_000
_EMPTY_TEXT_BYTES, _SHORT_TEXT_BYTES = 200, 2000
_MIN_GAIN_BYTES, _MIN_GAIN_RATIO = 40, 0.1  # new words, in bytes and relative to the original text

_SCRIPT_TAG = compile_lazily(rb"<script(?![^<>]*(?:json|template))")
_SCRIPT_URL = compile_lazily(rb"<script[^<>]*\ssrc\W{1,3}([^\s\"'<>?]+)")
_LINK_TEXT = compile_lazily(r"<a[\s>]" + build_skip_pattern("/a>"), re.I)
_NOSCRIPT = compile_lazily(r"<noscript.*?(?:</noscript>|\Z)", re.S | re.I)
_VISIBLE_ELEMENT = compile_lazily(rb"<(?:img|video|object|embed|iframe|frame|form)\b")
# It starts with the hyphen, as a rare first character makes a search several times as fast.
_BINDING = compile_lazily(
    rb"-(?:(?<= [vx]-)(?:for|cloak|html|init)\b|(?<= ng-)(?:repeat|view|include)|(?<= data-)bind="
    rb"|(?<= hx-)trigger=.(?:load|revealed)|(?<= aria-)busy=.true"
    rb"|(?:(?<=<turbo-)frame|(?<=<include-)fragment)[^<>]{0,300} src=)"
)
_CONTAINER = rb"<(div|section|main|ul|ol|tbody|article|[a-z]{1,20}+-[a-z-]++)([^<>]*+)>\s*+"
_EMPTY_CONTAINER = compile_lazily(_CONTAINER + rb"</")
_LOADING_MARKERS = (b"oading", b"...", b"\xa6", b"&hellip")
_LOADING_CONTAINER = compile_lazily(
    _CONTAINER + rb"(?:<(?:p|span|li|tr|td|div|em|i)\b[^<>]*+>\s*+){0,2}"
    rb"[^<>]{0,40}(?:\.\.\.|\xe2\x80\xa6|&hellip;|[Ll]oading[^<>]{0,30})\s*+</"
)
_ID_ATTRIBUTE = compile_lazily(rb" (?:id|data-[\w-]+)=")
_BOILERPLATE = compile_lazily(
    rb"nav|menu|search|modal|cookie|consent|overlay|banner|head|foot|side|toc|comment|share|social"
    rb"| style=| onclick=|map|chart|anchor|captcha|slid|video|player|sponsor"
    rb"|popup|tooltip|survey|[\"'_-](?:ads?|top|fb)\b",
    re.I,
)


class RenderHint(StrEnum):
    """Why a page may need rendering. The values are hashed into stored template keys."""

    EMPTY = "next to no text"
    EMPTY_CONTAINER = "an empty or waiting element"
    BINDING = "a template to fill"


def detect_render_hint(body: bytes, link_count: int) -> RenderHint | None:
    if not stringzilla.contains(body, b"<script"):
        return None
    start = stringzilla.find(body, b"<main")
    end = stringzilla.find(body, b"</main>", start) if start >= 0 else -1
    content = body[start:end] if end > 0 else body
    is_small = len(content) < _SMALL_MARKUP_BYTES
    if not (is_small or link_count <= _MAX_LINK_COUNT) or not _SCRIPT_TAG.search(body):
        return None
    if is_small and _BINDING.search(content):
        return RenderHint.BINDING
    if link_count <= _MAX_LINK_COUNT or (len(content) < 2000 and end > 0):
        markup = _NOSCRIPT.sub("", content.decode("latin-1"))
        is_empty = len(extract_visible_text(markup)) < (
            _EMPTY_TEXT_BYTES if link_count <= _MAX_LINK_COUNT else 40
        )
        if is_empty and not (link_count > 1 and _VISIBLE_ELEMENT.search(content)):
            return RenderHint.EMPTY
    if is_small and (has_loading_indicator(content) or _has_empty_container(content)):
        return RenderHint.EMPTY_CONTAINER
    return None


def has_loading_indicator(body: bytes) -> bool:
    body = body[:_SMALL_MARKUP_BYTES]
    has_marker = any(stringzilla.contains(body, marker) for marker in _LOADING_MARKERS)
    return has_marker and any(map(_is_content_container, _LOADING_CONTAINER.finditer(body)))


def compute_template_key(body: bytes, hint: RenderHint) -> str:
    """Return a hash of the script names and `hint`. Pages with equal keys render similarly."""
    names = sorted({source.rpartition(b"/")[2] for source in _SCRIPT_URL.findall(body)})
    return f"{crc32(b' '.join([hint.encode(), *names])):x}"


def measure_non_link_text(markup: str) -> int:
    return len(extract_visible_text(_LINK_TEXT.sub(" ", markup)))


def has_new_content(original: str, rendered: str, new_link_count: int) -> bool:
    original_text = extract_visible_text(_NOSCRIPT.sub("", original))
    original_words = set(extract_visible_text(original).split())
    gain = sum(
        len(word.encode())
        for word in extract_visible_text(rendered).split()
        if word not in original_words
    )
    if len(original_text) < _MIN_GAIN_BYTES:
        return bool(gain or new_link_count or ("<img" in rendered and "<img" not in original))
    return new_link_count > 1 or gain >= max(_MIN_GAIN_BYTES, _MIN_GAIN_RATIO * len(original_text))


def _has_empty_container(content: bytes) -> bool:
    has_container = any(map(_is_content_container, _EMPTY_CONTAINER.finditer(content)))
    return has_container and measure_non_link_text(content.decode("latin-1")) < _SHORT_TEXT_BYTES


def _is_content_container(container: re.Match[bytes]) -> bool:
    """Whether a script can target the element, by id, data attribute or custom tag name."""
    return bool(
        b"-" in container[1] or _ID_ATTRIBUTE.search(container[2])
    ) and not _BOILERPLATE.search(container[0][:300])
