import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqaflow.pipeline.evaluation.intervals import compute_score_interval


@pytest.mark.parametrize(("correct_count", "expected"), [(10, (72.25, 100)), (0, (0, 27.75))])
def test_score_interval_equals_wilson_at_extreme_scores(correct_count, expected):
    accuracy = (np.arange(10) < correct_count).astype(float)
    assert compute_score_interval(accuracy, np.arange(10)) == pytest.approx(expected, abs=0.01)


@given(st.lists(st.tuples(st.sampled_from([0.0, 0.3, 1.0]), st.integers(0, 5)), min_size=1))
def test_score_interval_contains_mean_and_has_positive_width(rows):
    accuracy, image_keys = map(np.array, zip(*rows, strict=True))
    _, image_indices = np.unique(image_keys, return_inverse=True)
    low, high = compute_score_interval(accuracy, image_indices)
    assert 0 <= low <= 100 * accuracy.mean() + 1e-9 <= high + 2e-9
    assert low < high <= 100


@pytest.mark.parametrize("true_mean", [0.5, 0.9])
def test_score_interval_has_nominal_coverage_with_correlated_errors(true_mean):
    rng = np.random.default_rng(0)
    image_indices = np.arange(60).repeat(8)
    contains_mean = []
    for _ in range(1000):
        image_probabilities = rng.beta(true_mean, 1 - true_mean, 60)
        is_correct = rng.random(len(image_indices)) < image_probabilities[image_indices]
        low, high = compute_score_interval(is_correct.astype(float), image_indices)
        contains_mean.append(low <= 100 * true_mean <= high)
    assert 0.93 <= np.mean(contains_mean) <= 0.97
