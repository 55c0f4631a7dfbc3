"""Follows the recorded redirects of a URL and reports its issue, if any."""

from collections.abc import Collection
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

from webatlas.core.parsing.domains import strip_www
from webatlas.core.parsing.urls import get_host
from webatlas.storage.derived.links import get_url_metadata, iter_host_metadata
from webatlas.storage.derived.snapshot import Snapshot
from webatlas.storage.derived.url_metadata import UrlMetadata
from webatlas.storage.redirects import MAX_REDIRECT_CHAIN_LENGTH, iter_redirect_chain

# Without `--check`, an audit is rebuilt only when a host within this many hops changes.
_MAX_CROSS_HOST_HOPS = 2


class LinkIssue(NamedTuple):
    """The issue with one link target."""

    kind: str  # "broken", "redirect" or "unchecked".
    detail: str
    hops: tuple[str, ...] = ()
    statuses: tuple[int | None, ...] = ()  # Of the URL, then of each hop.


class LinkChecker:
    """Checks link targets against the crawl records, without network requests.

    `hosts_with_issues` lists the hosts to check, without `www.`. `None` means all hosts.
    """

    def __init__(
        self, draft: Snapshot, hosts: list[str], hosts_with_issues: Collection[str] | None
    ) -> None:
        self._draft = draft
        self._hosts = set(hosts)
        self._hosts_with_issues = hosts_with_issues
        self._issue_cache: dict[str, LinkIssue | None] = {}
        self.notable_urls = {
            metadata.url: metadata
            for host in filter(self._may_have_issues, hosts)
            for metadata in iter_host_metadata(draft, host)
            if metadata.is_notable
        }

    def check_url(self, url: str) -> LinkIssue | None:
        if url not in self._issue_cache:
            self._issue_cache[url] = (
                self._follow_redirects(url) if self._may_have_issues(get_host(url)) else None
            )
        return self._issue_cache[url]

    def get_stylesheet_assets(self, stylesheet_url: str) -> tuple[str, list[str]]:
        """Return the style sheet's URL after redirects, and the URLs that it references."""
        issue = self.check_url(stylesheet_url)
        url = issue.hops[-1] if issue and issue.hops else stylesheet_url
        metadata = self._get_metadata(url)
        return url, metadata.asset_urls if metadata else []

    def _may_have_issues(self, host: str) -> bool:
        return self._hosts_with_issues is None or strip_www(host) in self._hosts_with_issues

    def _get_metadata(self, url: str) -> UrlMetadata | None:
        return (
            self.notable_urls.get(url)
            if get_host(url) in self._hosts
            else get_url_metadata(self._draft, url)
        )

    def _follow_redirects(self, target: str) -> LinkIssue | None:
        if not (metadata := self._get_metadata(target)) or not metadata.is_notable:
            return None
        hops: list[str] = []
        statuses, cross_host_hops = [metadata.status], int(get_host(target) not in self._hosts)
        records = list(
            iter_redirect_chain(target, partial(get_url_metadata, self._draft), _get_location)
        )
        for source, destination in zip_longest(records, records[1:]):
            if not metadata or not (url := _get_location(source)):
                break
            if url in (target, *hops) or len(hops) == MAX_REDIRECT_CHAIN_LENGTH:
                return LinkIssue("broken", "endless redirects", (*hops, url), (*statuses, None))
            cross_host_hops += strip_www(get_host(url)) != strip_www(get_host(metadata.url))
            is_within_limit = (
                self._hosts_with_issues is None or cross_host_hops <= _MAX_CROSS_HOST_HOPS
            )
            metadata = destination if is_within_limit else None
            hops.append(url)
            # Only an issue on another host invalidates this audit, so omit its other statuses.
            is_status_reported = metadata and (metadata.is_notable or get_host(url) in self._hosts)
            statuses.append(metadata.status if metadata and is_status_reported else None)
        chain = tuple(hops), tuple(statuses)
        if metadata and metadata.unchecked_reason:
            return LinkIssue("unchecked", metadata.unchecked_reason, *chain)
        if metadata and metadata.failure:
            return LinkIssue("broken", metadata.failure, *chain)
        detail = "1 redirect" if len(hops) == 1 else f"{len(hops)} redirects"
        return LinkIssue("redirect", detail, *chain) if hops else None


def _get_location(metadata: UrlMetadata) -> str | None:
    return None if metadata.failure or metadata.unchecked_reason else metadata.location
