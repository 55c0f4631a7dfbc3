"""Renders pages in a browser tab, and routes all of their requests through the crawler."""

import asyncio
import time
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, Self

import msgspec

from webatlas.crawler.download.client import HttpRequest, HttpResponse
from webatlas.crawler.render.browser import Browser, BrowserClosedError, BrowserError

MAX_REQUEST_COUNT = 300  # per page
MAX_SCROLL_COUNT = 30
MAX_SCRIPT_SECONDS = 15  # per page, excluding the time spent waiting for its requests
CALL_TIMEOUT_SECONDS = 12

_MAX_MARKUP_LENGTH = 16_000_000
_IDLE_ROUNDS = 4  # An active page counts as stable after this many rounds without new content.
_LOADED_RESOURCE_TYPES = frozenset({"Script", "Stylesheet", "XHR", "Fetch", "Other", "Preflight"})
_STRIPPED_HEADERS = frozenset({"content-length", "content-encoding", "transfer-encoding", "link"})

type LoadResource = Callable[[HttpRequest], Awaitable[HttpResponse | None]]
"""Fetches a page's subresource. Returns None if it is blocked or fails."""


class PageError(Exception):
    """The page hung or crashed, so its tab cannot be reused."""


class PageSnapshot(NamedTuple):
    """A page's URL and markup after its scripts have run."""

    url: str  # the final URL, with any fragment
    markup: str  # empty if the page navigated to another document


class _DomState(msgspec.Struct, rename="camel"):
    """The result of `waitUntilStable` in page.js."""

    is_stable: bool
    size: int
    url: str
    can_scroll: bool


class _PageContext:
    """The state of the page that a tab is rendering."""

    def __init__(self, document: HttpResponse, load: LoadResource) -> None:
        self.document: HttpResponse | None = document  # None once the tab has requested it
        self.load = load
        self.navigation_url = ""
        self.load_tasks: set[asyncio.Task[None]] = set()
        self.request_counts: Counter[str] = Counter()


class Tab:
    """A browser tab that renders one page at a time and is reused for later pages."""

    def __init__(self, browser: Browser, context: str, target: str, session: str) -> None:
        self._browser = browser
        self._context = context
        self._target = target
        self._session = session
        self._page: _PageContext | None = None
        self._url = ""
        self._crashed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        browser.listeners[session] = self._on_event

    @classmethod
    async def open(cls, browser: Browser, user_agent: str) -> Self:
        """Open a tab with isolated, in-memory cookies and storage."""
        context = (await browser.call_method("Target.createBrowserContext"))["browserContextId"]
        browser.send_command(
            "Browser.setDownloadBehavior", behavior="deny", browserContextId=context
        )
        created = await browser.call_method(
            "Target.createTarget",
            url="about:blank",
            browserContextId=context,
            width=1280,
            height=900,
        )
        target = created["targetId"]
        attached = await browser.call_method("Target.attachToTarget", targetId=target, flatten=True)
        session = attached["sessionId"]
        browser.send_command("Inspector.enable", session)
        browser.send_command("Page.enable", session)
        browser.send_command("Emulation.setUserAgentOverride", session, userAgent=user_agent)
        browser.send_command(
            "Page.addScriptToEvaluateOnNewDocument", session, source=_load_page_script()
        )
        await browser.call_method("Fetch.enable", session)
        return cls(browser, context, target, session)

    @property
    def is_usable(self) -> bool:
        return not self._crashed.done()

    def close(self) -> None:
        self._on_event("Inspector.targetCrashed", {})
        self._browser.listeners.pop(self._session, None)
        self._browser.send_command("Target.disposeBrowserContext", browserContextId=self._context)

    async def render_page(
        self, url: str, document: HttpResponse, load: LoadResource
    ) -> PageSnapshot:
        """Load `document` as `url`, and run its scripts until the content is stable."""
        try:
            if "#" in url and url.partition("#")[0] == self._url.partition("#")[0]:
                # A fragment-only navigation would not reset the previous page's state.
                await self._call_method("Page.navigate", url="about:blank")
            self._url, self._page = url, _PageContext(document, load)
            page = self._page
            if failure := (await self._call_method("Page.navigate", url=url)).get("errorText"):
                raise PageError(f"navigation failed: {failure}")
            try:
                final_url = await self._wait_until_stable(page)
                markup = (
                    ""
                    if page.navigation_url
                    else await self._evaluate_script(f"serializeDocument({_MAX_MARKUP_LENGTH})")
                )
            except BrowserError as error:
                if isinstance(error, BrowserClosedError) or not page.navigation_url:
                    raise
            self._url = page.navigation_url or final_url
            return PageSnapshot(self._url, "" if page.navigation_url else str(markup))
        finally:
            for task in self._page.load_tasks if self._page else ():
                task.cancel()
            self._page = None

    async def _wait_until_stable(self, page: _PageContext) -> str:
        """Wait and scroll until no more content appears. Return the URL before any scrolling."""
        url, size, idle_rounds, scroll_count, script_seconds = "", -1, 0, 0, 0.0
        should_scroll, has_loaded, scrolled_size = False, False, -1
        while script_seconds < MAX_SCRIPT_SECONDS and not page.navigation_url:
            path_count, request_count, started = (
                len(page.request_counts),
                page.request_counts.total(),
                time.monotonic(),
            )
            call = f"waitUntilStable({should_scroll:d}, {has_loaded:d})"
            state = msgspec.convert(await self._evaluate_script(call), _DomState)
            script_seconds += time.monotonic() - started
            url = url if scroll_count else state.url
            is_idle = (
                state.is_stable
                and not page.load_tasks
                and page.request_counts.total() == request_count
            )
            if has_loaded := bool(page.load_tasks):
                await asyncio.wait(page.load_tasks)
            # A page that polls or shows a clock is never idle, but its content stops growing.
            has_grown = abs(state.size - size) > 10 or len(page.request_counts) > path_count
            idle_rounds, size = 0 if has_grown else idle_rounds + 1, state.size
            is_stable = is_idle or idle_rounds >= _IDLE_ROUNDS
            is_fully_scrolled = (
                not state.can_scroll or size <= scrolled_size or scroll_count >= MAX_SCROLL_COUNT
            )
            if is_stable and is_fully_scrolled:
                break
            if should_scroll := is_stable:
                scroll_count, scrolled_size, idle_rounds = (
                    scroll_count + 1,
                    size + 10,
                    _IDLE_ROUNDS - 2,
                )
        return url

    async def _evaluate_script(self, call: str) -> Any:
        result = await self._call_method(
            "Runtime.evaluate",
            expression=f"__webatlas.{call}",
            awaitPromise=True,
            returnByValue=True,
        )
        if "exceptionDetails" in result:
            raise BrowserError("its content could not be read")
        return result["result"].get("value")

    async def _call_method(self, method: str, **params: Any) -> dict[str, Any]:
        call = asyncio.create_task(self._browser.call_method(method, self._session, **params))
        try:
            futures: list[asyncio.Future[Any]] = [call, self._crashed]
            await asyncio.wait(
                futures, timeout=CALL_TIMEOUT_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if call.done():
                return call.result()
        finally:
            call.cancel()
        if not self._browser.is_alive:
            raise BrowserClosedError("the browser has exited")
        if self._crashed.done():
            raise PageError("its scripts crashed the tab, or exceeded the memory limit")
        raise PageError(f"its scripts hung for {CALL_TIMEOUT_SECONDS} s")

    def _on_event(self, name: str, event: dict[str, Any]) -> None:
        if name == "Fetch.requestPaused":
            self._on_request(event)
        elif name == "Page.javascriptDialogOpening":
            is_unload = event["type"] == "beforeunload"
            self._browser.send_command(
                "Page.handleJavaScriptDialog", self._session, accept=is_unload
            )
        elif name == "Inspector.targetCrashed" and not self._crashed.done():
            self._crashed.set_result(None)

    def _on_request(self, event: dict[str, Any]) -> None:
        page, request, request_id = self._page, event["request"], event["requestId"]
        url, resource_type, response = request["url"], event["resourceType"], None
        if page and resource_type == "Document" and event["frameId"] == self._target:
            response, page.document = page.document, None
            is_navigation = url != self._url.partition("#")[0] and request["method"] == "GET"
            if not response and is_navigation and not page.navigation_url:
                page.navigation_url = url + request.get("urlFragment", "")
        elif (
            page
            and not page.document
            and _is_needed(event)
            and page.request_counts.total() < MAX_REQUEST_COUNT
        ):
            page.request_counts[url.partition("?")[0]] += 1
            body = b"".join(
                b64decode(e.get("bytes", "")) for e in request.get("postDataEntries", ())
            )
            http_request = HttpRequest(
                url, request["method"], list(request["headers"].items()), body
            )
            task = asyncio.create_task(self._load_resource(request_id, page.load(http_request)))
            page.load_tasks.add(task)
            task.add_done_callback(page.load_tasks.discard)
            return
        self._resolve_request(request_id, response)

    async def _load_resource(
        self, request_id: str, pending_response: Awaitable[HttpResponse | None]
    ) -> None:
        response = None
        try:
            response = await pending_response
        finally:
            self._resolve_request(request_id, response)

    def _resolve_request(self, request_id: str, response: HttpResponse | None) -> None:
        if response is None:
            # Only "Aborted" leaves the page intact. Other errors replace it with an error page.
            self._browser.send_command(
                "Fetch.failRequest", self._session, requestId=request_id, errorReason="Aborted"
            )
            return
        pairs = (
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers
        )
        self._browser.send_command(
            "Fetch.fulfillRequest",
            self._session,
            requestId=request_id,
            responseCode=response.status,
            responsePhrase="-",
            responseHeaders=[
                {"name": n, "value": v} for n, v in pairs if n.lower() not in _STRIPPED_HEADERS
            ],
            body=b64encode(response.body).decode(),
        )


def _is_needed(event: dict[str, Any]) -> bool:
    """The resource type "Other" includes worker scripts, but also favicons and prefetches."""
    headers = event["request"]["headers"]
    is_optional = "image/" in headers.get("Accept", "") or "Sec-Purpose" in headers
    return event["resourceType"] in _LOADED_RESOURCE_TYPES and not is_optional


@cache
def _load_page_script() -> str:
    return (files("webatlas.crawler.render") / "page.js").read_text()
