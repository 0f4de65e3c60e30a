"""The two precisions of a features file (--feature-precision).

An fp16 file has `features`, and optionally `grids`. An int8 file has `scales`, and either
`quantized_features` or `quantized_grids`. The names differ so that a reader that expects fp16 fails
instead of using the integers as they are.
"""

from collections.abc import Container
from typing import Literal

FeaturePrecision = Literal["fp16", "int8"]
QUANTIZED_FORMAT_VERSION = 2


def make_precision_key(precision: FeaturePrecision) -> dict[str, str]:
    """Return the part of a features file's cache key that `precision` adds: nothing for fp16."""
    return {} if precision == "fp16" else {"feature_precision": precision}


def get_precision(dataset_names: Container[str]) -> FeaturePrecision:
    """Return the precision of an open features file or of a row layout."""
    return "int8" if "scales" in dataset_names else "fp16"


def has_grids(dataset_names: Container[str]) -> bool:
    """Return whether an open features file or a row layout has 2x2 grids."""
    return "grids" in dataset_names or "quantized_grids" in dataset_names
