"""Finds the sets of near-duplicates among N thumbnails, in about linear time and memory.

Each image is compared with a fixed number of its nearest neighbors, even if all images look alike.
"""

import numpy as np

from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.grouping.disjoint_sets import DisjointSets
from vqaflow.pipeline.data.grouping.matching import match_thumbnails
from vqaflow.pipeline.data.grouping.signatures import (
    compute_signatures,
    find_nearest,
    measure_distances,
)

NEIGHBOR_COUNT = 16  # signatures that the search returns per image
MAX_CANDIDATES = 4  # of those, the number whose thumbnails are compared
MAX_CANDIDATE_DISTANCE = 56  # in bits
CHUNK_SIZE = 32  # images; the arrays of their pairs fit the CPU cache


def find_near_duplicates(thumbnails: np.ndarray) -> list[tuple[int, int]]:
    """Return the content hashes of each near-duplicate and of its set's original.

    The original is the largest file. A copy is usually smaller, so adding one changes no original.
    The result does not depend on the order of the [N] `thumbnails`.
    """
    if len(thumbnails) < 2:
        return []
    # Below, an image is its index into `order`, so each set's root is its original.
    order = np.lexsort((thumbnails["content_hash"], -thumbnails["byte_count"]))
    search = _Search(thumbnails, order)
    images = queries = np.arange(len(order))
    while len(queries):
        search.merge_neighbors(queries, images)
        # A large set fills its members' neighbor lists, so search again with one image per set.
        roots = [search.sets.find_root(image) for image in images.tolist()]
        images, merged_counts = np.unique(roots, return_counts=True)
        queries = images[merged_counts > 1]
    hashes = thumbnails["content_hash"][order].tolist()
    return [(hashes[image], hashes[root]) for image, root in search.sets.get_roots().items()]


class _Search:
    """The sets that have been found among the images `thumbnails[order]`."""

    def __init__(self, thumbnails: np.ndarray, order: np.ndarray) -> None:
        self.thumbnails = thumbnails
        self.order = order
        self.signatures = compute_signatures(thumbnails["pixels"])[order]
        self.sets = DisjointSets()

    def merge_neighbors(self, queries: np.ndarray, images: np.ndarray) -> None:
        """Merge each of `queries` with those of its neighbors among `images` that match it."""
        nearest = find_nearest(self.signatures[images], self.signatures[queries], NEIGHBOR_COUNT)
        starts = range(0, len(queries), CHUNK_SIZE)
        for start in make_progress_bar("Comparing images", "batch", starts, delay=2, leave=False):
            rows = slice(start, start + CHUNK_SIZE)
            pairs = self._select_candidates(queries[rows], images[nearest[rows]])
            if pairs:
                first, second = self.thumbnails[self.order[np.transpose(pairs)]]
                for index in np.flatnonzero(match_thumbnails(first, second)):
                    self.sets.merge(*pairs[index])

    def _select_candidates(
        self, queries: np.ndarray, neighbors: np.ndarray
    ) -> list[tuple[int, int]]:
        """Pair each of Q `queries` with the closest of its [Q, K] `neighbors` in other sets."""
        pixels = self.thumbnails["pixels"][self.order[queries]]
        distances = measure_distances(pixels, self.signatures[neighbors])
        pairs = set()
        for query, row_neighbors, row_distances in zip(
            queries.tolist(), neighbors.tolist(), distances.tolist(), strict=True
        ):
            root = self.sets.find_root(query)
            candidates = [
                neighbor
                for distance, neighbor in sorted(zip(row_distances, row_neighbors, strict=True))
                if distance <= MAX_CANDIDATE_DISTANCE and self.sets.find_root(neighbor) != root
            ]
            for neighbor in candidates[:MAX_CANDIDATES]:
                pairs.add((min(query, neighbor), max(query, neighbor)))
        return sorted(pairs)
