"""Maps samples of more than 8 bits, or of a floating-point type, to the levels 0 to 255.

Stretching each image from its minimum to its maximum would erase the differences in brightness
between images. An image is instead assigned the first of a few conventional ranges that contains
its samples, and within a range, a value has the same level in every image.
"""

from math import ceil, gcd, log2
from typing import NamedTuple

import numpy as np

MAX_LEVEL = 255
MIN_LEVEL_SPAN = 48  # a lower contrast is raised to this, around the image's mean level
OUTLIER_FRACTION = 0.001  # of the samples at each end, which do not affect the choice of a range
MAX_SAMPLE_COUNT = 1_000_000  # per block of rows, and in the subsample for statistics
NO_DATA_VALUES = (-9999, -32767, -32768)
MAX_MAGNITUDE = 1e30  # raster formats also mark missing data with the extremes of float32


class ValueRange(NamedTuple):
    """The values of the levels 0 and 255, and the curve between them."""

    low: float
    high: float
    knee: float = 0  # if not 0, the curve is linear below this value and logarithmic above it

    def to_levels(self, values: np.ndarray) -> np.ndarray:
        """Return the unrounded levels of `values`, clipping those outside the range."""
        offsets: np.ndarray = values.clip(self.low, self.high) - self.low
        extent = self.high - self.low
        if self.knee:
            offsets, extent = np.log1p(offsets / self.knee), np.log1p(extent / self.knee)
        return offsets * np.float32(MAX_LEVEL / extent)


EIGHT_BIT_RANGE = ValueRange(0, 255)
# One curve serves sensors of 10 to 14 bits, since a dark image does not reveal its sensor's depth.
SENSOR_RANGES = (ValueRange(0, 16_383, knee=256), ValueRange(0, 65_535))
UNSIGNED_RANGES = (ValueRange(0, 1), ValueRange(0, 16), EIGHT_BIT_RANGE, *SENSOR_RANGES)
SIGNED_RANGES = (
    ValueRange(-1, 1),
    ValueRange(-4, 4),  # standardized values
    ValueRange(-40, 10),  # decibels
    ValueRange(-128, 128),
    ValueRange(-1024, 3072),  # Hounsfield units
)


def map_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Return the uint8 levels of [H, W] or [H, W, C] `samples`. Missing values become 0.

    All channels share one mapping, which preserves the colors.
    """
    is_16_bit = samples.dtype.kind in "iu" and samples.dtype.itemsize == 2
    result = np.zeros(samples.shape, np.uint8)
    # Blocks of rows bound the memory of the float32 copies.
    rows_per_block = ceil(MAX_SAMPLE_COUNT / samples[0].size)
    blocks = [slice(row, row + rows_per_block) for row in range(0, len(samples), rows_per_block)]
    subsample, extremes = _collect_statistics([samples[block] for block in blocks])
    if not subsample.size:
        return result
    quantiles = [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION]
    bounds = np.quantile(subsample, quantiles, method="nearest")
    if bounds[0] == bounds[1]:  # the outliers are the only content
        bounds = np.array([min(extremes), max(extremes)])
    value_range = _select_range(float(bounds[0]), float(bounds[1]), is_16_bit)
    low_level, high_level = value_range.to_levels(bounds)
    mean_level = float(value_range.to_levels(subsample).mean())
    for block in blocks:
        levels = value_range.to_levels(_to_float32(samples[block]))
        if 0 < high_level - low_level < MIN_LEVEL_SPAN:
            levels = _raise_contrast(levels, mean_level, low_level, high_level)
        result[block] = np.nan_to_num(levels).clip(0, MAX_LEVEL).round()
    return result


def _to_float32(samples: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `samples`, with NaN for missing data."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = samples.astype(np.float32)
    values[(np.abs(values) >= MAX_MAGNITUDE) | np.isin(values, NO_DATA_VALUES)] = np.nan
    return values


def _collect_statistics(blocks: list[np.ndarray]) -> tuple[np.ndarray, list[float]]:
    """Return a subsample of the values that are not missing, and each block's extremes."""
    stride = len(blocks)
    while gcd(stride, 12) > 1:  # a multiple of the channel count would skip channels
        stride += 1
    parts, extremes = [], []
    for block in blocks:
        values = _to_float32(block)
        values = values[~np.isnan(values)]
        parts.append(values[::stride].copy())
        if values.size:
            extremes += [values.min(), values.max()]
    return np.concatenate(parts), extremes


def _select_range(low: float, high: float, is_16_bit: bool) -> ValueRange:
    """Return the first conventional range that contains both bounds, or else a power of two."""
    candidates: tuple[ValueRange, ...] = (*UNSIGNED_RANGES, *SIGNED_RANGES)
    if is_16_bit and low >= 0:
        # Values below 256 are an 8-bit image if they span most of that range, or else a dark one.
        is_wide = high - low > MAX_LEVEL / 2
        candidates = (EIGHT_BIT_RANGE, *SENSOR_RANGES) if is_wide else SENSOR_RANGES
    for candidate in candidates:
        if candidate.low <= low and high <= candidate.high:
            return candidate
    limit = 2.0 ** ceil(log2(max(-low, high)))
    return ValueRange(-limit if low < 0 else 0, limit)


def _raise_contrast(levels: np.ndarray, mean: float, low: float, high: float) -> np.ndarray:
    """Scale `levels` around `mean` so that `low` and `high` are `MIN_LEVEL_SPAN` apart."""
    gain = MIN_LEVEL_SPAN / (high - low)
    new_low = np.clip(mean - gain * (mean - low), 0, MAX_LEVEL - MIN_LEVEL_SPAN)
    return np.asarray(new_low + gain * (levels - low))
