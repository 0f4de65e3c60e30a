"""Access to the images embedded in a Parquet file, without extracting them to disk."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

from vqaflow.pipeline.data.tables.parquet_io import open_parquet, translate_parquet_errors
from vqaflow.pipeline.errors import PipelineError

TARGET_BATCH_BYTES = 16_000_000
MAX_BATCH_ROWS = 64
# Recently read images are cached, because threads request rows slightly out of order.
MAX_CACHE_BYTES = 64_000_000

ImageCell = tuple[bytes | None, str | None]  # an image's bytes and its path


def is_parquet(path: Path) -> bool:
    """Return whether `path` has the suffix .parquet and is not a directory."""
    return path.suffix.lower() == ".parquet" and not path.is_dir()


def iter_image_cells(file: Any, column_name: str, first_group: int = 0) -> Iterator[ImageCell]:
    """Yield the image of each row of an open Parquet file, starting at row group `first_group`.

    Raises:
        ValueError: A row has several images.
    """
    for group_index in range(first_group, file.num_row_groups):
        group = file.metadata.row_group(group_index)
        target_rows = TARGET_BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
        batch_rows = min(MAX_BATCH_ROWS, max(1, target_rows))
        for batch in file.iter_batches(batch_rows, [group_index], [column_name], use_threads=False):
            yield from map(_unpack_image_cell, batch.column(0).to_pylist())


def _unpack_image_cell(value: Any) -> ImageCell:
    if isinstance(value, list):
        if len(value) > 1:
            raise ValueError(f"a row has {len(value)} images, but a model takes one per question")
        value = value[0] if value else None
    if isinstance(value, dict):
        return value["bytes"], value.get("path")
    return value, None


class _ColumnCursor:
    """A forward-only reader of one image column, with a cache of the last rows that it read."""

    def __init__(self, column_name: str, cells: Iterator[ImageCell], first_row: int) -> None:
        self.column_name = column_name
        self.next_row = first_row
        self._cells = cells
        self._cache: deque[bytes] = deque()  # the rows directly before `next_row`
        self._cache_bytes = 0

    @property
    def first_cached_row(self) -> int:
        return self.next_row - len(self._cache)

    def read_row(self, row_index: int) -> bytes:
        """Return the image in `row_index`, which must not precede `first_cached_row`."""
        while self.next_row <= row_index:
            cell = next(self._cells, None)
            if cell is None:
                raise ValueError(f"row {row_index + 1} does not exist")
            self._append(cell[0] or b"")
        return self._cache[row_index - self.first_cached_row]

    def _append(self, data: bytes) -> None:
        self.next_row += 1
        self._cache.append(data)
        self._cache_bytes += len(data)
        while self._cache_bytes > MAX_CACHE_BYTES and len(self._cache) > 1:
            self._cache_bytes -= len(self._cache.popleft())


class ParquetImages:
    """A thread-safe container of a Parquet file's images. Reading them in row order is fastest."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._file: Any = None
        self._group_starts: list[int] = []  # the index of each row group's first row
        self._cursor: _ColumnCursor | None = None

    def read(self, name: str, max_bytes: int) -> bytes:
        """Return the bytes of the image `name`, which has the form COLUMN/ROW_INDEX.

        Raises:
            PipelineError: The file is corrupt, or the image is larger than `max_bytes`.
        """
        column_name, _, row_index = name.rpartition("/")
        with self._lock, translate_parquet_errors(self.path):
            data = self._read_image(column_name, int(row_index))
        if len(data) > max_bytes:
            raise PipelineError(
                f"the image has {len(data):,} bytes, and the limit is {max_bytes:,}. Downscale it."
            )
        return data

    def _read_image(self, column_name: str, row_index: int) -> bytes:
        cursor = self._select_cursor(column_name, row_index)
        self._cursor = None  # a failed read leaves the cursor unusable
        data = cursor.read_row(row_index)
        self._cursor = cursor
        return data

    def _select_cursor(self, column_name: str, row_index: int) -> _ColumnCursor:
        """Return the current cursor or a new one, whichever reads fewer rows to reach the row."""
        cursor = self._cursor
        if cursor is None:
            self._open_file()
        group_index = bisect_right(self._group_starts, row_index) - 1
        group_start = self._group_starts[group_index]
        if (
            cursor is not None
            and cursor.column_name == column_name
            and cursor.first_cached_row <= row_index
            and cursor.next_row >= group_start
        ):
            return cursor
        cells = iter_image_cells(self._file, column_name, group_index)
        return _ColumnCursor(column_name, cells, group_start)

    def _open_file(self) -> None:
        self._file = open_parquet(self.path)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._group_starts = [0, *accumulate(group.num_rows for group in groups)]
