"""Multi-modality Latent Interaction Network (Gao et al. 2019). Equation numbers are the paper's.

M regions and N words of width D are summarized into I and J vectors, whose pairs are the I * J
latents.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from vqaflow.models.base import VqaModel
from vqaflow.models.config.base import DataSizes
from vqaflow.models.config.mlin import MlinBertSettings, MlinSettings
from vqaflow.models.folded_attention import attend_folded, is_folding_cheaper
from vqaflow.models.layers import Classifier, Dropout, Padded, Watched, attend, cast_for_matmul

MUTAN_RANK = 5


def _build_norm(settings: MlinSettings, gain: float = 1) -> nn.Module:
    """Return a layer norm whose weight starts at `gain`, or the identity if `layer_norm` is off."""
    if not settings.layer_norm:
        return nn.Identity()
    norm = nn.LayerNorm(settings.width)
    nn.init.constant_(norm.weight, gain)
    return norm


class Interaction(nn.Module):
    """Eq. 6: one latent for each pair of a region summary and a word summary."""

    def __init__(self, settings: MlinSettings) -> None:
        super().__init__()
        width = settings.width
        self.operator = settings.interaction
        if self.operator == "mutan":
            self.region_factors = nn.Linear(width, MUTAN_RANK * width)
            self.word_factors = nn.Linear(width, MUTAN_RANK * width)
        self.output = nn.Linear(2 * width if self.operator == "concat" else width, width)

    def forward(self, regions: Tensor, words: Tensor) -> Tensor:
        """Combine [B, I, D] and [B, J, D] summaries into [B, I * J, D] latents."""
        regions = regions[:, :, None]
        words = words[:, None]
        match self.operator:
            case "product":
                pairs = regions * words
            case "addition":
                pairs = regions + words
            case "concat":
                pairs = torch.cat(torch.broadcast_tensors(regions, words), dim=-1)
            case "mutan":
                products = self.region_factors(regions) * self.word_factors(words)
                pairs = products.unflatten(-1, (MUTAN_RANK, -1)).sum(-2)
        return self.output(pairs.flatten(1, 2))


class LinearPropagation(nn.Module):
    """Eq. 7-9: the sum of a linear map across channels and a linear map across latents."""

    def __init__(self, settings: MlinSettings) -> None:
        super().__init__()
        latent_count = settings.region_summaries * settings.word_summaries
        self.across_channels = nn.Linear(settings.width, settings.width)
        self.across_latents = nn.Linear(latent_count, latent_count)

    def forward(self, latents: Tensor) -> Tensor:
        """Mix [B, I * J, D] latents."""
        return self.across_channels(latents) + self.across_latents(latents.mT).mT


class AttentionPropagation(nn.Module):
    """Self-attention across the latents. Dual attention adds self-attention across channels."""

    def __init__(self, settings: MlinSettings) -> None:
        super().__init__()
        self.is_dual = settings.propagation == "dual-attention"
        self.query = nn.Linear(settings.width, settings.width)
        self.key_value = nn.Linear(settings.width, 2 * settings.width)

    def forward(self, latents: Tensor) -> Tensor:
        """Mix [B, I * J, D] latents."""
        queries = self.query(latents)
        keys_values = self.key_value(latents)
        mixed = latents + attend(queries, keys_values, head_count=1, mask=None, dropout=0)
        if self.is_dual:
            channels = latents.mT
            keys_values = channels.repeat(1, 1, 2)
            mixed = mixed + attend(channels, keys_values, head_count=1, mask=None, dropout=0).mT
        return mixed


class KeyQueryGathering(nn.Module):
    """Eq. 10-15: each region and each word attends to the latents."""

    def __init__(self, settings: MlinSettings) -> None:
        super().__init__()
        inner_width = settings.heads * settings.head_width
        self.head_count = settings.heads
        self.key_value = nn.Linear(settings.width, 2 * inner_width)
        self.region_query = nn.Linear(settings.width, inner_width)
        self.word_query = nn.Linear(settings.width, inner_width)
        self.region_output = nn.Linear(inner_width, settings.width)
        self.word_output = nn.Linear(inner_width, settings.width)

    def forward(self, regions: Tensor, words: Tensor, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Return updates for [B, M, D] regions and [B, N, D] words from [B, I * J, D] latents."""
        heads = self.head_count
        keys_values = self.key_value(latents)
        word_queries = self.word_query(words)
        if self._should_fold(regions, latents):  # the same function, with fewer multiplications
            region_update = attend_folded(
                regions, keys_values, self.region_query, self.region_output, heads
            )
            attended_words = attend(word_queries, keys_values, heads, mask=None, dropout=0)
        else:
            queries = torch.cat([self.region_query(regions), word_queries], dim=1)
            attended = attend(queries, keys_values, heads, mask=None, dropout=0)
            region_count = regions.shape[1]
            region_update = self.region_output(attended[:, :region_count])
            attended_words = attended[:, region_count:]
        return region_update, self.word_output(attended_words)

    def _should_fold(self, regions: Tensor, latents: Tensor) -> bool:
        """Return whether to fold. It adds memory traffic, which costs relatively more on a GPU."""
        _, region_count, width = regions.shape
        head_width = self.region_query.out_features // self.head_count
        is_cheaper = is_folding_cheaper(region_count, latents.shape[1], width, head_width)
        return regions.is_cpu and is_cheaper


class MliBlock(nn.Module):
    """One MLI module: summarization, interaction, propagation and aggregation."""

    def __init__(self, settings: MlinSettings) -> None:
        super().__init__()
        self.region_norm = _build_norm(settings)
        self.word_norm = _build_norm(settings)
        self.region_summariser = nn.Linear(settings.width, settings.region_summaries)
        self.word_summariser = nn.Linear(settings.width, settings.word_summaries)
        self.region_weights = Watched()
        self.interaction = Interaction(settings)
        is_linear = settings.propagation == "linear"
        propagation_class = LinearPropagation if is_linear else AttentionPropagation
        self.propagation = propagation_class(settings)
        self.latent_norm = _build_norm(settings)
        self.gathering = KeyQueryGathering(settings) if settings.gathering == "key-query" else None
        # At the paper's learning rate, unnormalized updates soon dominate the residual streams.
        self.region_update_norm = _build_norm(settings, gain=1 / settings.blocks)
        self.word_update_norm = _build_norm(settings, gain=1 / settings.blocks)
        self.dropout = Dropout(settings.dropout)

    def forward(self, regions: Padded, words: Padded) -> tuple[Padded, Padded]:
        """Update [B, M, D] regions and [B, N, D] words."""
        r = cast_for_matmul(self.region_norm(regions.values))
        e = cast_for_matmul(self.word_norm(words.values))
        region_weights = regions.softmax(self.region_summariser(r).mT)  # eq. 2, [B, I, M]
        self.region_weights(region_weights)
        word_weights = words.softmax(self.word_summariser(e).mT)  # eq. 3, [B, J, N]
        pairs = self.interaction(region_weights @ r, word_weights @ e)  # eq. 4-6
        latents = self.latent_norm(self.propagation(self.dropout(pairs)))  # eq. 7-9
        if self.gathering:
            region_update, word_update = self.gathering(r, e, latents)  # eq. 10-15
        else:  # distribute the latents with the transposed summarization weights
            latent_grid = latents.unflatten(1, (region_weights.shape[1], -1))  # [B, I, J, D]
            region_update = region_weights.mT @ latent_grid.mean(2)
            word_update = word_weights.mT @ latent_grid.mean(1)
        r = regions.values + self.dropout(self.region_update_norm(region_update))
        e = words.values + self.dropout(self.word_update_norm(word_update))
        return regions.with_values(r), words.with_values(e)


class Mlin(VqaModel):
    """Stacked MLI blocks, and a classifier on the product of the mean region and the mean word."""

    Settings = MlinSettings

    def __init__(self, settings: MlinSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        self.blocks = nn.ModuleList(MliBlock(settings) for _ in range(settings.blocks))
        self.region_norm = _build_norm(settings)
        self.word_norm = _build_norm(settings)
        self.dropout = Dropout(settings.dropout)
        self.classifier = Classifier(settings.width, self.output_count)

    def answer(self, regions: Padded, words: Padded) -> Tensor:
        for block in self.blocks:
            regions, words = block(regions, words)
        fused = self.region_norm(regions.mean()) * self.word_norm(words.mean())  # eq. 16-18
        return self.classifier(self.dropout(fused))

    def region_maps(self, recorded: Mapping[nn.Module, Tensor]) -> dict[str, Tensor]:
        """Return the weights of each region summary of the last block (the paper's Figure 3)."""
        summaries = recorded[self.blocks[-1].get_submodule("region_weights")].unbind(1)
        return {f"summary {index}": weights for index, weights in enumerate(summaries, 1)}


class MlinBert(Mlin):
    """MLIN with BERT as the default question encoder."""

    Settings = MlinBertSettings
