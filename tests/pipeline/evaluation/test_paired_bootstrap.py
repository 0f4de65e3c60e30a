import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vqaflow.pipeline.evaluation.intervals import run_paired_bootstrap


@settings(max_examples=5)
@given(seed=st.integers(0, 999), questions_per_image=st.integers(1, 6))
def test_paired_bootstrap_width_follows_the_image_count(seed, questions_per_image):
    by_image = np.random.default_rng(seed).normal(0.01, 0.3, 400)
    images = np.arange(400).repeat(questions_per_image)
    gain = run_paired_bootstrap(by_image[images], images)
    standard_error = 100 * by_image.std() / 400**0.5
    assert gain.points == pytest.approx(100 * by_image.mean())
    assert gain.high - gain.low == pytest.approx(2 * 1.96 * standard_error, rel=0.1)
