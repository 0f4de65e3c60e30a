"""SigLIP's image tower (Zhai et al. 2023)."""

import torch
from torch import Tensor, nn

from vqaflow.extract.config.siglip import SiglipTowerConfig, load_siglip_config
from vqaflow.extract.layers import (
    GridPositionEmbedding,
    PatchEmbedding,
    TransformerLayer,
    WindowAttentionPool,
    make_layer_norm,
)
from vqaflow.extract.siglip_checkpoint import load_tower_weights


class SiglipImageTower(nn.Module):
    """A vision Transformer that pools windows of an image into the text embedding space.

    Args:
        config: The tower's sizes.
        image_size: The input's side in pixels. The default is the pretraining resolution.
    """

    def __init__(self, config: SiglipTowerConfig, image_size: int | None = None) -> None:
        super().__init__()
        self.config = config
        self.grid_size = (image_size or config.image_size) // config.patch_size
        self.patch_embedding = PatchEmbedding(config)
        self.position_embedding = GridPositionEmbedding(config, self.grid_size)
        self.layers = nn.ModuleList(
            TransformerLayer(config) for _ in range(config.num_hidden_layers)
        )
        self.norm = make_layer_norm(config)
        self.head = WindowAttentionPool(config)

    def forward(
        self, pixels: Tensor, coverage: Tensor, detail_layer: int = 0
    ) -> tuple[Tensor, Tensor]:
        """Encode a batch of images with N = `grid_size**2` patches each.

        Args:
            pixels: [B, 3, S, S] values from -1 to 1.
            coverage: [W, N] fraction of each patch inside each window. A row of ones gives the
                embedding of the whole image.
            detail_layer: The number of layers after which to take the second output.

        Returns:
            [B, W, C] window embeddings, and [B, N, C] hidden states after `detail_layer` layers.
        """
        positions = self.position_embedding()
        hidden_states = self.patch_embedding(pixels.to(positions.dtype)).add_(positions)
        detail_states = hidden_states
        for index, layer in enumerate(self.layers):
            hidden_states = layer(hidden_states)
            if index < detail_layer:
                detail_states = hidden_states
        return self.head(self.norm(hidden_states), coverage), detail_states


def load_image_tower(name: str, image_size: int | None = None) -> SiglipImageTower:
    """Load the trainable image tower of a hub model or a directory, memory-mapped on the CPU."""
    config = load_siglip_config(name, "vision")
    with torch.device("meta"):
        tower = SiglipImageTower(config, image_size)
    load_tower_weights(tower, name, "vision")
    return tower.eval()
