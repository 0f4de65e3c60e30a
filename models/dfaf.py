"""Dynamic Fusion with intra- and inter-modality Attention Flow (Gao et al. 2019).

K regions and T words of width D attend to each other and then to themselves, with H heads.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from vqaflow.models.base import VqaModel
from vqaflow.models.config.base import DataSizes
from vqaflow.models.config.dfaf import DfafBertSettings, DfafSettings
from vqaflow.models.layers import (
    Classifier,
    Dropout,
    Padded,
    Watched,
    attend,
    merge_heads,
    split_heads,
)


def _build_output_layer(input_width: int, width: int) -> nn.Linear:
    """Return a flow's last linear layer, which starts as the identity on the first channels.

    No residual connection bypasses this layer, so the initialization takes the role of one.
    """
    layer = nn.Linear(input_width, width)
    nn.init.eye_(layer.weight[:, :width])
    return layer


class InterFlow(nn.Module):
    """Inter-modality flow: cross-attention whose output is concatenated with its input."""

    def __init__(self, settings: DfafSettings) -> None:
        super().__init__()
        self.head_count = settings.heads
        self.query = nn.Linear(settings.width, settings.width)
        self.key_value = nn.Linear(settings.width, 2 * settings.width)
        self.weights = Watched()
        self.dropout = Dropout(settings.dropout)
        self.output = _build_output_layer(2 * settings.width, settings.width)

    def forward(self, target: Padded, source: Padded) -> Padded:
        """Update the [B, M, D] `target` by attending to the [B, N, D] `source`."""
        queries = split_heads(self.query(target.values), self.head_count)
        keys_values = split_heads(self.key_value(source.values), 2 * self.head_count)
        keys, values = keys_values.chunk(2, dim=1)
        weights = source.softmax(queries @ keys.mT * keys.shape[-1] ** -0.5)
        if not self.training:  # padded queries have weights too, which attention maps must omit
            self.weights(weights * target.mask[:, None, :, None])
        update = self.dropout(merge_heads(weights @ values))
        return target.with_values(self.output(torch.cat([target.values, update], -1)))


class IntraFlow(nn.Module):
    """Dynamic intra-modality flow: self-attention gated by the mean of the other modality."""

    def __init__(self, settings: DfafSettings) -> None:
        super().__init__()
        self.head_count = settings.heads
        self.gate = nn.Linear(settings.width, settings.width)
        self.query = nn.Linear(settings.width, settings.width)
        self.key_value = nn.Linear(settings.width, 2 * settings.width)
        self.dropout = Dropout(settings.dropout)
        self.output = _build_output_layer(settings.width, settings.width)

    def forward(self, items: Padded, context: Padded) -> Padded:
        """Update [B, M, D] `items`, with gates from the other modality's [B, N, D] `context`."""
        gate = 1 + self.gate(context.mean()).sigmoid()[:, None]
        # The paper gates queries and keys. Gating the queries twice gives the same dot products.
        queries = self.query(items.values)
        queries = queries * gate.square().to(queries.dtype)
        keys_values = self.key_value(items.values)
        update = attend(queries, keys_values, self.head_count, items.mask, dropout=0)
        return items.with_values(self.output(items.values + self.dropout(update)))


class DfafBlock(nn.Module):
    """The inter-modality flow, then the intra-modality flow, for both modalities."""

    def __init__(self, settings: DfafSettings) -> None:
        super().__init__()
        self.to_regions = InterFlow(settings)
        self.to_words = InterFlow(settings)
        self.among_regions = IntraFlow(settings)
        self.among_words = IntraFlow(settings)

    def forward(self, regions: Padded, words: Padded) -> tuple[Padded, Padded]:
        """Update [B, K, D] regions and [B, T, D] words, preserving their dtype."""
        r, e = self.to_regions(regions, words), self.to_words(words, regions)
        r, e = self.among_regions(r, e), self.among_words(e, r)
        dtype = regions.values.dtype
        return r.with_values(r.values.to(dtype)), e.with_values(e.values.to(dtype))


class Dfaf(VqaModel):
    """Stacked DFAF blocks, and an MLP on the product of the mean region and the mean word."""

    Settings = DfafSettings

    def __init__(self, settings: DfafSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        self.blocks = nn.ModuleList(DfafBlock(settings) for _ in range(settings.blocks))
        self.hidden = nn.Linear(settings.width, 2 * settings.width)
        self.dropout = Dropout(settings.dropout)
        self.classifier = Classifier(2 * settings.width, self.output_count)

    def answer(self, regions: Padded, words: Padded) -> Tensor:
        for block in self.blocks:
            regions, words = block(regions, words)
        fused = regions.mean() * words.mean()
        return self.classifier(self.dropout(self.hidden(fused).relu()))

    def region_maps(self, recorded: Mapping[nn.Module, Tensor]) -> dict[str, Tensor]:
        """Return each block's word-to-region attention, summed over heads and words."""
        maps = {}
        for index, block in enumerate(self.blocks, 1):
            weights = recorded[block.get_submodule("to_words.weights")]  # [B, H, T, K]
            maps[f"block {index}"] = weights.sum((1, 2))
        return maps


class DfafBert(Dfaf):
    """DFAF with BERT as the default question encoder."""

    Settings = DfafBertSettings
