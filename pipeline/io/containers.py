"""Uniform read access to the files of a directory or a zip archive.

Archives are never extracted, so a member's name cannot cause a write outside a directory.
"""

import lzma
import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.io.fingerprints import ContentHasher, compute_fingerprint

# Raised by reading a corrupt or encrypted archive.
ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)
MAX_FILE_BYTES = 2_000_000_000  # for a file read into memory; the largest known one is 0.8 GB
MAX_LISTING_BYTES = 200_000_000  # for a zip's central directory: about two million members
MAX_COMPRESSION_RATIO = 20  # applies to uncompressed bytes beyond MAX_FILE_BYTES


def list_files(directory: Path) -> list[str]:
    """Return the sorted relative POSIX paths of the non-hidden files below `directory`.

    Symbolic links are followed, and each real directory is listed once.
    """
    if not directory.is_dir():
        raise PipelineError(f"The directory {directory} does not exist. Check the path.")
    paths = []
    visited = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        prefix = Path(parent).relative_to(directory)
        paths += [(prefix / name).as_posix() for name in file_names if not name.startswith(".")]
    return sorted(paths)


def read_file(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Return a file's content. Raise `PipelineError` before reading if it exceeds `max_bytes`."""
    _check_size(str(path), path.stat().st_size, max_bytes)
    return path.read_bytes()


def _check_size(description: str, size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise PipelineError(
            f"{description} has {size:,} bytes, and the limit is {max_bytes:,}. Use a smaller file."
        )


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip. Raise `PipelineError` if its member list exceeds `MAX_LISTING_BYTES`."""
    # ZipFile loads the entire member list, and has no public API to get its size first.
    with path.open("rb") as file:
        end_record = zipfile._EndRecData(file)  # type: ignore[attr-defined]
    if end_record:
        size = end_record[zipfile._ECD_SIZE]  # type: ignore[attr-defined]
        _check_size(f"The member list of {path}", size, MAX_LISTING_BYTES)
    return zipfile.ZipFile(path)


class DirectoryContainer:
    """The files of a directory, addressed by relative path."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __contains__(self, name: str) -> bool:
        return os.path.isfile(f"{self.path}/{name}")

    def read(self, name: str, max_bytes: int = MAX_FILE_BYTES) -> bytes:
        """Return a file's content. Raise `PipelineError` if it exceeds `max_bytes`."""
        return read_file(self.path / name, max_bytes)


class ZipContainer:
    """The members of a zip, addressed by base name whatever their directory in the archive."""

    def __init__(self, path: Path) -> None:
        """Open the zip. Raise `PipelineError` if it is corrupt or has an unsafe member path."""
        self.path = path
        try:
            self._zip = open_zip(path)
        except ARCHIVE_ERRORS as error:
            raise PipelineError(f"Cannot read {path} as a zip ({error}). Replace it.") from error
        self.members: dict[str, zipfile.ZipInfo] = {}
        self._ambiguous_names = set()  # base names of several members with different content
        for member in self._zip.infolist():
            parts = member.filename.replace("\\", "/").split("/")
            if ".." in parts or not parts[0]:
                raise PipelineError(
                    f"{path} contains {member.filename}, which points outside the archive's root "
                    "directory. Replace the archive."
                )
            base_name = parts[-1]  # empty for a directory
            if base_name and self.members.setdefault(base_name, member).CRC != member.CRC:
                self._ambiguous_names.add(base_name)

    def __contains__(self, name: str) -> bool:
        if name in self._ambiguous_names:
            raise PipelineError(
                f"{self.path} contains different files named {name}. Remove all but one."
            )
        return name in self.members

    def open(self, name: str) -> IO[bytes]:
        """Open a member for reading."""
        _require_members(self, [name])
        return self._zip.open(self.members[name])

    def verify(self) -> None:
        """Raise `PipelineError` unless every member matches its CRC.

        The message is a clause for the caller to append to the archive's name or URL.
        """
        size = sum(member.file_size for member in self._zip.infolist())
        max_bytes = MAX_FILE_BYTES + MAX_COMPRESSION_RATIO * self.path.stat().st_size
        _check_size(f"The uncompressed content of {self.path}", size, max_bytes)
        try:
            if corrupt_member := self._zip.testzip():
                raise zipfile.BadZipFile(f"{corrupt_member} fails its checksum")
        except ARCHIVE_ERRORS as error:
            raise PipelineError(f"the zip is corrupt: {error}") from error

    def read(self, name: str, max_bytes: int = MAX_FILE_BYTES) -> bytes:
        """Return a member's content. Raise `PipelineError` if it is corrupt or over `max_bytes`."""
        try:
            with self.open(name) as file:
                size = self.members[name].file_size
                _check_size(f"{name} in {self.path}", size, max_bytes)
                return file.read(size + 1)  # bounded, even if the stream exceeds its declared size
        except ARCHIVE_ERRORS as error:
            raise PipelineError(f"Cannot read {name} in {self.path}: {error}") from error


Container = DirectoryContainer | ZipContainer


def open_container(path: Path) -> Container:
    """Open the directory or zip at `path`."""
    return DirectoryContainer(path) if path.is_dir() else ZipContainer(path)


def _require_members(container: Container, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in container]:
        raise PipelineError(
            f"{container.path} lacks {len(missing):,} of the required files: "
            f"{format_items(missing, 20)}."
        )


def read_member_checksums(
    container: Container, names: Sequence[str], hasher: ContentHasher
) -> Sequence[Sequence[int]]:
    """Return each member's size and CRC-32, which are the same in a directory and in a zip."""
    if isinstance(container, DirectoryContainer):
        return hasher.read_checksums([f"{container.path}/{name}" for name in names])
    _require_members(container, names)
    members = [container.members[name] for name in names]
    return [(member.file_size, member.CRC) for member in members]


def hash_members(container: Container, names: Sequence[str], hasher: ContentHasher) -> str:
    """Return one fingerprint of the content of the members `names`."""
    return compute_fingerprint(read_member_checksums(container, names, hasher))
