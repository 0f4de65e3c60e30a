"""The layers of SigLIP's towers (Zhai et al. 2023), which BLIP's image tower shares.

Each operation that `extract.optimized` replaces is a module of its own. Shapes use B for the
batch size, N for the sequence length, C for the hidden size and H for the head count.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.extract.config.siglip import SiglipTowerConfig


def make_embedding_parameter(*shape: int) -> nn.Parameter:
    """Return a randomly initialized parameter whose last dimension is the hidden size."""
    bound = shape[-1] ** -0.5
    # On the meta device, `normal_` would import torch's compiler, which takes a second.
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def make_layer_norm(config: SiglipTowerConfig) -> nn.LayerNorm:
    """Return a layer norm over the hidden size."""
    return nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)


class QkvProjection(nn.Module):
    """The query, key and value projections, separate as they are in the checkpoint."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Map [..., C] to the concatenated [..., 3 * C] queries, keys and values."""
        projections = self.query, self.key, self.value
        return torch.cat([projection(hidden_states) for projection in projections], dim=-1)


class DotProductAttention(nn.Module):
    """Scaled dot-product attention without a mask."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Map [B, H, Q, D] queries and [B, H, N, D] keys and values to [B, H, Q, D]."""
        return F.scaled_dot_product_attention(queries, keys, values)


class FeedForward(nn.Module):
    """A pre-norm MLP with a residual connection."""

    def __init__(self, config: SiglipTowerConfig, gelu_approximation: str = "tanh") -> None:
        super().__init__()
        self.norm = make_layer_norm(config)
        self.fc1 = nn.Linear(config.hidden_size, config.intermediate_size)
        self.activation = nn.GELU(approximate=gelu_approximation)
        self.fc2 = nn.Linear(config.intermediate_size, config.hidden_size)

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Map [..., C] to [..., C]."""
        activations = self.activation(self.fc1(self.norm(hidden_states)))
        return self.fc2(activations).add_(hidden_states)


class TransformerLayer(nn.Module):
    """A pre-norm Transformer encoder layer."""

    def __init__(self, config: SiglipTowerConfig, gelu_approximation: str = "tanh") -> None:
        super().__init__()
        self.head_count = config.num_attention_heads
        self.norm = make_layer_norm(config)
        self.qkv = QkvProjection(config.hidden_size)
        self.attention = DotProductAttention()
        self.output = nn.Linear(config.hidden_size, config.hidden_size)
        self.feed_forward = FeedForward(config, gelu_approximation)

    def forward(self, hidden_states: Tensor, output_positions: slice = slice(None)) -> Tensor:
        """Map [B, N, C] to the hidden states at `output_positions`, and compute no others."""
        qkv = self.qkv(self.norm(hidden_states)).unflatten(-1, (3, self.head_count, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
        attended = self.attention(queries[:, :, output_positions], keys, values)
        attended = attended.transpose(1, 2).flatten(2).to(hidden_states.dtype)
        return self.feed_forward(self.output(attended).add_(hidden_states[:, output_positions]))


class PatchEmbedding(nn.Module):
    """Splits an image into square patches and projects each one."""

    def __init__(self, config: SiglipTowerConfig) -> None:
        super().__init__()
        self.patch_size = config.patch_size
        self.projection = nn.Linear(3 * config.patch_size**2, config.hidden_size)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map [B, 3, S, S] pixels to [B, N, C] embeddings in row-major order."""
        size = self.patch_size
        patches = pixels.unfold(2, size, size).unfold(3, size, size)
        return self.projection(patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))


class PositionEmbedding(nn.Module):
    """Learned positions of a text."""

    def __init__(self, config: SiglipTowerConfig) -> None:
        super().__init__()
        self.weight = make_embedding_parameter(config.max_position_embeddings, config.hidden_size)

    def forward(self) -> Tensor:
        """Return [max_position_embeddings, C] embeddings."""
        return self.weight


class GridPositionEmbedding(nn.Module):
    """Learned positions of the pretraining patch grid, interpolated to `grid_size` per side."""

    def __init__(self, config: SiglipTowerConfig, grid_size: int) -> None:
        super().__init__()
        self.grid_size = grid_size
        self.pretrained_grid_size = config.image_size // config.patch_size
        self.weight = make_embedding_parameter(self.pretrained_grid_size**2, config.hidden_size)

    def forward(self) -> Tensor:
        """Return [grid_size**2, C] embeddings, which equal `weight` at the pretraining size."""
        grid = self.weight.T.unflatten(1, (self.pretrained_grid_size, -1))[None].float()
        resized = F.interpolate(grid, self.grid_size, mode="bicubic")
        return resized[0].flatten(1).T.contiguous().to(self.weight.dtype)


class ProbeLogitWeights(nn.Module):
    """A learned query (the probe), multiplied into the key projection.

    The key bias is omitted: it adds a constant to each head's logits, which softmax cancels.
    """

    def __init__(self, config: SiglipTowerConfig) -> None:
        super().__init__()
        self.head_count = config.num_attention_heads
        self.probe = make_embedding_parameter(config.hidden_size)
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key = nn.Linear(config.hidden_size, config.hidden_size, bias=False)

    def forward(self) -> Tensor:
        """Return the fp32 [H, C] matrix that maps a hidden state to its attention logits."""
        query = self.query.weight.float() @ self.probe.float() + self.query.bias.float()
        query = query.view(self.head_count, -1)
        key_weight = self.key.weight.float().unflatten(0, query.shape)
        return torch.einsum("hd,hdc->hc", query, key_weight) * query.shape[1] ** -0.5


class WindowAttentionPool(nn.Module):
    """SigLIP's attention pooling head, applied to each of W windows of the image."""

    def __init__(self, config: SiglipTowerConfig) -> None:
        super().__init__()
        self.head_count = config.num_attention_heads
        self.logit_weights = ProbeLogitWeights(config)
        self.value = nn.Linear(config.hidden_size, config.hidden_size)
        self.output = nn.Linear(config.hidden_size, config.hidden_size)
        self.feed_forward = FeedForward(config)

    def forward(self, hidden_states: Tensor, coverage: Tensor) -> Tensor:
        """Pool [B, N, C] patches to [B, W, C].

        `coverage` [W, N] is the fraction of each patch that lies inside each window.
        """
        logits = self.logit_weights() @ hidden_states.float().mT  # [B, H, N]
        attention = (logits[:, :, None] + coverage.log()).softmax(-1).to(hidden_states.dtype)
        values = self.value(hidden_states).unflatten(-1, (self.head_count, -1)).transpose(1, 2)
        attended = (attention @ values).transpose(1, 2).flatten(2)
        return self.feed_forward(self.output(attended))
