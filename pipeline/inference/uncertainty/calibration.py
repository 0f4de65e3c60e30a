"""Maps a network's softmax output to the probability that its top answer is correct."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

MAX_LOG_ODDS = 12  # beyond this, an fp32 probability is too close to 1 to be informative
IDENTITY_WEIGHTS = np.array([1.0, 0, 0, 0, 0])  # return the network's probability unchanged
L2_PENALTY = 1  # toward `IDENTITY_WEIGHTS`; it matters only for small samples
NEWTON_STEPS = 50


class TopClasses(NamedTuple):
    """The summary of B softmax distributions that calibration needs."""

    classes: np.ndarray  # [B] the most probable class
    probabilities: np.ndarray  # [B] its probability
    entropies: np.ndarray  # [B] of the whole distribution, in nats

    @classmethod
    def from_probabilities(cls, probabilities: np.ndarray) -> Self:
        """Summarize [B, A] probabilities."""
        logs = np.log(probabilities, out=np.zeros_like(probabilities), where=probabilities > 0)
        entropies = -(probabilities * logs).sum(1)
        return cls(probabilities.argmax(1), probabilities.max(1), entropies)

    def compute_features(self, answer_types: np.ndarray) -> np.ndarray:
        """Return the [B, 5] inputs of a `Calibration` with these [A, 2] `answer_types`."""
        probabilities = self.probabilities.astype(np.float64)
        with np.errstate(divide="ignore"):  # a probability of 1 has infinite log-odds
            log_odds = np.log(probabilities / (1 - probabilities))
        return np.column_stack(
            [
                log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS),
                np.ones_like(log_odds),
                self.entropies,
                answer_types[self.classes],
            ]
        )


def encode_answer_types(answers: Sequence[str]) -> np.ndarray:
    """Return [A, 2] indicators of yes/no answers and of counts, whose reliability differs."""
    indicators = [(answer.casefold() in ("yes", "no"), answer.isdecimal()) for answer in answers]
    return np.array(indicators, np.float32)


class Calibration(NamedTuple):
    """Platt scaling with extra inputs: a logistic regression on five features.

    They are the top answer's log-odds, the constant 1, the entropy, and the two indicators of the
    top answer's type.
    """

    weights: np.ndarray  # [5]
    answer_types: np.ndarray  # [A, 2] from `encode_answer_types`

    @classmethod
    def fit(cls, features: np.ndarray, scores: np.ndarray, answer_types: np.ndarray) -> Self:
        """Fit the weights by damped Newton steps.

        Args:
            features: [Q, 5] features of held-out questions.
            scores: [Q] scores of their top answers, from 0 to 1.
            answer_types: [A, 2] from `encode_answer_types`.
        """
        # Platt's soft targets: a few correct answers do not justify a probability of 1.
        correct = scores.sum()
        incorrect = (1 - scores).sum()
        targets = scores * (correct + 1) / (correct + 2) + (1 - scores) / (incorrect + 2)
        weights = np.zeros_like(IDENTITY_WEIGHTS)
        for _ in range(NEWTON_STEPS):
            predicted = _compute_sigmoid(features @ weights)
            gradient = features.T @ (predicted - targets)
            gradient += L2_PENALTY * (weights - IDENTITY_WEIGHTS)
            hessian = (features.T * predicted * (1 - predicted)) @ features
            hessian += L2_PENALTY * np.eye(len(weights))
            weights -= 0.5 * np.linalg.solve(hessian, gradient)
        return cls(weights.astype(np.float32), answer_types)

    def calibrate_top(self, top: TopClasses) -> np.ndarray:
        """Return the [B] fp32 probabilities that the top classes are correct."""
        return self.predict_scores(top.compute_features(self.answer_types))

    def predict_scores(self, features: np.ndarray) -> np.ndarray:
        """Return the [B] fp32 expected scores of top answers with these [B, 5] features."""
        return _compute_sigmoid((features * self.weights).sum(1)).astype(np.float32)

    def calibrate(self, probabilities: np.ndarray) -> np.ndarray:
        """Return calibrated [B, A] probabilities, with each row's classes in the same order.

        A row may sum to less than 1, because the correct answer may not be among the classes.
        """
        top = TopClasses.from_probabilities(probabilities)
        calibrated_top = self.calibrate_top(top)
        # The other classes may neither exceed the top class nor raise the sum above 1.
        factors = np.minimum(
            calibrated_top / top.probabilities,
            (1 - calibrated_top) / (1 - top.probabilities).clip(min=1e-7),
        )
        calibrated = probabilities * factors[:, None]
        calibrated[np.arange(len(calibrated)), top.classes] = calibrated_top
        return calibrated


def _compute_sigmoid(values: np.ndarray) -> np.ndarray:
    """Return the logistic function of `values`, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(values / 2)
