"""The `bottom-up` image encoder: preprocessing, batching and detection."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms.functional import pil_to_tensor

from vqaflow.extract.config.bottom_up import BottomUpSettings
from vqaflow.extract.errors import get_first_line, make_overflow_error
from vqaflow.extract.hashing import hash_file
from vqaflow.extract.image.base import ImageEncoder, Prepared, Regions, select_regions
from vqaflow.extract.image.bottom_up.boxes import (
    compute_confidences,
    decode_boxes,
    select_proposals,
)
from vqaflow.extract.image.bottom_up.checkpoint import load_network
from vqaflow.extract.image.bottom_up.convolutions import ConvolutionRunner
from vqaflow.extract.image.bottom_up.fusion_check import measure_fused_speedup
from vqaflow.extract.image.bottom_up.network import POOLED_SIDE, STRIDE
from vqaflow.extract.image.bottom_up.pooling import RoiPool
from vqaflow.extract.image.resizing import compute_resize_factor, scale_size

log = logging.getLogger("vqaflow")

GPU_BATCH_SIZE = 8
GPU_BOXES_PER_PASS = 600
CPU_BOXES_PER_PASS = 12  # more exceed the CPU cache
LARGE_GPU_BYTES = 20e9  # above this, the batch size doubles, which uses 14 GB
BGR_MEAN = torch.tensor([102.9801, 115.9465, 122.7717]).view(3, 1, 1)


class BottomUp(ImageEncoder):
    """The papers' Faster R-CNN. If `fused`, cuDNN fuses each bias, residual and ReLU."""

    Settings = BottomUpSettings

    def __init__(
        self, settings: BottomUpSettings, weights: str, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__(settings, weights, device, dtype)
        # cuDNN builds a plan for each input shape, so a GPU gets few shapes and full batches.
        self.fixed_shapes = device.type == "cuda"
        self.batch_size = _choose_gpu_batch_size(device) if self.fixed_shapes else 1
        self.shard_size = 256 if self.fixed_shapes else 4
        max_boxes = GPU_BOXES_PER_PASS if self.fixed_shapes else CPU_BOXES_PER_PASS
        self.boxes_per_pass = min(max_boxes, self.batch_size * settings.proposals)
        self.weights_id = hash_file(Path(weights))
        self.network = load_network(Path(weights))
        self.network.convert_for_inference(device, dtype)
        self.pixel_dtype = next(self.network.backbone.parameters()).dtype

    @classmethod
    def check_download(cls, path: Path) -> None:
        load_network(path)

    @classmethod
    def can_fuse(cls, device: torch.device, dtype: torch.dtype) -> bool:
        return device.type == "cuda" and dtype == torch.float16

    @classmethod
    def measure_fusion_speedup(
        cls, settings: BottomUpSettings, device: torch.device, dtype: torch.dtype
    ) -> float:
        batch_size = _choose_gpu_batch_size(device)
        shape = batch_size, settings.image_size, settings.image_size * 4 // 3
        box_count = min(GPU_BOXES_PER_PASS, batch_size * settings.proposals)
        return measure_fused_speedup(device, dtype, shape, box_count)

    def prepare(self, image: Image) -> Prepared:
        size = image.height, image.width
        factor = compute_resize_factor(size, self.settings.image_size)
        pixels = pil_to_tensor(image).flip(0) - BGR_MEAN
        # Like OpenCV, round the size but sample by the exact factor. F.interpolate cannot do both.
        pixels = torch.ops.aten.upsample_bilinear2d(
            pixels[None], scale_size(size, factor), False, factor, factor
        )
        return Prepared(pixels[0].to(self.pixel_dtype), size)

    def get_canvas_size(self, image: Prepared) -> tuple[int, int]:
        """Return the padded size: on a GPU, sides are multiples of a third of `image_size`."""
        step = -(-self.settings.image_size // 3) if self.fixed_shapes else 1
        _, height, width = image.pixels.shape
        return -(-height // step) * step, -(-width // step) * step

    def encode_batch(self, images: Sequence[Prepared]) -> list[Regions]:
        if self.fused:
            try:
                return self._detect_regions(images, ConvolutionRunner(fused=True))
            except RuntimeError as error:  # cuDNN may lack a fused kernel for a rare shape
                log.warning("Fused convolutions failed and are disabled: %s", get_first_line(error))
                self.fused = False
        return self._detect_regions(images, ConvolutionRunner(fused=False))

    @torch.inference_mode()
    def _detect_regions(
        self, images: Sequence[Prepared], runner: ConvolutionRunner
    ) -> list[Regions]:
        """Run the detector. Raise `NonFiniteOutputError` if an activation overflows."""
        network = self.network
        image_count = len(images)
        pixels, sizes = self._collate_images(images)
        resize_factors = torch.tensor(
            [compute_resize_factor(image.size, self.settings.image_size) for image in images],
            device=self.device,
        )
        original_sizes = [image.size for image in images]
        max_corners = torch.tensor(
            [[width, height, width, height] for height, width in original_sizes], device=self.device
        )

        maps, padding_mask = runner.run_backbone(network.backbone, pixels, sizes)
        maps = maps[:image_count]
        objectness, deltas = network.score_anchors(runner, maps)
        if not runner.are_finite(objectness, deltas):
            raise make_overflow_error()
        objectness = objectness.masked_fill(padding_mask[:image_count], -torch.inf)
        proposals = select_proposals(
            decode_boxes(network.cell_anchors, deltas),
            objectness.permute(0, 2, 3, 1).flatten(1),
            sizes[:image_count],
            resize_factors,
            self.settings.proposals,
        )

        proposal_counts = [len(boxes) for boxes in proposals]
        grids = self._compute_grids(runner, maps, proposals)
        features = grids.mean(dim=(1, 2))
        logits = network.cls_score(features)
        attributes = network.score_attributes(features, logits)[:, 1:].argmax(-1)
        boxes = _pad_rows(proposals) / resize_factors[:, None, None]
        # Very thin images are enlarged by more than their resize factor.
        boxes = boxes.minimum(max_corners[:, None])
        probabilities = _pad_rows(logits.softmax(-1)[:, 1:].split(proposal_counts))
        scores = compute_confidences(boxes, probabilities)
        if not runner.are_finite(features):
            raise make_overflow_error()

        classes = logits[:, 1:].argmax(-1)
        regions = []
        for index, proposal_count in enumerate(proposal_counts):
            kept = select_regions(scores[index, :proposal_count], self.settings)
            rows = kept + sum(proposal_counts[:index])
            regions.append(
                Regions.from_grids(
                    boxes[index, kept],
                    grids[rows],
                    scores=scores[index, kept],
                    classes=classes[rows],
                    attributes=attributes[rows],
                )
            )
        return regions

    def _collate_images(self, images: Sequence[Prepared]) -> tuple[Tensor, Tensor]:
        """Return zero-padded [B, 3, H, W] pixels and their [B, 2] unpadded sizes.

        With `fixed_shapes`, empty images fill the batch up to `batch_size`.
        """
        batch_size = max(len(images), self.batch_size) if self.fixed_shapes else len(images)
        shape = (batch_size, *self.get_canvas_size(images[0]), 3)
        pixels = torch.zeros(shape, dtype=self.pixel_dtype, device=self.device).permute(0, 3, 1, 2)
        sizes = [(0, 0)] * batch_size
        for index, image in enumerate(images):
            _, height, width = image.pixels.shape
            pixels[index, :, :height, :width] = image.pixels.to(self.device)
            sizes[index] = (height, width)
        return pixels, torch.tensor(sizes, device=self.device)

    def _compute_grids(
        self, runner: ConvolutionRunner, maps: Tensor, proposals: Sequence[Tensor]
    ) -> Tensor:
        """Map [B, 1024, H, W] maps and each image's [P, 4] boxes to [sum of P, 2, 2, 2048]."""
        image_indices = torch.cat(
            [torch.full([len(boxes)], index) for index, boxes in enumerate(proposals)]
        )
        box_count = len(image_indices)
        padding_count = -box_count % self.boxes_per_pass if self.fixed_shapes else 0
        chunks = RoiPool(maps.to(self.dtype), POOLED_SIDE).iter_chunks(
            F.pad(torch.cat(list(proposals)) / STRIDE, (0, 0, 0, padding_count)),
            F.pad(image_indices, (0, padding_count)).to(self.device),
            self.boxes_per_pass,
        )
        grids = torch.cat([self.network.compute_grids(runner, pooled) for pooled in chunks])
        return grids[:box_count]


def _choose_gpu_batch_size(device: torch.device) -> int:
    if device.type != "cuda":
        return GPU_BATCH_SIZE
    is_large = torch.cuda.get_device_properties(device).total_memory > LARGE_GPU_BYTES
    return 2 * GPU_BATCH_SIZE if is_large else GPU_BATCH_SIZE


def _pad_rows(tensors: Sequence[Tensor]) -> Tensor:
    """Stack B tensors of shape [P, ...] as [B, max P, ...], padded with zeros."""
    return pad_sequence(list(tensors), batch_first=True)
