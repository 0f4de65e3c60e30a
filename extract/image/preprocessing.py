"""Resizes and normalizes images for the hub encoders and for their exports. Imports no torch."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from vqaflow.extract.image.resizing import compute_resize_factor, scale_size


@dataclass(frozen=True)
class ImagePreprocessing:
    """The input that an image encoder expects."""

    size: int  # a square's side in pixels, or the short side if `keep_aspect_ratio` is true
    resample: Literal["bilinear", "bicubic"]  # Pillow's filter
    mean: list[float]  # [3] of pixel values from 0 to 1
    std: list[float]  # [3]
    keep_aspect_ratio: bool = False

    def convert_image(self, image: Image.Image) -> np.ndarray:
        """Return the [3, H, W] fp32 pixels of an RGB image."""
        height = width = self.size
        if self.keep_aspect_ratio:
            size = image.height, image.width
            height, width = scale_size(size, compute_resize_factor(size, self.size))
        resized = image.resize((width, height), Image.Resampling[self.resample.upper()])
        pixels = np.asarray(resized).transpose(2, 0, 1).astype(np.float32, order="C")
        pixels /= 255
        pixels -= np.array(self.mean, np.float32)[:, None, None]
        pixels /= np.array(self.std, np.float32)[:, None, None]
        return pixels
