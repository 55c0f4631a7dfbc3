"""`AttributeWatcher` classifies the changes to an object's in-memory state."""

import logging
from functools import cached_property
from queue import Queue

import numpy as np
import pytest

from webatlas.crawler.engine.addon.attribute_watcher import AttributeWatcher
from webatlas.crawler.fleet.process_registry import StateChange

MODULE_PATHS = []


class Cursor:
    def __init__(self):
        self.paths = ["/a"]


class Shop:
    class_paths = []  # noqa: RUF012

    def __init__(self):
        self.page_count, self.seen_ids, self.weights = 0, set(), np.zeros(3)
        self.cursors, self.queue = {"tools": (Cursor(),)}, Queue()
        self.logger = logging.getLogger("shop")

    @cached_property
    def patterns(self):
        return ["a"]


@pytest.mark.parametrize(
    ("mutate", "expected_change"),
    [
        (lambda shop: shop.patterns, StateChange.NONE),
        (lambda shop: shop.logger.isEnabledFor(7), StateChange.NONE),
        (lambda shop: setattr(shop, "page_count", 1), StateChange.MINOR),
        (lambda shop: shop.seen_ids.add(1), StateChange.MINOR),
        (lambda shop: setattr(shop, "paths", ["/a"]), StateChange.MAJOR),
        (lambda shop: setattr(shop, "weights", np.ones(3)), StateChange.MAJOR),
        (lambda shop: shop.cursors["tools"][0].paths.pop(), StateChange.MAJOR),
        (lambda shop: shop.queue.put("/a"), StateChange.MAJOR),
        (lambda shop: shop.class_paths.append("/a"), StateChange.MAJOR),
        (lambda shop: MODULE_PATHS.append("/a"), StateChange.MAJOR),
    ],
)
def test_change_is_classified(mutate, expected_change):
    shop, watcher = Shop(), AttributeWatcher({"tests"})
    watcher.watch_object(shop)
    assert watcher.detect_change() is StateChange.NONE
    mutate(shop)
    assert watcher.detect_change() is expected_change
