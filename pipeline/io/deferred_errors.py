"""A file object that hides write errors from HDF5, which can crash the process after one."""

import io
from typing import Any


class DeferredErrorFile(io.FileIO):
    """A file that stores a write's `OSError` in `error` for its owner to raise later.

    After an error, writes are buffered in memory, and reads include the buffered data.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.error: OSError | None = None
        self._buffered_writes: list[tuple[int, bytes]] = []  # (offset, data)

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        try:
            while remaining and not self.error:
                written_count = super().write(remaining)
                remaining = remaining[written_count:]
        except OSError as error:
            self.error = error
        if remaining:
            self._buffered_writes.append((self.tell(), bytes(remaining)))
        return len(data)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        position = self.tell()
        read_count = super().readinto(view) or 0
        view[read_count:] = bytes(len(view) - read_count)
        for offset, data in self._buffered_writes:
            start = max(position, offset)
            stop = min(position + len(view), offset + len(data))
            if start < stop:
                view[start - position : stop - position] = data[start - offset : stop - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return size or 0
