"""An image encoder without weights, for the drawings of `scenes.py`."""

import torch

import vqaflow


class Centroid(vqaflow.ImageEncoder):
    """One region, whose features are the mean color and position of the saturated pixels."""

    class Settings(vqaflow.EncoderSettings, frozen=True):
        feature_width = 5

        image_size: int = 32

    def encode(self, image: vqaflow.Prepared) -> vqaflow.Regions:
        pixels = image.pixels
        mask = pixels.amax(0) - pixels.amin(0) > 0.3
        position = mask.nonzero().float().mean(0) / len(mask)
        features = torch.cat([pixels[:, mask].mean(1), position])
        height, width = image.size
        return vqaflow.Regions(
            torch.tensor([[0.0, 0.0, width, height]]), features.nan_to_num()[None]
        )
