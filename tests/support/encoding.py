"""Runs an image encoder on two sample images."""

import pytest
import torch

from tests.support.shapes import draw_shape
from vqaflow.extract.optimized.packed_linear import has_onednn
from vqaflow.pipeline.features.encoders import load_encoder
from vqaflow.pipeline.settings.validation import resolve_detector

CPU = torch.device("cpu")
SAMPLE_IMAGES = [draw_shape("red", "circle", 1), draw_shape("blue", "square", 2, (90, 200))]

needs_x86 = pytest.mark.skipif(not has_onednn(CPU), reason="needs an x86 CPU")


def encode_sample_images(weights, dtype=torch.float32, device=CPU, **flags):
    """Return the encoder, its [2, 3, S, S] input and the regions of `SAMPLE_IMAGES`."""
    defaults = {"detector": "siglip", "detector_weights": str(weights), "image_size": 56}
    encoder = load_encoder(resolve_detector(defaults | flags), str(weights), device, dtype)
    images = [encoder.prepare(image) for image in SAMPLE_IMAGES]
    pixels = torch.stack([image.pixels for image in images])
    return encoder, pixels, encoder.encode_batch(images)
