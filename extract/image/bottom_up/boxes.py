"""Box decoding, proposal selection and per-class non-maximum suppression (NMS).

Corners are inclusive, as in the original Caffe model: a box's width is x2 - x1 + 1.
"""

import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou, nms

from vqaflow.extract.image.bottom_up.network import STRIDE

MIN_BOX_SIDE = 16  # in pixels of the original image
PRE_NMS_TOP_K = 6000
FIRST_PASS_CANDIDATES_PER_PROPOSAL = 5
PROPOSAL_IOU_THRESHOLD = 0.7
CLASS_IOU_THRESHOLD = 0.3
NMS_STEPS_PER_EXIT_CHECK = 8  # each check synchronizes with the device


def _to_exclusive_corners(boxes: Tensor) -> Tensor:
    """Convert to the convention of torchvision and detectron2, where the width is x2 - x1."""
    return torch.cat([boxes[..., :2], boxes[..., 2:] + 1], dim=-1)


def decode_boxes(cell_anchors: Tensor, deltas: Tensor) -> Tensor:
    """Apply [B, A * 4, H, W] deltas to [A, 4] anchors. Return [B, H * W * A, 4] in input pixels."""
    offsets = [torch.arange(side, device=deltas.device) * STRIDE for side in deltas.shape[2:]]
    y, x = torch.meshgrid(*offsets, indexing="ij")
    shifts = torch.stack([x, y, x, y], dim=-1).reshape(-1, 1, 4)
    anchors = _to_exclusive_corners(shifts + cell_anchors)
    boxes: Tensor = Box2BoxTransform(weights=(1, 1, 1, 1)).apply_deltas(
        deltas.permute(0, 2, 3, 1).reshape(-1, 4), anchors.view(-1, 4).repeat(len(deltas), 1)
    )
    return boxes.view(len(deltas), -1, 4)


def select_proposals(
    boxes: Tensor, objectness: Tensor, sizes: Tensor, resize_factors: Tensor, max_proposals: int
) -> list[Tensor]:
    """Clip the boxes, drop the small ones and apply NMS.

    Args:
        boxes: [B, N, 4] in input pixels.
        objectness: [B, N] logits, which are -inf for padding.
        sizes: [B, 2] height and width of each resized image.
        resize_factors: [B] input pixels per pixel of the original image.
        max_proposals: The maximum P.

    Returns:
        Each image's [P, 4] boxes, best first, or the whole image if no box is large enough.
    """
    image_boxes = F.pad(sizes.flip(1) - 1.0, (2, 0))[:, None]
    boxes = boxes.clamp(min=0).minimum(image_boxes[..., 2:].repeat(1, 1, 2))
    spans = boxes[..., 2:] - boxes[..., :2]
    min_sides = MIN_BOX_SIDE * resize_factors[:, None, None]
    is_large = ((spans > 0) & (spans + 1 > min_sides)).all(dim=-1)
    scores, order = objectness.masked_fill(~is_large, -torch.inf).sort(descending=True, stable=True)
    boxes = boxes.take_along_dim(order[:, :PRE_NMS_TOP_K, None], dim=1)
    candidate_counts = scores[:, :PRE_NMS_TOP_K].isfinite().sum(1).tolist()
    corners = _to_exclusive_corners(boxes)

    proposals = []
    for index, count in enumerate(candidate_counts):
        if count:
            kept = _run_truncated_nms(corners[index, :count], scores[index, :count], max_proposals)
            proposals.append(boxes[index, kept])
        else:
            proposals.append(image_boxes[index])
    return proposals


def _run_truncated_nms(corners: Tensor, scores: Tensor, max_count: int) -> Tensor:
    """Return the first `max_count` indices that NMS keeps of [N, 4] boxes sorted by score.

    A box never suppresses a better one, so NMS on a prefix is exact if it keeps enough boxes.
    """
    prefix_length = FIRST_PASS_CANDIDATES_PER_PROPOSAL * max_count
    kept: Tensor = nms(corners[:prefix_length], scores[:prefix_length], PROPOSAL_IOU_THRESHOLD)
    if len(kept) < max_count and prefix_length < len(scores):
        kept = nms(corners, scores, PROPOSAL_IOU_THRESHOLD)
    return kept[:max_count]


def compute_confidences(boxes: Tensor, probabilities: Tensor) -> Tensor:
    """Return each box's highest probability among the classes whose NMS keeps it, or 0.

    All classes of an image use one IoU matrix, and each step keeps one box for every class of
    every image.

    Args:
        boxes: [B, P, 4].
        probabilities: [B, P, C].

    Returns:
        [B, P] confidences.
    """
    box_count = boxes.shape[1]
    ious = torch.stack([box_iou(corners, corners) for corners in _to_exclusive_corners(boxes)])
    keep_masks = (ious < CLASS_IOU_THRESHOLD).to(probabilities.dtype)
    keep_masks.diagonal(dim1=1, dim2=2).zero_()
    remaining = probabilities.mT.clone(memory_format=torch.contiguous_format)
    kept_scores = []
    kept_indices = []
    for step in range(1, box_count + 1):
        best_scores, best_indices = remaining.max(-1, keepdim=True)
        kept_scores.append(best_scores)
        kept_indices.append(best_indices)
        remaining *= keep_masks.gather(1, best_indices.expand(-1, -1, box_count))
        if step % NMS_STEPS_PER_EXIT_CHECK == 0 and not best_scores.any():
            break
    scores = torch.cat(kept_scores, dim=1)[..., 0]
    indices = torch.cat(kept_indices, dim=1)[..., 0]
    return torch.zeros_like(probabilities[..., 0]).scatter_reduce(1, indices, scores, "amax")
