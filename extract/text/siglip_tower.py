"""SigLIP's text tower (Zhai et al. 2023)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.extract.config.siglip import SiglipTowerConfig, load_siglip_config
from vqaflow.extract.layers import (
    PositionEmbedding,
    TransformerLayer,
    make_embedding_parameter,
    make_layer_norm,
)
from vqaflow.extract.siglip_checkpoint import load_tower_weights

POSITION_WEIGHT = 0.5  # of the position embedding in a token's output, relative to its embedding


class SiglipTextTower(nn.Module):
    """A Transformer that encodes texts as in pretraining: padded to full length, with no mask.

    The padding cannot be dropped or merged, because the layers compute on its positions.
    """

    def __init__(self, config: SiglipTowerConfig) -> None:
        super().__init__()
        self.config = config
        width = config.hidden_size
        self.token_embedding = nn.Embedding.from_pretrained(
            make_embedding_parameter(config.vocab_size, width), freeze=False
        )
        self.position_embedding = PositionEmbedding(config)
        self.layers = nn.ModuleList(
            TransformerLayer(config) for _ in range(config.num_hidden_layers)
        )
        self.norm = make_layer_norm(config)
        self.head = nn.Linear(width, config.projection_size or width)

    def forward(self, token_ids: Tensor, length: int | None = None) -> tuple[Tensor, Tensor]:
        """Encode a batch of padded texts.

        A token's output is its normalized input embedding plus part of its position's. The layers
        were trained for the last position only, and their hidden states at the other positions
        are less informative than that sum.

        Args:
            token_ids: [B, max_position_embeddings] token IDs.
            length: The number of leading tokens to return an output for. The default is all.

        Returns:
            [B, length, C] token outputs and [B, C] text embeddings.
        """
        tokens = self.token_embedding(token_ids)
        positions = self.position_embedding()
        hidden_states = tokens + positions
        *early_layers, last_layer = self.layers
        for layer in early_layers:
            hidden_states = layer(hidden_states)
        last_state = last_layer(hidden_states, slice(-1, None))[:, 0]

        normalized_tokens = F.layer_norm(tokens[:, :length], tokens.shape[-1:])
        normalized_positions = F.layer_norm(positions[:length], positions.shape[-1:])
        token_outputs = normalized_tokens + POSITION_WEIGHT * normalized_positions
        return token_outputs, self.head(self.norm(last_state))


def load_text_tower(name: str) -> SiglipTextTower:
    """Load the trainable text tower of a hub model or a directory, memory-mapped on the CPU."""
    config = load_siglip_config(name, "text")
    with torch.device("meta"):
        tower = SiglipTextTower(config)
    load_tower_weights(tower, name, "text")
    return tower.eval()
