"""Export of a features file to the formats that other VQA code bases read."""

import base64
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import h5py
import numpy as np

from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.importing import make_image_key
from vqaflow.pipeline.features.provenance import read_provenance
from vqaflow.pipeline.features.rows import get_feature_width, read_feature_row
from vqaflow.pipeline.io.files import (
    StrPath,
    check_free_space,
    commit_file,
    get_temporary_path,
    translate_write_errors,
)
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_strings
from vqaflow.pipeline.io.locks import acquire_lock

# Matches names that would leave the output directory or break a TSV row.
UNSAFE_NAME_PATTERN = re.compile(r"^/|(^|/)\.\./|[\t\r\n]")
BASE64_EXPANSION = 4 / 3


class ImageFeatures(NamedTuple):
    """One image's N regions, without padding."""

    name: str
    height: int
    width: int
    boxes: np.ndarray  # [N, 4] float32, in pixels
    features: np.ndarray  # [N, C] float32


def export_features(features: StrPath, out: StrPath, layout: Literal["npz", "tsv"]) -> int:
    """Convert a features file for other tools. Skipped images are omitted.

    Args:
        features: The HDF5 features file.
        out: The path to create. For "npz", it may be an empty directory.
        layout: "npz" for a directory of OpenVQA's files, or "tsv" for the original bottom-up TSV.

    Returns:
        The number of exported images.

    Raises:
        PipelineError: `features` is not a features file, `out` exists, an image's name cannot be
            exported, or the disk is too small.
    """
    input_path = Path(features)
    output_path = Path(out).absolute()
    if input_path.is_dir() or not read_provenance(input_path):
        raise PipelineError(
            f"{input_path} is not a features file. Pass an .h5 file that vqaflow extracted."
        )
    with (
        translate_write_errors(output_path),
        acquire_lock(output_path),
        open_hdf5(input_path) as file,
    ):
        if output_path.exists() and not (layout == "npz" and _is_empty_directory(output_path)):
            raise PipelineError(f"{output_path} exists. Remove it, or choose another --out.")
        names = read_strings(file, "names")
        _check_image_names(names, input_path)
        counts = file["counts"][:]
        value_count = int(counts.sum()) * get_feature_width(file)
        bytes_per_value = 4 * BASE64_EXPANSION if layout == "tsv" else 4
        check_free_space(output_path.parent, int(value_count * bytes_per_value), "The export")
        write_images = _write_npz if layout == "npz" else _write_tsv
        write_images(_iter_images(file, names, counts), output_path)
    return int(np.count_nonzero(counts))


def _is_empty_directory(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _check_image_names(names: Sequence[str], input_path: Path) -> None:
    for name in names:
        if UNSAFE_NAME_PATTERN.search(name):
            raise PipelineError(
                f"Cannot export the image {name!r} of {input_path}: its name is an absolute path, "
                "or contains '..', a tab or a line break. Rename the image and extract again."
            )


def _iter_images(
    file: h5py.File, names: Sequence[str], counts: np.ndarray
) -> Iterator[ImageFeatures]:
    datasets = dict(file)
    for row in make_progress_bar("Exporting", "image", np.flatnonzero(counts).tolist()):
        values = read_feature_row(datasets, row, grids=False)
        height, width = values["image_sizes"].tolist()
        boxes = values["boxes"][: counts[row]].astype("<f4")
        features = values["features"][: counts[row]].astype("<f4")
        yield ImageFeatures(names[row], height, width, boxes, features)


def _write_npz(images: Iterable[ImageFeatures], output_directory: Path) -> None:
    temporary_directory = get_temporary_path(output_directory)
    shutil.rmtree(temporary_directory, ignore_errors=True)  # from an interrupted export
    for image in images:
        path = temporary_directory / f"{image.name}.npz"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(
            path,
            x=image.features.T,
            bbox=image.boxes,
            image_h=image.height,
            image_w=image.width,
            num_bbox=len(image.boxes),
        )
    temporary_directory.replace(output_directory)


def _write_tsv(images: Iterable[ImageFeatures], output_path: Path) -> None:
    temporary_path = get_temporary_path(output_path)
    with temporary_path.open("wb") as file:
        for image in images:
            # Readers of this format expect a numeric id, so use it if the name contains one.
            key = make_image_key(image.name)
            image_id = key if key.isdecimal() else image.name
            columns = [
                f"{image_id}\t{image.width}\t{image.height}\t{len(image.boxes)}".encode(),
                base64.b64encode(image.boxes.data),
                base64.b64encode(image.features.data),
            ]
            file.write(b"\t".join(columns) + b"\n")
    commit_file(temporary_path, output_path)
