"""A softmax over answers whose logits are a weighted sum of a few features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MASKED_LOGIT = -1e4
MIN_LOGIT_GAP = -40  # a lower probability would be a denormal number, which is slow to multiply
L2_PENALTY = 3  # toward the initial weights, on which few questions therefore fall back
NEWTON_STEPS = 30
MAX_STEP = 0.5  # the largest change of a weight in one step
TOLERANCE = 1e-4


class AnswerFeatures(NamedTuple):
    """F features of A answers to each of N questions."""

    values: Sequence[np.ndarray]  # F arrays that broadcast to [N, A]
    mask: np.ndarray  # [N, A] false where the answer cannot be given

    def select_rows(self, rows: np.ndarray) -> "AnswerFeatures":
        """Return the features of the questions that an index array or a mask selects."""
        values = [np.broadcast_to(value, self.mask.shape)[rows] for value in self.values]
        return AnswerFeatures(values, self.mask[rows])

    def compute_logits(self, weights: np.ndarray) -> np.ndarray:
        """Return the [N, A] fp32 logits for [F] `weights`."""
        logits = np.zeros(self.mask.shape, np.float32)
        for weight, value in zip(weights.tolist(), self.values, strict=True):
            logits += weight * value
        return np.where(self.mask, logits, MASKED_LOGIT)

    def compute_probabilities(self, weights: np.ndarray) -> np.ndarray:
        """Return the [N, A] fp32 softmax for [F] `weights`."""
        return _compute_softmax(self.compute_logits(weights)) * self.mask

    def fit_weights(
        self, targets: np.ndarray, initial_weights: np.ndarray, candidate_count: int
    ) -> np.ndarray:
        """Return the [F] weights that maximize the likelihood of [N, A] soft `targets`.

        Only the `candidate_count` best answers of each question under `initial_weights` compete.
        """
        targets = targets * self.mask
        count = min(candidate_count, targets.shape[1])
        columns = np.argpartition(-self.compute_logits(initial_weights), count - 1)[:, :count]

        def select_columns(array: np.ndarray) -> np.ndarray:
            return np.take_along_axis(np.broadcast_to(array, self.mask.shape), columns, 1)

        features = np.stack([select_columns(value) for value in self.values], -1).astype(float)
        mask, targets = select_columns(self.mask), select_columns(targets)
        totals = targets.sum(1, keepdims=True)
        weights = initial_weights.astype(float)
        for _ in range(NEWTON_STEPS):
            probabilities = _compute_softmax(np.where(mask, features @ weights, MASKED_LOGIT))
            centered = features - probabilities[:, None] @ features
            rows = centered.reshape(-1, len(weights))
            gradient = L2_PENALTY * (weights - initial_weights) - targets.ravel() @ rows
            hessian = (rows.T * (totals * probabilities).ravel()) @ rows
            step = np.linalg.solve(hessian + L2_PENALTY * np.eye(len(weights)), gradient)
            weights -= step / max(1, np.abs(step).max() / MAX_STEP)
            if np.abs(step).max() < TOLERANCE:
                break
        return weights.astype(np.float32)


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp((logits - logits.max(1, keepdims=True)).clip(min=MIN_LOGIT_GAP))
    return exponentials / exponentials.sum(1, keepdims=True)
