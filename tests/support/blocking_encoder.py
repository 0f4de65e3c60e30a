"""An image encoder without weights, whose progress a test controls."""

import time
from pathlib import Path

import torch

import vqaflow


class Blocking(vqaflow.ImageEncoder):
    """Waits while the file `blocked` exists. One region, whose features are the mean color."""

    batch_size = 1
    shard_size = 4

    class Settings(vqaflow.EncoderSettings, frozen=True):
        feature_width = 3

    def encode(self, image: vqaflow.Prepared) -> vqaflow.Regions:
        while Path("blocked").exists():
            time.sleep(0.01)
        height, width = image.size
        boxes = torch.tensor([[0.0, 0.0, width, height]])
        return vqaflow.Regions(boxes, image.pixels.mean((1, 2))[None])
