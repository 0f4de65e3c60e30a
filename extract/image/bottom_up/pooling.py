"""RoIPool by table lookup, which preserves the feature map's dtype and channels-last layout.

The result equals that of torchvision's kernel, which requires an fp32 map, zero-fills an output
and an argmax buffer of the same size, and is single-threaded on a CPU.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F


class RoiPool:
    """Max-pools boxes of non-negative [B, C, H, W] maps to `side` x `side` bins.

    A sparse table holds the maximum of every window whose sides are powers of two; the exponent
    is the window's level. Four such windows, one in each corner, cover any bin.
    """

    def __init__(self, maps: Tensor, side: int) -> None:
        self.side = side
        self.image_count = len(maps)
        self.map_size = maps.shape[2:]
        # A box may end one cell past the map, where a border of zeros represents an empty bin.
        cells = F.pad(maps.permute(2, 3, 0, 1), (0, 0, 0, 0, 0, 1, 0, 1))
        self.level_counts = [((length + 1) // side + 2).bit_length() for length in self.map_size]
        # [row level, column level, H + 1, W + 1, B, C]
        table = cells.expand(*self.level_counts, *cells.shape).contiguous()
        _fill_window_maxima(table[:, 0])
        _fill_window_maxima(table.permute(1, 3, 0, 2, 4, 5))
        self.table = table.flatten(0, 4)

    def iter_chunks(
        self, boxes: Tensor, image_indices: Tensor, chunk_size: int
    ) -> Iterator[Tensor]:
        """Yield the pooled boxes as [chunk_size, C, side, side]. The last chunk may be smaller.

        Args:
            boxes: [P, 4] corners in cells of the map.
            image_indices: [P] batch index of each box.
            chunk_size: The box count per chunk.
        """
        corners = (boxes.double() + 0.5).floor().float()
        height, width = self.map_size
        row_levels, rows = self._locate_windows(corners[:, 1::2], height)
        column_levels, columns = self._locate_windows(corners[:, 0::2], width)
        row_offsets = (row_levels * self.level_counts[1] * (height + 1) + rows) * (width + 1)
        column_offsets = column_levels * (height + 1) * (width + 1) + columns
        # [2, 2, P, side, side]
        windows = row_offsets[:, None, :, :, None] + column_offsets[None, :, :, None]
        table_indices = windows * self.image_count + image_indices[:, None, None]
        for chunk in table_indices.split(chunk_size, dim=2):
            maxima = self.table.index_select(0, chunk.flatten()).view(4, *chunk.shape[2:], -1)
            yield maxima.amax(0).permute(0, 3, 1, 2)

    def _locate_windows(self, spans: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Return each bin's [P, side] level and the [2, P, side] starts of its two windows.

        `spans` [P, 2] are the boxes' first and last cells on an axis of `length` cells.
        """
        first, last = spans[:, :, None].unbind(1)
        # A GPU divides by a scalar through its reciprocal, which rounds differently.
        bin_size = (last - first + 1).clamp(min=1) / torch.full_like(first, self.side)
        edges = bin_size * torch.arange(self.side + 1, device=spans.device)
        starts = (first + edges[:, :-1].floor()).clamp(max=length)
        ends = (first + edges[:, 1:].ceil()).clamp(max=length + 1)
        levels = torch.frexp(ends - starts).exponent.long() - 1
        return levels, torch.stack([starts.long(), ends.long() - (1 << levels)])


def _fill_window_maxima(table: Tensor) -> None:
    """Set `table[level, i]` to the maximum of `table[0, i : i + 2**level]`, in place."""
    for level in range(1, len(table)):
        previous = table[level - 1]
        shift = 1 << (level - 1)
        torch.maximum(previous[:-shift], previous[shift:], out=table[level, :-shift])
