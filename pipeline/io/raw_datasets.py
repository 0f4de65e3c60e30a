"""Direct access to the bytes of contiguous HDF5 datasets.

h5py serializes all calls with one lock. Reading at a dataset's byte offset with `preadv` bypasses
it, so several threads can read in parallel.
"""

import os
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import numpy as np

from vqaflow.pipeline.errors import PipelineError


def allocate_dataset(
    group: h5py.Group, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> None:
    """Create a contiguous dataset with a fixed byte offset, without writing its content."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    group.create_dataset(name, shape, dtype, dcpl=properties, fill_time="never")


class DatasetExtent(NamedTuple):
    """The location of a contiguous dataset in its file. A row is one index along axis 0."""

    offset: int  # of row 0, in bytes
    row_bytes: int
    dtype: np.dtype[Any]

    @classmethod
    def from_dataset(cls, dataset: h5py.Dataset) -> Self:
        row_bytes = prod(dataset.shape[1:]) * dataset.dtype.itemsize
        return cls(dataset.id.get_offset(), row_bytes, dataset.dtype)


class RawDatasetReader:
    """A thread-safe reader of a contiguous dataset, valid while the dataset's file is open."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.path = Path(dataset.file.filename)
        self.row_shape: tuple[int, ...] = dataset.shape[1:]
        self._descriptor: int = dataset.file.id.get_vfd_handle()
        self._offset, self._row_bytes, self._dtype = DatasetExtent.from_dataset(dataset)

    def read_into(self, buffer: np.ndarray, first_row: int) -> None:
        """Fill the C-contiguous `buffer` with the bytes that start at `first_row`.

        `buffer` may cover several rows, or only the beginning of one.

        Raises:
            PipelineError: The file is truncated.
        """
        offset = self._offset + first_row * self._row_bytes
        if os.preadv(self._descriptor, [buffer], offset) != buffer.nbytes:
            raise PipelineError(f"{self.path} is truncated. Run again to recompute it.")

    def read_ranges(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return the concatenation of the row ranges `starts[i]:stops[i]`."""
        lengths = stops - starts
        rows = np.empty((lengths.sum(), *self.row_shape), self._dtype)
        position = 0
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            self.read_into(rows[position : position + length], start)
            position += length
        return rows
