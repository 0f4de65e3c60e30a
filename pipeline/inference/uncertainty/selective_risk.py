"""Chooses the probability above which answers are `sure`, with a bound on their error rate.

This is Learn then Test (Angelopoulos et al., 2021): each candidate threshold is a hypothesis test
on predictions for held-out groups, and the family-wise error rate is `SIGNIFICANCE_LEVEL`.
"""

import math
from typing import NamedTuple

import numpy as np

SIGNIFICANCE_LEVEL = 0.05
# The candidate thresholds, in test order, as fractions of the way from the target accuracy to 1.
CANDIDATE_OFFSETS = (0.75, 0.5, 0.25, 0)
ROUNDING_TOLERANCE = 1e-6


class SureThresholds(NamedTuple):
    """The minimum probabilities of a sure answer. Infinity means that no answer is sure."""

    repeated: float  # for a question that several training groups have
    new: float  # for any other question


class CalibrationRecord(NamedTuple):
    """The outcomes of N held-out questions, from which the thresholds for any target follow.

    It has no text and no image. No network was trained or chosen on a question that it answered.
    """

    probabilities: np.ndarray  # [N] calibrated without the question's group
    scores: np.ndarray  # [N] of the top answer, from 0 to 1
    groups: np.ndarray  # [N] indices from 0
    is_repeated: np.ndarray  # [N] whether several other groups have the same question

    def find_thresholds(self, target: float) -> SureThresholds:
        """Return the lowest thresholds at which the mean score is shown to be `target` or more.

        New questions are tested alone, so that the results of repeated ones cannot vouch for them.
        Repeated questions are tested together with the new ones that are sure.
        """
        if target == 0:
            return SureThresholds(0, 0)
        is_new = ~self.is_repeated
        new = self._find_threshold(target, is_new, np.zeros_like(is_new))
        is_sure_and_new = is_new & (self.probabilities >= new)
        return SureThresholds(self._find_threshold(target, self.is_repeated, is_sure_and_new), new)

    def _find_threshold(
        self, target: float, is_candidate: np.ndarray, is_included: np.ndarray
    ) -> float:
        """Test the thresholds in a fixed sequence, with Wiens's fallback procedure.

        Each test has an equal part of the significance level, and passes its level on if it
        succeeds. A threshold that selects too few questions therefore does not end the sequence.
        """
        lowest = math.inf
        level = 0.0
        for offset in CANDIDATE_OFFSETS:
            threshold = target + offset * (1 - target)
            level += SIGNIFICANCE_LEVEL / len(CANDIDATE_OFFSETS)
            mask = is_included | (is_candidate & (self.probabilities >= threshold))
            if compute_p_value(self.scores[mask], self.groups[mask], target) <= level:
                lowest = threshold
            else:
                level = 0
        return lowest


def compute_p_value(scores: np.ndarray, groups: np.ndarray, target: float) -> float:
    """Return the Clopper-Pearson p-value of the hypothesis that the mean score is below `target`.

    The sample size is Kish's effective number of groups, as if the answers of a group were all
    right or all wrong together.

    Args:
        scores: [N] from 0 to 1.
        groups: [N] non-negative group indices.
        target: Above 0, and at most 1.
    """
    if not len(scores) or target >= 1:
        return 1
    group_sizes = np.bincount(groups)
    trial_count = len(scores) ** 2 // int(group_sizes @ group_sizes)
    error_rate = 1 - scores.mean(dtype=np.float64)
    error_count = math.ceil(trial_count * error_rate - ROUNDING_TOLERANCE)
    errors = np.arange(error_count + 1)
    log_coefficients = np.cumsum([0, *np.log((trial_count - errors[:-1]) / errors[1:])])
    log_powers = errors * math.log1p(-target) + (trial_count - errors) * math.log(target)
    return float(np.exp(log_coefficients + log_powers).sum())
