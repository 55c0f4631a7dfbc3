"""The union-find data structure."""


class DisjointSet:
    """Disjoint sets of the integers from 0 to `size` - 1."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def find_root(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def merge_sets(self, first: int, second: int) -> bool:
        """Merge the sets of `first` and `second`. Return whether they were distinct."""
        first, second = self.find_root(first), self.find_root(second)
        self._parents[first] = second
        return first != second
