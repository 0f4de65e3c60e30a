"""Multi-modal Factorized High-order pooling with co-attention (Yu et al. 2018).

K regions and T words of width D are each pooled with G attention maps (glimpses). An MFB block
expands two vectors to k * O channels and multiplies them. Squeezing then sums the k factors.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.models.base import VqaModel
from vqaflow.models.config.base import DataSizes
from vqaflow.models.config.mfh import MfhSettings
from vqaflow.models.layers import Classifier, Dropout, Padded, Watched, build_mlp

SQRT_EPSILON = 1e-12


def compute_signed_sqrt(values: Tensor) -> Tensor:
    """Apply power normalization, with a zero gradient at 0, which dropout can produce."""
    values = values.to(torch.promote_types(values.dtype, torch.float32))  # the epsilon is 0 in fp16
    return values.sign() * values.abs().clamp_min(SQRT_EPSILON).sqrt()


def pool_factors(factors: list[Tensor]) -> Tensor:
    """Sum k tensors of [..., O] and power-normalize: the squeeze stage before its L2 norm."""
    return compute_signed_sqrt(sum(factors[1:], factors[0]))


class Factor(nn.Module):
    """One of an MFB block's k factors. They are separate modules so each fits in the CPU cache."""

    def __init__(self, settings: MfhSettings, image_width: int) -> None:
        super().__init__()
        self.picture = nn.Linear(image_width, settings.pooled_width)  # the name is a checkpoint key
        self.question = nn.Linear(settings.glimpses * settings.width, settings.pooled_width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, image: Tensor, question: Tensor) -> Tensor:
        """Fuse [..., image_width] and [..., G * D] vectors to [..., O]."""
        return self.dropout(self.picture(image) * self.question(question))


class Mfb(nn.Module):
    """The expand stage of factorized bilinear pooling. `pool_factors` is the squeeze stage."""

    def __init__(self, settings: MfhSettings, image_width: int) -> None:
        super().__init__()
        self.factors = nn.ModuleList(Factor(settings, image_width) for _ in range(settings.factors))

    def forward(self, image: Tensor, question: Tensor) -> list[Tensor]:
        """Fuse [..., image_width] and [..., G * D] vectors to k tensors of [..., O]."""
        image = image.to(question.dtype)  # autocast would repeat this cast for each factor
        return [factor(image, question) for factor in self.factors]


class Glimpses(nn.Module):
    """G weighted means of the items, with weights from an MLP."""

    def __init__(self, settings: MfhSettings, key_width: int) -> None:
        super().__init__()
        hidden_width = math.ceil(settings.width / 2)
        self.score = build_mlp(key_width, hidden_width, settings.glimpses, settings.dropout)
        self.weights = Watched()

    def forward(self, items: Padded, keys: Tensor) -> Tensor:
        """Pool [B, N, D] `items` to [B, G * D], with weights from [B, N, key_width] `keys`."""
        weights = self.weights(items.softmax(self.score(keys).mT))
        return (weights @ items.values).flatten(1)


class CoAttention(nn.Module):
    """Question self-attention, then image attention scored by MFB with the pooled question."""

    def __init__(self, settings: MfhSettings) -> None:
        super().__init__()
        self.dropout = Dropout(settings.dropout)
        self.word_glimpses = Glimpses(settings, settings.width)
        self.mfb = Mfb(settings, settings.width)
        self.region_glimpses = Glimpses(settings, settings.pooled_width)

    def forward(self, regions: Padded, words: Padded) -> tuple[Tensor, Tensor]:
        """Pool [B, K, D] regions and [B, T, D] words to image and question vectors, [B, G * D]."""
        words = words.with_values(self.dropout(words.values))
        question = self.word_glimpses(words, words.values)
        fused = pool_factors(self.mfb(regions.values, question[:, None]))
        # The L2 norm is taken over all of an image's regions together.
        normalized = F.normalize((fused * regions.mask[..., None]).flatten(1)).view_as(fused)
        return self.region_glimpses(regions, normalized), question


class HighOrderHead(nn.Module):
    """Cascaded MFB blocks, each multiplied by the previous expansion, and the classifier."""

    def __init__(self, settings: MfhSettings, output_count: int) -> None:
        super().__init__()
        image_width = settings.glimpses * settings.width
        self.blocks = nn.ModuleList(Mfb(settings, image_width) for _ in range(settings.blocks))
        self.classifier = Classifier(settings.blocks * settings.pooled_width, output_count)

    def forward(self, image: Tensor, question: Tensor) -> Tensor:
        """Map [B, G * D] image and question vectors to [B, output_count]."""
        block_outputs = []
        previous: list[Tensor] = []
        for block in self.blocks:
            expanded = block(image, question)
            if previous:
                expanded = [a * b for a, b in zip(previous, expanded, strict=True)]
            block_outputs.append(F.normalize(pool_factors(expanded), dim=1))
            previous = expanded
        return self.classifier(torch.cat(block_outputs, 1))


class Mfh(VqaModel):
    """Co-attention, then high-order pooling of the image and question vectors."""

    Settings = MfhSettings

    def __init__(self, settings: MfhSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        self.co_attention = CoAttention(settings)
        self.head = HighOrderHead(settings, self.output_count)

    def answer(self, regions: Padded, words: Padded) -> Tensor:
        image, question = self.co_attention(regions, words)
        return self.head(image, question)

    def region_maps(self, recorded: Mapping[nn.Module, Tensor]) -> dict[str, Tensor]:
        """Return the weights of each image glimpse."""
        glimpses = recorded[self.co_attention.region_glimpses.weights].unbind(1)
        return {f"glimpse {index}": weights for index, weights in enumerate(glimpses, 1)}

    def get_compilable_blocks(self) -> list[nn.Module]:
        return [*super().get_compilable_blocks(), self.co_attention, self.head]
