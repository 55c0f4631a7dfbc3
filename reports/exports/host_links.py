"""The link graph between hosts, with recorded redirects resolved."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct

from webatlas.core.models.outcomes import Outcome
from webatlas.core.models.rows import Link
from webatlas.core.parsing.urls import get_host
from webatlas.storage.redirects import iter_redirect_chain
from webatlas.storage.repository.catalogue import Catalogue, Entry


class HostLink(Struct):
    """The number of links from one host to another."""

    source: str
    target: str
    links: int  # Distinct pairs of a page and a target URL.
    nofollow: int  # How many of `links` are nofollow.


def aggregate_host_links(links: Iterable[Link], catalogue: Catalogue) -> Iterator[HostLink]:
    """Aggregate `links` by host. They must be grouped by source host."""

    def resolve_final_host(url: str) -> str:
        for entry in iter_redirect_chain(url, catalogue.get_entry, _get_redirect_target):
            url = _get_redirect_target(entry) or url
        return get_host(url)

    for source, source_links in groupby(links, key=lambda link: get_host(link.source)):
        counts = Counter[tuple[str, bool]]()
        # Most targets repeat, so count them first and resolve each only once.
        targets = Counter((link.target, link.nofollow) for link in source_links)
        for (url, is_nofollow), count in targets.items():
            counts[resolve_final_host(url), is_nofollow] += count
        for target in sorted({host for host, _ in counts} - {source}):
            nofollow = counts[target, True]
            yield HostLink(source, target, counts[target, False] + nofollow, nofollow)


def _get_redirect_target(entry: Entry) -> str | None:
    is_redirect = entry.outcome in (Outcome.REDIRECT, Outcome.SOFT_REDIRECT)
    return entry.visit.location or entry.visit.refresh if is_redirect else None
