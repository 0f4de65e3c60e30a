"""Quaternion Block Network (Shi et al. 2020). Equation numbers are the paper's.

Each block holds four layers (r, i, j, k) of K regions and of T words, of width D, with H heads.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from vqaflow.models.base import VqaModel
from vqaflow.models.config.base import DataSizes
from vqaflow.models.config.qbn import QbnSettings
from vqaflow.models.layers import (
    AttentionLayer,
    Dropout,
    FeedForward,
    Padded,
    PooledHead,
    Watched,
    merge_heads,
    split_heads,
)


def compute_hamilton_scores(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the [B, 4, H, K, T] Hamilton product of the queries and keys (eq. 17-20).

    Each component is a sum of four dot products, computed as one over concatenated vectors.

    Args:
        queries: [B, 4, H, K, d].
        keys: [B, 4, H, T, d].
    """
    r, i, j, k = keys.unbind(1)
    # A row is one component of the product: the keys that multiply the r, i, j and k queries.
    key_rows = (
        (r, -i, -j, -k),
        (i, r, k, -j),
        (j, -k, r, i),
        (k, j, -i, r),
    )
    signed_keys = torch.stack([torch.cat(row, dim=-1) for row in key_rows], dim=1)
    return torch.einsum("bhkd,bxhtd->bxhkt", torch.cat(queries.unbind(1), dim=-1), signed_keys)


class LayerwiseLinear(nn.Module):
    """A separate linear map for each of the four quaternion layers."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        bound = input_width**-0.5  # the initialization of nn.Linear
        weight = torch.empty(4, output_width, input_width).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.empty(4, output_width).uniform_(-bound, bound))

    def forward(self, layers: Tensor) -> Tensor:
        """Map [B, 4, N, input_width] to [B, 4, N, output_width] in one batched matmul."""
        mapped = self.bias[:, None].baddbmm(layers.transpose(0, 1).flatten(1, 2), self.weight.mT)
        return mapped.unflatten(1, (layers.shape[0], -1)).transpose(0, 1)


class QuaternionLayers(nn.Module):
    """Eq. 6-7: the input and the outputs of three successive self-attention layers."""

    def __init__(self, settings: QbnSettings) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(AttentionLayer(settings) for _ in range(3))

    def forward(self, items: Padded) -> list[Padded]:
        """Return the r, i, j and k layers of [B, N, D] `items`, each [B, N, D]."""
        layers = [items]
        for attention in self.attentions:
            layers.append(attention(layers[-1], layers[-1]))
        return layers


class QuaternionAttention(nn.Module):
    """Eq. 10-13 and 21: each region layer attends to its word layer, gated by all four layers."""

    def __init__(self, settings: QbnSettings) -> None:
        super().__init__()
        inner_width = settings.heads * settings.head_width
        self.settings = settings
        self.query = LayerwiseLinear(settings.width, inner_width)
        self.key_value = LayerwiseLinear(settings.width, 2 * inner_width)
        self.output = LayerwiseLinear(inner_width, settings.width)
        self.weights = Watched()
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, regions: Tensor, words: Padded) -> Tensor:
        """Update [B, 4, K, D] regions by attending to [B, 4, T, D] words."""
        head_count = self.settings.heads
        queries = split_heads(self.query(regions), head_count) * self.settings.head_width**-0.5
        keys, values = split_heads(self.key_value(words.values), 2 * head_count).chunk(2, dim=2)
        logits = queries @ keys.mT
        if not self.settings.relationship_learning:
            weights = words.softmax(logits)
        elif self.settings.renormalise_gate:
            weights = words.softmax(logits + compute_hamilton_scores(queries, keys))
        else:
            weights = words.softmax(logits) * words.softmax(compute_hamilton_scores(queries, keys))
        attended = merge_heads(self.weights(weights) @ values)
        return self.norm(regions + self.dropout(self.output(attended)))


class MergeLayers(nn.Module):
    """The feed-forward module of the paper's Figure 2, which merges the four layers into one."""

    def __init__(self, settings: QbnSettings) -> None:
        super().__init__()
        self.merge = nn.Linear(4 * settings.width, settings.width)
        self.feed_forward = FeedForward(settings)

    def forward(self, layers: Padded) -> Padded:
        """Merge [B, 4, N, D] `layers` to [B, N, D]."""
        merged = self.merge(merge_heads(layers.values))
        return self.feed_forward(layers.with_values(merged))


class QuaternionBlock(nn.Module):
    """Builds four layers per modality, lets the regions attend to the words, and merges them."""

    def __init__(self, settings: QbnSettings) -> None:
        super().__init__()
        self.region_layers = QuaternionLayers(settings)
        self.word_layers = QuaternionLayers(settings)
        self.rnn = nn.RNNCell(settings.width, settings.width) if settings.content_learning else None
        self.attention = QuaternionAttention(settings)
        self.merge_regions = MergeLayers(settings)
        self.merge_words = MergeLayers(settings)

    def forward(self, regions: Padded, words: Padded) -> tuple[Padded, Padded]:
        """Update [B, K, D] regions and [B, T, D] words."""
        word_layers = self.word_layers(words)  # eq. 6-7
        v = torch.stack([layer.values for layer in self.region_layers(regions)], dim=1)
        w = torch.stack([layer.values for layer in word_layers], dim=1)
        guide = w
        if self.rnn:
            multi_q = self.rnn(word_layers[0].mean())  # eq. 8-9
            for layer in word_layers[1:]:
                multi_q = self.rnn(layer.mean(), multi_q)
            guide = w + multi_q[:, None, None]
        v = self.attention(v, words.with_values(guide))  # eq. 10-21
        return self.merge_regions(regions.with_values(v)), self.merge_words(words.with_values(w))


class Qbn(VqaModel):
    """Stacked quaternion blocks, then MCAN's head."""

    Settings = QbnSettings

    def __init__(self, settings: QbnSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        self.blocks = nn.ModuleList(QuaternionBlock(settings) for _ in range(settings.blocks))
        self.head = PooledHead(settings, self.output_count)

    def answer(self, regions: Padded, words: Padded) -> Tensor:
        for block in self.blocks:
            regions, words = block(regions, words)
        return self.head(regions, words)

    def region_maps(self, recorded: Mapping[nn.Module, Tensor]) -> dict[str, Tensor]:
        """Return a map per block (the paper's Figure 5), and the head's pooling weights.

        A block's map is each region's largest weight on any word, averaged over layers and heads.
        """
        maps = {}
        for index, block in enumerate(self.blocks, 1):
            weights = recorded[block.get_submodule("attention.weights")]  # [B, 4, H, K, T]
            maps[f"block {index}"] = weights.amax(-1).mean((1, 2))
        maps["answer"] = recorded[self.head.pool_regions.weights][:, 0]
        return maps
