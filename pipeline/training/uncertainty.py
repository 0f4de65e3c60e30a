"""Fits a model's calibration, its record of held-out outcomes, and its OOD detectors."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vqaflow.pipeline.data.loading.loader import BatchLoader
from vqaflow.pipeline.data.loading.stores import RegionStore
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.inference.backends.torch_network import pool_image_features
from vqaflow.pipeline.inference.pair_fitting import QuestionImagePairs, fit_pair_detector
from vqaflow.pipeline.inference.uncertainty.abstention import UncertaintyEstimator
from vqaflow.pipeline.inference.uncertainty.calibration import Calibration, encode_answer_types
from vqaflow.pipeline.inference.uncertainty.conformal import assign_folds
from vqaflow.pipeline.inference.uncertainty.ood import ImageOodDetector, QuestionOodDetector
from vqaflow.pipeline.inference.uncertainty.pair_novelty import PairNoveltyDetector
from vqaflow.pipeline.inference.uncertainty.question_novelty import (
    QuestionNovelty,
    QuestionNoveltyDetector,
)
from vqaflow.pipeline.inference.uncertainty.selective_risk import CalibrationRecord
from vqaflow.pipeline.inference.uncertainty_fitting import (
    fit_image_detector,
    make_known_image_detector,
)
from vqaflow.pipeline.training.statistics import sample_image_indices

MAX_IMAGES = 4096
IMAGES_PER_READ = 128
CROSS_FITTING_FOLD_COUNT = 5


class HeldOutPredictions(NamedTuple):
    """N predictions by networks that were neither trained nor chosen on their groups."""

    question_indices: np.ndarray  # [N] into the training set
    calibration_features: np.ndarray  # [N, 5]
    scores: np.ndarray  # [N] of the top answers
    conservative_scores: np.ndarray  # [N] at most `scores`; the risk bound uses these


def fit_uncertainty_estimator(
    data: TrainingSet,
    loader: BatchLoader,
    groups: np.ndarray,
    question_indices: np.ndarray,
    predictions: HeldOutPredictions,
    *,
    image_width: int | None,
    base: UncertaintyEstimator | None,
    is_fine_tuned: bool,
    accepts_new_images: bool,
) -> tuple[UncertaintyEstimator, QuestionNovelty]:
    """Fit the estimator of a model of `data`. Also return the novelty of the held-out questions.

    Args:
        data: The training set.
        loader: Its questions and image features.
        groups: [Q] its group keys.
        question_indices: The sorted questions that define the distribution: none is replayed.
        predictions: The held-out predictions for some of them.
        image_width: The channels of the text embedding space, if the features have one. The others
            would tell a JPEG from a PNG of the same image.
        base: The estimator of the model that was fine-tuned, if it has one.
        is_fine_tuned: Whether there is a base model.
        accepts_new_images: False if `predictions` are about images that were trained on.
    """
    texts = [data.questions[index] for index in question_indices]
    novelty_detector, novelty = QuestionNoveltyDetector.fit(texts, groups[question_indices])
    image_detector, pair_detector = _fit_image_tests(
        data, loader, groups, question_indices, novelty.keys, image_width
    )
    if not accepts_new_images:
        images, offsets = np.unique(loader.image_indices[question_indices], return_index=True)
        embeddings = embed_images(loader.store, images)
        image_groups = groups[question_indices[offsets]]
        image_detector = make_known_image_detector(image_detector, embeddings, image_groups)
    novelty = novelty.select_rows(np.searchsorted(question_indices, predictions.question_indices))
    calibration, record = calibrate_predictions(
        predictions,
        groups[predictions.question_indices],
        novelty,
        encode_answer_types(data.answers),
    )
    question_detector = QuestionOodDetector.from_repeated_ngrams(
        data.encoded.select_rows(question_indices),
        groups[question_indices],
        base.question_detector if base else None,
    )
    estimator = UncertaintyEstimator(
        calibration,
        image_detector,
        question_detector,
        novelty_detector._replace(is_fine_tuned=is_fine_tuned),
        pair_detector,
        record,
    )
    return estimator, novelty


def calibrate_predictions(
    predictions: HeldOutPredictions,
    groups: np.ndarray,
    novelty: QuestionNovelty,
    answer_types: np.ndarray,
) -> tuple[Calibration, CalibrationRecord]:
    """Fit the calibration to N predictions, and record those for in-distribution questions.

    A recorded probability comes from a calibration that was fitted without its group.
    """
    features, scores = predictions.calibration_features, predictions.scores
    folds = assign_folds(groups, CROSS_FITTING_FOLD_COUNT)
    probabilities = np.zeros(len(scores), np.float32)
    for fold in np.unique(folds):
        mask = folds == fold
        calibration = Calibration.fit(features[~mask], scores[~mask], answer_types)
        probabilities[mask] = calibration.predict_scores(features[mask])
    mask = novelty.is_in_distribution
    record = CalibrationRecord(
        probabilities[mask],
        predictions.conservative_scores[mask].astype(np.float32),
        np.unique(groups[mask], return_inverse=True)[1].astype(np.int32),
        novelty.is_repeated[mask],
    )
    return Calibration.fit(features, scores, answer_types), record


def _fit_image_tests(
    data: TrainingSet,
    loader: BatchLoader,
    groups: np.ndarray,
    question_indices: np.ndarray,
    question_keys: np.ndarray,
    image_width: int | None,
) -> tuple[ImageOodDetector, PairNoveltyDetector]:
    """Fit the tests of the image and of the pair, on a sample of the questions' images."""
    sample = sample_image_indices(loader, question_indices, MAX_IMAGES)
    embeddings = embed_images(loader.store, sample)[:, :image_width]
    image_indices = loader.image_indices[question_indices]
    is_sampled = np.isin(image_indices, sample)
    rows = question_indices[is_sampled]
    images = np.searchsorted(sample, image_indices[is_sampled])
    image_groups = np.zeros(len(sample), groups.dtype)
    image_groups[images] = groups[rows]

    blank_fraction = loader.store.blank[image_indices].mean()
    image_detector = fit_image_detector(embeddings, image_groups, blank_fraction)
    classes = data.target_classes[rows, data.target_scores[rows].argmax(1)]
    pairs = QuestionImagePairs(question_keys[is_sampled], images, classes)
    points = torch.from_numpy(image_detector.standardize(embeddings.numpy()))
    return image_detector, fit_pair_detector(points, image_groups, pairs)


def embed_images(store: RegionStore, image_indices: np.ndarray) -> Tensor:
    """Return the [N, C] mean region features of the images."""
    chunks = np.array_split(image_indices, math.ceil(len(image_indices) / IMAGES_PER_READ))
    return torch.cat([pool_image_features(store.read(chunk)) for chunk in chunks])
