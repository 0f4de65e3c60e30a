"""The probabilities of a blended model, for A classes and one free-text answer per question."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.inference.blending.kernel import PairKernel, Pairs
from vqaflow.pipeline.inference.blending.log_linear import AnswerFeatures
from vqaflow.pipeline.inference.blending.prior import AnswerPrior, make_free_text_indicator
from vqaflow.pipeline.inference.uncertainty.calibration import Calibration
from vqaflow.pipeline.inference.uncertainty.selective_risk import CalibrationRecord

PROBABILITY_FLOOR = 0.01  # added to both models' probabilities, so neither rules an answer out


class AnswerDistribution(NamedTuple):
    """The answers to B questions."""

    probabilities: np.ndarray  # [B, A] of the classes, or [B, A + 1] with the free-text answers
    free_texts: Sequence[str]  # [B], each "" if it is not a candidate


@dataclass(frozen=True)
class Blend:
    """A log-linear mixture of a network and a kernel regression on the residuals of a prior."""

    prior: AnswerPrior
    support: Pairs  # the N training pairs
    coefficients: np.ndarray  # [N, A + 1]
    weights: np.ndarray  # of `make_blend_features`
    # These replace the network's own. They are None if it had no validation set.
    calibration: Calibration | None = None
    record: CalibrationRecord | None = None

    @cached_property
    def kernel(self) -> PairKernel:
        return PairKernel(self.support)

    def predict_answers(
        self,
        network_probabilities: np.ndarray,
        image_embeddings: np.ndarray,
        questions: Sequence[str],
        vlm_outputs: VlmOutputs | None,
    ) -> AnswerDistribution:
        """Return the uncalibrated distributions for B pairs.

        Args:
            network_probabilities: [B, A] the network's softmax.
            image_embeddings: [B, C] the mean region features.
            questions: [B] texts.
            vlm_outputs: The VLM's outputs for the pairs, if the blend has a VLM.
        """
        hidden_states = None if vlm_outputs is None else vlm_outputs.hidden_states
        pairs = Pairs.from_questions(image_embeddings, questions, hidden_states)
        prior_features = self.prior.compute_features(len(questions), vlm_outputs)
        scores = prior_features.compute_probabilities(self.prior.weights)
        scores += self.kernel.compute_similarities(pairs) @ self._fp32_coefficients
        features = make_blend_features(scores, network_probabilities, prior_features.mask)
        free_texts = [""] * len(questions)
        if vlm_outputs is not None:
            free_texts = np.where(features.mask[:, -1], vlm_outputs.answers, "").tolist()
        return AnswerDistribution(features.compute_probabilities(self.weights), free_texts)

    @cached_property
    def _fp32_coefficients(self) -> np.ndarray:
        return self.coefficients.astype(np.float32)


def make_blend_features(
    kernel_scores: np.ndarray, network_probabilities: np.ndarray, mask: np.ndarray
) -> AnswerFeatures:
    """Return the features that `Blend.weights` combine.

    Args:
        kernel_scores: [N, A + 1] the prior plus the kernel regression.
        network_probabilities: [N, A].
        mask: [N, A + 1] false where an answer cannot be given.
    """
    network_logs = np.log(network_probabilities + PROBABILITY_FLOOR)
    # The network cannot score a free-text answer, which gets that of its typical answer.
    typical_logs = (network_probabilities * network_logs).sum(1)
    values = [
        np.log(kernel_scores.clip(min=0) + PROBABILITY_FLOOR),
        np.column_stack([network_logs, typical_logs]),
        make_free_text_indicator(network_probabilities.shape[1]),
    ]
    return AnswerFeatures(values, mask)
