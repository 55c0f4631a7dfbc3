"""Link extraction rules, shared by the crawler's HTML parser and the outline reader.

The two use different parsers, so the rules are CSS selectors and functions of plain text.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from html import escape
from typing import NamedTuple

import frostwork

from webatlas.core.parsing.scripts import extract_data_url, extract_onclick_url
from webatlas.core.parsing.urls import canonicalize_url, create_resolver, extract_route, get_origin


class LinkKind(NamedTuple):
    """An element and attribute that form a link."""

    tag: str  # or "*" for any element
    attribute: str  # the attribute that contains the URL
    condition: str = ""  # a selector that the element must also match, such as `[rel~=next i]`
    is_anchor: bool = False  # it has anchor text and a `rel`, which may be `nofollow`
    extract_url: Callable[[str], str | None] | None = None  # if the value is not simply a URL

    @property
    def marker(self) -> bytes:
        """A substring of every lowercased page with such a link.

        Empty for `href` kinds: they share the selector of `<a>`, so they cost less than a search.
        """
        if self.attribute == "href":
            return b""
        return (self.attribute if self.tag == "*" else f"<{self.tag}").encode()


LINK_KINDS = (
    LinkKind("a", "href", is_anchor=True),
    LinkKind("area", "href", is_anchor=True),
    LinkKind("frame", "src"),
    LinkKind("iframe", "src"),
    LinkKind("embed", "src"),
    LinkKind("object", "data"),
    LinkKind("link", "href", "[hreflang]"),
    LinkKind("link", "href", "[rel~=next i]"),
    LinkKind("link", "href", "[rel~=canonical i]"),
    LinkKind("*", "onclick", extract_url=extract_onclick_url),
    # On <style> and <link>, build tools use data-href for the origin of an inlined style sheet.
    LinkKind("*", "data-href", ":not(style):not(link)", extract_url=extract_data_url),
)
RENDERED_PREFIX = b"\xef\xbb\xbf<!DOCTYPE html>"  # the byte order mark overrides any charset
RENDERED_ATTRIBUTE = "data-rendered"  # on the root of a rendered page
NOFOLLOW_SELECTOR = "[rel~=nofollow i]"
INERT_SELECTOR = "template:not([shadowrootmode])"  # browsers do not render its content
NAVIGATION_SELECTOR = "base[href], meta[http-equiv=refresh i]"  # read by `parse_navigation`
# Navigation elements have no effect inside these, even in a shadow root.
NO_NAVIGATION_SELECTOR = "template, svg, math"

MAX_LINKS = 50_000
# Each relative link repeats the base URL, so a huge base would multiply the page's size.
_MAX_REPEATED_BASE = 32 * 1024 * 1024
_MAX_CACHED_LINKS = 20_000
_MAX_CACHED_LENGTH = 300

# Cloudflare's script converts a link to this path into a mailto: link.
_EMAIL_PROTECTION_PATH = "/cdn-cgi/l/email-protection"
_ABSOLUTE_PREFIXES = ("/", "https://", "http://")
# Matches an href that does not depend on the base's file name or query, unlike `?page=2`.
_HAS_PATH = re.compile(r"[\w.~%-]++(?![:\0- ])")


class Navigation(NamedTuple):
    """A page's base URL and meta refresh."""

    base: str  # the URL that relative links are resolved against
    refresh: str | None  # target of a meta refresh, if it is another HTTP(S) URL

    @classmethod
    def from_parsed(cls, url: str, parsed: frostwork.Navigation) -> Navigation:
        target = canonicalize_url(parsed.meta_refresh.url) if parsed.meta_refresh else None
        return cls(parsed.base_url or url, target if target != url else None)


def parse_navigation(url: str, markup: str, encoding: str = "utf-8") -> Navigation:
    """Read the `<base>` and meta refresh in `markup`, from a page that was in `encoding`."""
    # The encoding decides how a query is escaped, and UTF-16 pages escape theirs as UTF-8.
    label = "utf-8" if encoding.lower().startswith("utf-") else encoding
    body = markup.encode("ascii", "xmlcharrefreplace")
    return Navigation.from_parsed(url, frostwork.navigation(body, url, label, scripting=False))


def parse_refresh_header(url: str, header: str) -> str | None:
    """Return the target of a Refresh `header`, which is parsed like the equivalent meta tag."""
    return parse_navigation(url, f'<meta http-equiv=refresh content="{escape(header)}">').refresh


class _HrefCache:
    """Caches resolved hrefs by origin or directory URL, as a site's pages repeat their menus."""

    def __init__(self) -> None:
        self._tables: dict[tuple[str, str], dict[str, str]] = {}
        self.size = 0

    def get_table(self, prefix: str, encoding: str) -> dict[str, str]:
        if self.size + len(self._tables) > _MAX_CACHED_LINKS:
            self._tables, self.size = {}, 0
        return self._tables.setdefault((prefix, encoding), {})


_cache = _HrefCache()


class LinkResolver:
    """Resolves the hrefs of one page to canonical URLs, or to None if they are not HTTP(S)."""

    def __init__(self, base: str, encoding: str, has_routes: bool = False) -> None:
        self.max_hrefs = min(4 * MAX_LINKS, _MAX_REPEATED_BASE // len(base))
        """The maximum number of distinct hrefs that a caller may resolve."""
        self._resolve, self._has_routes = create_resolver(base, encoding), has_routes
        self._origin_cache: dict[str, str] = {}
        self._directory_cache: dict[str, str] = {}
        self._is_cached = len(base) <= _MAX_CACHED_LENGTH and base.startswith(
            ("http://", "https://")
        )
        if self._is_cached:
            directory_url = base.partition("#")[0].partition("?")[0].rpartition("/")[0] + "/"
            self._origin_cache = _cache.get_table(get_origin(base), encoding)
            self._directory_cache = _cache.get_table(directory_url, encoding)

    def strip_fragment(self, href: str) -> str:
        """Truncate `href` after its `#`, unless a route follows. Preceding spaces are retained."""
        if self._has_routes and extract_route(href):
            return href
        return href[: href.index("#") + 1]

    def count_hrefs(self, hrefs: list[str]) -> Counter[str]:
        """Count `hrefs` after `strip_fragment`, in order of first occurrence."""
        if self._has_routes:
            return Counter([self.strip_fragment(href) if "#" in href else href for href in hrefs])
        return Counter([href[: href.index("#") + 1] if "#" in href else href for href in hrefs])

    def resolve(self, href: str) -> str | None:
        return (
            self._origin_cache.get(href)
            or self._directory_cache.get(href)
            or self._resolve_and_cache(href)
        )

    def resolve_all(self, hrefs: Iterable[str]) -> list[str | None]:
        by_origin, by_directory, resolve = (
            self._origin_cache,
            self._directory_cache,
            self._resolve_and_cache,
        )
        return [by_origin.get(href) or by_directory.get(href) or resolve(href) for href in hrefs]

    def _resolve_and_cache(self, href: str) -> str | None:
        target = self._resolve(href)
        if not target or target.endswith(_EMAIL_PROTECTION_PATH):
            return None
        if self._has_routes and (route := extract_route(href)):
            return target + route
        if self._is_cached and _cache.size <= _MAX_CACHED_LINKS and len(href) <= _MAX_CACHED_LENGTH:
            _cache.size += 1
            if href.startswith(_ABSOLUTE_PREFIXES):
                self._origin_cache[href] = target
            elif _HAS_PATH.match(href):
                self._directory_cache[href] = target
        return target
