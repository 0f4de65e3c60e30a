"""A pyramid of overlapping windows, which are the regions of encoders that detect no objects."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from vqaflow.extract.image.base import Prepared, Regions

# A window's side as a fraction of the image's, by the level's window count per side.
WINDOW_SIDES = {1: 1, 2: 4 / 7, 3: 3 / 7, 4: 2 / 7, 5: 3 / 14}


def make_window_pyramid(max_windows: int) -> Tensor:
    """Return [K, 4] boxes from 0 to 1: the whole image, then each complete level that fits."""
    boxes: list[list[float]] = []
    for windows_per_side, side in WINDOW_SIDES.items():
        if len(boxes) + windows_per_side**2 <= max_windows:
            starts = torch.linspace(0, 1 - side, windows_per_side).tolist()
            boxes += [[x, y, x + side, y + side] for y, x in product(starts, starts)]
    return torch.tensor(boxes)


def compute_coverage(boxes: Tensor, height: int, width: int) -> Tensor:
    """Return the fraction of each patch that lies inside each box and each of its quadrants.

    Args:
        boxes: [K, 4] boxes from 0 to 1.
        height: The patch grid's row count.
        width: The patch grid's column count.

    Returns:
        [K, 5, height * width]: the whole box, then its quadrants in row-major order.
    """
    x1, y1, x2, y2 = boxes.unbind(1)
    rows = _compute_axis_coverage(y1, y2, height)[:, [0, 1, 1, 2, 2]]
    columns = _compute_axis_coverage(x1, x2, width)[:, [0, 1, 2, 1, 2]]
    return (rows[..., None] * columns[:, :, None]).flatten(2)


def _compute_axis_coverage(start: Tensor, end: Tensor, patch_count: int) -> Tensor:
    """Return the [K, 3, patch_count] coverage of K intervals and of their two halves."""
    patch_starts = torch.arange(patch_count)
    middle = (start + end) / 2
    starts = torch.stack([start, start, middle], 1)
    ends = torch.stack([end, middle, end], 1)
    before_end = (ends[..., None] * patch_count - patch_starts).clamp(0, 1)
    before_start = (starts[..., None] * patch_count - patch_starts).clamp(0, 1)
    return (before_end - before_start).round(decimals=4)


def average_windows(patches: Tensor, coverage: Tensor) -> Tensor:
    """Average [B, N, C] patches, weighted by their [K, 5, N] `coverage`, to [B, K, 5, C]."""
    return torch.einsum("kwn,bnc->bkwc", coverage / coverage.sum(-1, keepdim=True), patches)


def make_window_regions(images: Sequence[Prepared], boxes: Tensor, pooled: Tensor) -> list[Regions]:
    """Return each image's regions, on the device of `pooled`.

    Args:
        images: The B images of a batch.
        boxes: [K, 4] windows from 0 to 1.
        pooled: [B, K, 5, C] features of each window and of its quadrants.
    """
    return [
        Regions.from_grids(
            image.to_pixel_boxes(boxes).to(pooled.device), make_window_grids(windows)
        )
        for image, windows in zip(images, pooled, strict=True)
    ]


def make_window_grids(pooled: Tensor) -> Tensor:
    """Map [K, 5, C] to [K, 2, 2, C] quadrants, shifted so that their mean is the window's."""
    window = pooled[:, :1]
    quadrants = pooled[:, 1:]
    return (quadrants + (window - quadrants.mean(1, keepdim=True))).unflatten(1, (2, 2))
