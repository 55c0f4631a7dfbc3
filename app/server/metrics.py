"""The crawl and the last build as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from webatlas.app.server.state import AtlasPool
from webatlas.core.errors import WebatlasError
from webatlas.core.models.crawl_status import CrawlStatus

_GAUGES = {
    "queued": "URLs queued for fetching",
    "leased": "URLs leased to workers",
    "held": "URLs suspended until a later run",
    "hosts": "Hosts known to the crawl",
    "workers": "Live workers",
}


class AtlasCollector(Collector):
    """Collects Prometheus metrics from the last build, and from every crawl in Redis."""

    def __init__(self, atlas_pool: AtlasPool, data_path: str, redis_url: str | None) -> None:
        self._atlas_pool = atlas_pool
        self._data_path = data_path
        self._redis_url = redis_url

    def collect(self) -> Iterator[Metric]:
        from webatlas.crawler.fleet.monitor import read_all_statuses  # It imports Scrapy.

        mapped_pages = GaugeMetricFamily(
            "webatlas_mapped_pages", "Pages in the last build", labels=["cluster"]
        )
        # The data directory may not exist yet.
        with suppress(WebatlasError), self._atlas_pool.acquire_atlas() as atlas:
            for cluster, count in atlas.results.count_pages_by_cluster().items():
                mapped_pages.add_metric([cluster], count)
        yield mapped_pages
        crawls = []
        with suppress(WebatlasError):
            crawls = read_all_statuses(self._data_path, self._redis_url)
        yield GaugeMetricFamily("webatlas_crawl_up", "1 if Redis has a crawl", bool(crawls))
        families: dict[str, Metric] = {}
        for crawl in crawls:
            for family in _iter_crawl_metrics(crawl):
                if (merged := families.setdefault(family.name, family)) is not family:
                    merged.samples += family.samples
        yield from families.values()


def _iter_crawl_metrics(crawl: CrawlStatus) -> Iterator[Metric]:
    def create_gauge(name: str, description: str, label: str, values: Mapping[str, int]) -> Metric:
        family = GaugeMetricFamily(f"webatlas_crawl_{name}", description, labels=["crawl", label])
        for key, value in values.items():
            family.add_metric([crawl.name, key], value)
        return family

    yield create_gauge("state", "1 for the crawl's state", "state", {crawl.state: 1})
    for name, total in msgspec.to_builtins(crawl.totals).items():
        counter = CounterMetricFamily(
            f"webatlas_crawl_{name}", f"The run's {name} so far", labels=["crawl"]
        )
        counter.add_metric([crawl.name], total)
        yield counter
    for name, count in (crawl.frontier_counts | {"workers": len(crawl.workers)}).items():
        gauge = GaugeMetricFamily(f"webatlas_crawl_{name}", _GAUGES[name], labels=["crawl"])
        gauge.add_metric([crawl.name], count)
        yield gauge
    yield create_gauge("outcomes", "URLs with each outcome", "outcome", crawl.outcomes)
    yield create_gauge("responses", "Responses with each status", "status", crawl.statuses)
    yield create_gauge("cluster_pages", "Pages in each cluster", "cluster", crawl.clusters)
