"""The `backbone` image encoder: windows of the last feature map of any image model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vqaflow.extract.config.backbone import BackboneSettings
from vqaflow.extract.feature_maps import load_feature_map_network
from vqaflow.extract.hashing import hash_parameters
from vqaflow.extract.hub import load_hub_config
from vqaflow.extract.image.base import HubImageEncoder, Prepared, Regions
from vqaflow.extract.image.preprocessing import ImagePreprocessing
from vqaflow.extract.image.windows import (
    average_windows,
    compute_coverage,
    make_window_pyramid,
    make_window_regions,
)
from vqaflow.extract.optimized.precision import cast_matmul_weights, make_autocast


class Backbone(HubImageEncoder):
    """Resizes an image to a square, and averages the feature map over each window."""

    Settings = BackboneSettings

    def __init__(
        self, settings: BackboneSettings, weights: str, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(settings, weights, device, dtype)
        self.batch_size = 4 if device.type == "cpu" else 128
        self.network, (height, width) = load_feature_map_network(weights, settings.image_size)
        self.weights_id = hash_parameters(self.network.model)
        cast_matmul_weights(self.network, dtype)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        mean, std = _load_pixel_statistics(weights)
        self.preprocessing = ImagePreprocessing(settings.image_size, "bicubic", mean, std)
        self.boxes = make_window_pyramid(settings.regions)
        self.coverage = compute_coverage(self.boxes, height, width).to(device)

    @torch.inference_mode()
    def encode_batch(self, images: Sequence[Prepared]) -> list[Regions]:
        pixels = torch.stack([image.pixels for image in images])
        pixels = pixels.to(self.device, memory_format=torch.channels_last)
        return make_window_regions(images, self.boxes, self.pool_windows(pixels, self.coverage))

    def pool_windows(self, pixels: Tensor, coverage: Tensor) -> Tensor:
        """Map [B, 3, S, S] pixels to [B, K, W, C] features of the [K, W, N] `coverage`."""
        with make_autocast(self.device, self.dtype):
            feature_maps = self.network(pixels)
        return average_windows(feature_maps.flatten(1, 2).float(), coverage)


def _load_pixel_statistics(name: str) -> tuple[list[float], list[float]]:
    """Return the per-channel mean and standard deviation that normalize a model's input."""
    timm_config = load_hub_config(name).get("pretrained_cfg")
    if timm_config:
        return timm_config["mean"], timm_config["std"]
    config = load_hub_config(name, "preprocessor_config.json")
    if not config.get("do_normalize", True) or "image_mean" not in config:
        return [0.0, 0.0, 0.0], [1.0, 1.0, 1.0]
    return config["image_mean"], config["image_std"]
