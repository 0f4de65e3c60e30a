"""Opening HDF5 files, and storing strings and named arrays in them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.deferred_errors import DeferredErrorFile

HDF5_READ_ERRORS = (OSError, KeyError, RuntimeError, ValueError)  # raised for a corrupt file
LOCKING_MISMATCH_PATTERN = re.compile("lock.* values don't match")
INVALID_TEXT_PATTERN = re.compile(
    "[\0\ud800-\udfff]"
)  # NUL, and the surrogates that escape invalid UTF-8


def open_hdf5(path: Path) -> h5py.File:
    """Open `path` for reading."""
    # Many network file systems lack HDF5's locks, and a finished file is never modified. But if
    # this process already has the file open, HDF5 requires the same locking mode.
    for locking in (False, None, True):
        try:
            return h5py.File(path, "r", locking=locking)
        except OSError as error:
            if not LOCKING_MISMATCH_PATTERN.search(str(error)):
                raise
    return h5py.File(path, "r", locking="best-effort")


@contextmanager
def write_hdf5(path: Path, *, update: bool = False) -> Iterator[h5py.File]:
    """Create the file at `path`, or open the existing one if `update` is true.

    Raises:
        OSError: A write failed. The error is raised on exit, with its original `errno`.
    """
    with DeferredErrorFile(path, "r+" if update else "w+") as raw_file:
        try:
            with h5py.File(raw_file, "r+" if update else "w") as file:
                yield file
        finally:
            if raw_file.error:
                raise raw_file.error


def validate_text(strings: Sequence[str]) -> None:
    """Raise `PipelineError` if a string has a NUL or invalid UTF-8, which HDF5 cannot store."""
    if INVALID_TEXT_PATTERN.search("".join(strings)):
        invalid = next(filter(INVALID_TEXT_PATTERN.search, strings))
        raise PipelineError(
            f"{invalid[:200]!a} contains a NUL character or is not UTF-8. Retype or rename it."
        )


def write_strings(group: h5py.Group, name: str, strings: Sequence[str]) -> None:
    """Create a dataset of UTF-8 strings."""
    validate_text(strings)
    group.create_dataset(name, data=np.array(strings, dtype=object), dtype=h5py.string_dtype())


def read_strings(group: h5py.Group, name: str) -> list[str]:
    """Read a dataset of UTF-8 strings."""
    return list(group[name].asstr()[:])


def write_fields(group: h5py.Group, fields: Mapping[str, Any]) -> None:
    """Create one dataset per array, scalar or list of strings. Skip values that are None."""
    for name, value in fields.items():
        if isinstance(value, np.ndarray) and value.dtype.kind == "U":
            write_strings(group, name, value.tolist())
        elif isinstance(value, list):
            write_strings(group, name, value)
        elif value is not None:
            group[name] = value


def read_fields(group: h5py.Group) -> dict[str, Any]:
    """Read every dataset directly in `group`. A string array becomes a list of `str`."""
    return {
        name: _read_dataset(member)
        for name, member in group.items()
        if isinstance(member, h5py.Dataset)
    }


def _read_dataset(dataset: h5py.Dataset) -> Any:
    if not h5py.check_string_dtype(dataset.dtype):
        return dataset[()]
    strings = dataset.asstr()[()]
    return list(strings) if dataset.ndim else strings


def save_fields(path: Path, fields: Mapping[str, Any]) -> None:
    """Create an HDF5 file with one dataset per field."""
    with write_hdf5(path) as file:
        write_fields(file, fields)


def load_fields(path: Path) -> dict[str, Any]:
    """Read every top-level dataset of an HDF5 file."""
    with open_hdf5(path) as file:
        return read_fields(file)
