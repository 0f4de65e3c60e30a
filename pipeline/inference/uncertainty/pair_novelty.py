"""Detects a known question about a known type of image, where training never combined the two."""

from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.inference.uncertainty.question_hashing import is_member


class PairNoveltyDetector(NamedTuple):
    """A linear test of the image for each of P questions that were asked of only some images.

    `pair_fitting.fit_pair_detector` builds it. Any other question passes.
    """

    keys: np.ndarray  # [P] sorted `QuestionNovelty.keys`
    weights: np.ndarray  # [P, C] fp16, of a standardized image embedding
    min_scores: np.ndarray  # [P]

    def is_in_distribution(self, keys: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return a [B] mask, given [B] question keys and [B, C] standardized image embeddings."""
        is_tested = is_member(keys, self.keys)
        indices = np.searchsorted(self.keys, keys[is_tested])
        mask = ~is_tested
        scores = np.vecdot(points[is_tested], self.weights[indices])
        mask[is_tested] = scores >= self.min_scores[indices]
        return mask
