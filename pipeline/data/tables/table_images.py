"""Access to the images that a table file contains, as Parquet bytes or as base64 text."""

import os
import tempfile
import threading
import weakref
from functools import cached_property
from pathlib import Path
from typing import IO

from vqaflow.pipeline.data.tables.columns import parse_column_overrides
from vqaflow.pipeline.data.tables.parquet_images import ParquetImages
from vqaflow.pipeline.data.tables.readers import TABLE_SUFFIXES
from vqaflow.pipeline.data.tables.table import BASE64_MEMBER, read_table
from vqaflow.pipeline.errors import PipelineError


def is_table_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a table and is not a directory."""
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


class TableImages:
    """A thread-safe container of a table's images, by `EmbeddedImage.member`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._parquet_images = ParquetImages(path)
        self._lock = threading.Lock()
        self._range_by_hash: dict[int, tuple[int, int]] = {}  # (offset, size) in the spool file
        self._spooled_columns: set[str] = set()

    def read(self, name: str, max_bytes: int) -> bytes:
        """Return the bytes of the image `name`.

        Text has no index of its rows, so the first read of a base64 image decodes all of them
        into an unnamed temporary file.

        Raises:
            PipelineError: The table is corrupt or has changed, or the image exceeds `max_bytes`.
        """
        match = BASE64_MEMBER.fullmatch(name)
        if not match:
            return self._parquet_images.read(name, max_bytes)
        content_hash, columns = int(match[1], 16), match[2]
        with self._lock:
            if columns not in self._spooled_columns:
                overrides = parse_column_overrides(columns)
                read_table(self.path, overrides, require_answers=False, on_image=self._append_image)
                self._spooled_columns.add(columns)
        if content_hash not in self._range_by_hash:
            raise PipelineError(f"{self.path} no longer contains it. Run the command again.")
        offset, size = self._range_by_hash[content_hash]
        if size > max_bytes:
            raise PipelineError(
                f"the image has {size:,} bytes, and the limit is {max_bytes:,}. Downscale it."
            )
        return os.pread(self._spool_file.fileno(), size, offset)

    @cached_property
    def _spool_file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _append_image(self, content_hash: int, data: bytes) -> None:
        if content_hash not in self._range_by_hash:
            offset = self._spool_file.tell()
            self._spool_file.write(data)
            self._spool_file.flush()
            self._range_by_hash[content_hash] = (offset, len(data))
