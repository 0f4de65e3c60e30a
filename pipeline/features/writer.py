"""The row layout of a features file, and writing to a partial one. Row `i` belongs to image `i`."""

from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from vqaflow.extract.weights_hash import is_same_weights
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.precision import (
    QUANTIZED_FORMAT_VERSION,
    FeaturePrecision,
    get_precision,
)
from vqaflow.pipeline.io.files import check_free_space
from vqaflow.pipeline.io.hdf5 import open_hdf5
from vqaflow.pipeline.io.locks import acquire_lock
from vqaflow.pipeline.io.partial_file import PartialFile, PartialFileWriter

RowLayout = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]  # dataset name -> (row shape, dtype)
FeatureRow = Mapping[str, Any]  # one image's value in each dataset; omitted values stay zero
OPTIONAL_DATASETS = ("blank",)  # absent from older files


def make_row_layout(
    max_regions: int, feature_width: int, grids: bool, precision: FeaturePrecision = "fp16"
) -> RowLayout:
    """Return the shape and dtype of one image's row in each dataset."""
    feature_shape = (max_regions, feature_width)
    grid_shape = (max_regions, 2, 2, feature_width)
    layout = {
        "image_hashes": ((), "<u8"),
        "image_sizes": ((2,), "<i4"),
        "counts": ((), "<i4"),
        "blank": ((), "u1"),
        "boxes": ((max_regions, 4), "<f4"),
        "features": (feature_shape, "<f2"),
        "classes": ((max_regions,), "<i2"),
        "scores": ((max_regions,), "<f4"),
        "attributes": ((max_regions,), "<i2"),
    }
    if precision == "int8":
        del layout["features"]
        layout["scales"] = ((feature_width,), "<f2")
        if grids:
            layout["quantized_grids"] = (grid_shape, "i1")
        else:
            layout["quantized_features"] = (feature_shape, "i1")
    elif grids:
        layout["grids"] = (grid_shape, "<f2")
    return {name: (shape, np.dtype(dtype)) for name, (shape, dtype) in layout.items()}


def count_row_bytes(layout: RowLayout) -> dict[str, int]:
    """Return the bytes that one image occupies in each dataset."""
    return {name: prod(shape) * dtype.itemsize for name, (shape, dtype) in layout.items()}


def find_pending_rows(path: Path) -> np.ndarray:
    """Return the rows of the partial features file at `path` that are not yet on disk."""
    return _get_partial_file(path).find_pending()


def can_resume(path: Path) -> bool:
    """Return whether `path` is a partial features file with intact data and completion flags."""
    return _get_partial_file(path).can_resume("counts")


def get_completed_fraction(path: Path) -> float | None:
    """Return the progress of the partial features file at `path`, or None if there is none."""
    return _get_partial_file(path).get_completed_fraction()


def _get_partial_file(path: Path) -> PartialFile:
    return PartialFile(path, flags_path=path.with_name("done"))


class FeatureWriter(PartialFileWriter):
    """A writer of a partial features file, whose items are `FeatureRow`s."""

    def __init__(self, path: Path, layout: RowLayout, provenance: Mapping[str, str]) -> None:
        """Open an existing partial file.

        Raises:
            PipelineError: The file has other detector weights or another dtype than `provenance`,
                or another precision than `layout`, or its pending rows do not fit on the disk.
        """
        super().__init__(_get_partial_file(path), layout)
        self.layout = layout
        with open_hdf5(path) as file:
            _check_compatible(file, path.parent, layout, provenance)
        check_free_space(path.parent, self.count_pending_bytes(), "Extraction")

    @classmethod
    def open_or_create(
        cls,
        path: Path,
        image_names: Sequence[str],
        layout: RowLayout,
        attributes: Mapping[str, Any],
    ) -> Self:
        """Resume the partial file at `path`, or create it with the provenance `attributes`."""
        with acquire_lock(path, quiet=True):
            if not can_resume(path):
                image_count = len(image_names)
                datasets = {
                    name: ((image_count, *shape), dtype) for name, (shape, dtype) in layout.items()
                }
                fields = {"names": list(image_names)}
                if get_precision(layout) == "int8":
                    attributes = {**attributes, "format_version": QUANTIZED_FORMAT_VERSION}
                _get_partial_file(path).create(image_count, datasets, attributes, fields)
        return cls(path, layout, attributes)


def _check_compatible(
    file: h5py.File, directory: Path, layout: RowLayout, provenance: Mapping[str, str]
) -> None:
    """Raise `PipelineError` if a partial file's rows are incompatible with this process's."""
    subject = f"The partial extraction in {directory} was started with"
    if not is_same_weights(file.attrs["detector_weights"], provenance["detector_weights"]):
        raise PipelineError(
            f"{subject} other detector weights. Delete it, or give every worker the same "
            "--detector-weights."
        )
    stored_dtype, dtype = file.attrs.get("dtype"), provenance.get("dtype")
    if stored_dtype != dtype:
        raise PipelineError(
            f"{subject} the encoder in {stored_dtype}, but this device runs it in {dtype}. "
            "Continue on the type of device that started it, or delete that directory to start "
            "again. With --precision fp32, any devices can share an extraction."
        )
    if get_precision(file) != get_precision(layout):
        raise PipelineError(
            f"{subject} --feature-precision {get_precision(file)}. Pass that, or delete the "
            "directory."
        )
