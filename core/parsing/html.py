"""Extracts a page's title, links and robots directives in one pass, without building a DOM."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from html import unescape
from itertools import islice

import frostwork
import msgspec
import stringzilla

from webatlas.core.parsing.links import (
    INERT_SELECTOR,
    LINK_KINDS,
    MAX_LINKS,
    NOFOLLOW_SELECTOR,
    RENDERED_ATTRIBUTE,
    RENDERED_PREFIX,
    LinkKind,
    LinkResolver,
    Navigation,
    parse_navigation,
)
from webatlas.core.parsing.markup import decode_body, detect_encoding
from webatlas.core.parsing.robots import parse_robots_directives
from webatlas.core.parsing.scripts import MAX_REDIRECT_PAGE_BYTES, extract_script_targets

MAX_TITLE_LENGTH = 4096

# The parser walks every open element for a stray end tag, which is quadratic on a hostile page.
# So past this many tags, each one that could nest is rewritten as a void: `<div` as `<br x-div`.
_MAX_NESTING_TAGS = 50_000
_MAX_NESTING_TEMPLATES = 200  # up to this many are not rewritten, so their links stay inert
_MAX_PRESCAN_BYTES = 400_000  # larger pages are mostly scripts, which selectors skip quickly
_VOID_TAG_PREFIX = "<br x-"
_NON_NESTING_TAGS = (
    "area|base|frame|head|html|iframe|link|meta|noembed|noframes|plaintext|script|style|textarea"
    "|title|xmp"
)
_NESTING_TAG = re.compile(rf"<(?=[a-zA-Z])(?!(?ai:{_NON_NESTING_TAGS}|template)[ \t\n\f\r/>])")
_TEMPLATE_TAG = re.compile(r"<(?=template)", re.I)


def _build_link_fields(
    kinds: Sequence[LinkKind], is_flat: bool, ancestor: str = "", has_nofollow: bool = True
) -> frostwork.Page:
    def build_tag_selector(kind: LinkKind) -> str:
        is_rewritten = is_flat and _NESTING_TAG.match(f"<{kind.tag}>")
        return (f"br[x-{kind.tag}]" if is_rewritten else kind.tag) + kind.condition

    def build_selector(selected: Sequence[LinkKind], condition: str = "") -> str:
        """Emit one selector per attribute, because each selector costs time at every tag."""
        return ", ".join(
            f"{ancestor}[{name}]{condition}"
            f":is({', '.join(build_tag_selector(k) for k in selected if k.attribute == name)})"
            f"::attr({name})"
            for name in dict.fromkeys(kind.attribute for kind in selected)
        )

    fields = frostwork.Page(strict=False)  # checking each of many variants would take too long
    fields = fields.field_all("hrefs", build_selector([k for k in kinds if not k.extract_url]))
    for kind in kinds:
        if kind.extract_url:
            fields = fields.field_all(kind.attribute, build_selector([kind]))
    anchors = [kind for kind in kinds if kind.is_anchor]
    return (
        fields.field_all("nofollow", build_selector(anchors, NOFOLLOW_SELECTOR))
        if has_nofollow
        else fields
    )


def _collect_hrefs(get_all: Callable[[str], list[str]]) -> list[str]:
    hrefs = get_all("hrefs")
    for kind in LINK_KINDS:
        if kind.extract_url:
            hrefs += filter(None, map(kind.extract_url, get_all(kind.attribute)))
    return hrefs


@lru_cache(maxsize=512)
def _build_page_fields(is_flat: bool, absent: tuple[bytes, ...] = ()) -> frostwork.Page:
    """Build the page's selectors, omitting those whose marker is in `absent`."""
    kinds = [kind for kind in LINK_KINDS if kind.marker not in absent]
    fields = _build_link_fields(kinds, is_flat, has_nofollow=b"nofollow" not in absent)
    if b"<template" not in absent:
        fields = fields.field_all("templates", "template")
    names = [f"[name={name} i]" for name in ("robots", "webatlas") if name.encode() not in absent]
    if names:
        fields = fields.field_all("robots", f"meta:is({', '.join(names)})::attr(content)")
    return fields


_PRESCAN_MARKERS = (
    *{kind.marker: 0 for kind in LINK_KINDS if kind.marker},
    *(b"<template", b"nofollow", b"robots", b"webatlas"),
)
_LOWER_CASE = bytes(range(256)).lower()
_TITLE_IN_HEAD = frostwork.Page().field("title", "head > title")  # it stops at the first
_ALL_TITLES = frostwork.Page().field_all("all", "title")
_ALL_TITLES = _ALL_TITLES.field_all("foreign", "svg title, template title")
# A second pass, which few pages need. It reads the flattened page, where a template ends only at
# its own end tag, as in a browser, regardless of unbalanced tags inside it.
_INERT_LINKS = _build_link_fields(LINK_KINDS, True, f"{INERT_SELECTOR} ")
_URL_ATTRIBUTES = {"href", "http-equiv", *(kind.attribute for kind in LINK_KINDS)}
_START_TAG = re.compile(r"""\A<(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+>""")
_TITLE_END_TAG = re.compile(r"</title[\s/>]", re.I)
_RENDERED_PREFIX = RENDERED_PREFIX + f'<html {RENDERED_ATTRIBUTE}=""'.encode()
_SCRIPT_REDIRECT_HINT = re.compile(rb"location(?:\.(?:href|assign|replace)|\s*=)")
_SPACE = re.compile(r"[ \t\n\f\r]+")


class PageLinks(msgspec.Struct):
    """The title, links and robots directives of a page."""

    title: str
    links: list[str]  # distinct and canonical, in document order
    followed: list[str]  # `links` without those that appear only with rel=nofollow
    refresh: str | None  # target of a meta refresh or a script-only redirect, if another URL
    noindex: bool
    nofollow: bool
    truncated: bool

    @classmethod
    def from_links(cls, links: list[str]) -> PageLinks:
        """Return the result for a non-HTML document, which has only `links`."""
        return cls("", links, links, None, noindex=False, nofollow=False, truncated=False)


def parse_page_links(url: str, body: bytes, content_type: str) -> PageLinks:
    """Parse the HTML page at the canonical `url`."""
    encoding = detect_encoding(body, content_type)
    is_flat = (
        len(body) > 3 * _MAX_NESTING_TAGS and stringzilla.count(body, b"<") > _MAX_NESTING_TAGS
    )
    label, is_rendered = encoding, body.startswith(_RENDERED_PREFIX)
    if is_flat:
        body, label = _flatten_markup(decode_body(body, content_type)[0]).encode(), "UTF-8"
    is_prescanned = (
        len(body) < _MAX_PRESCAN_BYTES and not is_flat and not label.startswith("UTF-16")
    )
    lower = stringzilla.translate(body, _LOWER_CASE) if is_prescanned else b""
    absent = tuple(
        [marker for marker in _PRESCAN_MARKERS if lower and not stringzilla.contains(lower, marker)]
    )
    extracted, declared = _build_page_fields(is_flat, absent).extract_with_navigation(
        body, url, label, scripting=False
    )
    navigation = Navigation.from_parsed(url, declared)
    hrefs, nofollow_hrefs = _collect_hrefs(extracted.get_all), extracted.get_all("nofollow")
    title = _extract_title(body, label)
    if is_flat:
        title = title.replace(_VOID_TAG_PREFIX, "<")
        hrefs, nofollow_hrefs = _restore_hrefs(hrefs), _restore_hrefs(nofollow_hrefs)
    if templates := list(filter(_may_hide_links, extracted.get_all("templates"))):
        # Parsing only the well-formed templates is much faster than parsing the page again.
        is_isolated = not is_flat and all(map(_is_simple_template, templates))
        if is_isolated:
            flat = _NESTING_TAG.sub(_VOID_TAG_PREFIX, "".join(templates))
        else:
            flat = (
                body.decode()
                if is_flat
                else _NESTING_TAG.sub(_VOID_TAG_PREFIX, decode_body(body, content_type)[0])
            )
        inert, declared = _INERT_LINKS.extract_with_navigation(flat, url, "UTF-8", scripting=False)
        # They differ through a misplaced tag, or a non-ASCII query.
        if not is_isolated and Navigation.from_parsed(url, declared) != navigation:
            navigation = parse_navigation(url, flat, encoding)
        hrefs = _subtract_hrefs(hrefs, _restore_hrefs(_collect_hrefs(inert.get_all)))
        nofollow_hrefs = _subtract_hrefs(nofollow_hrefs, _restore_hrefs(inert.get_all("nofollow")))
    refresh = None
    if navigation.refresh:
        hrefs = [navigation.refresh, *hrefs]
        # A refresh inside <noscript> is followed as a link, but is not a redirect.
        refresh = Navigation.from_parsed(url, frostwork.navigation(body, url, label)).refresh

    resolver = LinkResolver(navigation.base, encoding, is_rendered)
    if not refresh and _may_redirect_by_script(body):
        candidates, redirect_href = extract_script_targets(decode_body(body, content_type)[0])
        if redirect_href and (target := resolver.resolve(redirect_href)) != url:
            hrefs, refresh = [redirect_href, *hrefs], target
        elif not hrefs:  # such as a start page that only chooses a language
            hrefs = candidates
    links, followed, truncated = _resolve_links(resolver, hrefs, nofollow_hrefs)
    noindex, nofollow = parse_robots_directives(extracted.get_all("robots"))
    return PageLinks(title, links, followed, refresh, noindex, nofollow, truncated)


def _may_redirect_by_script(body: bytes) -> bool:
    if len(body) > MAX_REDIRECT_PAGE_BYTES:
        return False
    start = stringzilla.find(body, b"location")  # much faster than the regex's own prefix search
    return start >= 0 and bool(_SCRIPT_REDIRECT_HINT.search(body, start))


def _may_hide_links(template: str) -> bool:
    """Return whether `template` needs a second pass: it is malformed or may contain a URL."""
    markup = template.lower()
    return not _is_closed_template(markup) or any(name in markup for name in _URL_ATTRIBUTES)


def _is_simple_template(template: str) -> bool:
    markup = template.lower()
    return _is_closed_template(markup) and "<base" not in markup and "http-equiv" not in markup


def _is_closed_template(template: str) -> bool:
    return template.endswith("</template>") and template.count("</template") == 1


def _flatten_markup(markup: str) -> str:
    markup = _NESTING_TAG.sub(_VOID_TAG_PREFIX, markup)
    without_templates, templates = _TEMPLATE_TAG.subn(_VOID_TAG_PREFIX, markup)
    return without_templates if templates > _MAX_NESTING_TEMPLATES else markup


def _restore_hrefs(hrefs: list[str]) -> list[str]:
    return [href.replace(_VOID_TAG_PREFIX, "<") for href in hrefs]


def _subtract_hrefs(hrefs: list[str], others: list[str]) -> list[str]:
    """Return the multiset difference of `hrefs` and `others`."""
    return list((Counter(hrefs) - Counter(others)).elements())


def _extract_title(body: bytes, label: str) -> str:
    if (element := _TITLE_IN_HEAD.extract(body, label).get("title")) is None:
        extracted = _ALL_TITLES.extract(body, label)
        element = next(
            iter(_subtract_hrefs(extracted.get_all("all"), extracted.get_all("foreign"))), ""
        )
    text = _TITLE_END_TAG.split(_START_TAG.sub("", element, count=1), maxsplit=1)[0]
    return _collapse_whitespace(unescape(_collapse_whitespace(text)[:MAX_TITLE_LENGTH])).strip(" ")


def _collapse_whitespace(text: str) -> str:
    return text if text.isprintable() and "  " not in text else _SPACE.sub(" ", text)


def _resolve_links(
    resolver: LinkResolver, hrefs: list[str], nofollow_hrefs: list[str]
) -> tuple[list[str], list[str], bool]:
    """Return all URLs, those linked at least once without nofollow, and a truncation flag."""
    href_counts = resolver.count_hrefs(hrefs)
    targets = resolver.resolve_all(islice(href_counts, resolver.max_hrefs))
    links = list(filter(None, dict.fromkeys(targets)))
    is_truncated = len(href_counts) > len(targets) or len(links) > MAX_LINKS
    del links[MAX_LINKS:]
    if not nofollow_hrefs:
        return links, links, is_truncated
    href_counts.subtract(resolver.count_hrefs(nofollow_hrefs))
    followed_urls = {
        url for url, count in zip(targets, href_counts.values(), strict=False) if count > 0
    }
    return links, [link for link in links if link in followed_urls], is_truncated
