"""Determines which URLs of a host group are tree pages, and which pages the others resolve to."""

from collections.abc import Iterable, Mapping

from webatlas.core.models.outcomes import BROKEN_OUTCOMES, Outcome
from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.urls import get_host, get_request_target
from webatlas.extraction.content.minhash import are_sketches_similar
from webatlas.storage.derived.aliases import compute_alias_key, resolve_alias
from webatlas.storage.derived.url_metadata import UrlMetadata


def resolve_aliases(urls: Iterable[UrlMetadata], mirrors: Mapping[str, str]) -> dict[str, str]:
    """Return the lookup table for `webatlas.storage.derived.aliases.resolve_alias`."""
    addresses: dict[str, str] = {}
    pages, redirects = [], []
    for metadata in urls:
        if metadata.is_stored:
            pages.append(metadata)
        elif metadata.outcome in BROKEN_OUTCOMES:
            addresses[metadata.url] = ""
        elif metadata.location:
            addresses[metadata.url] = metadata.location if metadata.location != metadata.url else ""
            redirects.append(metadata.url)
    pages.sort(
        key=lambda page: (
            get_host(page.url) in mirrors,
            page.outcome == Outcome.NOINDEX,
            _has_canonical_url(page),
            len(page.url),
            page.url,
        )
    )
    detector = _AliasDetector(mirrors)
    for page in pages:
        alias_key = compute_alias_key(page.url)
        addresses[page.url] = detector.find_original(page, alias_key)
        addresses.setdefault(alias_key, addresses[page.url])
    for url in sorted(redirects):
        addresses.setdefault(compute_alias_key(url), url)
    _apply_canonical_urls(pages, addresses)
    for mirror, original in mirrors.items():
        if strip_www(mirror) != strip_www(original):
            addresses[strip_www(mirror)] = strip_www(original)
    # A redirect may target a URL variant that was not fetched. It needs a row, or the reverse
    # lookup from the page would miss the redirect.
    unfetched_urls = sorted({addresses[url] for url in redirects} - addresses.keys() - {""})
    return addresses | {
        url: final_url for url in unfetched_urls if (final_url := resolve_alias(url, addresses.get))
    }


def _has_canonical_url(page: UrlMetadata) -> bool:
    """Return whether `page` has a canonical URL. That of a host's home page is ignored."""
    return bool(page.canonical) and get_request_target(page.url) != "/"


def _apply_canonical_urls(pages: list[UrlMetadata], addresses: dict[str, str]) -> None:
    """Make a page an alias of its `rel=canonical` if their texts are equal or similar.

    The declaration is not sufficient: many templates declare the home page on every page.
    """
    page_by_url = {page.url: page for page in pages}
    for page in filter(_has_canonical_url, pages):
        original = page_by_url.get(resolve_alias(page.canonical, addresses.get) or "")
        if not original or original is page or addresses[page.url] != page.url:
            continue
        if original.outcome == Outcome.NOINDEX and page.outcome != Outcome.NOINDEX:
            continue
        has_same_text = bool(page.fingerprint) and page.fingerprint == original.fingerprint
        if has_same_text or are_sketches_similar(page.sketch, original.sketch):
            addresses[page.url] = original.url


class _AliasDetector:
    """Receives pages in order of preference, and detects the aliases of earlier pages."""

    def __init__(self, mirrors: Mapping[str, str]) -> None:
        self._mirrors = mirrors
        self._pages_by_alias_key: dict[str, list[UrlMetadata]] = {}
        self._url_by_digest: dict[tuple[str, str], str] = {}

    def find_original(self, page: UrlMetadata, alias_key: str) -> str:
        host = get_host(page.url)
        original = self._mirrors.get(host)
        if original:
            alias_key = strip_www(original) + alias_key[len(strip_www(host)) :]
        candidates = self._pages_by_alias_key.setdefault(alias_key, [])
        for other in candidates:
            has_same_title = other.title == page.title
            has_same_text = bool(page.fingerprint) and other.fingerprint == page.fingerprint
            # A mirror may be out of date, or show the current time.
            is_copy = bool(original) and get_host(other.url) != host
            if other.digest == page.digest or (has_same_title and (has_same_text or is_copy)):
                return other.url
        # Treat a parameter that does not change the body like a tracking parameter.
        first_url = self._url_by_digest.setdefault(
            (alias_key.partition("?")[0], page.digest), page.url
        )
        if first_url != page.url and _parse_query_parameters(first_url) < _parse_query_parameters(
            page.url
        ):
            return first_url
        if len(candidates) < 8:
            candidates.append(page)
        return page.url


def _parse_query_parameters(url: str) -> set[str]:
    return set(compute_alias_key(url).partition("?")[2].split("&")) - {""}
