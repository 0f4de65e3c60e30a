"""Resumable HDF5 files that one or several processes fill item by item.

All datasets are allocated when the file is created, and items are then written directly to their
bytes. HDF5's metadata never changes, so killing a writer cannot corrupt it. There is no final merge
either, which would double the disk space of files that reach hundreds of gigabytes.

An item is the unit of completion. It occupies one row of each dataset or, in a variable-length
dataset, a range of rows. A separate file holds one completion flag per item, which is set only
after the item's data is on disk. A shard is a range of items that one process claims at a time.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import BaseFileLock

from vqaflow.pipeline.io.files import commit_file, get_temporary_path
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5, write_fields, write_hdf5
from vqaflow.pipeline.io.locks import acquire_lock, try_lock
from vqaflow.pipeline.io.raw_datasets import DatasetExtent, allocate_dataset

DatasetSpecs = Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]]  # name -> (shape, dtype)
Item = Mapping[str, Any]  # dataset name -> array or scalar


@dataclass(frozen=True)
class PartialFile:
    """An unfinished HDF5 file and its completion flags."""

    path: Path
    flags_path: Path  # one byte per item: 0 for pending, 1 for complete

    def create(
        self,
        item_count: int,
        datasets: DatasetSpecs,
        attributes: Mapping[str, Any],
        fields: Mapping[str, Any],
    ) -> None:
        """Create the file with every item pending, replacing any existing one.

        Args:
            item_count: The number of completion flags.
            datasets: The full shape and the dtype of each dataset to allocate.
            attributes: The file's HDF5 attributes.
            fields: Datasets whose content is already known, as `write_fields` takes them.
        """
        self.path.unlink(missing_ok=True)  # the new flags must never describe the old file
        self.flags_path.write_bytes(bytes(item_count))
        temporary_path = get_temporary_path(self.path)
        with write_hdf5(temporary_path) as file:
            file.attrs.update(attributes)
            write_fields(file, fields)
            for name, (shape, dtype) in datasets.items():
                allocate_dataset(file, name, shape, dtype)
        commit_file(temporary_path, self.path)

    def can_resume(self, index_dataset: str) -> bool:
        """Return whether the file opens and has one flag per row of `index_dataset`."""
        try:
            with open_hdf5(self.path) as file:
                return len(file[index_dataset]) == self.flags_path.stat().st_size
        except HDF5_READ_ERRORS:
            return False

    def find_pending(self) -> np.ndarray:
        """Return the sorted indices of the items that are not yet on disk."""
        return np.flatnonzero(np.fromfile(self.flags_path, np.uint8) == 0)

    def filter_pending(self, indices: Iterable[int]) -> list[int]:
        """Return those of `indices` whose items are not yet on disk."""
        flags = self.flags_path.read_bytes()
        return [index for index in indices if not flags[index]]

    def get_completed_fraction(self) -> float | None:
        """Return the fraction of items that are complete, or None if there are no flags."""
        try:
            flags = self.flags_path.read_bytes()
        except FileNotFoundError:
            return None
        return flags.count(1) / len(flags) if flags else None

    def mark_complete(self, indices: Sequence[int]) -> None:
        """Set the flags of the sorted `indices`, whose data must already be synced to disk."""
        if not indices:
            return
        # One write per run of consecutive items, so that a kill does not split a shard.
        runs = np.split(np.asarray(indices), np.flatnonzero(np.diff(indices) != 1) + 1)
        with self.flags_path.open("rb+") as flags:
            for run in runs:
                flags.seek(int(run[0]))
                flags.write(b"\1" * len(run))


class PartialFileWriter:
    """One process's write access to a `PartialFile`."""

    def __init__(
        self,
        partial_file: PartialFile,
        dataset_names: Iterable[str],
        row_starts: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Locate the datasets to write.

        Args:
            partial_file: A file that has been created.
            dataset_names: The datasets to write. Those that the file lacks are ignored.
            row_starts: For each variable-length dataset, [item_count + 1] row indices: item `i`
                occupies the rows `starts[i]:starts[i + 1]`. Elsewhere it occupies row `i`.
        """
        self.partial_file = partial_file
        self._row_starts = row_starts or {}
        self._shard_locks: dict[int, BaseFileLock] = {}  # by the shard's first pending item
        with open_hdf5(partial_file.path) as file:
            self._extents = {
                name: DatasetExtent.from_dataset(file[name])
                for name in dataset_names
                if name in file
            }

    def count_pending_bytes(self) -> int:
        """Return the disk space that the pending items need. Allocation does not reserve it."""
        pending = self.partial_file.find_pending()
        byte_count = 0
        for name, extent in self._extents.items():
            starts, stops = self._get_row_ranges(name, pending)
            byte_count += int((stops - starts).sum()) * extent.row_bytes
        return byte_count

    def iter_pending_shards(
        self, shard_size: int, excluded: Collection[int] = ()
    ) -> Iterator[list[int]]:
        """Yield the pending items of each shard that has any, apart from the `excluded` items.

        Item `i` is in shard `i // shard_size`, so resuming does not move shard boundaries.
        """
        pending = np.setdiff1d(self.partial_file.find_pending(), list(excluded)).astype(int)
        boundaries = np.flatnonzero(np.diff(pending // shard_size)) + 1
        for shard in np.split(pending, boundaries):
            if indices := self.partial_file.filter_pending(shard.tolist()):
                yield indices

    def claim_shards(self, shard_size: int, excluded: Collection[int] = ()) -> Iterator[list[int]]:
        """Lock and yield each of `iter_pending_shards` that no other process has claimed.

        A claim lasts until `release_shard` is called or the process dies.
        """
        for shard in self.iter_pending_shards(shard_size, excluded):
            lock = try_lock(self.partial_file.path.with_name(f"shard-{shard[0] // shard_size}"))
            if lock is None:
                continue
            # The previous lock holder may have written the shard since its flags were read.
            if indices := self.partial_file.filter_pending(shard):
                self._shard_locks[indices[0]] = lock
                yield indices
            else:
                lock.release()

    def release_shard(self, shard: Sequence[int]) -> None:
        """Unlock a shard that `claim_shards` yielded."""
        self._shard_locks.pop(shard[0]).release()

    def release_all_shards(self) -> None:
        """Unlock every shard that this writer still holds."""
        while self._shard_locks:
            _, lock = self._shard_locks.popitem()
            lock.release()

    def write(self, items: Mapping[int, Item]) -> None:
        """Write `items` by index, sync them to disk and mark them complete.

        Items that are already complete are skipped. Where an item omits a dataset, or has a value
        that is shorter than its rows, the remaining bytes stay zero.

        Raises:
            ValueError: A value is larger than the item's rows.
        """
        path = self.partial_file.path
        # Network file systems write whole pages, so concurrent writes would overwrite each other.
        with acquire_lock(path, quiet=True), path.open("rb+") as file:
            pending = self.partial_file.filter_pending(sorted(items))
            for name in self._extents:
                values = {index: items[index][name] for index in pending if name in items[index]}
                self._write_dataset(file, name, values)
            file.flush()
            os.fsync(file.fileno())
            self.partial_file.mark_complete(pending)

    def _write_dataset(self, file: IO[bytes], name: str, values: Mapping[int, Any]) -> None:
        offset, row_bytes, dtype = self._extents[name]
        starts, stops = self._get_row_ranges(name, np.fromiter(values, int, len(values)))
        previous_end = None
        for index, start, stop in zip(values, starts.tolist(), stops.tolist(), strict=True):
            array = np.ascontiguousarray(values[index], dtype)
            capacity = (stop - start) * row_bytes
            if array.nbytes > capacity:
                raise ValueError(
                    f"Item {index} has {array.nbytes} bytes for dataset {name!r} of "
                    f"{self.partial_file.path}, but only {capacity} are allocated."
                )
            position = offset + start * row_bytes
            if position != previous_end:  # seeking flushes the write buffer
                file.seek(position)
            previous_end = position + file.write(array.data)

    def _get_row_ranges(self, name: str, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and stop rows that the items `indices` occupy in dataset `name`."""
        if name not in self._row_starts:
            return indices, indices + 1
        starts = self._row_starts[name]
        return starts[indices], starts[indices + 1]
