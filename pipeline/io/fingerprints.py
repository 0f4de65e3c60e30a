"""Hashes of JSON values and of file content, for cache keys."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from vqaflow.pipeline.console import make_progress_bar

T = TypeVar("T")
DIGITS = 16  # hexadecimal digits in a fingerprint


def compute_fingerprint(value: object) -> str:
    """Return a short hexadecimal hash of a JSON-serializable value, independent of key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGITS]


def hash_content(data: bytes) -> int:
    """Return the first 64 bits of the SHA-256 of `data`."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


def _hash_file_content(path: str | Path) -> int:
    """Return the `hash_content` of a file without loading it into memory."""
    with open(path, "rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])


def _compute_size_and_crc(path: str | Path) -> tuple[int, int]:
    crc = 0
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
        return file.tell(), crc


def _map_files(function: Callable[[str | Path], T], paths: Sequence[str | Path]) -> list[T]:
    bar = make_progress_bar("Reading files", "file", paths, delay=2, leave=False)
    return [function(path) for path in bar]


@dataclass(frozen=True)
class ContentHasher:
    """Hashes files by content, so that touching or moving them invalidates no cache key.

    Results are memoized in `memo_directory`, if set, until a file's size or timestamps change.
    """

    memo_directory: Path | None

    def hash_files(self, paths: Sequence[str | Path]) -> str:
        """Return one fingerprint of the content of all `paths`."""
        return compute_fingerprint(self.read_checksums(paths))

    def hash_path(self, path: Path) -> str:
        """Return the fingerprint of a file, or of the files directly in a directory."""
        if path.is_dir():
            return self.hash_files([file for file in sorted(path.iterdir()) if file.is_file()])
        return self.hash_files([path])

    def read_checksums(self, paths: Sequence[str | Path]) -> list[Sequence[int]]:
        """Return each file's size and CRC-32.

        A zip records the same pair for each member, so zipping files does not change their key.
        """
        return self.get_or_compute(paths, "crc", lambda: _map_files(_compute_size_and_crc, paths))

    def compute_content_hashes(self, paths: Sequence[str | Path]) -> list[int]:
        """Return each file's `hash_content`."""
        return self.get_or_compute(paths, "hash", lambda: _map_files(_hash_file_content, paths))

    def get_or_compute(
        self, paths: Sequence[str | Path], namespace: str, compute: Callable[[], Any]
    ) -> Any:
        """Return the memoized result of `compute`, calling it if there is none.

        Args:
            paths: The files that the result depends on.
            namespace: Distinguishes different computations on the same files.
            compute: Returns a JSON-serializable value.
        """
        file_states = []
        for path in paths:
            stat = os.stat(path)
            file_states.append((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        if not self.memo_directory:
            return compute()
        memo_path = self.memo_directory / compute_fingerprint([namespace, file_states])
        with suppress(OSError, ValueError):  # the memo is missing or truncated
            return json.loads(memo_path.read_bytes())
        result = compute()
        with suppress(OSError):  # in a read-only directory, the result is recomputed each time
            memo_path.parent.mkdir(parents=True, exist_ok=True)
            memo_path.write_text(json.dumps(result))
        return result
