"""Aligns batches of thumbnail pairs by the Lucas-Kanade method.

A warp is a [2, 2] array: for the y and the x axis, a scale change and a shift. It maps a coordinate
`c` of the first image to about `c + scale * c + shift` in the second.
"""

import numpy as np

from vqaflow.pipeline.data.grouping.thumbnails import make_grid, make_sampling_weights

STEPS = ((12, 2.0), (12, 1.5), (16, 1.0), (16, 1.0))  # (grid points, blur), from coarse to fine
ALIGNED_EXTENT = 0.84  # the central fraction of each axis
MAX_WARP = 0.15  # the largest scale change or shift
RIDGE = 1e-4


def estimate_warps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the [P, 2, 2] warps that best align P pairs of [P, 3, SIZE, SIZE] images."""
    first, second = first.mean(axis=1, keepdims=True), second.mean(axis=1, keepdims=True)
    warps = np.zeros((len(first), 2, 2), np.float32)
    for point_count, blur in STEPS:
        grid = make_grid(point_count, ALIGNED_EXTENT)
        samples = sample_aligned(first, second, warps, grid, blur)
        first_sample, second_sample = map(_standardize, samples)
        mean = (first_sample + second_sample) / 2
        y_gradient, x_gradient = np.gradient(mean, grid[1] - grid[0], axis=(2, 3))
        warp_terms = [y_gradient * grid[:, None], y_gradient, x_gradient * grid, x_gradient]
        tone_terms = [np.ones_like(mean), mean, mean**2]
        features = np.concatenate(warp_terms + tone_terms, axis=1).reshape(
            len(mean), -1, grid.size**2
        )
        update = fit_linear(features, (first_sample - second_sample).reshape(len(mean), -1))
        warps += update[:, : len(warp_terms)].reshape(warps.shape)
        warps = warps.clip(-MAX_WARP, MAX_WARP)
    return warps


def sample_aligned(
    first: np.ndarray, second: np.ndarray, warps: np.ndarray, grid: np.ndarray, blur: float
) -> tuple[np.ndarray, np.ndarray]:
    """Sample [P, C, SIZE, SIZE] pairs at corresponding points, and return two [P, C, G, G] arrays.

    Each image is warped halfway, so that the result does not depend on their order.
    """
    displacement = (warps[..., :1] * grid + warps[..., 1:]) / 2  # [P, 2, G]
    return _sample(first, grid - displacement, blur), _sample(second, grid + displacement, blur)


def fit_linear(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the [P, F] least-squares coefficients for [P, F, M] features and [P, M] targets."""
    features = features.astype(np.float64)
    gram = features @ features.swapaxes(1, 2) + RIDGE * np.eye(features.shape[1])
    return np.linalg.solve(gram, features @ targets[..., None])[..., 0].astype(np.float32)


def _sample(images: np.ndarray, positions: np.ndarray, blur: float) -> np.ndarray:
    weights = make_sampling_weights(positions, blur)  # [P, 2, G, SIZE]
    return weights[:, :1] @ images @ weights[:, 1:].swapaxes(2, 3)


def _standardize(images: np.ndarray) -> np.ndarray:
    centered = images - images.mean(axis=(2, 3), keepdims=True)
    return centered / (centered.std(axis=(2, 3), keepdims=True) + 1e-4)
