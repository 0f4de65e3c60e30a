"""The parts of fitting an `UncertaintyEstimator` that run in torch, during training."""

import math

import numpy as np
import torch
from torch import Tensor

from vqaflow.models.layers import Standardize
from vqaflow.pipeline.inference.uncertainty.calibration import MAX_LOG_ODDS
from vqaflow.pipeline.inference.uncertainty.conformal import (
    assign_folds,
    compute_conformal_threshold,
)
from vqaflow.pipeline.inference.uncertainty.ood import ImageOodDetector

MAX_PROTOTYPES = 128
IMAGES_PER_PROTOTYPE = 8
KMEANS_ITERATIONS = 10
IMAGE_LEVEL = 0.01  # the significance level of the conformal test
FOLD_COUNT = 4
DISTANCE_TOLERANCE = 1.05  # for features that another device or precision extracts
# A training image is recognized within this fraction of the median distance between two groups.
KNOWN_IMAGE_RADIUS = 0.5
MAX_COMPARED_IMAGES = 256


def compute_calibration_features(probabilities: Tensor, answer_types: np.ndarray) -> Tensor:
    """Return the [B, 5] inputs of `Calibration.fit` for [B, A] probabilities, on their device."""
    top_probabilities, classes = probabilities.max(1, keepdim=True)
    log_odds = top_probabilities.logit().clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    entropies = torch.special.entr(probabilities).sum(1, keepdim=True)
    indicators = torch.as_tensor(answer_types, device=probabilities.device)[classes[:, 0]]
    return torch.cat([log_odds, torch.ones_like(log_odds), entropies, indicators], dim=1)


def fit_image_detector(
    embeddings: Tensor, groups: np.ndarray, blank_fraction: float = 0
) -> ImageOodDetector:
    """Cluster the training images, with a conformal threshold on out-of-fold distances.

    Args:
        embeddings: [N, C] from `pool_image_features`, or their first C channels.
        groups: [N] the images' groups, of which there are at least two.
        blank_fraction: The fraction of training questions whose image has a single color.
    """
    folds = assign_folds(groups, FOLD_COUNT)
    distances = []
    for fold in np.unique(folds):
        detector = _cluster_images(embeddings[folds != fold])
        points = torch.from_numpy(detector.standardize(embeddings[folds == fold].numpy()))
        distances.append(torch.cdist(points, torch.from_numpy(detector.prototypes).float()).amin(1))
    threshold = compute_conformal_threshold(torch.cat(distances).numpy(), IMAGE_LEVEL)
    return _cluster_images(embeddings)._replace(
        max_distance=DISTANCE_TOLERANCE * threshold, accepts_blank=blank_fraction > IMAGE_LEVEL
    )


def make_known_image_detector(
    detector: ImageOodDetector, embeddings: Tensor, groups: np.ndarray
) -> ImageOodDetector:
    """Return a `detector` that accepts only the [N, C] `embeddings`, which have [N] `groups`."""
    points = torch.from_numpy(detector.standardize(embeddings.numpy()))
    distances = torch.cdist(points[:MAX_COMPARED_IMAGES], points)
    distances[torch.from_numpy(groups[:MAX_COMPARED_IMAGES, None] == groups)] = torch.inf
    return detector._replace(
        prototypes=points.half().numpy(),
        max_distance=KNOWN_IMAGE_RADIUS * float(distances.amin(1).median()),
        accepts_new=False,
    )


def _cluster_images(embeddings: Tensor) -> ImageOodDetector:
    """Return a detector of [N, C] embeddings that has no threshold yet."""
    standardize = Standardize(embeddings.shape[1])
    standardize.fit(embeddings)
    return ImageOodDetector(
        mean=standardize.mean.numpy(),
        scale=standardize.scale.numpy(),
        prototypes=_run_kmeans(standardize(embeddings)).half().numpy(),
        max_distance=0,
    )


def _run_kmeans(points: Tensor) -> Tensor:
    """Return the [P, C] centroids of [N, C] points, starting from evenly spaced points.

    A cluster of one point is dropped, unless no cluster is larger.
    """
    count = min(MAX_PROTOTYPES, math.ceil(len(points) / IMAGES_PER_PROTOTYPE))
    centroids = points[:: len(points) // count][:count]
    for _ in range(KMEANS_ITERATIONS):
        nearest = torch.cdist(points, centroids).argmin(1)
        sizes = nearest.bincount(minlength=len(centroids))
        sums = torch.zeros_like(centroids).index_add_(0, nearest, points)
        centroids = (sums / sizes[:, None])[sizes >= sizes.max().clamp(max=2)]
    return centroids
