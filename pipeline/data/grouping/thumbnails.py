"""Small color thumbnails, from which near-duplicates are detected."""

import numpy as np
from PIL import Image

from vqaflow.extract.image.decoding import decode_image

SIZE = 32  # a thumbnail's width and height
MIN_DECODED_SIZE = 192  # a JPEG is decoded at the smallest scale that keeps this many pixels a side
COLOR_SAMPLE_SIZE = (48, 48)
MAX_DRAWING_COLORS = 3
COLOR_TOLERANCE = 0.1  # as a fraction of the image's value range
MAX_OTHER_COLOR_FRACTION = 0.04  # of a drawing's pixels, for blended edges and JPEG artifacts
MIN_BACKGROUND_FRACTION = 0.4  # of a drawing's pixels; even a clear sky is less uniform
BACKGROUND_LEVELS = 5  # the width of a background's range of luma, in levels of 255
THUMBNAIL_DTYPE = np.dtype(
    [
        ("content_hash", "<u8"),
        ("byte_count", "<i8"),  # of the image file
        ("is_drawing", "?"),
        ("pixels", "u1", (3, SIZE, SIZE)),
    ]
)


def make_thumbnail(data: bytes, content_hash: int) -> np.ndarray:
    """Return a scalar array of `THUMBNAIL_DTYPE` for the encoded image `data`.

    Raises:
        UnreadableImageError: The image cannot be decoded.
    """
    image = decode_image(data, min_size=MIN_DECODED_SIZE)
    reduced = image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)
    pixels = np.asarray(reduced).transpose(2, 0, 1)
    return np.array((content_hash, len(data), _is_drawing(image), pixels), THUMBNAIL_DTYPE)


def _is_drawing(image: Image.Image) -> bool:
    """Return whether `image` has a uniform background, and at most `MAX_DRAWING_COLORS` colors."""
    sample = image.resize(COLOR_SAMPLE_SIZE, Image.Resampling.NEAREST)
    level_counts = np.convolve(sample.convert("L").histogram(), np.ones(BACKGROUND_LEVELS))
    if level_counts.max() < MIN_BACKGROUND_FRACTION * sample.width * sample.height:
        return False
    colors = np.asarray(sample, np.int16).reshape(-1, 3).T.copy()  # [3, P]
    tolerance = COLOR_TOLERANCE * np.ptp(colors, axis=1).max()
    max_other_count = MAX_OTHER_COLOR_FRACTION * colors.shape[1]
    for _ in range(MAX_DRAWING_COLORS):
        bins = np.ravel_multi_index(colors // 16, (16, 16, 16))
        common_color = colors[:, bins == np.bincount(bins).argmax()].mean(axis=1, keepdims=True)
        colors = colors[:, np.abs(colors - common_color).max(axis=0) > tolerance]
        if colors.shape[1] <= max_other_count:
            return True
    return False


def make_sampling_weights(positions: np.ndarray, blur: float) -> np.ndarray:
    """Return [..., P, SIZE] Gaussian weights that sample one axis of a thumbnail.

    Args:
        positions: [..., P] coordinates, from -0.5 at one edge of the image to 0.5 at the other.
        blur: The Gaussian's standard deviation, in thumbnail pixels.
    """
    centers = (positions.astype(np.float32).clip(-0.5, 0.5) + 0.5) * SIZE - 0.5
    distances = (centers[..., None] - np.arange(SIZE, dtype=np.float32)) / blur
    weights = np.exp(-0.5 * np.minimum(distances**2, 50))  # the bound avoids slow subnormal floats
    return weights / weights.sum(axis=-1, keepdims=True)


def make_grid(point_count: int, extent: float) -> np.ndarray:
    """Return [point_count] evenly spaced coordinates in the central `extent` of an axis."""
    return ((np.arange(point_count, dtype=np.float32) + 0.5) / point_count - 0.5) * extent
