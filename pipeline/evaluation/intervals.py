"""95% confidence intervals, clustered by group because errors within a group are correlated.

A group is one image, unless the data set links several; see `Questions.group_keys`.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

BOOTSTRAP_RESAMPLES = 2000
Z_95 = NormalDist().inv_cdf(0.975)


class Difference(NamedTuple):
    """A score difference in percentage points, with the bounds of its 95% interval."""

    points: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.points:+.2f} [{self.low:+.2f}, {self.high:+.2f}]"


def compute_score_interval(accuracy: np.ndarray, group_indices: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of the mean accuracy, in percent.

    This is the Wilson interval at the effective sample size implied by the between-group variance.
    A bootstrap would give the zero-width interval [100, 100] for ten correct answers out of ten.

    Args:
        accuracy: [Q] accuracies in [0, 1].
        group_indices: [Q] index of each question's group, from 0 and without gaps.
    """
    sums = np.bincount(group_indices, accuracy)
    counts = np.bincount(group_indices)
    mean = float(accuracy.mean())
    group_count = len(counts)
    sample_size = float(group_count)
    if group_count > 1 and 0 < mean < 1:
        squared_error = np.square(sums - mean * counts).sum()
        variance = squared_error * group_count / (group_count - 1) / len(accuracy) ** 2
        sample_size = 1 / max(variance / (mean * (1 - mean)), 1 / len(accuracy))
    center = mean + Z_95**2 / (2 * sample_size)
    margin = Z_95 * np.sqrt(mean * (1 - mean) / sample_size + Z_95**2 / (4 * sample_size**2))
    bounds = np.array([center - margin, center + margin]) / (1 + Z_95**2 / sample_size)
    low, high = 100 * bounds.clip(0, 1)
    return float(low), float(high)


def run_paired_bootstrap(differences: np.ndarray, group_indices: np.ndarray) -> Difference:
    """Return the mean difference with a 95% interval from resampling groups with a fixed seed.

    Args:
        differences: [Q] per-question differences in accuracy, in [-1, 1].
        group_indices: [Q] index of each question's group, from 0 and without gaps.
    """
    sums = np.bincount(group_indices, differences)
    counts = np.bincount(group_indices)
    rng = np.random.default_rng(0)
    means = []
    for _ in range(BOOTSTRAP_RESAMPLES):
        sample = rng.integers(len(sums), size=len(sums))
        means.append(sums[sample].sum() / counts[sample].sum())
    low, high = 100 * np.percentile(means, [2.5, 97.5])
    return Difference(100 * float(differences.mean()), float(low), float(high))
