"""Routes a page to the cluster of its top-level domain."""

from typing import Any

from webatlas.core.parsing.domains import get_cluster
from webatlas.core.parsing.urls import get_host
from webatlas.crawler.items import PageItem


class ClusterPipeline:
    """Sets `cluster`, unless an earlier pipeline chose one."""

    def process_item(self, item: Any) -> Any:
        if isinstance(item, PageItem):
            item.setdefault("cluster", get_cluster(get_host(item.visit.url)))
        return item
