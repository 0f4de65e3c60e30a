import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqaflow.pipeline.evaluation.reliability import (
    compute_accuracy_by_coverage,
    compute_calibration_error,
)

PROBABILITIES = st.sampled_from([0.1, 0.5, 1.0])
ACCURACIES = st.sampled_from([0.0, 0.3, 1.0])


def test_calibration_error_matches_worked_example():
    # The two occupied bins have mean probabilities 0.975 and 0.25, and both have accuracy 0.5.
    probabilities = np.array([1, 0.95, 0.22, 0.28])
    accuracy = np.array([1, 0, 1, 0])
    assert compute_calibration_error(probabilities, accuracy) == pytest.approx((0.475 + 0.25) / 2)


@given(st.lists(st.tuples(PROBABILITIES, ACCURACIES), min_size=1))
def test_accuracy_by_coverage_ranks_by_probability_and_ignores_row_order(rows):
    probabilities, accuracy = map(np.array, zip(*rows, strict=True))
    curve = compute_accuracy_by_coverage(probabilities, accuracy)
    assert curve[0] == pytest.approx(accuracy[probabilities == probabilities.max()].mean())
    assert curve[-1] == pytest.approx(accuracy.mean())
    assert curve == pytest.approx(compute_accuracy_by_coverage(probabilities[::-1], accuracy[::-1]))
