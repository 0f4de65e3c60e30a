"""Turns a network's softmax into a model's answers: blended, calibrated and ranked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.blending.blend import AnswerDistribution, Blend
from vqaflow.pipeline.inference.choices import OptionRanker
from vqaflow.pipeline.inference.uncertainty.calibration import Calibration, TopClasses


class AnswerScorer(NamedTuple):
    """The parts of a model that follow its network."""

    ranker: OptionRanker
    blend: Blend | None
    calibration: Calibration | None

    def compute_distribution(
        self,
        probabilities: np.ndarray,
        image_embeddings: np.ndarray,
        questions: Sequence[str],
        vlm_outputs: VlmOutputs | None,
    ) -> AnswerDistribution:
        """Return the uncalibrated distributions, with the arguments of `Blend.predict_answers`."""
        require_finite(probabilities)
        if self.blend is None:
            return AnswerDistribution(probabilities, [""] * len(questions))
        return self.blend.predict_answers(probabilities, image_embeddings, questions, vlm_outputs)

    def calibrate(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the calibrated form of an `AnswerDistribution`'s probabilities."""
        if self.calibration is None:
            return probabilities
        return self.calibration.calibrate(probabilities)

    def calibrate_top(self, top: TopClasses) -> np.ndarray:
        """Return the [B] probabilities that the top answers are right."""
        if self.calibration is None:
            return top.probabilities
        return self.calibration.calibrate_top(top)


def require_finite(probabilities: np.ndarray) -> None:
    """Raise `PipelineError` if the network's `probabilities` contain NaN or Inf."""
    if not np.isfinite(probabilities).all():
        raise PipelineError(
            "The network's output overflowed to NaN or Inf. Run again with --precision fp32."
        )
