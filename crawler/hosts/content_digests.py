"""Duplicate detection by content digest."""

from collections.abc import Iterator
from contextlib import contextmanager

from webatlas.crawler.frontier.messages import DIGEST_PREFIX_LENGTH

_MAX_DIGESTS_PER_HOST = 50_000


class ContentDigestSet:
    """The digest prefixes of the bodies that this run has stored, for each leased host."""

    def __init__(self) -> None:
        self._by_host: dict[str, dict[str, None]] = {}

    @contextmanager
    def track_host(self, host: str, joined_digests: str) -> Iterator[None]:
        """Track `host` within the context, starting with the concatenated `joined_digests`."""
        offsets = range(0, len(joined_digests), DIGEST_PREFIX_LENGTH)
        self._by_host[host] = dict.fromkeys(
            joined_digests[n : n + DIGEST_PREFIX_LENGTH] for n in offsets
        )
        try:
            yield
        finally:
            del self._by_host[host]

    def contains_digest(self, host: str, digest: str) -> bool:
        return digest[:DIGEST_PREFIX_LENGTH] in self._by_host.get(host, ())

    def add_digest(self, host: str, digest: str) -> None:
        if (digests := self._by_host.get(host)) is not None:
            digests[digest[:DIGEST_PREFIX_LENGTH]] = None
            if len(digests) > _MAX_DIGESTS_PER_HOST:
                self._by_host[host] = dict.fromkeys(list(digests)[_MAX_DIGESTS_PER_HOST // 2 :])
