"""Synchronizes the jars of Scrapy's cookie middleware across all processes of a crawl."""

import json
from contextlib import suppress
from hashlib import sha256
from http.cookiejar import Cookie
from typing import Any

from scrapy.downloadermiddlewares.cookies import CookiesMiddleware

from webatlas.core.errors import WebatlasError
from webatlas.crawler.download.cipher import WrongSecretError
from webatlas.crawler.engine import scrapy_patches
from webatlas.crawler.engine.value_serializer import ValueSerializer
from webatlas.crawler.frontier.state_store import CrawlStateStore


class SharedCookies:
    """Tracks local cookie changes, and exchanges them with other workers through Redis."""

    def __init__(
        self,
        middleware: CookiesMiddleware,
        state_store: CrawlStateStore,
        serializer: ValueSerializer,
    ) -> None:
        self._state_store = state_store
        self._serializer = serializer
        self._version = 0  # the last version of the shared jars that was read
        self._changes: dict[tuple[Any, ...], Cookie | None] = {}  # by jar, domain, path and name
        self._jars = scrapy_patches.observe_cookies(middleware, self._record_change)

    @property
    def has_changes(self) -> bool:
        return bool(self._changes)

    async def sync(self) -> None:
        """Send local cookie changes to Redis, and apply those of other workers."""
        sent = self._changes.copy()
        entries = {
            sha256(repr(key).encode()).hexdigest()[:24]: json.dumps(
                self._serializer.serialize_encrypted([key, cookie and vars(cookie)])
            )
            for key, cookie in sent.items()
        }
        self._version, remote_changes = await self._state_store.sync_cookies(entries, self._version)
        for key, cookie in sent.items():
            if self._changes[key] is cookie:
                del self._changes[key]
        for text in remote_changes:
            try:
                key, fields = self._serializer.deserialize(json.loads(text))
            except WrongSecretError as error:
                raise WebatlasError(str(error)) from None
            if key not in self._changes:  # A pending local change is newer.
                self._apply_change(key, fields)
                self._changes.pop(key, None)

    def _record_change(self, jar_name: Any, cookie: Cookie, is_set: bool) -> None:
        self._changes[jar_name, cookie.domain, cookie.path, cookie.name] = (
            cookie if is_set else None
        )

    def _apply_change(self, key: tuple[Any, ...], fields: dict[str, Any] | None) -> None:
        jar = self._jars[key[0]]
        if fields is None:
            with suppress(KeyError):
                jar.clear(*key[1:])
        else:
            cookie = Cookie.__new__(Cookie)
            vars(cookie).update(fields)
            jar.set_cookie(cookie)
