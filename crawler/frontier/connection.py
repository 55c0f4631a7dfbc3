"""The connection to a Redis server, a Redis Cluster, or the data directory's embedded server."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from scrapy.settings import BaseSettings
from scrapy_redis.connection import get_redis

from webatlas.core.errors import UsageError, WebatlasError
from webatlas.crawler.frontier.embedded import EmbeddedRedis

CONNECT_TIMEOUT_SECONDS = 15

_AOF_REWRITE_MIN_BYTES = 1 << 20

UNAVAILABLE_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
    exceptions.AskError,
)
"""Transient errors, which end when Redis is available again."""

# Error replies that are also transient. Redis 6.2 wraps them in a script error.
_TRANSIENT_REPLY = re.compile(
    r"(^|[ -])(BUSY|CLUSTERDOWN|MASTERDOWN|NOREPLICAS|READONLY) |cluster is down"
)

_SCRIPT_FILES = {"exchange": ("dupefilter", "queues", "exchange")}  # scripts with several files


def redact_password(url: str) -> str:
    """Return a Redis or proxy `url` without its credentials and query, even if it is malformed."""
    return re.sub(r"(?s)(^|(?<=://))(?!\w+://).*@", "", url).partition("?")[0]


@contextmanager
def translate_transient_errors() -> Iterator[None]:
    """Convert a transient error reply, such as BUSY, to one of `UNAVAILABLE_ERRORS`."""
    try:
        yield
    except exceptions.ResponseError as error:
        if _TRANSIENT_REPLY.search(str(error)):
            raise exceptions.TryAgainError(str(error).partition(" script: ")[0]) from error
        raise


def get_redis_url(settings: BaseSettings) -> str | None:
    """Return the URL that scrapy-redis's settings configure, or None."""
    if url := settings.get("REDIS_URL"):
        return str(url)
    if host := settings.get("REDIS_HOST"):
        # Without a path, the URL leaves the database to `REDIS_PARAMS`.
        return f"redis://{host}:{settings.get('REDIS_PORT', 6379)}/{settings.get('REDIS_DB', '')}"
    return None


class RedisConnection:
    """Owns the redis-py client. It detects a cluster, reconnects, and runs the Lua scripts."""

    def __init__(self, server: str | EmbeddedRedis, params: dict[str, Any] | None = None) -> None:
        self._params = dict(params or {})
        # With a URL, redis-py enables TLS only by its scheme.
        if self._params.pop("ssl", False) and isinstance(server, str):
            server = re.sub("^redis:", "rediss:", server)
        self._server = server
        self.address = redact_password(server) if isinstance(server, str) else "the data directory"
        self.is_cluster = False
        self.client: Any = None  # redis-py's two clients have no usable common type.

    async def open(self, timeout_seconds: float = CONNECT_TIMEOUT_SECONDS) -> None:
        deadline = time.monotonic() + timeout_seconds
        while True:
            try:
                return await self.reconnect()
            except UNAVAILABLE_ERRORS as error:
                if time.monotonic() >= deadline:
                    cause = str(error).rstrip(".") or "no response"
                    raise WebatlasError(f"cannot reach Redis at {self.address}: {cause}") from None
            await asyncio.sleep(0.1 if isinstance(self._server, str) else 0.005)

    async def reconnect(self) -> None:
        """Make one attempt to reconnect. On a cluster, this also reloads the slot map."""
        urls = [self._server if isinstance(self._server, str) else self._server.attach()]
        if self.is_cluster:
            # The node in the URL may be the one that failed.
            node_addresses = (
                f"[{n.host}]:{n.port}" if ":" in n.host else n.name for n in self._nodes
            )
            urls += [
                re.sub(r"(?<=[/@])[^/@?]+(?=[^@]*$)", address, urls[0], count=1)
                for address in node_addresses
            ]
        for url in urls:
            try:
                with translate_transient_errors():
                    await self._connect(url)
                return
            except UNAVAILABLE_ERRORS:
                if url is urls[-1]:
                    raise

    async def rewrite_aof(self) -> None:
        """Compact the embedded server's append-only file, which mostly logs finished queues."""
        if not isinstance(self._server, EmbeddedRedis):
            return
        with suppress(exceptions.ResponseError):  # Another worker has started a rewrite.
            if (await self.client.info("persistence"))["aof_current_size"] > _AOF_REWRITE_MIN_BYTES:
                await self.client.bgrewriteaof()
        while (await self.client.info("persistence"))["aof_rewrite_in_progress"]:
            await asyncio.sleep(0.005)

    async def aclose(self) -> None:
        await self._disconnect()
        if isinstance(self._server, EmbeddedRedis):
            await asyncio.to_thread(self._server.detach)

    async def run_script(self, script: str, keys: list[str], message: bytes) -> Any:
        """Run a script, which may also use other keys with the same hash tag."""
        source, digest = _load_script(script)
        # During a slot migration, a script must run on neither node, since the keys are split.
        # Both reject a multi-key command if a key is missing, so add one that never exists.
        keys = [*keys, f"{keys[0]}:absent"]
        try:
            return await self.client.evalsha(digest, len(keys), *keys, message)
        except exceptions.NoScriptError:
            return await self.client.eval(source, len(keys), *keys, message)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert any Redis error to a one-line `WebatlasError`."""
        try:
            with translate_transient_errors():
                yield
        except UNAVAILABLE_ERRORS as error:
            raise WebatlasError(
                f"lost the connection to Redis at {self.address}: {error}"
            ) from None
        except exceptions.RedisError as error:
            cause = str(error).partition(" script: ")[0]
            if isinstance(error, exceptions.OutOfMemoryError) or "maxmemory" in cause:
                raise WebatlasError(
                    f"Redis at {self.address} reached maxmemory. "
                    "Increase maxmemory, then rerun the command to resume"
                ) from None
            raise WebatlasError(f"Redis at {self.address} returned an error: {cause}") from None

    async def _connect(self, url: str) -> None:
        await self._disconnect()
        options = {
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            **self._params,
            "decode_responses": True,
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),  # The worker implements retries itself.
        }
        try:
            self.client = get_redis(url=url, **{**options, "redis_cls": Redis})
            info = await self._get_server_info()
        except ValueError, TypeError:
            raise UsageError(
                f"{self.address} is not a Redis URL such as redis://:PASSWORD@HOST:6379"
            ) from None
        except exceptions.AuthenticationError, exceptions.NoPermissionError:
            raise WebatlasError(f"Redis at {self.address} rejected the user or password") from None
        version = str(info.get("redis_version", ""))
        if (0,) <= tuple(map(int, re.findall(r"\d+", version))) < (6, 2):
            raise WebatlasError(f"Redis at {self.address} is {version}: 6.2 or later is needed")
        if info.get("loading"):
            raise exceptions.BusyLoadingError("it is still loading its data")
        if info.get("maxmemory") and str(info.get("maxmemory_policy")).startswith("allkeys"):
            raise WebatlasError(
                f"Redis at {self.address} would evict queued URLs: set maxmemory-policy noeviction"
            )
        if info.get("cluster_enabled"):
            await self._disconnect()
            self.client = get_redis(url=url, **{**options, "redis_cls": RedisCluster})
            await self.client.initialize()
            self._nodes, self.is_cluster = self.client.get_nodes(), True

    async def _get_server_info(self) -> dict[str, Any]:
        try:
            return dict(await self.client.info())
        except exceptions.ResponseError:  # Managed services may disable or rename INFO.
            reply = await self.client.execute_command("HELLO", 2)
        hello = dict(zip(reply[::2], reply[1::2], strict=True))
        return {"redis_version": hello["version"], "cluster_enabled": hello["mode"] == "cluster"}

    async def _disconnect(self) -> None:
        if self.client is not None:
            with suppress(*UNAVAILABLE_ERRORS):
                await self.client.aclose()


@cache
def _load_script(name: str) -> tuple[str, str]:
    directory = files("webatlas.crawler.frontier") / "lua"
    source = "\n".join(
        (directory / f"{part}.lua").read_text() for part in _SCRIPT_FILES.get(name, [name])
    )
    return source, sha1(source.encode(), usedforsecurity=False).hexdigest()
