"""Seeded synthetic inputs, with which a model is traced and its export is checked."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from vqaflow.models.base import VqaModel
from vqaflow.pipeline.inference.backends.network_batch import NetworkBatch

IMAGE_SIZES = ((320, 240), (200, 300), (256, 256))  # width and height
SHAPE_COUNT = 24
NOISE_STD = 12  # of 255; int8 is less accurate on perfectly flat areas than on photos


class InputLimits(NamedTuple):
    """The sizes of a network's input for one pair of an image and a question."""

    min_regions: int
    max_regions: int
    max_tokens: int  # including any embedding of the whole text


def make_example_images() -> list[Image.Image]:
    """Return images of colored shapes on smooth backgrounds, with noise."""
    random = np.random.default_rng(0)
    images = []
    for size in IMAGE_SIZES:
        background = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8))
        image = background.resize(size)
        canvas = ImageDraw.Draw(image)
        for index in range(SHAPE_COUNT):
            corners = np.sort(random.random((2, 2)), axis=0) * size
            color = tuple(random.integers(256, size=3).tolist())
            draw_shape = canvas.ellipse if index % 2 else canvas.rectangle
            draw_shape(corners.ravel().tolist(), color)
        pixels = np.asarray(image) + random.normal(0, NOISE_STD, (image.height, image.width, 1))
        images.append(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    return images


def make_example_batch(
    network: VqaModel, region_counts: Sequence[int], token_counts: Sequence[int]
) -> NetworkBatch:
    """Return random fp32 inputs of `network`, with these numbers of valid items in each row."""
    random = np.random.default_rng(0)
    sizes = network.sizes
    region_mask = np.arange(max(region_counts)) < np.array(region_counts)[:, None]
    token_mask = np.arange(max(token_counts)) < np.array(token_counts)[:, None]
    grid_shape = (2, 2) if network.settings.needs_grids else ()
    regions = random.standard_normal(
        (*region_mask.shape, *grid_shape, sizes.feature_width), np.float32
    )
    tokens: np.ndarray
    if sizes.state_width:
        tokens = random.standard_normal((*token_mask.shape, sizes.state_width), np.float32)
    else:
        tokens = random.integers(sizes.tokens, size=token_mask.shape)
    corners = np.sort(random.random((*region_mask.shape, 2, 2), np.float32), axis=2)
    boxes = corners.reshape(*region_mask.shape, 4)
    regions[~region_mask] = boxes[~region_mask] = tokens[~token_mask] = 0
    return NetworkBatch(regions, region_mask, tokens, token_mask, boxes)
