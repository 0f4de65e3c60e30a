"""Atomic file writes and disk space checks."""

import errno
import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vqaflow.pipeline.console import format_bytes
from vqaflow.pipeline.errors import PipelineError

StrPath = str | os.PathLike[str]
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def translate_write_errors(target: Path) -> Iterator[None]:
    """Convert running out of disk space or memory into a `PipelineError` that names `target`."""
    try:
        yield
    except MemoryError:
        raise PipelineError(
            f"Out of memory while creating {target}. Finished work is kept. Free some memory and "
            "run again."
        ) from None
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise PipelineError(
            f"Cannot write {target}: {os.strerror(error.errno)}. Finished work is kept. Free disk "
            "space, for example with `vqaflow clean`, and run again."
        ) from error


def commit_file(source: Path, target: Path) -> None:
    """Sync `source` and rename it to `target`.

    Readers see either the old file or the complete new one, even after a power failure.
    """
    sync_file(source)
    source.replace(target)


def sync_file(path: Path) -> None:
    """Wait until the content of `path` is on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def get_temporary_path(target: Path) -> Path:
    """Return the hidden sibling of `target` to write to before `commit_file`."""
    return target.with_name(f".{target.name}.new")


def get_file_size(path: Path) -> int:
    """Return the size of `path` in bytes, or 0 if it does not exist."""
    return path.stat().st_size if path.exists() else 0


def copy_if_changed(source: Path, target: Path) -> bool:
    """Copy `source` atomically unless `target` already equals it. Return whether it was copied."""
    if target.exists() and filecmp.cmp(source, target):
        return False
    temporary_path = get_temporary_path(target)
    shutil.copy2(source, temporary_path)
    commit_file(temporary_path, target)
    return True


def write_if_changed(target: Path, content: bytes) -> None:
    """Write `content` atomically unless `target` already contains it."""
    if target.exists() and target.read_bytes() == content:
        return
    temporary_path = get_temporary_path(target)
    temporary_path.write_bytes(content)
    commit_file(temporary_path, target)


def write_durably(path: Path, content: bytes) -> None:
    """Replace the file atomically with its permissions, and sync it and its directory entry."""
    temporary_path = get_temporary_path(path)
    with translate_write_errors(path):
        temporary_path.unlink(missing_ok=True)
        temporary_path.write_bytes(content)
        if path.exists():
            shutil.copymode(path, temporary_path)
        commit_file(temporary_path, path)
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


def check_free_space(directory: Path, required_bytes: int, purpose: str, advice: str = "") -> None:
    """Raise `PipelineError` unless `required_bytes` are free in `directory`.

    `purpose` is the subject of the message, such as "Training". `advice` is appended to it.
    """
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise PipelineError(
            f"{purpose} needs {format_bytes(required_bytes)} in {directory}, where "
            f"{format_bytes(free_bytes)} is free. Free disk space, or write to a larger disk."
            f"{advice}"
        )


def get_user_cache_directory() -> Path:
    """Return the cache directory that all of a user's work directories share."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vqaflow"
