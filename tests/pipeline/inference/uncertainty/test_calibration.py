import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vqaflow.pipeline.inference.uncertainty.calibration import Calibration, encode_answer_types
from vqaflow.pipeline.inference.uncertainty_fitting import compute_calibration_features

ANSWER_TYPES = encode_answer_types(["Yes", "no", "3", "red", "blue", "3 cm"])
WEIGHTS = st.lists(st.floats(-1, 1), min_size=5, max_size=5).map(np.float32)


def calibrate(calibration, probabilities):
    return torch.from_numpy(calibration.calibrate(probabilities.numpy()))


def test_encode_answer_types_flags_yes_no_answers_and_counts():
    assert ANSWER_TYPES.sum(0).tolist() == [2, 1]


@settings(max_examples=15)
@given(WEIGHTS, st.integers(0, 9))
def test_calibration_fit_recovers_true_probabilities(weights, seed):
    torch.manual_seed(seed)
    raw = (2 * torch.randn(8000, 6)).softmax(1)
    expected = calibrate(Calibration(weights, ANSWER_TYPES), raw).amax(1)
    features = compute_calibration_features(raw, ANSWER_TYPES).numpy()
    calibration = Calibration.fit(features, expected.bernoulli().numpy(), ANSWER_TYPES)
    assert (calibrate(calibration, raw).amax(1) - expected).abs().mean() < 0.02


@given(WEIGHTS, st.integers(0, 99), st.sampled_from([0.1, 3, 100]))
def test_calibration_keeps_top_answer_and_valid_probabilities(weights, seed, logit_scale):
    torch.manual_seed(seed)
    raw = (logit_scale * torch.randn(4, 6)).softmax(1)
    calibrated = calibrate(Calibration(weights, ANSWER_TYPES), raw)
    assert calibrated.argmax(1).equal(raw.argmax(1))
    assert (calibrated >= 0).all()
    assert (calibrated.sum(1) <= 1 + 1e-3).all()


@pytest.mark.parametrize("count", [4, 40])
def test_calibration_fit_limits_confidence_on_small_samples(count):
    confident = torch.tensor([[9.0, 0, 0, 0, 0, 0]]).softmax(1)
    ambiguous = torch.tensor([[3, 2.9, 0, 0, 0, 0]]).softmax(1)
    features = compute_calibration_features(confident, ANSWER_TYPES).expand(count, -1).numpy()
    all_correct = Calibration.fit(features, np.ones(count), ANSWER_TYPES)
    all_wrong = Calibration.fit(features, np.zeros(count), ANSWER_TYPES)
    assert 0.5 < calibrate(all_correct, confident).max() < 1 - 0.3 / count
    assert calibrate(all_correct, ambiguous).max() < 0.6
    assert calibrate(all_wrong, confident).max() < 0.5
