"""Builds the padded inputs of a network as NumPy arrays, for every back end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from vqaflow.pipeline.features.rows import normalize_boxes
from vqaflow.pipeline.features.writer import FeatureRow

BATCH_SIZE = 64  # questions


class NetworkBatch(NamedTuple):
    """B pairs of a question and an image. The field names are the exported network's inputs."""

    regions: np.ndarray  # [B, K, C] features, or [B, K, 2, 2, C] grids
    region_mask: np.ndarray  # [B, K] false for padding
    tokens: np.ndarray  # [B, T] int64 token ids, or [B, T, C] hidden states
    token_mask: np.ndarray  # [B, T] false for padding
    boxes: np.ndarray  # [B, K, 4] x1, y1, x2, y2 from 0 to 1

    @classmethod
    def from_pairs(
        cls, questions: Sequence[np.ndarray], rows: Sequence[FeatureRow], *, grids: bool
    ) -> Self:
        """Pad the `values` of B encoded questions, and the features or `grids` of their images."""
        key = "grids" if grids else "features"
        regions, region_mask = _pad_arrays([row[key][: int(row["counts"])] for row in rows])
        boxes, _ = _pad_arrays([row["boxes"][: int(row["counts"])] for row in rows])
        boxes = normalize_boxes(boxes, np.array([row["image_sizes"] for row in rows]))
        tokens, token_mask = _pad_arrays(questions)
        if tokens.ndim == 2:
            tokens = tokens.astype(np.int64)
        return cls(regions, region_mask, tokens, token_mask, boxes)

    def repeat_with_masks(self, region_masks: np.ndarray | None) -> Self:
        """Repeat a batch of one pair for each of the [N, K] `region_masks`, if there are any."""
        if region_masks is None:
            return self
        regions, _, tokens, token_mask, boxes = (
            array.repeat(len(region_masks), axis=0) for array in self
        )
        return type(self)(regions, region_masks, tokens, token_mask, boxes)


def iter_network_batches(
    questions: Sequence[np.ndarray], rows: Sequence[FeatureRow], *, grids: bool
) -> Iterator[NetworkBatch]:
    """Yield `NetworkBatch.from_pairs` for consecutive slices of at most `BATCH_SIZE` pairs."""
    for start in range(0, len(questions), BATCH_SIZE):
        pairs = slice(start, start + BATCH_SIZE)
        yield NetworkBatch.from_pairs(questions[pairs], rows[pairs], grids=grids)


def _pad_arrays(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Stack B arrays of shapes [N_i, ...] to [B, max N_i, ...], and return that with its mask."""
    lengths = np.array([len(array) for array in arrays])
    mask = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros((*mask.shape, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in enumerate(arrays):
        padded[row, : len(array)] = array
    return padded, mask
