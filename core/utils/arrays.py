"""Vectorized grouping and joining on integer keys, in near-linear time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def pack_keys(high: Array, low: Array) -> Array:
    """Pack two arrays of 32-bit numbers into one that sorts by `high`, then `low`."""
    keys: Array = (high.astype(np.int64) << 32) + low
    return keys


def unpack_keys(keys: Array) -> tuple[Array, Array]:
    return (keys >> 32).astype(np.int32), (keys & 0xFFFFFFFF).astype(np.int32)


def assign_group_ids(keys: Array) -> Array:
    """Number the distinct keys from 0, and return each row's number."""
    order = np.argsort(keys)
    group_ids = np.empty(len(keys), np.int32)
    group_ids[order] = np.cumsum(mark_run_starts(keys[order]), dtype=np.int32) - 1
    return group_ids


def sum_by_group(groups: Array, values: Array | None = None) -> Array:
    """Return for each row the sum of `values` over its group, or else the group's size."""
    return np.bincount(groups, values).astype(np.float32)[groups]


def compute_group_mean(groups: Array, values: Array) -> Array:
    result: Array = sum_by_group(groups, values) / sum_by_group(groups)
    return result


def compute_group_max(groups: Array, values: Array) -> Array:
    """Return for each row the highest of `values` in its group."""
    maxima = np.full(groups.max(initial=0) + 1, -np.inf, np.float32)
    np.maximum.at(maxima, groups, values.astype(np.float32))
    return maxima[groups]


def mark_run_starts(sorted_keys: Array) -> Array:
    """Mark the first row of each run of equal keys."""
    is_start = np.ones(len(sorted_keys), bool)
    is_start[1:] = sorted_keys[1:] != sorted_keys[:-1]
    return is_start


def sort_unique(keys: Array) -> Array:
    """Return the distinct `keys`, sorted. `np.unique` hashes, which is slow for millions."""
    sorted_keys = np.sort(keys)
    unique_keys: Array = sorted_keys[mark_run_starts(sorted_keys)]
    return unique_keys


def select_top_rows(keys: Array, scores: Array, count: int = 1) -> Array:
    """Return the `count` highest-scoring rows of each key, sorted by key. Earlier rows win ties."""
    order = np.lexsort((-scores, keys))
    rows = np.arange(len(order), dtype=np.int32)
    rank = rows - np.maximum.accumulate(rows * mark_run_starts(keys[order]))
    selected_rows: Array = order[rank < count]
    return selected_rows


def find_rows(sorted_keys: Array, query_keys: Array) -> Array:
    """Return the index in `sorted_keys` of each of `query_keys`, or -1."""
    if not len(sorted_keys):
        return np.full(len(query_keys), -1, np.int32)
    rows = np.minimum(
        np.searchsorted(sorted_keys, query_keys), len(sorted_keys) - 1, dtype=np.int32
    )
    rows[sorted_keys[rows] != query_keys] = -1
    return rows


def take_rows(values: Array, rows: Array, default: int = 0) -> Array:
    """Return `values[rows]`, with `default` where a row is -1."""
    result: Array = np.append(values, np.array(default, values.dtype))[rows]
    return result


def expand_ranges(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Expand integer ranges. Return each element's range index, and the elements."""
    range_index = np.repeat(np.arange(len(starts), dtype=np.int32), lengths)
    offsets = (starts - np.cumsum(lengths) + lengths).astype(np.int32)
    return range_index, np.arange(len(range_index), dtype=np.int32) + offsets[range_index]
