"""Asynchronous DNS resolution with a TTL cache for both addresses and failures."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import aiodns
from cachetools import TLRUCache

from webatlas.core.parsing.domains import is_ip_address

_MIN_TTL, _MAX_TTL = 30, 3600
_NOT_FOUND_TTL, _FAILURE_TTL = 60, 1
_MAX_CACHE_SIZE = 20_000
_NOT_FOUND_CODES = (
    aiodns.error.ARES_ENOTFOUND,
    aiodns.error.ARES_ENODATA,
    aiodns.error.ARES_EBADNAME,
)


class DnsError(OSError):
    """A lookup failed. `is_permanent` means that the name has no address or is invalid."""

    def __init__(self, message: str, is_permanent: bool) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent


class _CacheEntry(NamedTuple):
    result: list[str] | tuple[str, bool]  # the addresses, or the arguments of a `DnsError`
    ttl: float


class DnsResolver:
    """A caching resolver that merges concurrent lookups. `overrides` take precedence over DNS."""

    def __init__(self, overrides: Mapping[str, list[str]], servers: Sequence[str] = ()) -> None:
        self.overrides = overrides
        self._servers = list(servers)
        self._resolver: aiodns.DNSResolver | None = None
        self._cache = TLRUCache[str, _CacheEntry](
            _MAX_CACHE_SIZE, lambda _, entry, now: now + entry.ttl, monotonic
        )
        self._lookups: dict[str, asyncio.Task[None]] = {}

    async def resolve_addresses(self, name: str) -> list[str]:
        if name in self.overrides or is_ip_address(name):
            return self.overrides.get(name, [name])
        while (entry := self._cache.get(name)) is None:
            if name not in self._lookups:
                self._lookups[name] = asyncio.create_task(self._look_up(name))
            await asyncio.shield(self._lookups[name])
        result = entry.result
        if isinstance(result, tuple):
            raise DnsError(*result)
        return result

    async def resolve_first_address(self, name: str) -> str:
        """Return the lowest address, which all workers use for rate limiting, or "" on failure."""
        with suppress(DnsError):
            return min(await self.resolve_addresses(name))
        return ""

    async def close(self) -> None:
        for lookup in self._lookups.values():
            lookup.cancel()
        if self._resolver:
            await self._resolver.close()

    async def _look_up(self, name: str) -> None:
        self._resolver = self._resolver or aiodns.DNSResolver(self._servers, timeout=3, tries=2)
        result: list[str] | tuple[str, bool]
        try:
            nodes = (await self._resolver.getaddrinfo(name, type=socket.SOCK_STREAM)).nodes
            result = list(dict.fromkeys(node.addr[0].decode() for node in nodes))
            ttl = min(max(min(node.ttl for node in nodes), _MIN_TTL), _MAX_TTL)
        except (aiodns.error.DNSError, ValueError) as error:
            is_permanent = isinstance(error, ValueError) or error.args[0] in _NOT_FOUND_CODES
            result = (f"DNS lookup of {name} failed: {error.args[-1]}", is_permanent)
            ttl = _NOT_FOUND_TTL if is_permanent else _FAILURE_TTL
        finally:
            del self._lookups[name]
        self._cache[name] = _CacheEntry(result, ttl)
