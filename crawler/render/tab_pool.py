"""Manages a worker's browser process and tabs."""

import asyncio

import msgspec

from webatlas.core.parsing.urls import get_host
from webatlas.crawler.download.client import HttpResponse
from webatlas.crawler.render.browser import Browser, BrowserClosedError, BrowserError
from webatlas.crawler.render.tab import LoadResource, PageError, PageSnapshot, Tab

MAX_TAB_COUNT = 8

_PAGES_PER_TAB = 200  # A tab's memory use grows with each page.
_PAGE_TIMEOUT_SECONDS = 600  # in total, including politeness delays for subresources


class TabPool:
    """Starts the browser on first use, and reuses one tab for each active host."""

    def __init__(self, executable: str, user_agent: str) -> None:
        self._executable = executable
        self._user_agent = user_agent
        self._browser: Browser | None = None
        self._start_lock = asyncio.Lock()
        self._semaphore = asyncio.Semaphore(MAX_TAB_COUNT)
        # Opening a tab costs more than rendering a page. On one host, a tab reuses its process.
        self._idle_tabs: dict[str, tuple[Tab, int]] = {}  # (tab, page count) by host, oldest first
        self._busy_count = 0

    async def render_page(
        self, url: str, document: HttpResponse, load: LoadResource
    ) -> PageSnapshot:
        """Render `document`. Raise `PageError` if the page fails, `BrowserError` if startup does.

        Only one page per host may be rendered at a time.
        """
        async with self._semaphore:
            self._busy_count += 1
            try:
                for _ in range(2):
                    try:
                        return await self._render_in_tab(url, document, load)
                    except BrowserClosedError:
                        continue  # The browser was killed, or another tab's page crashed it.
                raise PageError("the browser crashed twice on this page")
            finally:
                self._busy_count -= 1

    async def close(self) -> None:
        async with self._start_lock:
            if self._browser:
                await self._browser.close()

    async def _render_in_tab(
        self, url: str, document: HttpResponse, load: LoadResource
    ) -> PageSnapshot:
        tab, page_count = self._idle_tabs.pop(get_host(url), (None, 0))
        if tab is None or not tab.is_usable:
            tab, page_count = await self._open_tab(), 0
        try:
            snapshot = await asyncio.wait_for(
                tab.render_page(url, document, load), _PAGE_TIMEOUT_SECONDS
            )
        except BaseException as error:
            tab.close()
            is_page_error = isinstance(error, TimeoutError | msgspec.ValidationError)
            if is_page_error or type(error) is BrowserError:
                raise PageError(
                    str(error) or f"timed out after {_PAGE_TIMEOUT_SECONDS} s"
                ) from None
            raise
        if page_count < _PAGES_PER_TAB:
            self._idle_tabs[get_host(url)] = tab, page_count + 1
        else:
            tab.close()
        return snapshot

    async def _open_tab(self) -> Tab:
        while self._idle_tabs and len(self._idle_tabs) + self._busy_count > MAX_TAB_COUNT:
            self._idle_tabs.pop(next(iter(self._idle_tabs)))[0].close()
        async with self._start_lock:
            if self._browser is None or not self._browser.is_alive:
                if self._browser:
                    await self._browser.close()
                self._browser = await Browser.start(self._executable)
        return await Tab.open(self._browser, self._user_agent)
