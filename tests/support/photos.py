"""Synthetic images with the detail of a photo, and the edits that make near-duplicates of them."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageEnhance

from vqaflow.pipeline.data.grouping.thumbnails import make_thumbnail
from vqaflow.pipeline.io.fingerprints import hash_content

SIZE = 120


def render_photo(seed):
    """Return an image of smooth color noise at three scales."""
    rng = np.random.default_rng(seed)
    pixels = np.zeros((SIZE, SIZE, 3))
    for cell_count, weight in ((4, 0.5), (9, 0.3), (24, 0.15)):
        layer = Image.fromarray(rng.integers(0, 256, (cell_count, cell_count, 3), np.uint8))
        pixels += weight * np.asarray(layer.resize((SIZE, SIZE), Image.Resampling.BICUBIC))
    return Image.fromarray(pixels.astype(np.uint8))


def crop_margins(image, left, top, right, bottom):
    """Remove the given fraction of the image from each side."""
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


EDITS = {
    "re-encoded": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "cropped at each side": lambda image: crop_margins(image, 0.05, 0.05, 0.05, 0.05),
    "cropped at a corner": lambda image: crop_margins(image, 0.05, 0.05, 0, 0),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
}


def encode_image(image, image_format="JPEG", **options):
    buffer = BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def make_thumbnails(images, image_format="JPEG", **options):
    """Encode `images`, and return their thumbnails."""
    files = (encode_image(image, image_format, **options) for image in images)
    return np.stack([make_thumbnail(data, hash_content(data)) for data in files])
