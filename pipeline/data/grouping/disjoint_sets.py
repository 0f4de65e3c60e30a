"""Union-find, for connected components. SciPy's takes too long to import for a cached run."""


class DisjointSets:
    """A partition of the integers, in which each is alone until it is merged."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}  # a root has no entry

    def find_root(self, item: int) -> int:
        """Return the member that represents the set of `item`."""
        root = item
        while root in self._parents:
            root = self._parents[root]
        while item != root:
            self._parents[item], item = root, self._parents[item]
        return root

    def merge(self, first: int, second: int) -> None:
        """Merge the sets of `first` and `second`. The smaller root represents the result."""
        root, other_root = sorted((self.find_root(first), self.find_root(second)))
        if root != other_root:
            self._parents[other_root] = root

    def get_roots(self) -> dict[int, int]:
        """Return the root of every item that is not a root itself."""
        return {item: self.find_root(item) for item in self._parents}
