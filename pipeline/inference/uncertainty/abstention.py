"""Decides when a model abstains, that is, marks an answer as not `sure`."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vqaflow.pipeline.inference.uncertainty.calibration import Calibration
from vqaflow.pipeline.inference.uncertainty.ood import ImageOodDetector, QuestionOodDetector
from vqaflow.pipeline.inference.uncertainty.pair_novelty import PairNoveltyDetector
from vqaflow.pipeline.inference.uncertainty.question_novelty import (
    QuestionNovelty,
    QuestionNoveltyDetector,
)
from vqaflow.pipeline.inference.uncertainty.selective_risk import CalibrationRecord, SureThresholds

if TYPE_CHECKING:
    from vqaflow.pipeline.data.text.tokenizer import TokenizedQuestions

# These sentences are stored as JSON keys in predictions files.
NOT_CALIBRATED = "This model's probabilities are not calibrated."
IMAGE_OUT_OF_DISTRIBUTION = "The image is unlike those that the model was trained on."
IMAGE_NOT_TRAINED_ON = (
    "The image is new, and the model was calibrated on new questions about its training images."
)
QUESTION_OUT_OF_DISTRIBUTION = "The question is unlike those that the model was trained on."
QUESTION_NOT_FINE_TUNED = (
    "The question is unlike those that the model was fine-tuned and calibrated on."
)
PAIR_OUT_OF_DISTRIBUTION = "In training, this question was not asked about images like this one."
LOW_PROBABILITY = "The probability that the answer is right is below {threshold:.0%}."
RISK_NOT_BOUNDED = (
    "The calibration data does not show that such answers are right {target:.0%} of the time."
)
NOT_AMONG_CHOICES = "The model's most probable answer is not among the choices."


class UncertaintyEstimator(NamedTuple):
    """A model's calibration and OOD detectors. Files of release 0.2.0 lack the optional parts."""

    calibration: Calibration
    image_detector: ImageOodDetector
    question_detector: QuestionOodDetector  # decides only if there is no `novelty_detector`
    novelty_detector: QuestionNoveltyDetector | None = None
    pair_detector: PairNoveltyDetector | None = None
    record: CalibrationRecord | None = None


class Abstentions(NamedTuple):
    """Why a model abstains on each of Q questions."""

    reasons: dict[str, np.ndarray]  # sentences, each with a [Q] mask of where it applies
    is_out_of_distribution: np.ndarray  # [Q] true where the calibration does not apply


class AbstentionPolicy:
    """Applies an `UncertaintyEstimator`. Without one, the model abstains on every question."""

    def __init__(self, estimator: UncertaintyEstimator | None) -> None:
        if estimator is not None:
            # NumPy is slow to convert the stored fp16 prototypes, so convert them only once.
            prototypes = estimator.image_detector.prototypes.astype(np.float32)
            image_detector = estimator.image_detector._replace(prototypes=prototypes)
            estimator = estimator._replace(image_detector=image_detector)
        self._estimator = estimator
        self.get_thresholds = lru_cache(self._find_thresholds)

    def check_questions(
        self, texts: Sequence[str], tokens: "TokenizedQuestions"
    ) -> QuestionNovelty:
        """Run the novelty tests on Q questions, given as text and as tokens."""
        estimator = self._estimator
        if estimator and estimator.novelty_detector:
            return estimator.novelty_detector.check_questions(texts)
        mask = np.ones(len(texts), bool)
        if estimator:
            mask = estimator.question_detector.is_in_distribution(tokens)
        return QuestionNovelty(np.zeros(len(texts), np.uint64), mask, mask)

    def check_images(self, embeddings: np.ndarray, is_blank: np.ndarray | bool) -> np.ndarray:
        """Return a [B] mask of the in-distribution images among [B, C] embeddings."""
        if self._estimator is None:
            return np.ones(len(embeddings), bool)
        return self._estimator.image_detector.is_in_distribution(embeddings, is_blank)

    def check_pairs(self, keys: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        """Return a [B] mask of the in-distribution pairs of question keys and image embeddings."""
        estimator = self._estimator
        if not (estimator and estimator.pair_detector and len(estimator.pair_detector.keys)):
            return np.ones(len(keys), bool)
        points = estimator.image_detector.standardize(embeddings)
        return estimator.pair_detector.is_in_distribution(keys, points)

    def find_abstentions(
        self,
        probabilities: np.ndarray,
        target: float,
        questions: QuestionNovelty,
        image_mask: np.ndarray,
        pair_mask: np.ndarray,
    ) -> Abstentions:
        """Return the reasons to abstain on Q questions.

        Args:
            probabilities: [Q] calibrated probabilities of the answers.
            target: The fraction of sure answers that must be right, --sure-above.
            questions: The result of `check_questions`.
            image_mask: [Q] results of `check_images`.
            pair_mask: [Q] results of `check_pairs`.
        """
        if self._estimator is None:
            everywhere = np.ones(len(probabilities), bool)
            return Abstentions({NOT_CALIBRATED: everywhere}, ~everywhere)
        detector = self._estimator.novelty_detector
        is_fine_tuned = detector and detector.is_fine_tuned
        question_reason = QUESTION_NOT_FINE_TUNED if is_fine_tuned else QUESTION_OUT_OF_DISTRIBUTION
        accepts_new = self._estimator.image_detector.accepts_new
        image_reason = IMAGE_OUT_OF_DISTRIBUTION if accepts_new else IMAGE_NOT_TRAINED_ON
        is_covered = image_mask & pair_mask & questions.is_in_distribution
        is_probable = probabilities >= target
        thresholds = np.where(questions.is_repeated, *self.get_thresholds(target))
        is_bounded = probabilities >= thresholds.astype(probabilities.dtype)
        reasons = {
            image_reason: ~image_mask,
            question_reason: ~questions.is_in_distribution,
            PAIR_OUT_OF_DISTRIBUTION: image_mask & ~pair_mask,
            LOW_PROBABILITY.format(threshold=target): is_covered & ~is_probable,
            RISK_NOT_BOUNDED.format(target=target): is_covered & is_probable & ~is_bounded,
        }
        return Abstentions(reasons, ~is_covered)

    def _find_thresholds(self, target: float) -> SureThresholds:
        if self._estimator is None:
            return SureThresholds(math.inf, math.inf)
        if self._estimator.record is None:
            return SureThresholds(target, target)
        return self._estimator.record.find_thresholds(target)
