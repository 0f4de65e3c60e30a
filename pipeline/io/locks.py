"""Exclusive per-file locks, across processes and machines."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from vqaflow.pipeline.console import format_path, log

POLL_SECONDS = 0.05
# filelock removes a soft lock file without a PID only after observing it for two seconds.
OWNERLESS_LOCK_TIMEOUT_SECONDS = 3


def try_lock(target: Path) -> BaseFileLock | None:
    """Acquire and return the lock of `target`, or return None if it is already held.

    The lock is freed if its process dies.
    """
    lock: BaseFileLock = FileLock(_get_lock_path(target), thread_local=False)
    try:
        with suppress(Timeout):
            lock.acquire(blocking=False)
    except OSError as error:
        if error.filename:  # opening the lock file failed, not locking it
            raise
        # The file system has no locks. Fall back on a file that records its holder's PID.
        lock = SoftFileLock(f"{_get_lock_path(target)}.held", thread_local=False)
    if isinstance(lock, SoftFileLock) and not lock.is_locked:
        # A timeout allows a second attempt, after the first has removed a dead holder's file.
        with suppress(Timeout):
            lock.acquire(timeout=POLL_SECONDS if lock.pid else OWNERLESS_LOCK_TIMEOUT_SECONDS)
    return lock if lock.is_locked else None


def is_locked(target: Path) -> bool:
    """Return whether a live process holds the lock of `target`."""
    if not _get_lock_path(target).exists():
        return False
    lock = try_lock(target)
    if lock is None:
        return True
    lock.release()
    return False


@contextmanager
def acquire_lock(
    target: Path, on_wait: Callable[[], None] | None = None, *, quiet: bool = False
) -> Iterator[None]:
    """Wait for the lock of `target`, and hold it for the duration of the context.

    Args:
        target: The file to lock, which need not exist.
        on_wait: Called before each retry while the lock is held elsewhere.
        quiet: Do not log that this process is waiting.
    """
    lock = try_lock(target)
    if lock is None and not quiet:
        log.info("Waiting for another run that is writing %s", format_path(target))
    while lock is None:
        if on_wait:
            on_wait()
        time.sleep(POLL_SECONDS)
        lock = try_lock(target)
    try:
        yield
    finally:
        lock.release()


def _get_lock_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.lock")
