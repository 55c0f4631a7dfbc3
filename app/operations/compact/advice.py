"""Decides whether a crawl's summary suggests `webatlas compact`."""

from webatlas.core.utils.sizes import format_size
from webatlas.storage.repository.data_directory import DataDirectory
from webatlas.storage.repository.segments import count_compacted_bytes

_MIN_UNCOMPACTED_BYTES = 5_000_000
_MIN_UNCOMPACTED_RATIO = 0.2


def suggest_compaction(data_directory: DataDirectory) -> str | None:
    """Return a hint for the crawl summary if enough stored data has never been compacted."""
    compacted_size, total_bytes = count_compacted_bytes(data_directory)
    uncompacted_bytes = total_bytes - compacted_size
    if uncompacted_bytes < max(_MIN_UNCOMPACTED_BYTES, _MIN_UNCOMPACTED_RATIO * total_bytes):
        return None
    return (
        f"{format_size(uncompacted_bytes)} is not compacted: `webatlas compact` recompresses it"
        " and drops old versions."
    )
