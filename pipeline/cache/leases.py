"""Leases on the files that running commands need, which `vqaflow clean` must not remove."""

import json
import os
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock

from vqaflow.pipeline.io.files import write_if_changed
from vqaflow.pipeline.io.locks import is_locked, try_lock

LEASE_DIRECTORY = ".in-use"
GRACE_SECONDS = 10  # covers the gap between one task's end and the next task's start


class FileLease:
    """One process's lease on the files of a command. It expires if the process is killed."""

    def __init__(self, work_dir: Path, command_id: str, paths: Iterable[Path]) -> None:
        """Lease `paths`. Processes that work on the same command share a `command_id`."""
        self._directory = work_dir / LEASE_DIRECTORY
        self._command_id = command_id
        self._path = self._directory / f"{command_id}.{socket.gethostname()}-{os.getpid()}"
        self._lock: BaseFileLock | None = None
        names = sorted({os.path.relpath(path, work_dir) for path in paths})
        with suppress(OSError):  # a read-only work directory cannot be cleaned either
            self._directory.mkdir(parents=True, exist_ok=True)
            self._lock = try_lock(self._path)
            write_if_changed(self._path, json.dumps(names).encode())
            os.utime(self._path, (0, 0))

    def release(self, *, command_continues: bool) -> None:
        """End the lease: at once, or after `GRACE_SECONDS` if `command_continues`."""
        with suppress(OSError):
            if command_continues:
                self._path.touch()
            if self._lock:
                self._lock.release()
            if not command_continues:
                self._remove_lease_files()

    def _remove_lease_files(self) -> None:
        for path in list(self._directory.glob(f"{self._command_id}.*")):
            if not is_locked(path):
                path.unlink()
                path.with_name(f".{path.name}.lock").unlink()


def list_leased_paths(work_dir: Path) -> set[Path]:
    """Return the files and directories that running commands have leased."""
    paths: set[Path] = set()
    for lease_path in (work_dir / LEASE_DIRECTORY).glob("[!.]*"):
        with suppress(OSError, ValueError):  # the lease was released concurrently
            if time.time() - lease_path.stat().st_mtime < GRACE_SECONDS or is_locked(lease_path):
                paths.update(work_dir / name for name in json.loads(lease_path.read_bytes()))
    return paths
