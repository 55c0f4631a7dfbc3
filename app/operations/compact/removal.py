"""Implements `webatlas remove`: permanently deletes a page or a host from all stored data."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.core.parsing.domains import get_cluster, strip_www
from webatlas.core.parsing.urls import (
    extract_route,
    extract_scheme,
    get_host,
    get_hostname,
    get_request_target,
)
from webatlas.reports.changes.edits import create_tombstone_builder
from webatlas.reports.compare import COMPARISON_FILENAME
from webatlas.reports.lookup.pages import find_exact_entry, parse_page_url
from webatlas.storage.derived.reader import Results
from webatlas.storage.derived.snapshot import (
    acquire_build_lock,
    get_results_directory,
    list_outdated_files,
)
from webatlas.storage.repository.catalogue import Catalogue, Entry
from webatlas.storage.repository.catalogue_indexer import list_outdated_databases
from webatlas.storage.repository.compactor import open_compactor
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.deletion import delete_paths
from webatlas.storage.repository.versions import delete_segment_versions


@dataclass(slots=True)
class RemovalPlan:
    """The URLs that a removal deletes."""

    urls: list[str]  # A page and its copies, or all known URLs of a host.
    host: str = ""  # The hostname without `www.`, if a whole host is removed.


def plan_removal(catalogue: Catalogue, url_or_host: str) -> RemovalPlan:
    """Return the URLs to remove. `url_or_host` is a page if it has a scheme or a slash."""
    url = parse_page_url(url_or_host)
    if extract_scheme(url_or_host.strip()) or "/" in url_or_host or get_request_target(url) != "/":
        if not (entry := find_exact_entry(catalogue, url_or_host)):
            raise UsageError(f"the crawl in {catalogue.data_directory.path} has no record of {url}")
        return RemovalPlan(sorted({entry.url, *_find_copies(catalogue, entry)}))
    bare_host, tld = strip_www(get_hostname(get_host(url))), get_cluster(get_host(url))
    urls = []
    if tld in catalogue.list_tlds():
        partition = catalogue.get_partition(tld)
        hosts = (
            host for host in partition.list_hosts() if strip_www(get_hostname(host)) == bare_host
        )
        urls = [entry.url for host in hosts for entry in partition.iter_entries(host)]
    if not urls:
        raise UsageError(
            f"the crawl in {catalogue.data_directory.path} has no record of {bare_host}"
        )
    return RemovalPlan(urls, bare_host)


def _find_copies(catalogue: Catalogue, page: Entry) -> list[str]:
    """Return the URLs that have the content of `page`, on its host with or without `www.`."""
    if not page.visit.digest:
        return []
    bare_host, target = strip_www(get_host(page.url)), get_request_target(page.url)
    partition = catalogue.get_partition(get_cluster(bare_host))
    hosts = [host for host in partition.list_hosts() if strip_www(host) == bare_host]

    def iter_pages() -> Iterator[Entry]:
        return (e for host in hosts for e in partition.iter_entries(host) if e.visit.digest)

    # Under another scheme or alias, the same page may differ in a timestamp or an absolute link.
    digests = {
        entry.visit.digest
        for entry in iter_pages()
        if entry.visit.title == page.visit.title
        and get_request_target(entry.url) == target
        and extract_route(entry.url) == extract_route(page.url)
    }
    return [entry.url for entry in iter_pages() if entry.visit.digest in digests]


def apply_removal(data_directory: DataDirectory, removal: RemovalPlan) -> None:
    """Delete the URLs of `removal` from the segments and from all derived data.

    Raises `WebatlasError` that names each location where their content remains.
    """
    remaining = _remove_from_clusters(data_directory, removal)
    remaining += delete_segment_versions(data_directory, get_cluster(get_host(removal.urls[0])))
    remaining += delete_paths(list_outdated_databases(data_directory))
    remaining += _remove_from_build(data_directory)
    if remaining:
        raise WebatlasError(
            f"the removal is incomplete. The content remains in {'; '.join(remaining)}. "
            "Correct the cause, then run the same command again"
        )


def _remove_from_clusters(data_directory: DataDirectory, removal: RemovalPlan) -> list[str]:
    """Return the locations, with their errors, where the content may remain."""
    try:
        with open_compactor(data_directory, create_tombstone_builder(data_directory)) as compactor:
            if not compactor.is_crawling():
                return compactor.remove_pages(removal.urls, is_whole_host=bool(removal.host))
    except (OSError, sqlite3.Error, WebatlasError) as error:
        return [f"the clusters ({error})"]
    raise WebatlasError("a crawl is writing to this data directory: stop it, then retry")


def _remove_from_build(data_directory: DataDirectory) -> list[str]:
    """Rebuild the results, the index and the maps. Return the locations that are not purged."""
    from webatlas.app.operations.build.builder import run_build  # Slow to import.
    from webatlas.search.remote_lifecycle import delete_remote_indexes, list_index_addresses

    results_directory, maps = get_results_directory(data_directory), data_directory.maps
    # An index only marks a page as deleted and retains its text. Each release has its own.
    paths = [
        *data_directory.derived.glob("search.*"),
        *(maps / name for name in ("sites", "index.html", COMPARISON_FILENAME)),
    ]
    if not results_directory.exists() and not list_index_addresses(data_directory):
        return delete_paths(paths)
    remaining = []
    try:
        with Results(data_directory) as results:
            is_built = results.is_built
        with acquire_build_lock(results_directory, lambda: None):
            remaining += delete_paths(paths)
            index_urls, remaining_indexes = delete_remote_indexes(data_directory)
            remaining += remaining_indexes
        for index_url in index_urls:
            run_build(data_directory, purge=True, index=index_url)
        if is_built and not index_urls:
            run_build(data_directory, purge=True)
        with acquire_build_lock(results_directory, lambda: None):
            # Unlike a build, this also deletes the results that another process has open.
            remaining += delete_paths(list_outdated_files(results_directory))
    except (OSError, sqlite3.Error, WebatlasError) as error:
        remaining.append(f"the build results and the search index ({error})")
    return remaining
