"""Traversal of the redirects that a crawl stored."""

from collections.abc import Callable, Iterator

MAX_REDIRECT_CHAIN_LENGTH = 24


def iter_redirect_chain[T](
    url: str, get_record: Callable[[str], T | None], get_target: Callable[[T], str | None]
) -> Iterator[T]:
    """Yield the record of `url`, then the record of each redirect target.

    Iteration stops at a missing record, an empty target, a URL that was already visited, or after
    `MAX_REDIRECT_CHAIN_LENGTH` redirects.
    """
    visited = {url}
    while record := get_record(url):
        yield record
        target = get_target(record)
        if not target or target in visited or len(visited) > MAX_REDIRECT_CHAIN_LENGTH:
            return
        visited.add(target)
        url = target
