"""Conformal thresholds, and the folds of whole groups from which their scores come."""

import math

import numpy as np


def compute_conformal_threshold(scores: np.ndarray, level: float) -> float:
    """Return the value that a new score exceeds with a probability of at most `level`.

    That holds if it is exchangeable with the N held-out `scores`. If N is too small for `level`,
    the result is their maximum, and the probability is 1 / (N + 1).
    """
    rank = min(len(scores), math.ceil((len(scores) + 1) * (1 - level)))
    return float(np.sort(scores)[rank - 1])


def assign_folds(groups: np.ndarray, fold_count: int, seed: int = 0) -> np.ndarray:
    """Return a fold index for each of the [N] `groups` keys. Equal keys get the same fold."""
    keys, group_indices = np.unique(groups, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(keys))[group_indices] % fold_count
