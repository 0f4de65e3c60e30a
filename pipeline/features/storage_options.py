"""The size of a features file, and the settings that make it smaller."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

from vqaflow.pipeline.features.precision import FeaturePrecision
from vqaflow.pipeline.features.writer import count_row_bytes, make_row_layout

REDUCED_REGION_COUNT = 36  # that of the original bottom-up features


class StorageOptions(NamedTuple):
    """The arguments of `make_row_layout`, which determine the bytes per image."""

    max_regions: int
    feature_width: int
    grids: bool
    precision: FeaturePrecision

    def count_bytes(self, image_count: int) -> int:
        """Return the size of a features file of `image_count` images."""
        return image_count * sum(count_row_bytes(make_row_layout(*self)).values())

    def iter_reductions(self) -> Iterator[tuple[tuple[str, ...], "StorageOptions"]]:
        """Yield each combination of flags that saves space, with its options, shortest first."""
        changes: dict[str, dict[str, Any]] = {}
        if self.precision == "fp16":
            changes["--feature-precision int8"] = {"precision": "int8"}
        if self.grids:
            changes["--region-scaling channel"] = {"grids": False}
        if self.max_regions > REDUCED_REGION_COUNT:
            changes[f"--regions {REDUCED_REGION_COUNT}"] = {"max_regions": REDUCED_REGION_COUNT}
        for flag_count in range(1, len(changes) + 1):
            for flags in combinations(changes, flag_count):
                options = self
                for flag in flags:
                    options = options._replace(**changes[flag])
                yield flags, options
