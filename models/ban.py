"""Bilinear Attention Network (Kim et al. 2018), without the counting module.

Each of G attention maps (glimpses) weights every pair of the T words and K regions of width D.
"""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.models.base import VqaModel
from vqaflow.models.config.ban import BanSettings
from vqaflow.models.config.base import DataSizes
from vqaflow.models.layers import Classifier, Dropout, Padded, Watched


class WeightNormLinear(nn.Linear):
    """A linear layer with weight normalization: the matrix's norm is a separate parameter.

    torch's `weight_norm` creates a new class for each module, so blocks could not share compiled
    code.
    """

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__(input_width, output_width)
        self.length = nn.Parameter(self.weight.detach().norm()[None])

    @property
    def normalized_weight(self) -> Tensor:
        """The [output_width, input_width] weight, rescaled to the norm `length`."""
        return self.weight * (self.length / self.weight.norm())

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.normalized_weight, self.bias)


class BilinearAttention(nn.Module):
    """Low-rank bilinear scores, with one softmax over all word-region pairs for each glimpse."""

    def __init__(self, settings: BanSettings) -> None:
        super().__init__()
        rank = settings.factors * settings.width
        self.words = WeightNormLinear(settings.width, rank)
        self.regions = WeightNormLinear(settings.width, rank)
        self.pooling = WeightNormLinear(rank, settings.blocks)  # the paper's p, a row per glimpse
        self.pooling.register_parameter("bias", None)  # the softmax would cancel it
        self.dropout = Dropout(settings.dropout)
        self.weights = Watched()

    def forward(self, regions: Padded, words: Padded) -> Tensor:
        """Return the [B, G, T, K] attention maps of [B, K, D] regions and [B, T, D] words."""
        x = self.dropout(self.words(words.values).relu())
        y = self.regions(regions.values).relu()
        # There are fewer words than regions, so multiplying x by p is cheaper than y by p.
        scaled = x[:, None] * self.pooling.normalized_weight[:, None].to(x.dtype)
        logits = (scaled.flatten(1, 2) @ y.mT).view(*scaled.shape[:3], -1)
        pairs = Padded(logits, (words.mask[:, :, None] & regions.mask[:, None]).flatten(1))
        return self.weights(pairs.softmax(logits.flatten(2)).view_as(logits))


class Glimpse(nn.Module):
    """Bilinear pooling over all pairs under one attention map, added to every word."""

    def __init__(self, settings: BanSettings) -> None:
        super().__init__()
        self.words = WeightNormLinear(settings.width, settings.width)
        self.regions = WeightNormLinear(settings.width, settings.width)
        self.output = WeightNormLinear(settings.width, settings.width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, regions: Tensor, words: Tensor, weights: Tensor) -> Tensor:
        """Update [B, T, D] words from [B, K, D] regions and the [B, T, K] attention map."""
        joint = (self.words(words).relu() * (weights @ self.regions(regions).relu())).sum(1)
        return words + self.output(self.dropout(joint))[:, None]


class Ban(VqaModel):
    """Residual glimpses on the words, and an MLP classifier on the sum of the words."""

    Settings = BanSettings

    def __init__(self, settings: BanSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        self.bilinear_attention = BilinearAttention(settings)
        self.glimpses = nn.ModuleList(Glimpse(settings) for _ in range(settings.blocks))
        self.hidden = WeightNormLinear(settings.width, 2 * settings.width)
        self.dropout = Dropout(settings.classifier_dropout)
        # No weight normalization, so fine-tuning can add classes without changing existing logits.
        self.classifier = Classifier(2 * settings.width, self.output_count)

    def answer(self, regions: Padded, words: Padded) -> Tensor:
        maps = self.bilinear_attention(regions, words).transpose(0, 1).contiguous()
        hidden_states = words.values
        for glimpse, weights in zip(self.glimpses, maps, strict=True):
            hidden_states = glimpse(regions.values, hidden_states, weights)
        joint = (hidden_states * words.mask[..., None]).sum(1)
        return self.classifier(self.dropout(self.hidden(joint).relu()))

    def region_maps(self, recorded: Mapping[nn.Module, Tensor]) -> dict[str, Tensor]:
        """Return each glimpse's attention map, summed over the words."""
        glimpses = recorded[self.bilinear_attention.weights].sum(2).unbind(1)
        return {f"glimpse {index}": weights for index, weights in enumerate(glimpses, 1)}

    def get_compilable_blocks(self) -> list[nn.Module]:
        return [*super().get_compilable_blocks(), self.bilinear_attention]
