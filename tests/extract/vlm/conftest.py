"""Fixtures of the VLM tests."""

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def noise_images():
    """Two RGB images of different sizes."""
    generator = np.random.default_rng(0)
    shapes = (50, 70, 3), (120, 60, 3)
    return [Image.fromarray(generator.integers(0, 256, shape, np.uint8)) for shape in shapes]
