"""Implements `WEBATLAS_KEEP_PAGES`, which stores the pages that an add-on spider fetches."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from inspect import iscoroutine
from typing import Any

from msgspec.structs import replace
from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem, NotConfigured
from scrapy.utils.misc import build_from_crawler, load_object

from webatlas.core.models.outcomes import Outcome
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.download.results import FetchResult, classify_response
from webatlas.crawler.hosts.link_scheduler import LinkScheduler
from webatlas.crawler.items import PageItem
from webatlas.crawler.policy.options import DEFAULT_TYPES
from webatlas.crawler.storage_protocols import RecordWriter


class AddonPageWriter:
    """Runs `WEBATLAS_PIPELINES` on each page, separately from the spider's pipelines and feeds."""

    def __init__(
        self, crawler: Crawler, writer: RecordWriter, link_scheduler: LinkScheduler
    ) -> None:
        self._crawler = crawler
        self._writer = writer
        self._link_scheduler = link_scheduler
        self._hosts: set[str] = set()

    def store_result(self, result: FetchResult) -> None:
        queued_request, response = result.queued_request, result.response
        if result.visit.outcome is Outcome.DROPPED:
            return
        # Recording a host's first URL as a seed adds the host to the scope.
        if (host := get_host(queued_request.url)) not in self._hosts:
            self._hosts.add(host)
            self._writer.write_run(replace(self._link_scheduler.run, seeds=[queued_request.url]))
        if response is not None:
            result = classify_response(
                queued_request.replace_metadata(request={}), response, DEFAULT_TYPES, max_retries=0
            )
        elif result.visit.outcome is Outcome.ERROR:  # A missing response may be transient.
            result = FetchResult(queued_request, replace(result.visit, outcome=Outcome.DEFERRED))
        if result.is_page and result.response:
            item = PageItem(result.visit, result.response)
            with suppress(DropItem):  # For a placeholder page, the pipeline has updated the visit.
                for pipeline in self._pipelines:
                    if iscoroutine(coroutine := pipeline.process_item(item)):
                        coroutine.close()  # Skip PDF link extraction, which the add-on never uses.
            if item.is_stored:
                return
        self._writer.append(result.visit)

    @cached_property
    def _pipelines(self) -> Sequence[Any]:
        orders = self._crawler.settings.getdict("WEBATLAS_PIPELINES")
        pipelines = []
        for path in sorted(orders, key=orders.__getitem__):
            with suppress(NotConfigured):
                pipelines.append(build_from_crawler(load_object(path), self._crawler))
        return pipelines
