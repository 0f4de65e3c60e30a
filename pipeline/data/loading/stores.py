"""The storage interfaces that the loader reads from, which `pipeline.features` implements."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from vqaflow.models.layers import Padded


class StoredRegions(NamedTuple):
    """The regions of N images in their stored precision, in which they travel to the device."""

    values: Tensor  # [N, K, ..., C] fp16, or integers if there are `scales`
    mask: Tensor  # [N, K], true for valid regions
    scales: Tensor | None = None  # [N, C] fp32

    def select_images(self, indices: Tensor) -> "StoredRegions":
        """Return the images at the [B] `indices`, which may repeat."""
        return StoredRegions(
            self.values.index_select(0, indices),
            self.mask.index_select(0, indices),
            None if self.scales is None else self.scales.index_select(0, indices),
        )

    def dequantize(self, dtype: torch.dtype) -> Padded:
        """Return the features in the floating-point `dtype`, on the same device."""
        if self.scales is None:
            return Padded(self.values.to(dtype), self.mask)
        inner_dimensions = [1] * (self.values.dim() - 2)
        scales = self.scales.view(len(self.scales), *inner_dimensions, -1)
        # With `out`, one GPU kernel converts, multiplies in fp32 and casts.
        features = torch.empty_like(self.values, dtype=dtype)
        return Padded(torch.mul(self.values, scales, out=features), self.mask)


class RegionStore(Protocol):
    """The region features of N images, one row per image, padded to K regions of C channels."""

    counts: np.ndarray  # [N] regions per image; 0 for a skipped image
    hashes: np.ndarray  # [N] content hashes of the images; 0 if unknown
    blank: np.ndarray  # [N] bool, true for a blank image
    row_shape: tuple[int, ...]  # (K, C), or (K, 2, 2, C) for grids
    feature_width: int  # C
    weights_id: str  # of the image encoder

    @property
    def detector(self) -> dict[str, Any]:
        """The image encoder's settings, `weights_id` and `dtype`."""

    def get_usable_mask(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask over `rows` that is false for skipped images."""

    def read(self, rows: np.ndarray) -> Padded:
        """Return the [len(rows), *row_shape] fp16 features."""

    def read_stored(self, rows: np.ndarray, *, pinned: bool = False) -> StoredRegions:
        """Return `rows` without dequantizing them, in page-locked memory if `pinned`."""

    def read_boxes(self, rows: np.ndarray) -> Tensor:
        """Return the [len(rows), K, 4] boxes, normalized to [0, 1]."""


class TokenEmbeddingStore(Protocol):
    """The token embeddings of U distinct texts."""

    starts: np.ndarray  # [U + 1] cumulative token counts

    def find_rows(self, texts: Sequence[str]) -> np.ndarray:
        """Return the index of each of `texts` among the U."""

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Return the concatenated [tokens, C] embeddings of the texts with the indices `rows`."""
