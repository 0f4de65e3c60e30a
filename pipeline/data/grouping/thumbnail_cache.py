"""Stores thumbnails by content hash, so that adding rows decodes only the added images."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.grouping.thumbnails import THUMBNAIL_DTYPE, make_thumbnail
from vqaflow.pipeline.io.files import commit_file
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.io.iteration import MAX_THREADS, prefetch_map

FILE_CAPACITY = 4096  # thumbnails; an interrupted run loses at most this many

# Returns the encoded image with a content hash, or raises `UnreadableImageError`. Thread-safe.
ImageReader = Callable[[int], bytes]


@dataclass(frozen=True)
class ThumbnailCache:
    """A directory of immutable .npy files of thumbnails.

    Attributes:
        directory: The cache's location, or None to store nothing.
        open_reader: Opens the images' files.
    """

    directory: Path | None
    open_reader: Callable[[], ImageReader]

    def load(self, hashes: Sequence[int]) -> np.ndarray:
        """Return the thumbnails of the readable images among distinct `hashes`, in any order."""
        thumbnails = np.empty(len(hashes), THUMBNAIL_DTYPE)
        pending = dict.fromkeys(hashes)
        count = 0
        for stored in self._iter_files():
            stored_hashes = stored["content_hash"].tolist()
            rows = [row for row, hash_ in enumerate(stored_hashes) if hash_ in pending]
            thumbnails[count : count + len(rows)] = stored[rows]
            count += len(rows)
            for row in rows:
                pending.pop(stored_hashes[row], None)

        saved_count = count
        for thumbnail in self._iter_decoded(list(pending)):
            thumbnails[count] = thumbnail
            count += 1
            if count - saved_count == FILE_CAPACITY:
                self._save(thumbnails[saved_count:count])
                saved_count = count
        self._save(thumbnails[saved_count:count])
        return thumbnails[:count]

    def _iter_files(self) -> Iterator[np.ndarray]:
        for path in self.directory.glob("*.npy") if self.directory else ():
            with suppress(OSError, ValueError, EOFError):  # its images are decoded again
                stored = np.load(path, mmap_mode="r")
                if stored.dtype == THUMBNAIL_DTYPE:
                    yield stored

    def _iter_decoded(self, hashes: Sequence[int]) -> Iterator[np.ndarray]:
        """Decode the images in threads. Skip the unreadable ones, which extraction reports."""
        if not hashes:
            return
        read_image = self.open_reader()

        def decode_thumbnail(content_hash: int) -> np.ndarray | None:
            try:
                return make_thumbnail(read_image(content_hash), content_hash)
            except UnreadableImageError:
                return None

        results = prefetch_map(decode_thumbnail, hashes, ahead=2 * MAX_THREADS)
        for thumbnail in make_progress_bar(
            "Finding near-duplicates", "image", results, total=len(hashes), delay=2, leave=False
        ):
            if thumbnail is not None:
                yield thumbnail

    def _save(self, thumbnails: np.ndarray) -> None:
        if not self.directory or not len(thumbnails):
            return
        path = self.directory / f"{compute_fingerprint(thumbnails['content_hash'].tolist())}.npy"
        partial_path = path.with_suffix(f".{os.getpid()}.partial")  # planning holds no lock
        with suppress(OSError):  # on a full or read-only disk, the images are decoded again
            self.directory.mkdir(parents=True, exist_ok=True)
            try:
                with partial_path.open("wb") as file:
                    np.save(file, thumbnails)
                commit_file(partial_path, path)
            finally:
                partial_path.unlink(missing_ok=True)
