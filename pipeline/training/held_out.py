"""Collects a trained network's answers to the calibration questions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from vqaflow.models.base import VqaModel
from vqaflow.pipeline.inference.model_file.blend import HeldOutAnswers
from vqaflow.pipeline.inference.uncertainty.question_novelty import QuestionNovelty
from vqaflow.pipeline.training.network_factory import NetworkFactory
from vqaflow.pipeline.training.question_split import Holdout
from vqaflow.pipeline.training.uncertainty import HeldOutPredictions
from vqaflow.pipeline.training.validation import ValidationResult


class HeldOutResults(NamedTuple):
    """The results on N calibration questions."""

    question_indices: np.ndarray  # [N]
    fold: ValidationResult  # of networks that were not trained on them
    final: ValidationResult  # of the final network
    discounts: np.ndarray  # [N] the factors by which the scores count toward `sure`

    def to_predictions(self) -> HeldOutPredictions:
        """An answer counts toward `sure` only if both got it right: a refit can fail alone."""
        return HeldOutPredictions(
            self.question_indices,
            self.fold.calibration_features,
            self.fold.scores,
            np.minimum(self.fold.scores, self.final.scores) * self.discounts,
        )

    def to_answers(self, novelty: QuestionNovelty, *, holds_out_questions: bool) -> HeldOutAnswers:
        """Return what a blend is fitted to, given the `novelty` of the N questions."""
        return HeldOutAnswers(
            self.question_indices,
            self.fold.top_classes,
            self.fold.top_probabilities,
            self.final.top_classes,
            self.final.top_probabilities,
            self.discounts.astype(np.float32),
            novelty.is_repeated,
            novelty.is_in_distribution,
            holds_out_questions,
        )


def collect_held_out_results(
    factory: NetworkFactory,
    model: VqaModel,
    weights: dict[str, Tensor],
    holdouts: Sequence[Holdout],
    fold_results: Sequence[ValidationResult],
) -> HeldOutResults:
    """Score the final `weights` of `model` on `holdouts`.

    `fold_results` has an entry for each holdout, or none if `weights` were trained without them.
    """
    final_results = [factory.build_validator(model, part).evaluate(weights) for part in holdouts]
    return HeldOutResults(
        np.concatenate([part.held_out for part in holdouts]),
        ValidationResult.concatenate(fold_results or final_results),
        ValidationResult.concatenate(final_results),
        np.concatenate([_compute_discounts(factory, part) for part in holdouts]),
    )


def _compute_discounts(factory: NetworkFactory, holdout: Holdout) -> np.ndarray:
    """Return the factors by which the held-out questions' scores count toward `sure`.

    If a base model answers a question about one of its training images correctly, it may only
    recall the label. That answer counts as much as its accuracy on images that it had not seen.
    """
    is_known = factory.is_known_to_base[holdout.held_out]
    if factory.base is None or not is_known.any():
        return np.ones(len(is_known))
    model = factory.build_network(holdout.training)
    scores = factory.build_validator(model, holdout).evaluate(model.state_dict()).scores
    return np.where(is_known & (scores > 0), factory.base.validation_accuracy, 1)
