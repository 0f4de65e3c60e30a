"""Attributes an answer to areas of the image, by scoring it without each and with each alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageStat

from vqaflow.pipeline.features.writer import FeatureRow

# Both score the answer on N modified inputs, and return [N, 3] from `compute_answer_support`.
MaskRescorer = Callable[[np.ndarray], np.ndarray]  # [N, K] masks that each keep at least one region
ImageRescorer = Callable[[Sequence[Image.Image]], np.ndarray]  # N images of one size

MIN_IMAGE_SIZE_FOR_MASKING = 128
MASK_BATCH_SIZE = 32
GROUPING_IOU = 0.5  # regions that overlap at least this much are masked together
WINDOWS_PER_SIDE = 4
WINDOW_FRACTION = 0.4  # of the image's width and height
MAX_OCCLUDED_SIZE = 512  # pixels
ABSOLUTE_CHANGE_WEIGHT = 0.1  # a change in either direction may be the only evidence for a "no"


class Evidence(NamedTuple):
    """K areas of an image, and how much the answer depends on each."""

    boxes: np.ndarray  # [K, 4] x1, y1, x2, y2 in image pixels
    weights: np.ndarray  # [K] that sum to 1
    without: np.ndarray  # [K] the answer's probability with each area removed

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable lists."""
        return {name: values.tolist() for name, values in self._asdict().items()}


@dataclass(frozen=True, kw_only=True)
class Explainer:
    """The image and regions behind one answer, and the functions that score the answer again.

    The defaults describe a model without regions or attention maps, such as a VLM.
    """

    image: Image.Image
    # [K, 4] x1, y1, x2, y2 in image pixels
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    # [K] the detector's class indices, or -1
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    attention: dict[str, np.ndarray] = field(default_factory=dict)  # [K] weights that sum to 1
    rescore_masks: MaskRescorer | None = None
    rescore_images: ImageRescorer | None = None
    is_slow: bool = False  # whether the evidence takes tens of seconds, as with a VLM on a CPU

    @property
    def has_evidence(self) -> bool:
        """Whether the answer can be scored again, by masking or by occlusion."""
        return self.rescore_images is not None or self.rescore_masks is not None

    def compute_evidence(self) -> Evidence:
        """Attribute the answer by occlusion if `rescore_images` is set, and else by masking.

        Without either function, the result has no areas.
        """
        if self.rescore_images is not None:
            return compute_occlusion_evidence(self.image, self.rescore_images)
        if self.rescore_masks is not None:
            return compute_masking_evidence(self.boxes, self.rescore_masks)
        return Evidence(np.zeros((0, 4)), np.zeros(0), np.zeros(0))


def compute_answer_support(
    answer_index: int, logits: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Reduce [N, A] logits and probabilities to [N, 3] measures of support for one answer.

    The columns are its log-odds, its logit minus the mean logit, and its probability.
    """
    answer_logits = logits[:, answer_index]
    other_logits = logits.astype(np.float64)
    other_logits[:, answer_index] = -1e4  # not -inf, because a model may have only one class
    maxima = other_logits.max(1)
    log_sums = maxima + np.log(np.exp(other_logits - maxima[:, None]).sum(1))
    return np.column_stack(
        [answer_logits - log_sums, answer_logits - logits.mean(1), probabilities[:, answer_index]]
    )


def are_regions_local(features: FeatureRow, image_size: int) -> bool:
    """Return whether each region's features describe only its box, so that masking is informative.

    That holds for a detector's objects. It does not for fixed windows, which have no scores, or
    for the few cells of a small image's feature map: their receptive field is the whole image.
    """
    return image_size >= MIN_IMAGE_SIZE_FOR_MASKING and bool(features["scores"].any())


def compute_masking_evidence(boxes: np.ndarray, rescore: MaskRescorer) -> Evidence:
    """Attribute an answer to the regions with these [K, 4] boxes.

    A region is masked together with those that overlap it, which would otherwise substitute for it.
    """
    identity = np.eye(len(boxes), dtype=bool)
    groups = (_compute_pairwise_iou(boxes) >= GROUPING_IOU) | identity
    # The network needs at least one region, so no mask may remove all of them.
    groups = np.where(groups.all(1, keepdims=True), identity, groups)
    complements = ~groups if len(boxes) > 1 else groups
    masks = np.vstack([np.ones(len(boxes), bool), complements, groups])
    batches = np.split(masks, range(MASK_BATCH_SIZE, len(masks), MASK_BATCH_SIZE))
    return _build_evidence(boxes, np.concatenate([rescore(batch) for batch in batches]))


def compute_occlusion_evidence(image: Image.Image, rescore: ImageRescorer) -> Evidence:
    """Attribute an answer to overlapping windows. A removed area gets the image's median color."""
    offsets = np.linspace(0, 1 - WINDOW_FRACTION, WINDOWS_PER_SIDE)
    corners = np.array([(x, y) for y, x in product(offsets, offsets)])
    windows = np.hstack([corners, corners + WINDOW_FRACTION])  # [K, 4] from 0 to 1
    thumbnail = image.copy()
    thumbnail.thumbnail((MAX_OCCLUDED_SIZE, MAX_OCCLUDED_SIZE))
    blank = Image.new("RGB", thumbnail.size, tuple(ImageStat.Stat(thumbnail).median))
    boxes = (windows * np.tile(thumbnail.size, 2)).round().astype(int).tolist()

    def copy_windows(source: Image.Image, background: Image.Image) -> Iterator[Image.Image]:
        for box in boxes:
            result = background.copy()
            result.paste(source.crop(box), box)
            yield result

    images = [thumbnail, *copy_windows(blank, thumbnail), *copy_windows(thumbnail, blank)]
    return _build_evidence((windows * np.tile(image.size, 2)).round(), rescore(images))


def _build_evidence(boxes: np.ndarray, support: np.ndarray) -> Evidence:
    """Weight K areas from [1 + 2K, 3] support: for the full input, without each, and each alone.

    An area must be both necessary and useful alone, because removing any object can perturb a
    network, and a nearly blank image can give any answer. Necessity is measured in log-odds, which
    still change when the probability saturates at 1.
    """
    full, without, alone = np.split(support.astype(float), [1, 1 + len(boxes)])
    drops = full[0, 0] - without[:, 0]
    # The support from one area alone is noisy. So use the centered logit, which ignores whichever
    # competing answer that area raises, and average it over the overlapping areas.
    overlaps = np.maximum(_compute_pairwise_iou(boxes), np.eye(len(boxes)))
    gains = overlaps @ (alone[:, 1] - np.median(alone[:, 1])) / overlaps.sum(1)
    weights = np.sqrt(drops.clip(0) * gains.clip(0)) + ABSOLUTE_CHANGE_WEIGHT * np.abs(drops)
    weights += 1e-9  # gives uniform weights if no area has an effect
    return Evidence(boxes, weights / weights.sum(), without[:, 2])


def _compute_pairwise_iou(boxes: np.ndarray) -> np.ndarray:
    """Return the [K, K] intersection over union of [K, 4] boxes.

    `torchvision.ops.box_iou` would import torch, which attribution must work without.
    """
    top_left = np.maximum(boxes[:, None, :2], boxes[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], boxes[:, 2:])
    intersections = (bottom_right - top_left).clip(0).prod(2)
    areas = intersections.diagonal()
    return intersections / np.maximum(areas[:, None] + areas - intersections, 1e-9)
