"""Modular Co-Attention Network (Yu et al. 2019), in its encoder-decoder form."""

from collections.abc import Mapping

from torch import Tensor, nn

from vqaflow.models.base import VqaModel
from vqaflow.models.config.base import DataSizes
from vqaflow.models.config.mcan import McanSettings
from vqaflow.models.layers import AttentionLayer, FeedForward, Padded, PooledHead


class WordLayer(nn.Module):
    """An encoder layer (the paper's SA): self-attention and a feed-forward layer."""

    def __init__(self, settings: McanSettings) -> None:
        super().__init__()
        self.attention = AttentionLayer(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, words: Padded) -> Padded:
        """Update [B, T, D] words."""
        return self.feed_forward(self.attention(words, words))


class RegionLayer(nn.Module):
    """A decoder layer (the paper's SGA): self-attention, guided attention and feed-forward."""

    def __init__(self, settings: McanSettings) -> None:
        super().__init__()
        self.attention = AttentionLayer(settings)
        self.guided_attention = AttentionLayer(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, regions: Padded, words: Padded) -> Padded:
        """Update [B, K, D] regions, guided by [B, T, D] words."""
        regions = self.attention(regions, regions)
        regions = self.guided_attention(regions, words)
        return self.feed_forward(regions)


class Mcan(VqaModel):
    """An encoder over the words, a decoder over the regions, and an attention-pooling head."""

    Settings = McanSettings

    def __init__(self, settings: McanSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        self.word_layers = nn.Sequential(*(WordLayer(settings) for _ in range(settings.blocks)))
        self.region_layers = nn.ModuleList(RegionLayer(settings) for _ in range(settings.blocks))
        self.head = PooledHead(settings, self.output_count)

    def answer(self, regions: Padded, words: Padded) -> Tensor:
        words = self.word_layers(words)
        for layer in self.region_layers:
            regions = layer(regions, words)
        return self.head(regions, words)

    def region_maps(self, recorded: Mapping[nn.Module, Tensor]) -> dict[str, Tensor]:
        """Return the weights with which the head pools the regions."""
        return {"answer": recorded[self.head.pool_regions.weights][:, 0]}
