import math

import numpy as np
import pytest

from vqaflow.pipeline.inference.uncertainty.conformal import compute_conformal_threshold
from vqaflow.pipeline.inference.uncertainty.selective_risk import (
    SIGNIFICANCE_LEVEL,
    CalibrationRecord,
    compute_p_value,
)


def make_record(scores, probability=0.99, group_size=1, is_repeated=True):
    count = len(scores)
    return CalibrationRecord(
        np.broadcast_to(probability, count),
        np.float32(scores),
        np.arange(count) // group_size,
        np.broadcast_to(is_repeated, count),
    )


@pytest.mark.parametrize("error_count", [0, 3, 30])
def test_compute_p_value_is_binomial_tail(error_count):
    scores = np.float32(np.arange(30) >= error_count)
    expected = sum(math.comb(30, k) * 0.2**k * 0.8 ** (30 - k) for k in range(error_count + 1))
    assert compute_p_value(scores, np.arange(30), 0.8) == pytest.approx(expected)


def test_find_thresholds_counts_groups_and_not_questions():
    assert make_record(np.ones(100)).find_thresholds(0.8).repeated == 0.8
    assert make_record(np.ones(100), group_size=10).find_thresholds(0.8).repeated == math.inf


def test_find_thresholds_needs_more_groups_for_higher_target():
    record = make_record(np.ones(100), probability=0.999)
    actual = [record.find_thresholds(target).repeated for target in (0, 0.5, 0.95, 0.99, 1)]
    assert actual == [0, 0.5, 0.95, math.inf, math.inf]


def test_find_thresholds_excludes_overconfident_answers():
    is_reliable = np.arange(300) < 100
    record = make_record(is_reliable | (np.arange(300) % 2), np.where(is_reliable, 0.92, 0.87))
    assert record.find_thresholds(0.8).repeated == pytest.approx(0.9)


def test_find_thresholds_does_not_let_repeated_questions_vouch_for_new_ones():
    is_repeated = np.arange(1000) < 940
    record = make_record(is_repeated | (np.arange(1000) % 2), is_repeated=is_repeated)
    assert record.find_thresholds(0.8) == (0.8, math.inf)


@pytest.mark.parametrize("group_size", [1, 5])
def test_find_thresholds_rarely_accepts_accuracy_just_below_target(group_size):
    rng = np.random.default_rng(0)
    accepted = []
    for _ in range(300):
        scores = (rng.random(60) < 0.79).repeat(group_size)
        probabilities = rng.uniform(0.8, 1, 60).repeat(group_size)
        thresholds = make_record(scores, probabilities, group_size).find_thresholds(0.8)
        accepted.append(thresholds.repeated <= 1)
    assert np.mean(accepted) <= SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(("count", "expected"), [(10, 10), (99, 95), (100, 96)])
def test_compute_conformal_threshold_selects_finite_sample_rank(count, expected):
    assert compute_conformal_threshold(np.arange(count, 0, -1), 0.05) == expected
