"""The in-memory state of a spider and its pipelines, and the persistence of `spider.state`."""

import json
import site
import sys
import sysconfig
from hashlib import sha256
from typing import Any

from scrapy.crawler import Crawler

from webatlas.core.errors import WebatlasError
from webatlas.crawler.engine.addon.attribute_watcher import AttributeWatcher
from webatlas.crawler.engine.value_serializer import ValueSerializer
from webatlas.crawler.fleet.process_registry import ProcessRegistry, StateChange

# The second is a timestamp of scrapy-redis's `RedisSpider`.
_IGNORED_ATTRIBUTES = ("crawler", "spider_idle_start_time")


class SpiderMemory:
    """Reports what would be lost with this process, and saves `spider.state` by key."""

    def __init__(
        self, crawler: Crawler, registry: ProcessRegistry, serializer: ValueSerializer
    ) -> None:
        assert crawler.spider
        self._crawler, self._spider = crawler, crawler.spider
        self._registry = registry
        self._serializer = serializer
        if not hasattr(self._spider, "state"):
            self._spider.state = {}
        self._pipelines = crawler.engine.scraper.itemproc.middlewares
        packages = _find_project_packages(crawler)
        self._spider_watcher = AttributeWatcher(packages)
        self._state_watcher = AttributeWatcher(packages)
        self._pipeline_watcher = AttributeWatcher(packages)
        self._is_watching = self._is_state_saved = False
        self._saved_entries: dict[str, str] = {}  # as last read from or written to Redis
        self._saved_digests: dict[str, str] = {}  # of their plaintext

    @property
    def has_pipeline_state(self) -> bool:
        """Whether a pipeline may hold items that it writes only later."""
        return bool(self._pipeline_watcher.change)

    @property
    def changed_name(self) -> str:
        watchers = self._spider_watcher, self._state_watcher, self._pipeline_watcher
        return max(watchers, key=lambda watcher: watcher.change).changed_name

    def start_watching(self) -> None:
        """Take the baseline, before the first callback. A restart repeats any earlier change."""
        if self._is_watching:
            return
        self._is_watching = True
        if self._get_state() is not None:
            self._state_watcher.watch_value("state", self._spider.state)
            self._spider_watcher.exclude_value(self._spider.state)
        self._spider_watcher.watch_object(self._spider, _IGNORED_ATTRIBUTES)
        self._pipeline_watcher.exclude_value(self._spider)
        for pipeline in self._pipelines:
            if self._pipeline_watcher.is_project_class(type(pipeline)):
                for name, value in (
                    vars(type(pipeline)) | getattr(pipeline, "__dict__", {})
                ).items():
                    # A set filters duplicates, and holds no items.
                    if not isinstance(value, set) and not name.startswith("__"):
                        self._pipeline_watcher.watch_value(name, value)

    def detect_change(self) -> StateChange:
        if not self.has_pipeline_state:
            self._pipeline_watcher.detect_change()
        return max(
            self._spider_watcher.detect_change(),
            StateChange.NONE if self._is_state_saved else self._state_watcher.detect_change(),
            # Provisional acknowledgements cover the pipeline's items while other processes run.
            min(self._pipeline_watcher.change, StateChange.MINOR),
        )

    async def load_state(self) -> None:
        if (state := self._get_state()) is None:
            return
        self._saved_entries = await self._registry.get_spider_state()
        for field, entry in self._saved_entries.items():
            try:
                key, value = self._serializer.deserialize(json.loads(entry))
            except (AttributeError, TypeError, ValueError) as error:
                raise WebatlasError(f"cannot load spider.state: {error}") from None
            state[key] = value
            self._saved_digests[field] = self._compute_digest(value)

    async def save_state(self, is_final: bool) -> None:
        """Save the changed keys. A complete, final save resets the change of `state`."""
        if (state := self._get_state()) is None:
            return
        entries, digests, is_complete = {}, {}, True
        for key, value in state.items():
            try:
                field, digest = self._compute_digest(key), self._compute_digest(value)
            except Exception:  # Serializing calls methods of the value.
                is_complete = False
                continue
            digests[field] = digest
            if digest != self._saved_digests.get(field):
                entries[field] = json.dumps(self._serializer.serialize_encrypted([key, value]))
        deleted_fields = self._saved_digests.keys() - digests.keys()
        if entries or deleted_fields:
            replaced = await self._registry.update_spider_state(entries, deleted_fields)
            # A different entry is that of another process, which this update has overwritten.
            is_complete &= all(self._saved_entries.get(f) == old for f, old in replaced.items())
        self._saved_entries |= entries
        self._saved_digests = digests
        self._is_state_saved = is_final and is_complete

    def _get_state(self) -> dict[Any, Any] | None:
        """Return `spider.state`, unless the spider uses that name for something else."""
        state = getattr(self._spider, "state", None)
        return state if isinstance(state, dict) else None

    def _compute_digest(self, value: Any) -> str:
        return sha256(json.dumps(self._serializer.serialize(value)).encode()).hexdigest()[:24]


def _find_project_packages(crawler: Crawler) -> set[str]:
    """Return the spider's top-level package, and the imported ones that are not installed."""
    library_directories = (
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
    packages = {crawler.spidercls.__module__.partition(".")[0]}
    for name, module in sys.modules.copy().items():
        path = "." not in name and getattr(module, "__dict__", {}).get("__file__")
        if path and not path.startswith(library_directories):
            packages.add(name)
    return packages - {"scrapy", "webatlas"}
