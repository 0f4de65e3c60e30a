"""Fitting the weights of a softmax over answers."""

import numpy as np
import pytest

from vqaflow.pipeline.inference.blending.log_linear import AnswerFeatures


def make_features(rng, row_count):
    mask = rng.random((row_count, 8)) < 0.8
    mask[:, 0] = True
    return AnswerFeatures(list(rng.normal(size=(2, row_count, 8)).astype(np.float32)), mask)


@pytest.mark.parametrize("candidate_count", [4, 8])
@pytest.mark.parametrize("seed", range(3))
def test_fit_weights_recovers_true_weights(seed, candidate_count):
    rng = np.random.default_rng(seed)
    features, expected = make_features(rng, 500), rng.uniform(-2, 2, 2)
    targets = 100 * features.compute_probabilities(expected)  # enough to outweigh the penalty
    weights = features.fit_weights(targets, np.array([1.0, 0]), candidate_count)
    np.testing.assert_allclose(weights, expected, atol=0.02)


def test_fit_weights_keeps_initial_weights_without_a_reachable_target():
    features = make_features(np.random.default_rng(0), 10)
    weights = features.fit_weights((~features.mask).astype(float), np.array([1.0, 0.25]), 4)
    assert weights.tolist() == [1, 0.25]


def test_probabilities_sum_to_one_over_unmasked_answers():
    features = make_features(np.random.default_rng(0), 50)
    probabilities = features.compute_probabilities(np.array([30.0, -30]))
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    assert not probabilities[~features.mask].any()
