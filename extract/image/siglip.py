"""The `siglip` image encoder: windows of an image, pooled into the text embedding space."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from vqaflow.extract.config.siglip import SiglipSettings
from vqaflow.extract.image.base import HubImageEncoder, Prepared, Regions
from vqaflow.extract.image.preprocessing import ImagePreprocessing
from vqaflow.extract.image.siglip_tower import load_image_tower
from vqaflow.extract.image.windows import (
    average_windows,
    compute_coverage,
    make_window_pyramid,
    make_window_regions,
)
from vqaflow.extract.optimized.conversion import convert_tower
from vqaflow.extract.siglip_checkpoint import hash_siglip_weights


class Siglip(HubImageEncoder):
    """A window's feature is its embedding, then its mean hidden state after `detail_layer`."""

    Settings = SiglipSettings

    def __init__(
        self, settings: SiglipSettings, weights: str, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(settings, weights, device, dtype)
        # More than one image per thread exceeds the CPU cache.
        self.batch_size = 1 if device.type == "cpu" else 128
        self.shard_size = 256 if device.type == "cpu" else 1024
        self.network = load_image_tower(weights, settings.image_size)
        convert_tower(self.network, device, dtype)
        self.weights_id = hash_siglip_weights(weights)
        self.boxes = make_window_pyramid(settings.regions)
        grid_size = self.network.grid_size
        self.coverage = compute_coverage(self.boxes, grid_size, grid_size).to(device)

    @cached_property
    def preprocessing(self) -> ImagePreprocessing:  # type: ignore[override]
        """Resizes to a square, with values from -1 to 1."""
        settings = self.settings
        return ImagePreprocessing(settings.image_size, settings.resample, [0.5] * 3, [0.5] * 3)

    @torch.inference_mode()
    def encode_batch(self, images: Sequence[Prepared]) -> list[Regions]:
        pixels = torch.stack([image.pixels for image in images]).to(self.device)
        return make_window_regions(images, self.boxes, self.pool_windows(pixels, self.coverage))

    def pool_windows(self, pixels: Tensor, coverage: Tensor) -> Tensor:
        """Map [B, 3, S, S] pixels to [B, K, W, C] features of the [K, W, N] `coverage`."""
        detail_layer = self.settings.detail_layer
        embeddings, detail_states = self.network(pixels, coverage.flatten(0, 1), detail_layer)
        pooled = embeddings.float().unflatten(1, coverage.shape[:2])
        if detail_layer:
            normalized = F.layer_norm(detail_states.float(), detail_states.shape[-1:])
            pooled = torch.cat([pooled, average_windows(normalized, coverage)], dim=-1)
        return pooled
