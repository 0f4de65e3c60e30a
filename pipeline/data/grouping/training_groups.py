"""What a model remembers of its training groups, so that no later run scores them as new.

A signature has 32 bytes. It reveals at most the coarse layout of an image's colors, and none of
the detail with which `matching` verifies a pair. It is matched by a ratio test instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from vqaflow.pipeline.data.grouping.signatures import (
    CHUNK_SIZE,
    SIGNATURE_BITS,
    SIGNATURE_BYTES,
    compute_signatures,
    find_nearest,
    measure_distances,
)
from vqaflow.pipeline.io.fingerprints import hash_content

NEIGHBOR_COUNT = 32
MAX_DISTANCE = 32  # in bits, between a near-duplicate's signature and the training image's
MAX_DISTANCE_RATIO = 0.6  # of that distance to the distance from any other training image
MAX_DRAWING_DISTANCE = 3  # in bits, without alignment


@dataclass(frozen=True)
class TrainingGroups:
    """The signatures of N training images, and the hashes of their rows' L group labels."""

    signatures: np.ndarray = field(  # [N, SIGNATURE_BYTES]
        default_factory=lambda: np.empty((0, SIGNATURE_BYTES), np.uint8)
    )
    # [N] the content hash of each image's original, which is equal for near-duplicates
    originals: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # [L]

    @classmethod
    def merge(cls, records: Sequence[Self]) -> Self:
        """Return the union of `records`. Of equal signatures, it keeps the first."""
        signatures = np.concatenate([record.signatures for record in records])
        rows = np.sort(np.unique(signatures, axis=0, return_index=True)[1])
        originals = np.concatenate([record.originals for record in records])
        labels = np.concatenate([record.labels for record in records])
        return cls(signatures[rows], originals[rows], np.unique(labels))

    def hash_signatures(self) -> int:
        """Return a hash of the values that `match_thumbnails` depends on."""
        return hash_content(self.signatures.tobytes() + self.originals.tobytes())

    def match_thumbnails(self, thumbnails: np.ndarray) -> np.ndarray:
        """Return the [T] mask of the `thumbnails` that are near-duplicates of a training image."""
        is_match = np.zeros(len(thumbnails), bool)
        if not len(thumbnails) or not len(self.signatures):
            return is_match
        signatures = compute_signatures(thumbnails["pixels"])
        neighbors = find_nearest(self.signatures, signatures, NEIGHBOR_COUNT)
        for start in range(0, len(thumbnails), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            is_match[rows] = self._apply_ratio_test(thumbnails["pixels"][rows], neighbors[rows])
        direct_distances = np.bitwise_count(signatures ^ self.signatures[neighbors[:, 0]]).sum(1)
        is_drawing = thumbnails["is_drawing"]
        is_match[is_drawing] = direct_distances[is_drawing] <= MAX_DRAWING_DISTANCE
        return is_match & signatures.any(axis=1)  # all blank images have the signature zero

    def _apply_ratio_test(self, pixels: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """Return where one training image is much nearer than the rest of the [T, K] `neighbors`.

        A fixed distance would match scans of one kind, which are all near each other.
        """
        distances = measure_distances(pixels, self.signatures[neighbors])
        originals = self.originals[neighbors]
        nearest_original = np.take_along_axis(originals, distances.argmin(1, keepdims=True), axis=1)
        other_distance = np.where(originals == nearest_original, SIGNATURE_BITS, distances).min(1)
        return distances.min(1) <= np.minimum(MAX_DISTANCE, MAX_DISTANCE_RATIO * other_distance)
