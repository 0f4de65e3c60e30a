"""Reuse of rows from earlier extractions, so that only new and changed images are encoded."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from vqaflow.extract.image.high_bit_depth import DECODER_VERSION, has_high_bit_depth
from vqaflow.extract.weights_hash import is_same_weights
from vqaflow.pipeline.features.precision import get_precision, has_grids
from vqaflow.pipeline.features.rows import read_feature_row
from vqaflow.pipeline.features.writer import (
    OPTIONAL_DATASETS,
    FeatureRow,
    RowLayout,
    find_pending_rows,
)
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5

IMPLIED_SETTINGS = {"resample": "bicubic"}  # of a file that does not record them


class _SourceFile(NamedTuple):
    """An open features file whose rows can be reused."""

    datasets: dict[str, h5py.Dataset]
    image_hashes: np.ndarray  # [N], 0 for a pending row
    has_current_decoder: bool
    has_layout: bool  # false if its rows must be quantized

    @property
    def priority(self) -> tuple[bool, bool]:
        """The order of preference. Quantizing the mean of int8 grids would round twice."""
        return self.has_current_decoder, self.has_layout or get_precision(self.datasets) == "fp16"


class ReusableFeatures(ExitStack):
    """The completed rows of other features files, indexed by image hash, as a context manager."""

    def __init__(
        self, paths: Iterable[Path], layout: RowLayout, provenance: Mapping[str, str]
    ) -> None:
        """Index the finished or partial files `paths`.

        A file is ignored if it is unreadable, has another `provenance` or lacks the grids of
        `layout`. fp16 rows serve an int8 layout, but int8 rows never serve an fp16 one.
        """
        super().__init__()
        self._layout = layout
        sources = []
        for path in paths:
            with suppress(*HDF5_READ_ERRORS):  # the file is corrupt, or has just been removed
                if source := self._open_source(path, provenance):
                    sources.append(source)
        self._location_by_hash = {
            image_hash: (source, row)
            for source in sorted(sources, key=lambda source: source.priority)  # the last one wins
            for row, image_hash in enumerate(source.image_hashes.tolist())
            if image_hash
        }

    def find_row(self, image_hash: int, data: bytes) -> FeatureRow | None:
        """Return the stored row of the image file with this hash and content, or None."""
        if image_hash not in self._location_by_hash:
            return None
        source, row = self._location_by_hash[image_hash]
        if not source.has_current_decoder and has_high_bit_depth(data):
            return None  # its pixels were decoded differently
        datasets = source.datasets
        if source.has_layout:
            return {name: datasets[name][row] for name in self._layout if name in datasets}
        from vqaflow.pipeline.features.quantization import quantize_row  # imports torch

        grids = has_grids(self._layout)
        return quantize_row(read_feature_row(datasets, row, grids=grids), grids=grids)

    def _open_source(self, path: Path, provenance: Mapping[str, str]) -> _SourceFile | None:
        """Open the file at `path`. Return None if its rows cannot be reused."""
        is_partial = path.parent.suffix == ".partial"
        pending_rows = find_pending_rows(path).tolist() if is_partial else []
        file = self.enter_context(open_hdf5(path))
        has_layout = all(name in file or name in OPTIONAL_DATASETS for name in self._layout)
        lacks_grids = has_grids(self._layout) and not has_grids(file)
        can_quantize = get_precision(self._layout) == "int8" and not lacks_grids
        if not ((has_layout or can_quantize) and _has_provenance(dict(file.attrs), provenance)):
            return None
        hashes = file["image_hashes"][:]
        hashes[pending_rows] = 0
        has_current_decoder = file.attrs.get("decoder") == str(DECODER_VERSION)
        return _SourceFile(dict(file), hashes, has_current_decoder, has_layout)


def _has_provenance(attributes: Mapping[str, str], provenance: Mapping[str, str]) -> bool:
    """Return whether a file's `attributes` match. It may record settings that the encoder lacks."""
    for name in provenance.keys() - {"detector_settings", "detector_weights"}:
        if attributes.get(name) != provenance[name]:
            return False
    if not is_same_weights(attributes.get("detector_weights"), provenance["detector_weights"]):
        return False
    expected_settings = json.loads(provenance["detector_settings"])
    stored_settings = IMPLIED_SETTINGS | json.loads(attributes["detector_settings"])
    return expected_settings.items() <= stored_settings.items()
