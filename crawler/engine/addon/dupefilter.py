"""Filters duplicate requests across all processes, using the spider's request fingerprints."""

from collections import Counter
from secrets import token_hex

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.request import RequestFingerprinter

from webatlas.core.models.queued_request import QueuedRequest, compute_request_fingerprint

_MAX_RECENT_COUNT = 500_000
_FINGERPRINT_FILTER_MODULES = ("scrapy.dupefilters", "scrapy_redis.dupefilter")


class DistributedDupeFilter:
    """Combines `DUPEFILTER_CLASS` with the frontier's seen set."""

    def __init__(self, crawler: Crawler) -> None:
        filter_class = load_object(crawler.settings["DUPEFILTER_CLASS"])
        # A filter that only compares fingerprints is replaced by the frontier's seen set.
        self._is_shared = (
            filter_class.request_seen.__module__ in _FINGERPRINT_FILTER_MODULES
            and hasattr(filter_class, "request_fingerprint")
        )
        is_stock = self._is_shared and filter_class.__module__ in _FINGERPRINT_FILTER_MODULES
        self.local_filter = (
            RFPDupeFilter(
                debug=crawler.settings.getbool("DUPEFILTER_DEBUG"),
                fingerprinter=crawler.request_fingerprinter,
            )
            if is_stock
            else build_from_crawler(filter_class, crawler)
        )
        self._crawler = crawler
        self._is_url_keyed = (
            is_stock and type(crawler.request_fingerprinter) is RequestFingerprinter
        )
        self._recent: set[int] = set()  # filters most duplicates without querying Redis
        self._start_counts: Counter[int] = Counter()
        self._child_counts: dict[str, Counter[int]] = {}

    def compute_fingerprint(
        self, request: Request, parent: QueuedRequest | None, start_run_id: int
    ) -> str | None:
        """Return the key of `request` in the seen set, or None if it is a known duplicate.

        `start_run_id` is the run's id for a request from `start()`, and otherwise 0.
        """
        if not request.meta.pop("skip_dupefilter_once", False) and not request.dont_filter:
            if self._is_shared and (new_fingerprint := self._fingerprint_unless_recent(request)):
                return new_fingerprint
            if self._is_shared or self.local_filter.request_seen(request):
                assert self._crawler.spider
                self.local_filter.log(request, self._crawler.spider)
                return None
        # Every process runs `start()`, and a callback runs again if its process crashes. To detect
        # these repeats, a request is identified by its index among those with its fingerprint.
        if start_run_id:
            source, counts = str(start_run_id), self._start_counts
        elif parent:
            source, counts = (
                parent.metadata.order,
                self._child_counts.setdefault(parent.entry, Counter()),
            )
        else:
            return compute_request_fingerprint(token_hex(16))
        fingerprint = self._crawler.request_fingerprinter.fingerprint(request)
        counts[hash(fingerprint)] += 1
        return compute_request_fingerprint(
            fingerprint.hex(), f" {source} {counts[hash(fingerprint)]}"
        )

    def clear_recent(self) -> None:
        self._recent.clear()

    def discard_child_counts(self, parent: QueuedRequest) -> None:
        self._child_counts.pop(parent.entry, None)

    def _fingerprint_unless_recent(self, request: Request) -> str | None:
        if len(self._recent) > _MAX_RECENT_COUNT:
            self._recent.clear()
        if self._is_url_keyed and not request.body:  # This avoids canonicalizing the URL.
            meta = request.meta
            key_fields = (
                request.url,
                request.method,
                *map(meta.get, ("verbatim_url", "download_handler")),
            )
            if self._was_recent(hash(key_fields)):
                return None
        fingerprint = self.local_filter.request_fingerprint(request)
        return (
            None
            if self._was_recent(hash(fingerprint))
            else compute_request_fingerprint(fingerprint)
        )

    def _was_recent(self, key: int) -> bool:
        size = len(self._recent)
        self._recent.add(key)
        return len(self._recent) == size
