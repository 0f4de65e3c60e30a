"""Random access to the rows of one or more features files."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from vqaflow.extract.weights_hash import is_same_weights
from vqaflow.models.layers import Padded
from vqaflow.pipeline.data.loading.stores import StoredRegions
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.features.precision import get_precision
from vqaflow.pipeline.features.rows import (
    get_feature_width,
    get_usable_mask,
    normalize_boxes,
    read_blank_flags,
)
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_strings
from vqaflow.pipeline.io.iteration import MAX_THREADS
from vqaflow.pipeline.io.raw_datasets import RawDatasetReader


class _CellSumReader:
    """A thread-safe reader of int8 features or grids, as int16 sums over each region's cells."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._reader = RawDatasetReader(dataset)
        self._cell_count = _count_cells(dataset)

    def read_into(self, buffer: np.ndarray, first_row: int) -> None:
        """Fill the [K, C] `buffer` from the first K regions of row `first_row`."""
        region_count, width = buffer.shape
        cells = np.empty((region_count, self._cell_count, width), np.int8)
        self._reader.read_into(cells, first_row)
        cells.sum(1, dtype=buffer.dtype, out=buffer)


RowReader = RawDatasetReader | _CellSumReader


class FeatureStore(ExitStack):
    """The concatenated rows of features files, as a context manager.

    It implements `RegionStore`, which documents the attributes. The files stay open, so replacing
    one on disk does not affect the store.
    """

    def __init__(self, paths: Sequence[Path], *, grids: bool) -> None:
        """Open `paths`. If `grids` is true, `read` returns 2x2 grids instead of pooled features.

        Raises:
            PipelineError: The files differ in their detector weights or their precision.
        """
        super().__init__()
        self.paths = paths
        self.files = [self.enter_context(open_hdf5(path)) for path in paths]
        self.weights_id: str = self.files[0].attrs["detector_weights"]
        weights_ids = [file.attrs["detector_weights"] for file in self.files]
        if not all(is_same_weights(weights_id, self.weights_id) for weights_id in weights_ids):
            raise PipelineError(
                f"{format_items(paths)} were extracted with different detector weights. "
                "Run ExtractFeatures with --force."
            )
        if len(set(map(get_precision, self.files))) > 1:
            raise PipelineError(
                f"{format_items(paths)} differ in --feature-precision. Extract them with one value."
            )
        self.counts = self._concatenate_datasets("counts")
        self.hashes = self._concatenate_datasets("image_hashes")
        self.blank = np.concatenate([read_blank_flags(file) for file in self.files])
        self._image_sizes = self._concatenate_datasets("image_sizes")

        max_regions = max(1, int(self.counts.max()))
        grid_shape = (2, 2) if grids else ()
        self.feature_width = get_feature_width(self.files[0])
        self.row_shape: tuple[int, ...] = (max_regions, *grid_shape, self.feature_width)
        datasets = [_get_value_dataset(file, grids) for file in self.files]
        self._first_rows = np.cumsum([0, *map(len, datasets)])  # of each file
        # An int8 file with grids has no pooled features, so their cells are summed while reading.
        cell_counts = [1 if grids else _count_cells(dataset) for dataset in datasets]
        self._summed_cell_counts = np.repeat(cell_counts, np.diff(self._first_rows))  # by row
        self._scale_readers = [RawDatasetReader(f["scales"]) for f in self.files if "scales" in f]
        self._feature_readers: list[RowReader]
        if max(cell_counts) > 1:
            self._stored_dtype = torch.int16
            self._feature_readers = [_CellSumReader(dataset) for dataset in datasets]
        else:
            self._stored_dtype = torch.int8 if self._scale_readers else torch.float16
            self._feature_readers = [RawDatasetReader(dataset) for dataset in datasets]
        self._box_readers = [RawDatasetReader(file["boxes"]) for file in self.files]
        self._thread_pool = self.enter_context(ThreadPoolExecutor(MAX_THREADS))

    @property
    def detector(self) -> dict[str, Any]:
        """The image encoder's settings, `weights_id` and `dtype`."""
        attributes = self.files[0].attrs
        settings = json.loads(attributes["detector_settings"])
        return settings | {"weights_id": self.weights_id, "dtype": attributes.get("dtype")}

    def find_rows(self, image_names: Sequence[str]) -> np.ndarray:
        """Return the row of each of `image_names`."""
        stored_names = [name for file in self.files for name in read_strings(file, "names")]
        row_by_name = {name: row for row, name in enumerate(stored_names)}
        return np.array([row_by_name[name] for name in image_names])

    def get_usable_mask(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask over `rows` that is false for skipped images, which have no regions.

        Raises:
            PipelineError: All of the images were skipped.
        """
        return get_usable_mask(self.counts[rows], self.paths)

    def read(self, rows: np.ndarray) -> Padded:
        """Return the [len(rows), *row_shape] fp16 features."""
        return self.read_stored(rows).dequantize(torch.float16)

    def read_stored(self, rows: np.ndarray, *, pinned: bool = False) -> StoredRegions:
        """Return `rows` without dequantizing them, in page-locked memory if `pinned`."""
        shape = (len(rows), *self.row_shape)
        values = torch.empty(shape, dtype=self._stored_dtype, pin_memory=pinned)
        self._read_into(values.numpy(), rows, self._feature_readers)
        mask = np.arange(values.shape[1]) < self.counts[rows, None]
        scales = self._read_scales(rows) if self._scale_readers else None
        return StoredRegions(values, torch.from_numpy(mask), scales)

    def read_boxes(self, rows: np.ndarray) -> torch.Tensor:
        """Return the [len(rows), K, 4] boxes, normalized to [0, 1]."""
        boxes = np.empty((len(rows), self.row_shape[0], 4), np.float32)
        self._read_into(boxes, rows, self._box_readers)
        return torch.from_numpy(normalize_boxes(boxes, self._image_sizes[rows]))

    def _read_scales(self, rows: np.ndarray) -> torch.Tensor:
        """Return the [len(rows), C] fp32 factors that convert the stored integers to features."""
        scales = torch.empty((len(rows), self.feature_width), dtype=torch.float16)
        self._read_into(scales.numpy(), rows, self._scale_readers)
        return scales.float() / torch.from_numpy(self._summed_cell_counts[rows, None])

    def _concatenate_datasets(self, name: str) -> np.ndarray:
        return np.concatenate([file[name][:] for file in self.files])

    def _read_into(
        self, output: np.ndarray, rows: np.ndarray, readers: Sequence[RowReader]
    ) -> None:
        """Fill `output[i]` from row `rows[i]`, in parallel threads. Each file has one reader."""
        file_indices = np.searchsorted(self._first_rows, rows, side="right") - 1
        file_rows = (rows - self._first_rows[file_indices]).tolist()

        def read_chunk(indices: np.ndarray) -> None:
            for index in indices.tolist():
                readers[file_indices[index]].read_into(output[index], file_rows[index])

        chunks = np.array_split(np.arange(len(rows)), MAX_THREADS)
        list(self._thread_pool.map(read_chunk, chunks))  # waits, and raises a thread's error


def _get_value_dataset(file: h5py.File, grids: bool) -> h5py.Dataset:
    """Return the dataset that provides a file's grids or, if `grids` is false, its features."""
    if get_precision(file) == "fp16":
        return file["grids" if grids else "features"]
    return file["quantized_grids" if grids or "quantized_grids" in file else "quantized_features"]


def _count_cells(dataset: h5py.Dataset) -> int:
    """Return the cells per region of [N, K, C] features or [N, K, 2, 2, C] grids."""
    return prod(dataset.shape[2:-1])
