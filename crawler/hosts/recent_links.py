"""A cache of recently queued links, which filters most duplicates without querying Redis."""

from array import array
from collections.abc import Hashable, Iterable, Sequence

_INITIAL_SLOT_COUNT, _MAX_SLOT_COUNT = 1 << 14, 1 << 21


class RecentLinks:
    """A direct-mapped cache: each slot stores the hash of the last link that mapped to it.

    The table starts small and grows to a limit, since a large one causes CPU cache misses.
    """

    def __init__(self) -> None:
        self._slots = array("q", [0]) * _INITIAL_SLOT_COUNT
        self._added_count = 0

    def filter_new[Link: Hashable](self, links: Iterable[Link]) -> list[Link]:
        slots, mask = self._slots, len(self._slots) - 1
        return [link for link in links if slots[(key := hash(link)) & mask] != key]

    def add(self, links: Sequence[Hashable]) -> None:
        self._added_count += len(links)
        while 16 * self._added_count > len(self._slots) < _MAX_SLOT_COUNT:
            self._slots *= 2  # This copies each hash to both slots that it can now map to.
        slots, mask = self._slots, len(self._slots) - 1
        for key in map(hash, links):
            slots[key & mask] = key
