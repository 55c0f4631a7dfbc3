"""Translates filters such as `site:` and `lang:` into terms of the `scopes` index field."""

from collections.abc import Callable

from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.urls import extract_route, get_host, get_request_target, parse_user_url
from webatlas.search.document import format_page_term, format_subtree_term
from webatlas.search.languages import parse_language_name
from webatlas.search.query_parser import ScopeNode


def build_scope_term(scope: ScopeNode, resolve: Callable[[str], str | None]) -> str | None:
    """Return the term for `scope`, or `None` if no page can match. `resolve` follows redirects."""
    value = scope.value.strip()
    if scope.field == "lang":
        return f"lang:{parse_language_name(value)}"
    if scope.field == "type":
        return f"type:{value.lower().lstrip('.')}"
    url = parse_user_url(value.lstrip("*."))
    if url is None:
        return None
    if scope.field in ("under", "url"):
        page = next(filter(None, map(resolve, _list_url_variants(url, extract_route(value)))), None)
        return page and (format_subtree_term if scope.field == "under" else format_page_term)(page)
    path = get_request_target(url).partition("?")[0].rstrip("/")
    return f"site:{strip_www(get_host(url))}{path}" if path else f"site:{get_host(url)}"


def _list_url_variants(url: str, route: str) -> list[str]:
    """Return `url` and its variants with either scheme, with `www.` and with a trailing slash."""
    host, target = get_host(url), get_request_target(url)
    return [url + route] + [
        f"{scheme}://{hostname}{target}{suffix}"
        for suffix in (route, "/")
        for hostname in (host, "www." + host)
        for scheme in ("https", "http")
    ]
