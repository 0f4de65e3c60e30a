"""`VqaModel`, the base class of every network, and the modules that it owns."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.models.config.base import CustomNetworkSizes, DataSizes, ModelSettings
from vqaflow.models.layers import Classifier, Dropout, Padded, PooledHead, Standardize, Watched
from vqaflow.models.questions.registry import build_question_encoder
from vqaflow.models.text_similarity import TextSimilarityHead, count_extra_outputs

# The standard deviation of standardized features in a network that has a `TextSimilarityHead`.
# At 1, the network quickly memorizes its training images.
FEATURE_STD_WITH_TEXT_SIMILARITY = 0.3


class BoxPositions(nn.Linear):
    """A linear embedding of each box's center and size."""

    def __init__(self, width: int) -> None:
        super().__init__(4, width, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        """Embed [B, K, 4] boxes, as x1, y1, x2, y2 in [0, 1], to [B, K, D]."""
        top_left, bottom_right = input.to(self.weight.dtype).chunk(2, -1)
        centers = top_left + bottom_right - 1
        extents = bottom_right - top_left - 0.5
        return super().forward(4 * torch.cat([centers, extents], -1))


class RegionEncoder(nn.Module):
    """Projects region features to the network's width.

    Depending on the settings, it first standardizes the features and modulates them by the
    question (QBN's eq. 3-5), and then adds an embedding of the boxes.
    """

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__()
        self.cell_count = 4 if settings.needs_grids else 1
        self.scaling = None
        if settings.region_scaling != "none":
            self.scaling = nn.Linear(settings.width, 2 * self.cell_count * sizes.feature_width)
            for parameter in self.scaling.parameters():
                nn.init.zeros_(parameter)  # the modulation starts as the identity
        self.output = nn.Linear(sizes.feature_width, settings.width)
        self.standardise = None
        if settings.standardise:
            target_std = FEATURE_STD_WITH_TEXT_SIMILARITY if settings.needs_text_space else 1
            self.standardise = Standardize(sizes.feature_width, target_std)
        self.positions = BoxPositions(settings.width) if settings.box_positions else None
        self.input_dropout = Dropout(settings.input_dropout)
        self.dropout = Dropout(settings.dropout)

    def forward(self, regions: Padded, words: Padded, boxes: Tensor | None = None) -> Padded:
        """Encode [B, K, C] features, or [B, K, 2, 2, C] grids, to [B, K, D]."""
        features = self.standardise(regions.values) if self.standardise else regions.values
        if self.scaling:
            features = self._apply_scaling(features, self.scaling(words.last()))
        hidden_states = self.output(self.input_dropout(features))
        if self.positions and boxes is not None:
            hidden_states = hidden_states + self.positions(boxes)
        return regions.with_values(self.dropout(hidden_states))

    def _apply_scaling(self, features: Tensor, scaling: Tensor) -> Tensor:
        """Return the mean over grid cells of (1 + gamma) * features + beta, as [B, K, C]."""
        cells = features.reshape(*features.shape[:2], self.cell_count, -1)
        gamma, beta = scaling.view(cells.shape[0], 1, 2, self.cell_count, -1).unbind(2)
        scaled = beta.mean(2)
        factors = (1 + gamma) / self.cell_count
        # Accumulating cell by cell allocates no tensor as large as the grids.
        for cell, factor in zip(cells.unbind(2), factors.unbind(2), strict=True):
            scaled = scaled.addcmul(cell, factor)
        return scaled


class WordClassifier(Classifier):
    """The prediction head of the masked-word loss."""

    def forward(self, hidden_states: Tensor, targets: Tensor) -> Tensor:  # type: ignore[override]
        """Return the [B, M] cross-entropy of [B, M, D] hidden states against [B, M] token ids."""
        logits = super().forward(hidden_states).flatten(0, 1)
        return F.cross_entropy(logits, targets.flatten(), reduction="none").view_as(targets)


class VqaModel(nn.Module):
    """The base class of a network. It encodes words and regions to `settings.width` channels.

    A subclass creates its layers in `__init__`, implements `answer`, and may declare further
    settings as `Settings`.

    Attributes:
        settings: The network's settings. The question encoder's are `settings.questions`.
        sizes: The sizes of the data. `self.sizes.answers` is the number of answer classes.
        output_count: The number of outputs that `answer` must return: one per class, preceded by
            an answer embedding if `settings.answers_as_text` is on. The pipeline also passes this
            number to a custom network as `sizes.answers`; see `CustomNetworkSizes`.
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__()
        if isinstance(sizes, CustomNetworkSizes):
            sizes = sizes.to_data_sizes()
        self.settings = settings
        self.sizes = sizes
        self.output_count = count_extra_outputs(settings) + sizes.answers
        self.question_encoder = build_question_encoder(settings, sizes)
        self.region_encoder = RegionEncoder(settings, sizes)
        self.matching = TextSimilarityHead(settings, sizes) if settings.needs_text_space else None
        if settings.masked_words:
            self.word_classifier = WordClassifier(settings.width, sizes.tokens)

    def forward(self, regions: Padded, tokens: Padded, boxes: Tensor | None = None) -> Tensor:
        """Return the [B, classes] answer logits.

        Args:
            regions: [B, K, C] features, or [B, K, 2, 2, C] grids if `settings.needs_grids`.
            tokens: [B, T] token ids, or a frozen text model's [B, T, C] hidden states.
            boxes: [B, K, 4] boxes as x1, y1, x2, y2 in [0, 1].
        """
        words = self.question_encoder(tokens)
        encoded_regions = self.region_encoder(regions, words, boxes)
        outputs = self.answer(self._cast_to_weights(encoded_regions), self._cast_to_weights(words))
        return self.matching(outputs, regions, tokens, words) if self.matching else outputs

    def answer(self, regions: Padded, words: Padded) -> Tensor:
        """Map [B, K, D] regions and [B, T, D] words to [B, output_count] outputs."""
        raise NotImplementedError

    def attention(
        self, regions: Padded, tokens: Padded, boxes: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the logits, and each [B, K] map of `region_maps` normalized to sum to 1."""
        recorded: dict[nn.Module, Tensor] = {}

        def record_weights(module: nn.Module, _inputs: object, weights: Tensor) -> None:
            recorded[module] = weights.float()

        with ExitStack() as hooks:
            for module in self.modules():
                if isinstance(module, Watched):
                    hooks.enter_context(module.register_forward_hook(record_weights))
            logits = self(regions, tokens, boxes)
        maps = {}
        for name, weights in self.region_maps(recorded).items():
            masked_weights = weights * regions.mask
            maps[name] = masked_weights / masked_weights.sum(1, keepdim=True)
        return logits, maps

    def region_maps(self, recorded: Mapping[nn.Module, Tensor]) -> dict[str, Tensor]:
        """Return the [B, K] attention maps to plot, by title.

        `recorded` maps each `Watched` module to the tensor that last passed through it.
        """
        return {}

    def compute_masked_word_losses(self, tokens: Padded, mask_token: int) -> Tensor:
        """Return each question's masked-word loss, as [B], from a separate encoder pass.

        A question masks the fraction `settings.masked_words` of its tokens, rounded up or down at
        random. Only the M positions that the longest possible question could mask are classified,
        so no tensor shape depends on the random draw.
        """
        fraction = self.settings.masked_words
        token_ids = tokens.values
        draws = torch.rand_like(token_ids, dtype=torch.float32).masked_fill(~tokens.mask, -1)
        positions = draws.topk(math.ceil(fraction * token_ids.shape[1])).indices  # [B, M]
        expected_count = fraction * tokens.mask.sum(1, keepdim=True)
        ranks = torch.arange(positions.shape[1], device=token_ids.device)
        is_masked = ranks + torch.rand_like(expected_count) < expected_count
        targets = token_ids.gather(1, positions)
        masked_ids = token_ids.scatter(1, positions, targets.masked_fill(is_masked, mask_token))
        words = self.question_encoder(tokens.with_values(masked_ids)).values
        losses = self.word_classifier(words.take_along_dim(positions[..., None], 1), targets)
        return (losses * is_masked / expected_count).sum(1)

    def get_compilable_blocks(self) -> list[nn.Module]:
        """Return the submodules to pass to `torch.compile`, which do nearly all the computation."""
        blocks: list[nn.Module] = [self.region_encoder]
        if self.question_encoder.compilable:
            blocks.append(self.question_encoder)
        for child in self.children():
            if isinstance(child, nn.ModuleList | nn.Sequential):
                blocks.extend(child)
            elif isinstance(child, PooledHead | WordClassifier):
                blocks.append(child)
        return blocks

    def _cast_to_weights(self, items: Padded) -> Padded:
        """Return contiguous `items` in the dtype of the weights.

        Under autocast, the residual streams thus keep full precision, and every block receives the
        same dtype and memory layout.
        """
        dtype = self.region_encoder.output.weight.dtype
        return items.with_values(items.values.to(dtype).contiguous())
