"""Writes the graphs of the image encoder and of the frozen text model."""

from copy import copy
from pathlib import Path

import torch
from torch import Tensor, nn

from vqaflow.extract.image.backbone import Backbone
from vqaflow.extract.image.base import MIN_CONFIDENCE, HubImageEncoder
from vqaflow.extract.image.detr import Detr, pool_box_grids
from vqaflow.extract.image.siglip import Siglip
from vqaflow.extract.image.siglip_tower import load_image_tower
from vqaflow.extract.image.windows import make_window_grids
from vqaflow.extract.layers import GridPositionEmbedding, PatchEmbedding, ProbeLogitWeights
from vqaflow.extract.optimized.conversion import (
    LINEAR_TYPES,
    Constant,
    copy_linear_weights,
    replace_modules,
)
from vqaflow.extract.text.encoders import SiglipTextEncoder, TextModel
from vqaflow.extract.text.siglip_tower import load_text_tower
from vqaflow.pipeline.export.operators import Int8Embedding, OnnxInt8Linear
from vqaflow.pipeline.export.tracing import write_graph
from vqaflow.pipeline.inference.backends.onnx.graphs import (
    IMAGE_ENCODER_OUTPUTS,
    TEXT_ENCODER_OUTPUTS,
)


class WindowGraph(nn.Module):
    """Computes `IMAGE_ENCODER_OUTPUTS` for an encoder whose regions are fixed windows."""

    def __init__(self, encoder: Siglip | Backbone, grids: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.network = encoder.network  # registers the parameters
        self.grids = grids
        self.coverage = encoder.coverage if grids else encoder.coverage[:, :1].clone()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Encode [1, 3, S, S] pixels."""
        pooled = self.encoder.pool_windows(pixels, self.coverage)[0]
        regions = make_window_grids(pooled) if self.grids else pooled[:, 0]
        shape = (1, len(regions))
        is_valid = torch.ones(shape, dtype=torch.bool)
        boxes = self.encoder.boxes[None]
        return regions[None], is_valid, boxes, torch.zeros(shape), torch.full(shape, -1)


class DetrGraph(nn.Module):
    """Computes `IMAGE_ENCODER_OUTPUTS` for DETR, with a mask in place of a variable count."""

    def __init__(self, encoder: Detr, grids: bool) -> None:
        super().__init__()
        self.encoder = encoder
        self.network = encoder.network  # registers the parameters
        self.grids = grids

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Encode [1, 3, H, W] pixels."""
        settings = self.encoder.settings
        feature_maps, boxes, scores, classes = self.encoder.detect_objects(pixels)
        scores, kept = scores[0].topk(min(settings.regions, scores.shape[1]))
        boxes = boxes[0, kept]
        grids = pool_box_grids(feature_maps[0], boxes)
        regions = grids if self.grids else grids.mean((1, 2))
        is_required = torch.arange(len(kept)) < (settings.min_regions or settings.regions)
        is_valid = is_required | (scores >= MIN_CONFIDENCE)
        return tuple(
            output[None] for output in (regions, is_valid, boxes, scores, classes[0, kept])
        )


class TextGraph(nn.Module):
    """Computes `TEXT_ENCODER_OUTPUTS`."""

    def __init__(self, model: TextModel) -> None:
        super().__init__()
        self.model = model
        self.network = model.network  # registers the parameters

    def forward(self, token_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Map [B, T] token IDs to [B, T, C] token embeddings and [B, C] text embeddings."""
        return self.model.encode_batch(token_ids, token_ids.shape[1])


def write_image_encoder(encoder: HubImageEncoder, path: Path, *, grids: bool, int8: bool) -> None:
    """Export a built-in fp32 `encoder`. `int8` applies only to SigLIP."""
    settings = encoder.settings
    if isinstance(encoder, Siglip):
        tower = load_image_tower(settings.detector_weights, settings.image_size)
        _convert_tower(tower, int8=int8)
        encoder = copy(encoder)
        encoder.network = tower
    height = width = settings.image_size
    variable_axes = {}
    graph: nn.Module
    if isinstance(encoder, Detr):
        graph = DetrGraph(encoder, grids)
        height, width = 192, 256  # no feature map has a side of 1, which tracing would fix
        variable_axes["pixels"] = {2: "height", 3: "width"}
    else:
        assert isinstance(encoder, Siglip | Backbone)
        graph = WindowGraph(encoder, grids)
    write_graph(
        graph,
        path,
        inputs={"pixels": torch.zeros(1, 3, height, width)},
        variable_axes=variable_axes,
        output_names=IMAGE_ENCODER_OUTPUTS,
        description=f"the image encoder {settings.detector_weights}",
    )


def write_text_encoder(model: TextModel, path: Path, *, int8: bool) -> None:
    """Export an fp32 text `model`. `int8` applies only to SigLIP."""
    length = 7
    axes = {0: "batch", 1: "tokens"}
    if isinstance(model, SiglipTextEncoder):
        tower = load_text_tower(model.name)
        _convert_tower(tower, int8=int8)
        model = copy(model)
        model.network = tower
        length = model.chunker.preprocessing.positions
        axes = {0: "batch"}
    write_graph(
        TextGraph(model),
        path,
        inputs={"token_ids": torch.ones(3, length, dtype=torch.int64)},
        variable_axes={"token_ids": axes},
        output_names=TEXT_ENCODER_OUTPUTS,
        description=f"the text model {model.name}",
    )


@torch.no_grad()
def _convert_tower(tower: nn.Module, *, int8: bool) -> None:
    """Convert a SigLIP tower in place, as `convert_tower` does for torch."""

    def quantize_layer(layer: nn.Module) -> nn.Module:
        return OnnxInt8Linear(*copy_linear_weights(layer, torch.device("cpu"), torch.float32))

    tower.float()
    constant_types = (ProbeLogitWeights, GridPositionEmbedding)
    replace_modules(tower, constant_types, lambda module: Constant(module()))
    if int8:
        replace_modules(tower, LINEAR_TYPES, quantize_layer, exclude=(PatchEmbedding,))
        replace_modules(
            tower, (nn.Embedding,), lambda table: Int8Embedding(table.get_parameter("weight"))
        )
        replace_modules(tower, (nn.GELU,), lambda _: nn.GELU(approximate="none"))
