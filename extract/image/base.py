"""The image encoder interface, with its input and output types."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.extract.image.preprocessing import ImagePreprocessing

MIN_CONFIDENCE = 0.2  # the score threshold of --min-regions


class Prepared(NamedTuple):
    """A preprocessed image: the input of an encoder."""

    pixels: Tensor  # [3, H, W], resized and normalized
    size: tuple[int, int]  # height and width of the original image

    def to_pixel_boxes(self, boxes: Tensor) -> Tensor:
        """Scale [K, 4] boxes from the range 0 to 1 to pixels of the original image."""
        height, width = self.size
        return boxes * boxes.new_tensor([width, height, width, height])


class Regions(NamedTuple):
    """One image's K >= 1 regions, in order of descending confidence."""

    boxes: Tensor  # [K, 4] x1, y1, x2, y2 in pixels of the original image
    features: Tensor  # [K, C]
    grids: Tensor | None = None  # [K, 2, 2, C], indexed by row and then column
    classes: Tensor | None = None  # [K] zero-based index of the best foreground class
    scores: Tensor | None = None  # [K] the confidence that ranked the region
    attributes: Tensor | None = None  # [K] zero-based index of the best attribute

    @classmethod
    def from_grids(cls, boxes: Tensor, grids: Tensor, **labels: Tensor) -> Self:
        """Return regions whose features are the means of their `grids`."""
        return cls(boxes, grids.mean(dim=(1, 2)), grids, **labels)


def are_finite(batch: Sequence[Regions]) -> bool:
    """Return whether no tensor of `batch` contains NaN or Inf."""
    # A sum propagates both in one kernel, whereas an elementwise test launches five.
    sums_by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
    for regions in batch:
        for tensor in regions:
            if tensor is not None and tensor.is_floating_point():
                sums_by_device[tensor.device].append(tensor.sum(dtype=torch.float32))
    return all(torch.stack(sums).isfinite().all() for sums in sums_by_device.values())


def select_regions(scores: Tensor, settings: EncoderSettings) -> Tensor:
    """Return the indices of the [P] `scores` to keep, highest score first."""
    region_count = settings.regions
    if settings.min_regions:
        confident_count = int((scores >= MIN_CONFIDENCE).sum())
        region_count = min(region_count, max(settings.min_regions, confident_count))
    return scores.argsort(descending=True, stable=True)[:region_count]


class ImageEncoder:
    """Encodes images as regions. A subclass implements `encode`, or `encode_batch` for speed.

    Methods may be called from several threads at once.

    Args:
        settings: An instance of the class's `Settings`.
        weights: The value of --detector-weights, or the downloaded file's path if it is a URL.
        device: The device to run on.
        dtype: The precision to run in.

    Attributes:
        batch_size: The image count per call of `encode_batch`.
        shard_size: The image count per resumable shard, which should take two minutes at most.
        weights_id: A hash of the loaded weights.
        fused: Whether to use fused kernels. The pipeline sets it after a successful self-check.
    """

    Settings: ClassVar[type[EncoderSettings]] = EncoderSettings

    batch_size = 16
    shard_size = 256
    weights_id = ""
    fused = False

    def __init__(
        self, settings: Any, weights: str, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.settings = settings
        self.device = device
        self.dtype = dtype

    def prepare(self, image: Image.Image) -> Prepared:
        """Resize and normalize an RGB image on the CPU: by default, to a square from 0 to 1."""
        side = self.settings.image_size
        pixels = torch.from_numpy(np.array(image.resize((side, side))))
        return Prepared(pixels.permute(2, 0, 1) / 255, (image.height, image.width))

    def get_canvas_size(self, image: Prepared) -> tuple[int, int]:
        """Return the height and width of `image` in a batch. By default there is no padding."""
        return image.pixels.shape[1], image.pixels.shape[2]

    def encode(self, image: Prepared) -> Regions:
        """Return the regions of one image, whose pixels are on `device`."""
        raise NotImplementedError

    @torch.inference_mode()
    def encode_batch(self, images: Sequence[Prepared]) -> list[Regions]:
        """Return the regions of each image. All images have the same canvas size."""
        return [
            self.encode(image._replace(pixels=image.pixels.to(self.device))) for image in images
        ]

    @classmethod
    def check_download(cls, path: Path) -> None:
        """Raise `CheckpointError` for unusable downloaded weights, which are then discarded."""

    @classmethod
    def can_fuse(cls, device: torch.device, dtype: torch.dtype) -> bool:
        """Return whether the encoder has fused kernels for `device` and `dtype`."""
        return False

    @classmethod
    def measure_fusion_speedup(
        cls, settings: Any, device: torch.device, dtype: torch.dtype
    ) -> float:
        """Return the unfused time divided by the fused time. Raise if the two outputs differ."""
        raise NotImplementedError


class HubImageEncoder(ImageEncoder):
    """A built-in encoder whose `preprocessing` is data, which an exported model stores."""

    preprocessing: ImagePreprocessing

    def prepare(self, image: Image.Image) -> Prepared:
        pixels = torch.from_numpy(self.preprocessing.convert_image(image))
        return Prepared(pixels, (image.height, image.width))
