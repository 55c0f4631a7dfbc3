"""Runs the `web` spider in one or more local processes, as `scrapy crawl web` would in each."""

import asyncio
import logging
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any
from uuid import uuid4

from scrapy import signals
from scrapy.crawler import AsyncCrawlerProcess, Crawler
from scrapy.settings import Settings

from webatlas.core.models.crawl_status import CrawlStatus
from webatlas.core.parsing.seeds import Seed, read_seeds
from webatlas.core.parsing.urls import get_host
from webatlas.core.utils.cpu_count import count_usable_cores
from webatlas.crawler.engine.components import get_components
from webatlas.crawler.engine.shutdown import ShutdownState
from webatlas.crawler.fleet.worker import Worker
from webatlas.crawler.policy.options import read_policy_overrides
from webatlas.crawler.spiders.web import WebSpider

logger = logging.getLogger(__name__)

_HOSTS_PER_WORKER = 200  # At one request per second, fewer hosts leave a core mostly idle.
_MAX_WORKER_COUNT = 8


def launch_workers(
    arguments: Sequence[str],
    overrides: dict[str, Any],
    workers: int | None,
    on_status: Callable[[CrawlStatus], None],
) -> ShutdownState:
    """Crawl with this process as the primary worker, calling `on_status` periodically."""
    seeds, warnings = read_seeds(arguments)  # Read only once, since a file may be a pipe.
    for warning in warnings:
        logger.warning("%s", warning)
    settings = Settings()
    settings.setmodule("webatlas.crawler.settings", priority="project")
    settings.setdict({"WEBATLAS_LAUNCH": uuid4().hex, **overrides}, priority="cmdline")
    worker_count = (
        1 if settings.getdict("FEEDS") else workers or _choose_worker_count(seeds, settings)
    )
    stop_reader, stop_writer = os.pipe()
    context = multiprocessing.get_context("fork")
    status_pipes = [context.Pipe(duplex=False) for _ in range(worker_count - 1)]
    processes = [
        context.Process(
            target=_run_secondary_worker, args=(settings, seeds, stop_reader, stop_writer, sender)
        )
        for _, sender in status_pipes
    ]
    for process in processes:
        process.start()

    async def report_status(crawler: Crawler, worker: Worker) -> None:
        while not worker.is_stopping:
            if worker.heartbeat.status:
                on_status(worker.heartbeat.status)
            await asyncio.sleep(0.25)
        os.write(stop_writer, b"stop")

    try:
        shutdown_state = _run_crawler(settings, seeds, report_status)
    finally:
        os.close(stop_writer)
        for process in processes:
            process.join()
        os.close(stop_reader)
    # The worker that exited last has the most recent status.
    statuses = [shutdown_state.status, *(pipe.recv() for pipe, _ in status_pipes if pipe.poll())]
    shutdown_state.status = max(
        filter(None, statuses), key=lambda status: status.outcome_count, default=None
    )
    return shutdown_state


def _choose_worker_count(seeds: Sequence[Seed], settings: Settings) -> int:
    host_count = len({get_host(seed.url) for seed in seeds})
    is_unthrottled = read_policy_overrides(settings).get("delay") == 0
    hosts_per_worker = 2 if is_unthrottled else _HOSTS_PER_WORKER
    return max(1, min(count_usable_cores(), _MAX_WORKER_COUNT, host_count // hosts_per_worker))


def _run_secondary_worker(
    settings: Settings,
    seeds: Sequence[Seed],
    stop_reader: int,
    stop_writer: int,
    status_sender: Connection,
) -> None:
    """Run until the crawl ends, or the primary worker stops or crashes."""
    os.close(stop_writer)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The primary worker logs any errors about the options, the seeds and Redis.
    logging.disable(logging.ERROR)

    async def stop_with_primary(crawler: Crawler, worker: Worker) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        loop.add_reader(stop_reader, stop.set)
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        while not worker.is_joined and not stop.is_set():
            await asyncio.sleep(0.05)
        logging.disable(logging.WARNING)
        await stop.wait()
        loop.remove_reader(stop_reader)
        await crawler.stop_async()

    status_sender.send(
        _run_crawler(settings, seeds, stop_with_primary, handles_signals=False).status
    )


def _run_crawler(
    settings: Settings,
    seeds: Sequence[Seed],
    monitor: Callable[[Crawler, Worker], Any],
    handles_signals: bool = True,
) -> ShutdownState:
    needs_log_handler = settings.get("LOG_FILE") or settings.getpriority("LOG_LEVEL") == 40
    settings.set("LOG_INSTALL_ROOT_HANDLER", bool(needs_log_handler), priority="cmdline")
    process = AsyncCrawlerProcess(settings)
    crawler = process.create_crawler(WebSpider)
    tasks = []

    def start_monitor() -> None:
        tasks.append(asyncio.create_task(monitor(crawler, get_components(crawler).worker)))

    crawler.signals.connect(start_monitor, signals.spider_opened)
    crawl_task = process.crawl(crawler, seeds=list(seeds))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    process.start(install_signal_handlers=handles_signals)
    for number, handler in handlers.items():
        signal.signal(number, handler)  # Otherwise the build that follows would ignore Ctrl-C.
    if not crawl_task.cancelled():
        crawl_task.result()
    return get_components(crawler).shutdown_state
