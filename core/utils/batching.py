"""Batching of items by their total size."""

from collections.abc import Callable, Iterable, Iterator


def batch_by_size[T](
    items: Iterable[T], get_size: Callable[[T], int], target_size: int, max_items: int | None = None
) -> Iterator[list[T]]:
    """Lazily yield non-empty batches, each ending once it reaches `target_size` or `max_items`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += get_size(item)
        if size >= target_size or len(batch) == max_items:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
