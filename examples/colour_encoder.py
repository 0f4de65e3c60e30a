"""An image encoder without weights: each region is a grid cell, described by a color histogram.

luigi --module tasks FullPipeline --detector examples/colour_encoder.py:Colours --cells 2
"""

import torch
from pydantic import Field
from torch.nn import functional as F

import vqaflow

LEVELS = 4  # histogram bins per RGB channel


class Colours(vqaflow.ImageEncoder):
    """The inherited `prepare` resizes to a square of --image-size, with values in [0, 1]."""

    class Settings(vqaflow.EncoderSettings, frozen=True):
        feature_width = LEVELS**3

        image_size: int = 64
        cells: int = Field(default=2, ge=1, le=4, description="grid cells per side")

    def encode(self, image: vqaflow.Prepared) -> vqaflow.Regions:
        """Map [3, H, W] pixels to [K, 4] boxes in original-image pixels and [K, 64] features."""
        cells, (height, width) = self.settings.cells, image.size
        red, green, blue = (image.pixels * (LEVELS - 1)).round().long()
        colours = F.one_hot((red * LEVELS + green) * LEVELS + blue, LEVELS**3).permute(2, 0, 1)
        shares = F.adaptive_avg_pool2d(colours.float(), cells).flatten(1).T
        corners = [[x, y, x + 1, y + 1] for y in range(cells) for x in range(cells)]
        boxes = torch.tensor(corners) * torch.tensor([width, height] * 2) / cells
        return vqaflow.Regions(boxes, shares.sqrt())
