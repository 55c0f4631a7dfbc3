"""Store, map and search crawled pages. `webatlas.open(path)` opens a data directory."""

# Without this, `inspect.signature` fails on names that are imported only under `TYPE_CHECKING`.
from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING

from webatlas.core.errors import UsageError, WebatlasError

if TYPE_CHECKING:
    from webatlas.app.api import Atlas
    from webatlas.core.models.outcomes import Outcome
    from webatlas.core.models.rows import Finding, Link, Node, Site, Source
    from webatlas.crawler.engine.addon.addon import Addon
    from webatlas.crawler.items import PageItem
    from webatlas.crawler.spiders.web import WebSpider
    from webatlas.pipelines.clusters import ClusterPipeline
    from webatlas.pipelines.duplicates import DuplicatePipeline
    from webatlas.pipelines.links import LinkPipeline
    from webatlas.pipelines.placeholder_pages import StandInPipeline
    from webatlas.pipelines.rendering import RenderPipeline
    from webatlas.pipelines.storage import StorePipeline
    from webatlas.reports.exports.rows import (
        AssetRow,
        AuditRow,
        ChangeRow,
        DocumentRow,
        PageRow,
        RunRow,
    )
    from webatlas.reports.lookup.pages import Page
    from webatlas.search.searcher import Answer, Hit, Keyword

__all__ = [
    "Addon",
    "Answer",
    "AssetRow",
    "Atlas",
    "AuditRow",
    "ChangeRow",
    "ClusterPipeline",
    "DocumentRow",
    "DuplicatePipeline",
    "Finding",
    "Hit",
    "Keyword",
    "Link",
    "LinkPipeline",
    "Node",
    "Outcome",
    "Page",
    "PageItem",
    "PageRow",
    "RenderPipeline",
    "RunRow",
    "Site",
    "Source",
    "StandInPipeline",
    "StorePipeline",
    "UsageError",
    "WebSpider",
    "WebatlasError",
    "open",
]

# Imported on first use, so that `webatlas --help` does not wait for Scrapy or NumPy.
_LAZY_EXPORTS = {
    "webatlas.crawler.engine.addon.addon": ("Addon",),
    "webatlas.crawler.items": ("PageItem",),
    "webatlas.core.models.outcomes": ("Outcome",),
    "webatlas.crawler.spiders.web": ("WebSpider",),
    "webatlas.reports.exports.rows": (
        "AssetRow",
        "AuditRow",
        "ChangeRow",
        "DocumentRow",
        "PageRow",
        "RunRow",
    ),
    "webatlas.reports.lookup.pages": ("Page",),
    "webatlas.core.models.rows": ("Finding", "Link", "Node", "Site", "Source"),
    "webatlas.search.searcher": ("Answer", "Hit", "Keyword"),
    "webatlas.pipelines.clusters": ("ClusterPipeline",),
    "webatlas.pipelines.duplicates": ("DuplicatePipeline",),
    "webatlas.pipelines.links": ("LinkPipeline",),
    "webatlas.pipelines.rendering": ("RenderPipeline",),
    "webatlas.pipelines.placeholder_pages": ("StandInPipeline",),
    "webatlas.pipelines.storage": ("StorePipeline",),
    "webatlas.app.api": ("Atlas",),
}


def open(path: str | os.PathLike[str] = "./webatlas-data", store: str | None = None) -> Atlas:
    """Open the data directory at `path`. Its crawl may still be running.

    If `store` is given, the directory is a local cache of that object store URL.
    """
    from webatlas.app.api import Atlas

    return Atlas(path, store)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # Otherwise a type checker would accept any misspelt attribute.

    def __getattr__(name: str) -> object:
        for module, names in _LAZY_EXPORTS.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'webatlas' has no attribute {name!r}")
