"""Layers and tensor operations that several networks use."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.models.config.base import ModelSettings

GPU_ALIGNMENT = 8  # fast GPU matmuls need dimensions that are multiples of this


class Padded(NamedTuple):
    """A padded batch of words or regions. Every row has at least one valid item."""

    values: Tensor  # [B, N, ...]
    mask: Tensor  # [B, N], true for valid items and false for padding

    def with_values(self, values: Tensor) -> "Padded":
        """Return other [B, N, ...] `values` with the same mask."""
        return Padded(values, self.mask)

    def mean(self) -> Tensor:
        """Average [B, N, D] values over the valid items, giving [B, D]."""
        return (self.values * self.mask[..., None]).sum(1) / self.mask.sum(1, keepdim=True)

    def pool_cells(self) -> "Padded":
        """Average [B, N, 2, 2, C] grids to [B, N, C] features. Return features unchanged."""
        return self.with_values(self.values.mean((2, 3))) if self.values.dim() == 5 else self

    def last(self) -> Tensor:
        """Return the last valid item of each row of [B, N, D] values, as [B, D]."""
        rows = torch.arange(self.mask.shape[0], device=self.mask.device)
        return self.values[rows, self.mask.sum(1) - 1]

    def softmax(self, logits: Tensor) -> Tensor:
        """Return the softmax of [B, ..., N] `logits` over the valid items. Padding gets 0."""
        inner_dimensions = (1 for _ in range(logits.dim() - 2))
        mask = self.mask.view(logits.shape[0], *inner_dimensions, -1)
        return logits.masked_fill(~mask, -torch.inf).softmax(-1)


class Watched(nn.Identity):
    """An identity layer that marks attention weights for `VqaModel.attention` to record."""


def apply_dropout(values: Tensor, probability: float) -> Tensor:
    """Apply training-mode dropout.

    In eager mode on a CPU, `F.dropout` spends a quarter of a training step on random numbers, so
    this takes four 16-bit draws from each 64-bit one.
    """
    if not probability or not values.is_cpu or torch.compiler.is_compiling():
        return F.dropout(values, probability)
    element_count = values.numel()
    random_bits = torch.empty((element_count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = random_bits.view(torch.int16)[:element_count].view(values.shape)
    is_kept = draws >= int(probability * 2**16) - 2**15
    return values * is_kept.view(torch.uint8).to(values.dtype).div_(1 - probability)


class Dropout(nn.Dropout):
    """`nn.Dropout` with the faster CPU sampling of `apply_dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_dropout(input, self.p) if self.training else input


class Standardize(nn.Module):
    """Scales each channel to mean 0 and standard deviation `target_std`, by fitted statistics."""

    mean: Tensor  # [C]
    scale: Tensor  # [C]

    def __init__(self, width: int, target_std: float = 1) -> None:
        super().__init__()
        self.target_std = target_std
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, samples: Tensor) -> None:
        """Fit the statistics to [N, C] `samples`."""
        std, mean = torch.std_mean(samples.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        min_std = max(1e-4, 0.2 * float(std.mean()))  # do not amplify near-constant channels
        self.scale.copy_(self.target_std / std.clamp(min=min_std))

    def forward(self, values: Tensor) -> Tensor:
        """Standardize [..., C] `values`."""
        return (values - self.mean.to(values.dtype)).mul_(self.scale.to(values.dtype))


def cast_for_matmul(values: Tensor) -> Tensor:
    """Cast `values` to the autocast dtype, if any, once for all the matmuls that use them."""
    device_type = "cuda" if values.is_cuda else "cpu"
    if not torch.is_autocast_enabled(device_type):
        return values
    return values.to(torch.get_autocast_dtype(device_type))


def split_heads(values: Tensor, head_count: int) -> Tensor:
    """Reshape [..., N, H * d] to [..., H, N, d]."""
    return values.unflatten(-1, (head_count, -1)).transpose(-3, -2)


def merge_heads(values: Tensor) -> Tensor:
    """Reshape [..., H, N, d] to [..., N, H * d]."""
    return values.transpose(-3, -2).flatten(-2)


def attend(
    queries: Tensor, keys_values: Tensor, head_count: int, mask: Tensor | None, dropout: float
) -> Tensor:
    """Compute multi-head scaled dot-product attention.

    Args:
        queries: [B, M, H * d].
        keys_values: [B, N, 2 * H * d], the keys followed by the values.
        head_count: H.
        mask: [B, N], true for valid keys; None if all are valid.
        dropout: The probability of dropping an attention weight. Pass 0 outside training.

    Returns:
        [B, M, H * d].
    """
    is_compiling = torch.compiler.is_compiling()
    if is_compiling and not torch.compiler.is_exporting():  # an export has variable lengths
        keys_values, mask = _pad_keys_to_alignment(keys_values, mask)
    keys, values = keys_values.chunk(2, -1)
    queries = split_heads(queries, head_count)
    keys = split_heads(keys, head_count)
    values = split_heads(values, head_count)
    if mask is not None:
        mask = mask[:, None, None]
    # With so few keys, explicit matmuls beat torch's kernels when compiled, and for bf16 on a CPU.
    use_matmuls = is_compiling or (queries.is_cpu and queries.dtype == torch.bfloat16)
    if not use_matmuls:
        return merge_heads(F.scaled_dot_product_attention(queries, keys, values, mask, dropout))
    logits = queries @ (keys.mT * keys.shape[-1] ** -0.5)
    if mask is not None:
        logits = logits.masked_fill_(~mask, -torch.inf)
    return merge_heads(apply_dropout(logits.softmax(-1), dropout) @ values)


def _pad_keys_to_alignment(
    keys_values: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Append masked keys until the key count is a multiple of `GPU_ALIGNMENT`."""
    padding = -keys_values.shape[1] % GPU_ALIGNMENT
    if not padding:
        return keys_values, mask
    if mask is None:
        mask = torch.ones_like(keys_values[..., 0], dtype=torch.bool)
    return F.pad(keys_values, (0, 0, 0, padding)), F.pad(mask, (0, padding))


class AttentionLayer(nn.Module):
    """Multi-head attention with a residual connection and layer normalization."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        inner_width = settings.heads * settings.head_width
        self.head_count = settings.heads
        self.query = nn.Linear(settings.width, inner_width)
        self.key_value = nn.Linear(settings.width, 2 * inner_width)
        self.output = nn.Linear(inner_width, settings.width)
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, target: Padded, source: Padded) -> Padded:
        """Update the [B, M, D] `target` by attending to the [B, N, D] `source`."""
        queries = self.query(target.values)
        keys_values = self.key_value(source.values)
        dropout = self.dropout.p if self.training else 0
        attended = attend(queries, keys_values, self.head_count, source.mask, dropout)
        return target.with_values(self.norm(target.values + self.dropout(self.output(attended))))


class Classifier(nn.Linear):
    """A linear layer that pads its output dimension to `GPU_ALIGNMENT` for the matmul on a GPU."""

    def forward(self, input: Tensor) -> Tensor:
        """Map [..., in_features] to [..., out_features]."""
        padding = -self.out_features % GPU_ALIGNMENT
        if input.is_cpu or not padding:
            return super().forward(input)
        weight = F.pad(self.weight, (0, 0, 0, padding))
        bias = F.pad(self.bias, (0, padding))
        return F.linear(input, weight, bias)[..., :-padding]


def build_mlp(input_width: int, hidden_width: int, output_width: int, dropout: float) -> nn.Module:
    """Return a two-layer perceptron with ReLU and dropout after the hidden layer."""
    return nn.Sequential(
        nn.Linear(input_width, hidden_width),
        nn.ReLU(),
        Dropout(dropout),
        nn.Linear(hidden_width, output_width),
    )


class FeedForward(nn.Module):
    """A position-wise MLP with a residual connection and layer normalization."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.mlp = build_mlp(settings.width, 4 * settings.width, settings.width, settings.dropout)
        self.dropout = Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, items: Padded) -> Padded:
        """Update [B, N, D] `items`."""
        return items.with_values(self.norm(items.values + self.dropout(self.mlp(items.values))))


class AttentionPool(nn.Module):
    """A weighted mean of the items with learned weights, followed by a linear layer."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.score = build_mlp(settings.width, settings.width, 1, settings.dropout)
        self.output = nn.Linear(settings.width, 2 * settings.width)
        self.weights = Watched()

    def forward(self, items: Padded) -> Tensor:
        """Pool [B, N, D] `items` to [B, 2 * D]."""
        weights = self.weights(items.softmax(self.score(items.values).mT))
        return self.output((weights @ items.values).squeeze(1))


class PooledHead(nn.Module):
    """MCAN's head: a classifier on the normalized sum of the pooled regions and pooled words."""

    def __init__(self, settings: ModelSettings, output_count: int) -> None:
        super().__init__()
        self.pool_regions = AttentionPool(settings)
        self.pool_words = AttentionPool(settings)
        self.norm = nn.LayerNorm(2 * settings.width)
        self.classifier = Classifier(2 * settings.width, output_count)

    def forward(self, regions: Padded, words: Padded) -> Tensor:
        """Map [B, K, D] regions and [B, T, D] words to [B, output_count]."""
        return self.classifier(self.norm(self.pool_regions(regions) + self.pool_words(words)))
