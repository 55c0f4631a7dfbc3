"""Batching of items by total size."""

from itertools import count

from webatlas.core.utils.batching import batch_by_size


def test_batch_ends_at_target_size_or_max_items():
    assert list(batch_by_size([2, 3, 9, 1], int, 5)) == [[2, 3], [9], [1]]
    assert list(batch_by_size([0, 0, 0, 0], int, 5, max_items=2)) == [[0, 0], [0, 0]]
    assert list(batch_by_size([], int, 5)) == []


def test_items_are_consumed_lazily():
    items = count(1)
    assert next(batch_by_size(items, int, 3)) == [1, 2]
    assert next(items) == 3
