"""Training fits the uncertainty estimator in torch, and inference applies it in NumPy."""

import numpy as np
import pytest
import torch

from vqaflow.pipeline.inference.uncertainty.calibration import Calibration, encode_answer_types
from vqaflow.pipeline.inference.uncertainty_fitting import (
    compute_calibration_features,
    fit_image_detector,
)


@pytest.mark.parametrize("logit_scale", [0.1, 3, 100])
def test_calibration_features_match_those_applied_in_numpy(logit_scale):
    torch.manual_seed(0)
    probabilities = (logit_scale * torch.randn(500, 4)).softmax(1)
    answer_types = encode_answer_types(["yes", "no", "3", "red"])
    weights = np.float32([0.4, -0.5, -0.7, 0.3, -0.2])
    features = compute_calibration_features(probabilities, answer_types)
    expected = (features * torch.from_numpy(weights)).sum(1).sigmoid().numpy()
    calibrated = Calibration(weights, answer_types).calibrate(probabilities.numpy())
    np.testing.assert_allclose(calibrated.max(1), expected, atol=1e-6, rtol=0)


def test_image_detector_distances_match_torch():
    torch.manual_seed(0)
    training, validation = torch.randn(140, 32).split([100, 40])
    detector = fit_image_detector(training, np.arange(100))
    points = torch.from_numpy(detector.standardize(validation.numpy()))
    expected = torch.cdist(points, torch.from_numpy(detector.prototypes).float()).amin(1)
    np.testing.assert_allclose(detector.compute_distances(validation.numpy()), expected, rtol=1e-5)
