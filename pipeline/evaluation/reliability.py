"""Calibration and selective accuracy: how well predicted probabilities indicate correctness."""

import numpy as np

from vqaflow.pipeline.evaluation.accuracy import to_percent

BIN_COUNT = 10


def compute_calibration_error(probabilities: np.ndarray, accuracy: np.ndarray) -> float:
    """Return the expected calibration error of [Q] probabilities, over equal-width bins."""
    bins = np.minimum((probabilities * BIN_COUNT).astype(int), BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, probabilities - accuracy)).sum() / len(accuracy))


def measure_calibration(
    probabilities: np.ndarray, sure: np.ndarray, accuracy: np.ndarray
) -> dict[str, float | None]:
    """Return the "calibration" metrics in percent, from three [Q] arrays.

    The probability 0 marks input that the calibration does not cover. "error" and
    "mean_probability" exclude it, and are None if no other answer remains.
    """
    is_covered = probabilities > 0
    error, mean_probability = None, None
    if is_covered.any():
        covered = probabilities[is_covered]
        error = to_percent(compute_calibration_error(covered, accuracy[is_covered]))
        mean_probability = to_percent(covered.mean())
    return {
        "error": error,
        "mean_probability": mean_probability,
        "sure": to_percent(sure.mean()),
        "sure_accuracy": to_percent(accuracy[sure].mean()) if sure.any() else None,
    }


def compute_accuracy_by_coverage(probabilities: np.ndarray, accuracy: np.ndarray) -> np.ndarray:
    """Return [Q] values, where element k is the mean accuracy of the k + 1 most probable answers.

    Answers with tied probabilities get their mean accuracy, so row order has no effect.
    """
    _, ranks, tie_counts = np.unique(-probabilities, return_inverse=True, return_counts=True)
    ranked_accuracy = (np.bincount(ranks, accuracy) / tie_counts).repeat(tie_counts)
    return ranked_accuracy.cumsum() / np.arange(1, len(ranked_accuracy) + 1)
