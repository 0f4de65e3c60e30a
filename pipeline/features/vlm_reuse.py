"""Reuse of rows from earlier VLM outputs files, so that no question is answered twice."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqaflow.pipeline.features.vlm_layout import PROVENANCE_ATTRIBUTE, get_partial_file
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5
from vqaflow.pipeline.io.raw_datasets import RawDatasetReader


class ReusableRows(ExitStack):
    """The completed rows of other files, indexed by a key dataset, as a context manager."""

    def __init__(
        self,
        paths: Iterable[Path],
        provenance: Mapping[str, Any],
        key_name: str,
        dataset_names: Sequence[str],
    ) -> None:
        """Index the finished or partial files `paths`.

        Args:
            paths: The files. One is ignored if it is unreadable or has another `provenance`.
            provenance: The value of `LazyVlm.provenance`.
            key_name: The dataset that identifies each row's input.
            dataset_names: The datasets that `copy_row` copies.
        """
        super().__init__()
        self._readers: list[dict[str, RawDatasetReader]] = []
        keys_by_file = []
        for path in sorted(paths):
            with suppress(*HDF5_READ_ERRORS), ExitStack() as stack:  # corrupt, or just removed
                file = stack.enter_context(open_hdf5(path))
                if json.loads(file.attrs[PROVENANCE_ATTRIBUTE]) == provenance and key_name in file:
                    keys = _read_completed_keys(path, file, key_name)
                    self._readers.append({n: RawDatasetReader(file[n]) for n in dataset_names})
                    keys_by_file.append(keys)
                    self.push(stack.pop_all())
        self._first_rows = np.cumsum([0, *map(len, keys_by_file)])
        all_keys = np.concatenate([np.empty(0, np.uint64), *keys_by_file])
        self._keys, self._rows = np.unique(all_keys, return_index=True)

    def copy_row(self, key: int, target: Mapping[str, np.ndarray], target_row: int) -> bool:
        """Copy the row with a nonzero `key` into the arrays `target`. Return whether it exists."""
        position = np.searchsorted(self._keys, np.uint64(key))
        if position == len(self._keys) or self._keys[position] != key:
            return False
        file_index = np.searchsorted(self._first_rows, self._rows[position], side="right") - 1
        row = int(self._rows[position] - self._first_rows[file_index])
        for name, reader in self._readers[file_index].items():
            # The files may pad their options to different widths.
            widths = map(min, reader.row_shape, target[name].shape[1:])
            reader.read_into(target[name][target_row : target_row + 1, *map(slice, widths)], row)
        return True


def _read_completed_keys(path: Path, file: h5py.File, key_name: str) -> np.ndarray:
    """Return the key of each row of a file, or 0 for a row that is still pending."""
    if path.parent.suffix != ".partial":
        return file[key_name][:]
    is_completed = np.ones(len(file["starts"]) - 1, bool)
    is_completed[get_partial_file(path).find_pending()] = False  # before reading the keys
    return np.where(np.repeat(is_completed, np.diff(file["starts"][:])), file[key_name][:], 0)
