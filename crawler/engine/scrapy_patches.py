"""All patches of Scrapy and uses of its private API. Review this module when upgrading Scrapy."""

import asyncio
import inspect
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from contextvars import ContextVar
from functools import partial, reduce
from http.cookiejar import Cookie
from typing import IO, TYPE_CHECKING, Any

import scrapy
from scrapy import Request, Spider, signals
from scrapy.core import downloader as scrapy_downloader
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.extensions.feedexport import FeedExporter, FeedSlot, FeedStorageProtocol
from scrapy.http import Response
from scrapy.http import request as scrapy_request
from scrapy.http.cookies import CookieJar
from scrapy.pipelines import ItemPipelineManager
from scrapy.utils.defer import ensure_awaitable, maybe_deferred_to_future
from scrapy.utils.log import logformatter_adapter
from twisted.python.failure import Failure

from webatlas.core.errors import WebatlasError
from webatlas.crawler.engine.quiet import QuietSignals

if TYPE_CHECKING:  # It imports tldextract and requests, which the `web` spider rarely needs.
    from scrapy.downloadermiddlewares.cookies import CookiesMiddleware

logger = logging.getLogger(__name__)

type _CookieListener = Callable[[Any, Cookie, bool], None]

handled_request_id: ContextVar[int | None] = ContextVar("handled_request_id", default=None)
"""After `add_download_hook`, the id of the request whose callback or pipelines are running."""

_PRIVATE_NAMES = (
    "ExecutionEngine._handle_downloader_output",
    "ExecutionEngine._remove_request",
    "ExecutionEngine._start_scheduled_request",
    "FeedExporter._start_new_batch",
    "Request._headers",
    "Request._id",
    "downloader._DELAY_DEADLINE_META_KEY",
    "request._active_crawler",
    "engine._slot.closing",
    "engine._slot.nextcall",
    "engine._start_request_processing_awaitable",
    "engine.scraper.itemproc._mw_methods_requiring_spider",
)


def check_private_names(engine: ExecutionEngine) -> None:
    """Raise `WebatlasError` if Scrapy lacks one of `_PRIVATE_NAMES`. The spider must be open."""
    roots: dict[str, Any] = {c.__name__: c for c in (ExecutionEngine, FeedExporter, Request)}
    roots |= {"downloader": scrapy_downloader, "request": scrapy_request, "engine": engine}
    missing_names = []
    for name in _PRIVATE_NAMES:
        root, *attributes = name.split(".")
        try:
            reduce(getattr, attributes, roots[root])
        except AttributeError:
            missing_names.append(name)
    if missing_names:
        raise _create_version_error(", ".join(missing_names))


def _create_version_error(missing_names: str) -> WebatlasError:
    return WebatlasError(
        f"Scrapy {scrapy.__version__} has no {missing_names}, which webatlas needs: "
        "upgrade webatlas, or install Scrapy 2.20"
    )


def get_spider_arguments(crawler: Crawler) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments of the calling `Crawler.crawl`, which Scrapy does not store."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_crawl = frame.f_code.co_qualname in ("Crawler.crawl", "Crawler.crawl_async")
        call = inspect.getargvalues(frame)
        if is_crawl and call.varargs and call.keywords and call.locals["self"] is crawler:
            return call.locals[call.varargs], call.locals[call.keywords]
    raise _create_version_error("Crawler.crawl(*args, **kwargs)")


def get_compiled_rules(spider: Spider, request: Request) -> Sequence[Any]:
    """Return the `CrawlSpider` rules that the `rule` meta key of `request` indexes, if any."""
    if type(request.meta.get("rule")) is not int or not hasattr(spider, "parse_with_rules"):
        return ()
    names = {getattr(function, "__name__", "") for function in (request.callback, request.errback)}
    return getattr(spider, "_rules", ()) if names & {"_callback", "_errback"} else ()


def wake_engine(engine: ExecutionEngine) -> None:
    """Make the engine poll the scheduler now. Otherwise it polls an empty one every 5 seconds."""
    if engine._slot and not engine._slot.closing:
        engine._slot.nextcall.schedule()


def add_request_finished_hook(engine: ExecutionEngine, callback: Callable[[Request], None]) -> None:
    """Call `callback` after a request's callbacks and pipelines. Scrapy has no signal for that."""
    remove = engine._remove_request

    def finish(result: Any, request: Request) -> None:
        try:
            callback(request)
        finally:
            remove(result, request)

    engine._remove_request = finish  # type: ignore[method-assign,assignment]


def add_download_hook(engine: ExecutionEngine, callback: Callable[[Request, Any], Any]) -> None:
    """Call `callback(request, output)` after the downloader middlewares of a scheduled request."""
    handle = engine._handle_downloader_output

    def observe(output: Any, request: Request) -> Any:
        callback(request, output.value if isinstance(output, Failure) else output)
        with handled_request_id.set(request.id):
            return handle(output, request)

    vars(engine).update(_handle_downloader_output=observe)


def add_feed_batch_hook(exporter: FeedExporter, callback: Callable[[FeedSlot], None]) -> None:
    start = exporter._start_new_batch

    def observe(*arguments: Any, **keywords: Any) -> FeedSlot:
        callback(slot := start(*arguments, **keywords))
        return slot

    vars(exporter).update(_start_new_batch=observe)


def intercept_feed_start(slot: FeedSlot, start: Callable[[], Awaitable[None]]) -> None:
    """Call `start` instead of the next `slot.start_exporting`, which `start` must then call."""

    async def start_once() -> None:
        del vars(slot)["start_exporting"]
        await start()

    vars(slot).update(start_exporting=start_once)


def set_feed_file(storage: FeedStorageProtocol, file: IO[bytes]) -> None:
    """Make `storage` write to `file` instead of opening its own path."""
    vars(storage).update(open=lambda spider: file)


def wrap_feed_store(
    storage: FeedStorageProtocol,
    wrapper: Callable[[Callable[[IO[bytes]], Any], IO[bytes]], Awaitable[None]],
) -> None:
    """Route `storage.store` through `wrapper(store, file)`."""
    vars(storage).update(store=partial(wrapper, storage.store))


def wrap_download_handlers(
    engine: ExecutionEngine,
    wrapper: Callable[[Callable[[Request], Awaitable[Response]], Request], Awaitable[Response]],
) -> None:
    """Route each download through `wrapper(download, request)`, after all middlewares."""
    handlers = engine.downloader.handlers
    vars(handlers).update(download_request_async=partial(wrapper, handlers.download_request_async))


def observe_cookies(
    middleware: CookiesMiddleware, on_change: _CookieListener
) -> defaultdict[Any, CookieJar]:
    """Call `on_change(jar_name, cookie, is_set)` for each cookie change. Return the jars."""
    middleware.jars = _ObservedJars(middleware.jars, on_change)
    return middleware.jars


class _ObservedJars(defaultdict[Any, CookieJar]):
    """Patches `set_cookie` and `clear` of each jar that is added."""

    def __init__(self, jars: defaultdict[Any, CookieJar], on_change: _CookieListener) -> None:
        super().__init__(jars.default_factory)
        self._on_change = on_change
        for name, jar in jars.items():
            self[name] = jar

    def __missing__(self, name: Any) -> CookieJar:
        """`defaultdict.__missing__` does not call `__setitem__`."""
        assert self.default_factory
        self[name] = jar = self.default_factory()
        return jar

    def __setitem__(self, name: Any, jar: CookieJar) -> None:
        super().__setitem__(name, jar)
        inner_jar, on_change = jar.jar, partial(self._on_change, name)
        set_cookie, clear = inner_jar.set_cookie, inner_jar.clear

        def set_and_report(cookie: Cookie) -> None:
            set_cookie(cookie)
            on_change(cookie, True)

        def clear_and_report(*selector: str | None) -> None:
            previous_cookies = set(inner_jar)
            clear(*selector)
            for cookie in previous_cookies - set(inner_jar):
                on_change(cookie, False)

        vars(inner_jar).update(set_cookie=set_and_report, clear=clear_and_report)
        for cookie in inner_jar:
            on_change(cookie, True)


def is_reading_start(engine: ExecutionEngine) -> bool:
    """Whether the request that is being scheduled comes directly from `start()`."""
    task = engine._start_request_processing_awaitable
    return task is not None and task is asyncio.current_task()


def get_delay_deadline(request: Request) -> float:
    """Return the Unix time until which the request's `delay` meta key delays it, or 0."""
    return float(request.meta.get(scrapy_downloader._DELAY_DEADLINE_META_KEY, (0, 0))[1])


def set_request_id(request: Request, request_id: int) -> None:
    request._id = request_id


def install_request_fast_path(
    engine: ExecutionEngine,
    download: Callable[[Request], Awaitable[Response | Request]],
    callbacks: Container[object],
) -> None:
    """Run each request's `download`, callback and pipelines in one task, for CPU cache locality.

    This applies to `callbacks`, plain functions that yield only items, if there is no spider
    middleware. Scrapy's three tasks, dozen Deferreds and five generators are then pure overhead.
    Any other output is passed to the engine after the download.
    """
    slot, scraper, spider = engine._slot, engine.scraper, engine.spider
    assert slot and spider
    scraper.signals = QuietSignals(engine.crawler)
    send = scraper.signals.send_catch_log
    tasks: dict[Request, asyncio.Task[None]] = {}  # The event loop has only weak references.

    def start_request() -> bool:
        if (request := slot.scheduler.next_request()) is None:
            send(signals.scheduler_empty)
            return False
        slot.add_request(request)
        tasks[request] = asyncio.create_task(process_request(request, download(request)))
        return True

    async def process_request(request: Request, downloading: Awaitable[Response | Request]) -> None:
        scrapy_request._active_crawler.set(engine.crawler)
        try:
            try:
                output: Response | Request | Failure = await downloading
            except Exception:
                output = Failure()  # type: ignore[no-untyped-call]
            await deliver_output(output, request)
        except Exception:
            logger.exception("Error while processing %s", request)
        finally:
            del tasks[request]
            engine._remove_request(None, request)
            wake_engine(engine)

    async def deliver_output(output: Response | Request | Failure, request: Request) -> None:
        if isinstance(output, Response):
            response_request = output.request = output.request or request
            if line := engine.logformatter.crawled(response_request, output, spider):
                logger.log(*logformatter_adapter(line), extra={"spider": spider})
            send(
                signals.response_received, response=output, request=response_request, spider=spider
            )
            callback = response_request.callback or spider.parse
            if getattr(callback, "__func__", callback) in callbacks:
                for item in callback(output) or ():
                    await scraper.start_itemproc_async(item, response=output)
                return
        await maybe_deferred_to_future(engine._handle_downloader_output(output, request))

    if not scraper.spidermw.middlewares:
        vars(engine).update(_start_scheduled_request=start_request)


class ItemProcessor(ItemPipelineManager):
    """An `ItemPipelineManager` that skips the awaitable check if a pipeline returns a dict."""

    async def process_item_async(self, item: Any) -> Any:
        if self._mw_methods_requiring_spider:
            return await super().process_item_async(item)
        for method in self.methods["process_item"]:
            assert method
            if not isinstance(item := method(item), dict):
                item = await ensure_awaitable(item)
        return item


def get_request_headers(request: Request) -> list[tuple[str, str]]:
    """Return the headers of `request` without allocating an empty `Headers` object."""
    return request._headers.to_tuple_list() if request._headers else []


def set_response_headers(response: Response, pairs: Iterable[tuple[bytes, bytes]]) -> None:
    """Set the headers of `response`, several times faster than `Headers` normalizes them."""
    fields: dict[bytes, list[bytes]] = {}
    for name, value in pairs:
        fields.setdefault(name.title(), []).append(value)
    dict.update(response.headers, fields)


def normalize_header_names(response: Response) -> None:
    """Convert header names to title case for `get_header`. A middleware may use any case."""
    pairs = [(name, value) for name, values in response.headers.items() for value in values]
    response.headers.clear()
    set_response_headers(response, pairs)
