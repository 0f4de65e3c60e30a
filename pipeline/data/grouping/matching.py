"""Decides whether two thumbnails show the same image.

The thumbnails are aligned, to undo a crop, and their tones are matched, to undo a change of
brightness. They match if their fine detail then agrees and no region differs. Similar images of
one kind, such as scans, fail the first test, and an image with a changed object fails the second.

Two drawings are compared as they are: to move or recolor a single shape is equivalent to a crop or
a change of tone, and such a data set asks about exactly those differences.
"""

import numpy as np

from vqaflow.pipeline.data.grouping.alignment import estimate_warps, fit_linear, sample_aligned
from vqaflow.pipeline.data.grouping.thumbnails import make_grid

# These three are fractions of an image's value range.
MAX_DIRECT_DIFFERENCE = 0.1  # at any pixel, without alignment
MAX_ALIGNED_DIFFERENCE = 0.14  # at any pixel, after alignment
MIN_DETAIL_AMPLITUDE = 0.02

MIN_DETAIL_CORRELATION = 0.92
MIN_DETAIL_AREA = 0.5  # the fraction of an image with detail, above which it may also be shifted
CROP_TOLERANCE = 0.008  # as a fraction of an axis
TONE_CURVE_DEGREE = 3
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # JPEG's
CHROMA_WEIGHT = 0.6  # JPEG distorts chroma more than luma
COMPARISON_GRID = make_grid(28, extent=0.9)
COMPARISON_BLUR = 0.7  # in thumbnail pixels


def match_thumbnails(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the [P] mask of near-duplicates among P pairs of `THUMBNAIL_DTYPE` records."""
    first_pixels = first["pixels"].astype(np.float32) / 255
    second_pixels = second["pixels"].astype(np.float32) / 255
    tolerance = MAX_DIRECT_DIFFERENCE * _measure_range(first_pixels)
    is_match = _measure_max_magnitude(first_pixels - second_pixels) <= tolerance
    needs_alignment = ~is_match & ~(first["is_drawing"] & second["is_drawing"])
    if needs_alignment.any():
        is_match[needs_alignment] = _match_aligned(
            first_pixels[needs_alignment], second_pixels[needs_alignment]
        )
    return is_match


def _match_aligned(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the [P] mask of the [P, 3, SIZE, SIZE] pairs that agree after alignment."""
    warps = estimate_warps(first, second)
    first, second = sample_aligned(first, second, warps, COMPARISON_GRID, COMPARISON_BLUR)
    # Brightening clips highlights, so only the brighter image is a function of the other.
    brightness_change = (second - first).mean(axis=(1, 2, 3))
    is_first_darker = (brightness_change >= 0)[:, None, None, None]
    brighter = np.where(is_first_darker, second, first)
    predicted = _apply_tone_curve(np.where(is_first_darker, first, second), brighter)

    # Clipping within a thumbnail's pixel leaves an error that grows with the brightness change.
    value_range = _measure_range(brighter)
    tolerance = (MAX_ALIGNED_DIFFERENCE + np.abs(brightness_change)) * value_range
    residual = predicted - brighter
    luma_residual = _compute_luma(residual)[:, None]
    residual = luma_residual + CHROMA_WEIGHT * (residual - luma_residual)
    has_equal_regions = _measure_max_magnitude(residual) <= tolerance

    detail = _extract_detail(brighter)
    has_equal_detail = _compute_cosine(_extract_detail(predicted), detail) >= MIN_DETAIL_CORRELATION

    # Only a detailed background tells a moved camera from a moved object.
    detail_area = (np.abs(detail) > MIN_DETAIL_AMPLITUDE * value_range[:, None]).mean(axis=1)
    is_plausible_warp = _is_crop(warps) | (detail_area >= MIN_DETAIL_AREA)
    return has_equal_regions & has_equal_detail & is_plausible_warp


def _apply_tone_curve(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Map each `source` image through the polynomial that best predicts its `target`.

    All channels share the polynomial, so it cannot change a hue.
    """
    values = source.reshape(len(source), -1)
    values = values - values.mean(axis=1, keepdims=True)
    powers = [np.ones_like(values)]
    for _ in range(TONE_CURVE_DEGREE):
        powers.append(powers[-1] * values)
    features = np.stack(powers, axis=1)
    coefficients = fit_linear(features, target.reshape(len(target), -1))
    return (coefficients[:, None] @ features).reshape(source.shape)


def _extract_detail(images: np.ndarray) -> np.ndarray:
    """Return the [P, M] flattened Laplacian of the luma of [P, 3, H, W] images."""
    luma = _compute_luma(images)
    laplacian = np.diff(luma, 2, axis=1)[:, :, 1:-1] + np.diff(luma, 2, axis=2)[:, 1:-1]
    return laplacian.reshape(len(images), -1)


def _compute_cosine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the [P] cosine similarities of [P, M] vectors, which are 0 for a zero vector."""
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.vecdot(first, second) / (norms + 1e-8)


def _is_crop(warps: np.ndarray) -> np.ndarray:
    """Return the [P] mask of the warps under which one image lies within the other."""
    margins, shifts = warps[..., 0] / 2, np.abs(warps[..., 1]) - CROP_TOLERANCE
    return (shifts <= margins).all(axis=1) | (shifts <= -margins).all(axis=1)


def _measure_range(images: np.ndarray) -> np.ndarray:
    """Return the [P] largest value range of any channel of [P, 3, H, W] images."""
    return np.ptp(images, axis=(2, 3)).max(axis=1)


def _measure_max_magnitude(images: np.ndarray) -> np.ndarray:
    return np.abs(images).max(axis=(1, 2, 3))


def _compute_luma(images: np.ndarray) -> np.ndarray:
    """Return the [P, H, W] luma of [P, 3, H, W] images."""
    return np.einsum("pchw,c->phw", images, LUMA_WEIGHTS)
