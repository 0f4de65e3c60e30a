"""Reading which encoder and which images produced a features file.

A native file is an HDF5 features file that vqaflow wrote, as opposed to another tool's TSV or npz.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vqaflow.pipeline.cache.artifact import read_header
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.external_formats import list_feature_files
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_strings

IMPORTED = "imported"  # the detector name for another tool's features, whose encoder is unknown
HDF5_SUFFIXES = (".h5", ".hdf5")
PROVENANCE_ATTRIBUTES = ("detector", "detector_settings", "detector_weights", "dtype")


def find_native_files(path: Path) -> list[Path]:
    """Return `path` if it is an HDF5 file, or the HDF5 files up to two levels below it.

    A directory that also contains another tool's feature files has no native files.
    """
    if not path.is_dir():
        return [path] if path.suffix in HDF5_SUFFIXES else []
    files = [
        file
        for file in (*path.glob("[!.]*.h*5"), *path.glob("*/[!.]*.h*5"))
        if file.suffix in HDF5_SUFFIXES and file.parent.suffix != ".partial"
    ]
    if files and _has_external_files(path):
        return []
    return sorted(files)


def _has_external_files(directory: Path) -> bool:
    try:
        list_feature_files(directory)
    except PipelineError:
        return False
    return True


def read_provenance(path: Path) -> dict[str, str] | None:
    """Return the provenance attributes of the native files at `path`, or None if there are none.

    Raises:
        PipelineError: An HDF5 file is not a complete features file, or the files disagree.
    """
    provenance = None
    for file in find_native_files(path):
        header = read_header(file) or {}
        if header.get("kind") != "features":
            raise PipelineError(
                f"{file} is not a complete features file written by vqaflow. Check the path, or "
                "extract the features again."
            )
        attributes = {name: header[name] for name in PROVENANCE_ATTRIBUTES if name in header}
        if provenance is not None and attributes != provenance:
            raise PipelineError(
                f"{file} was extracted with another detector or other settings than the preceding "
                f"files in {path}. Point --features at the files of one extraction."
            )
        provenance = attributes
    return provenance


def read_image_hashes(features_path: Path, image_names: Sequence[str] | None = None) -> np.ndarray:
    """Return the content hashes of `image_names`, or of all images. An unknown hash is 0."""
    with open_hdf5(features_path) as file:
        hashes = file["image_hashes"][:]
        if image_names is None:
            return hashes
        row_by_name = {name: row for row, name in enumerate(read_strings(file, "names"))}
    return hashes[[row_by_name[name] for name in image_names]]
