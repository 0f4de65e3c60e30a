"""Keeps the features of an unfinished `predict` in the user's cache, so that a repeat resumes."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME
from vqaflow.pipeline.errors import BadImagesError
from vqaflow.pipeline.io.files import get_user_cache_directory
from vqaflow.pipeline.io.locks import acquire_lock, try_lock

MAX_AGE_SECONDS = 7 * 24 * 3600  # of an attempt that is never resumed
# Writes a features file at a path, copying rows from the earlier files that it is given.
Extractor = Callable[[Path, list[Path]], None]


@contextmanager
def extract_resumably(key: str, extract: Extractor) -> Iterator[Path]:
    """Yield a features file, which is deleted only if the block completes.

    Each call is an attempt with its own directory. It reuses the rows of the earlier attempts with
    the same `key`, which identifies the encoder and the images' location.
    """
    root = _make_root_directory()
    _remove_expired_attempts(root)
    earlier_paths = list(root.glob(f"{key}-*.partial/{PARTIAL_FILE_NAME}"))
    path = Path(tempfile.mkdtemp(prefix=f"{key}-", suffix=".partial", dir=root), PARTIAL_FILE_NAME)
    with acquire_lock(_get_lock_target(path.parent)):
        try:
            extract(path, earlier_paths)
        except BadImagesError:  # `path` has every readable image
            _remove_attempts([earlier.parent for earlier in earlier_paths])
            raise
        _remove_attempts([earlier.parent for earlier in earlier_paths])
        yield path
    _remove_attempts([path.parent])


def _make_root_directory() -> Path:
    """Return the attempts' parent directory, which is temporary if the cache is read-only."""
    root = get_user_cache_directory() / "predict"
    with suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=root):
            return root
    return Path(tempfile.gettempdir())


def _remove_expired_attempts(root: Path) -> None:
    for directory in root.glob(f"{'[0-9a-f]' * 16}-*.partial"):
        with suppress(OSError):  # another process has removed it
            if time.time() - directory.stat().st_mtime > MAX_AGE_SECONDS:
                _remove_attempts([directory])


def _remove_attempts(directories: list[Path]) -> None:
    """Delete each of `directories` that no running call uses."""
    for directory in directories:
        with suppress(OSError):
            if directory.is_dir() and (lock := try_lock(_get_lock_target(directory))):
                shutil.rmtree(directory, ignore_errors=True)
                lock.release()


def _get_lock_target(directory: Path) -> Path:
    return directory / "attempt"
