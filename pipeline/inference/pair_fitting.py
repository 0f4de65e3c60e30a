"""Fits a `PairNoveltyDetector` in torch, during training."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqaflow.pipeline.inference.uncertainty.conformal import (
    assign_folds,
    compute_conformal_threshold,
)
from vqaflow.pipeline.inference.uncertainty.pair_novelty import PairNoveltyDetector

PAIR_LEVEL = 0.01  # the significance level of the conformal test
FOLD_COUNT = 4
RIDGE_PENALTY = 0.1  # per channel
MAX_QUESTIONS = 1024
# A question needs this many images with it and without it. One whose answer varies needs more,
# because the test rejects a fraction 1 / (count + 1) of its own images.
MIN_IMAGES = 3
MIN_IMAGES_WITH_VARYING_ANSWER = 20
MIN_Z_SCORE = 3  # of the evidence that the images with a question differ from the others


class QuestionImagePairs(NamedTuple):
    """Q training questions about N sampled images."""

    keys: np.ndarray  # [Q] `QuestionNovelty.keys`
    images: np.ndarray  # [Q] indices below N
    classes: np.ndarray  # [Q] the answers with the highest score


def fit_pair_detector(
    points: Tensor, groups: np.ndarray, pairs: QuestionImagePairs
) -> PairNoveltyDetector:
    """Predict from an image which questions it is asked, and keep the predictable questions.

    Args:
        points: [N, C] standardized image embeddings.
        groups: [N] the images' groups.
        pairs: The questions about those images.
    """
    keys, has_question, has_one_answer = _list_candidates(pairs, len(points))
    if not len(keys):
        return PairNoveltyDetector(keys, np.zeros((0, points.shape[1]), np.float16), np.zeros(0))
    # Each column's mean is 0, and its two values differ by 1.
    targets = torch.from_numpy(has_question - has_question.mean(0)).float()
    scores = np.zeros(has_question.shape, np.float32)
    folds = assign_folds(groups, FOLD_COUNT)
    for fold in np.unique(folds):
        mask = folds == fold
        scores[mask] = (points[mask] @ _fit_ridge(points[~mask], targets[~mask])).numpy()

    min_scores = np.array(list(map(_choose_min_score, scores.T, has_question.T, has_one_answer)))
    is_kept = np.isfinite(min_scores)
    weights = _fit_ridge(points, targets[:, is_kept]).T
    return PairNoveltyDetector(keys[is_kept], weights.half().numpy(), min_scores[is_kept])


def _list_candidates(
    pairs: QuestionImagePairs, image_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return P sorted question keys, [N, P] flags of their images, and [P] flags of one answer."""
    keys, key_indices = np.unique(pairs.keys, return_inverse=True)

    def count_distinct(values: np.ndarray) -> np.ndarray:
        return np.bincount(np.unique(np.stack([key_indices, values]), axis=1)[0])

    image_counts = count_distinct(pairs.images)
    has_one_answer = count_distinct(pairs.classes) == 1
    min_counts = np.where(has_one_answer, MIN_IMAGES, MIN_IMAGES_WITH_VARYING_ANSWER)
    is_testable = (image_counts >= min_counts) & (image_count - image_counts >= MIN_IMAGES)
    by_frequency = np.argsort(-image_counts, stable=True)
    selected = np.sort(by_frequency[is_testable[by_frequency]][:MAX_QUESTIONS])

    rows = np.isin(key_indices, selected)
    has_question = np.zeros((image_count, len(selected)), bool)
    has_question[pairs.images[rows], np.searchsorted(selected, key_indices[rows])] = True
    return keys[selected], has_question, has_one_answer[selected]


def _fit_ridge(points: Tensor, targets: Tensor) -> Tensor:
    """Return the [C, P] weights that map [N, C] points to [N, P] targets."""
    count, width = points.shape
    penalty = RIDGE_PENALTY * width * torch.eye(min(count, width))
    if count < width:  # the dual form is the smaller system
        return points.T @ torch.linalg.solve(points @ points.T + penalty, targets)
    return torch.linalg.solve(points.T @ points + penalty, points.T @ targets)


def _choose_min_score(scores: np.ndarray, has_question: np.ndarray, has_one_answer: bool) -> float:
    """Return one question's threshold from [N] out-of-fold scores, or -inf for no test."""
    positives, negatives = scores[has_question], scores[~has_question]
    standard_error = scores.std() * math.sqrt(1 / len(positives) + 1 / len(negatives))
    if positives.mean() - negatives.mean() <= MIN_Z_SCORE * standard_error:
        return -math.inf
    midpoint = float(positives.mean() + negatives.mean()) / 2
    if has_one_answer:
        # The network can answer without the image, so this test is the only evidence about it.
        return midpoint
    return min(midpoint, -compute_conformal_threshold(-positives, PAIR_LEVEL))
