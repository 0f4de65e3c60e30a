"""The `detr` image encoder: DETR's boxes, with features pooled from its ResNet backbone."""

import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert, roi_align
from transformers import DetrForObjectDetection
from transformers.models.detr.modeling_detr import DetrFrozenBatchNorm2d

from vqaflow.extract.config.detr import DetrSettings
from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.hashing import hash_parameters
from vqaflow.extract.hub import load_pretrained
from vqaflow.extract.image.base import HubImageEncoder, Prepared, Regions, select_regions
from vqaflow.extract.image.preprocessing import ImagePreprocessing
from vqaflow.extract.optimized.folding import fold_batch_norm
from vqaflow.extract.optimized.precision import cast_matmul_weights, make_autocast

IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]
CPU_BATCH_PIXELS = 8 * 224 * 224  # a larger batch exceeds the CPU cache and runs slower
GPU_BATCH_PIXELS = 8 * 800 * 800


class Detr(HubImageEncoder):
    """Ranks DETR's queries by confidence, and pools the backbone's feature map over their boxes."""

    Settings = DetrSettings

    def __init__(
        self, settings: DetrSettings, weights: str, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(settings, weights, device, dtype)
        image_pixels = settings.image_size**2
        if device.type == "cpu":
            self.batch_size = max(1, min(16, CPU_BATCH_PIXELS // image_pixels))
            self.shard_size = 32 * self.batch_size
        else:
            self.batch_size = max(1, min(128, GPU_BATCH_PIXELS // image_pixels))
            self.shard_size = 256

        self.preprocessing = ImagePreprocessing(
            settings.image_size, "bilinear", IMAGENET_MEAN, IMAGENET_STD, keep_aspect_ratio=True
        )
        self.network = load_pretrained(DetrForObjectDetection, weights)
        self.weights_id = hash_parameters(self.network)
        channel_count = self.network.model.backbone.intermediate_channel_sizes[-1]
        if channel_count != settings.feature_width:
            raise CheckpointError(
                f"The backbone of {weights} has {channel_count} channels, but --detector detr "
                f"needs {settings.feature_width}. Choose a DETR with a ResNet-50 or ResNet-101."
            )
        _convert_for_inference(self.network, device, dtype)
        # The network does not return the backbone's feature maps, so a hook captures them.
        self._thread_state = threading.local()
        self.network.model.input_projection.register_forward_pre_hook(self._capture_feature_maps)

    def _capture_feature_maps(self, _: nn.Module, inputs: tuple[Tensor]) -> None:
        self._thread_state.feature_maps = inputs[0]

    @torch.inference_mode()
    def encode_batch(self, images: Sequence[Prepared]) -> list[Regions]:
        """Encode images of equal size. Padding would change DETR's features."""
        pixels = torch.stack([image.pixels for image in images])
        pixels = pixels.to(self.device, memory_format=torch.channels_last)
        feature_maps, boxes, scores, classes = self.detect_objects(pixels)
        selections = [select_regions(image_scores, self.settings) for image_scores in scores]
        return [
            Regions.from_grids(
                boxes=image.to_pixel_boxes(boxes[index, kept]),
                grids=pool_box_grids(feature_maps[index], boxes[index, kept]),
                classes=classes[index, kept],
                scores=scores[index, kept],
            )
            for index, (image, kept) in enumerate(zip(images, selections, strict=True))
        ]

    def detect_objects(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Run the network with its Q queries on [B, 3, H, W] pixels.

        Returns:
            [B, C, H / 32, W / 32] feature maps, [B, Q, 4] boxes from 0 to 1, [B, Q] scores and
            [B, Q] classes.
        """
        with make_autocast(self.device, self.dtype):
            output = self.network.model(pixels)
        # The heads run in fp32: bf16 would tie scores and round coordinates to 1/256.
        queries = output.last_hidden_state.float()
        logits = self.network.class_labels_classifier(queries)
        scores, classes = logits.softmax(-1)[..., :-1].max(-1)  # the last class is "no object"
        boxes = self.network.bbox_predictor(queries).sigmoid()
        boxes = box_convert(boxes, "cxcywh", "xyxy").clamp(0, 1)
        return self._thread_state.feature_maps, boxes, scores, classes


def pool_box_grids(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """Apply RoIAlign to a [C, H, W] map and [K, 4] boxes from 0 to 1. Return [K, 2, 2, C]."""
    _, height, width = feature_map.shape
    rois = torch.stack([boxes[:, 0::2] * width, boxes[:, 1::2] * height], dim=2).flatten(1)
    grids: Tensor = roi_align(feature_map[None].float(), [rois], 2, sampling_ratio=2, aligned=True)
    return grids.permute(0, 2, 3, 1)


def _convert_for_inference(network: Any, device: torch.device, dtype: torch.dtype) -> None:
    """Convert a `DetrForObjectDetection` in place for inference. Its heads stay in fp32."""
    _fold_batch_norms(network.model.backbone)
    for module in network.model.modules():
        if isinstance(module, nn.ReLU):
            module.inplace = True
    cast_matmul_weights(network.model, dtype)
    network.to(device, memory_format=torch.channels_last)


def _fold_batch_norms(backbone: nn.Module) -> None:
    for parent in list(backbone.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, DetrFrozenBatchNorm2d):
                fold_batch_norm(conv, norm)
                setattr(parent, name, nn.Identity())
