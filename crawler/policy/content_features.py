"""Extracts a page's content for trap detection, excluding boilerplate and tokens of its URL.

It makes one linear pass without building a tree. The build's main content extraction is more
accurate, but too slow for crawling.
"""

import re
from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple
from urllib.parse import unquote

from webatlas.core.parsing.markup import build_skip_pattern
from webatlas.core.utils.lazy_regex import compile_lazily

_MAX_MARKUP_LENGTH = 1 << 20

_INVISIBLE_MARKUP = compile_lazily(
    r"<(?:!--.*?(?:-->|\Z)|(script|style|title|textarea|select|svg|template)[\s>]"
    rf"{build_skip_pattern(r'/\1')})",
    re.I | re.S,
)
_MAIN = compile_lazily(r"<main[\s>]", re.I)
_TAG = compile_lazily(r"<(/?)([a-zA-Z][\w-]*+)([^<>]*+)>?([^<]*+)")
_BOILERPLATE_TAGS = frozenset({"aside", "footer", "nav"})
_CONTAINER_TAGS = frozenset({"div", "header", "section", "td", "ul"})
_BOILERPLATE_ATTRIBUTE = compile_lazily(
    r"""(?:class|id|role)\s*=\s*(?:["'](?:[^"']*\s)?)?(?:(?:site|page|left|right|main)[-_]?)?"""
    r"""(?:sidebar|footer|menu|nav|navbar|navigation|complementary|contentinfo|banner|ads?|related"""
    r"""|widget-area)(?![\w-])""",
    re.I,
)
_MEDIA_URL = compile_lazily(
    r"""(?:(?:src|srcset|poster|\sdata|data-original)\s*=\s*["']?|url\(["']?)([^\s"')]+)""", re.I
)
_TOKEN = compile_lazily(r"\w+(?:[.,]\d+)*")
_DATE_OR_TIME = compile_lazily(  # a time, a date, a year, or the page's generation time
    r"(?<![\d.,])(?:\d+:\d\d(?::\d\d)?|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|(?:19|20)\d\d\b(?![.,]\d)"
    r"|\d[.,]\d{3,} ?(?:s|secs?|seconds)\b|[\d.]+ ?ms\b)"
)
_NUMBER = compile_lazily(r"\d+(?:[.,]\d+)*")


class ContentFeatures(NamedTuple):
    """The text, media and numbers by which pages are compared."""

    phrases: list[str]  # word sequences, without numbers
    media_urls: list[str]  # the URLs of images and other embedded media
    numbers: list[str]  # excluding dates, times and link text


def extract_content_features(markup: str, target: str, max_phrases: float = inf) -> ContentFeatures:
    """Extract features from `markup`, ignoring the tokens of `target`, its path and query."""
    markup = _INVISIBLE_MARKUP.sub("<br ", markup)[:_MAX_MARKUP_LENGTH]
    if (main := _MAIN.search(markup)) and (end := markup.rfind("</main")) > main.start():
        markup = markup[main.start() : end]
    tags = map(re.Match.groups, _TAG.finditer("<p>" + markup))
    url_tokens = {
        _normalize_token(token) for token in re.findall(r"[^\W\d_]+|\d+", unquote(target))
    }
    features = ContentFeatures([], [], [])
    for closing, tag, attributes, text in _skip_boilerplate(tags):
        if attributes:
            features.media_urls.extend(_MEDIA_URL.findall(attributes))
        if not text or text.isspace():
            continue
        tokens = [
            t
            for t in _TOKEN.findall(_DATE_OR_TIME.sub(" ", text))
            if _normalize_token(t) not in url_tokens
        ]
        if words := [token for token in tokens if _is_word(token)]:
            features.phrases.append(" ".join(words))
        if closing or tag not in "aA":
            features.numbers.extend(filter(_NUMBER.fullmatch, tokens))
        if len(features.phrases) >= max_phrases:
            break
    return features


def _skip_boilerplate(tags: Iterable[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    skipped: list[tuple[str, ...]] = []
    boilerplate_tag, depth = "", 0
    for groups in tags:
        closing, tag = groups[0], groups[1].lower()
        if not depth and not closing and _is_boilerplate(tag, groups[2]):
            skipped, boilerplate_tag = [], tag
        if tag == boilerplate_tag:
            depth += -1 if closing else 1
            boilerplate_tag = boilerplate_tag if depth else ""
        if depth:
            skipped.append(groups)
        else:
            yield groups
    if depth:  # An unclosed element is not treated as boilerplate.
        yield from skipped


def _is_boilerplate(tag: str, attributes: str) -> bool:
    return tag in _BOILERPLATE_TAGS or (
        tag in _CONTAINER_TAGS and bool(_BOILERPLATE_ATTRIBUTE.search(attributes[:300]))
    )


def _is_word(token: str) -> bool:
    """Treat letters mixed with digits as an id, except in writing systems without spaces."""
    return token.isalpha() or not (token.isascii() or _NUMBER.search(token[-1]))


def _normalize_token(token: str) -> str:
    return token.lower().lstrip("0")
