"""Reading single rows of a features file in either precision, without torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.features.writer import FeatureRow


def get_feature_width(file: h5py.File) -> int:
    """Return the channel count of a features file."""
    return file["scales" if "scales" in file else "features"].shape[-1]


def read_blank_flags(file: h5py.File) -> np.ndarray:
    """Return the [N] mask of the images with a single color, which older files do not store."""
    if "blank" not in file:
        return np.zeros(len(file["counts"]), bool)
    return file["blank"][:].astype(bool)


def get_usable_mask(counts: np.ndarray, paths: Sequence[Path]) -> np.ndarray:
    """Return where the region `counts` of the files `paths` are not those of a skipped image.

    Raises:
        PipelineError: All of the images were skipped.
    """
    has_regions = counts > 0
    if not has_regions.any():
        raise PipelineError(
            f"Every image of {format_items(paths)} was skipped. Fix or replace the images."
        )
    return has_regions


def read_feature_row(
    file: Mapping[str, h5py.Dataset], index: int, *, grids: bool = True
) -> FeatureRow:
    """Return row `index` as an fp16 file stores it, with [K, C] `features`.

    It also has [K, 2, 2, C] `grids` if the file stores them and `grids` is true. To read many
    rows, pass `dict(file)`, which opens each dataset only once.
    """
    omitted_names = {"names"} if grids else {"names", "grids"}
    row = {name: file[name][index] for name in file if name not in omitted_names}
    if "scales" not in row:
        return row
    scales = row.pop("scales").astype(np.float32)
    if "quantized_grids" in row:
        cells = row.pop("quantized_grids") * scales
        features = cells.mean((1, 2))
        if grids:
            row["grids"] = cells.astype(np.float16)
    else:
        features = row.pop("quantized_features") * scales
    return row | {"features": features.astype(np.float16)}


def normalize_boxes(boxes: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
    """Scale [..., K, 4] pixel boxes (x1, y1, x2, y2) to [0, 1] by [..., 2] (height, width)."""
    scale = image_sizes[..., None, [1, 0, 1, 0]].clip(min=1)
    return (boxes / scale).clip(0, 1).astype(np.float32)
