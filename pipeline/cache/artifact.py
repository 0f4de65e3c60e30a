"""A cached HDF5 file: its path, its staleness, and its atomic creation."""

import glob
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.files import commit_file, translate_write_errors
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5, write_hdf5
from vqaflow.pipeline.io.locks import acquire_lock

FORMAT_VERSION = 1
MAX_FORMAT_VERSION = 2  # the newest that this release reads; a writer opts in with the attribute
# Increment when unchanged tables get other cache keys, as after a change to the automatic split.
# `status` can then tell such artifacts from those whose files have changed.
KEY_VERSION = 2
PARTIAL_FILE_NAME = "draft.h5"
Writer = Callable[[Path], None]


def list_partial_directories(path: Path) -> list[Path]:
    """Return the directories of unfinished attempts to write the artifact at `path`."""
    return sorted(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"))


def stat_paths(paths: Iterable[str]) -> dict[str, int | bool]:
    """Map each path to its size if it is a file, and otherwise to whether it is a directory."""
    return {
        path: os.path.getsize(path) if os.path.isfile(path) else os.path.isdir(path)
        for path in paths
    }


def read_header(path: Path) -> dict[str, Any] | None:
    """Return an artifact's HDF5 attributes, or None if `path` is not a complete artifact.

    Raises:
        PipelineError: The file has a newer format version than this release reads.
    """
    try:
        with open_hdf5(path) as file:
            header = dict(file.attrs)
    except HDF5_READ_ERRORS:
        return None
    if header.get("format_version", 0) > MAX_FORMAT_VERSION:
        raise PipelineError(
            f"{path} has format version {header['format_version']}, and this release reads "
            f"versions up to {MAX_FORMAT_VERSION}. Upgrade vqaflow."
        )
    return header if "fingerprint" in header else None


@dataclass(frozen=True, eq=False)
class Artifact:
    """An HDF5 file whose fingerprint is a hash of its kind, settings and inputs.

    Each file also stores a revision: the time of the last upstream event that no fingerprint
    reflects, which is a forced stage or a training run. An artifact is stale when an upstream file
    has a later revision, so deleting or deterministically rebuilding an input invalidates nothing.

    Attributes:
        kind: The artifact type, such as "features".
        path_template: The file's path, in which `{fingerprint}` is substituted.
        settings: The JSON values that affect the content.
        inputs: The upstream artifacts, by name.
        extras: Optional content that the file must have, such as grids. It is not fingerprinted,
            so it does not invalidate downstream artifacts.
        is_deterministic: False if writing the artifact again may give different content.
    """

    kind: str
    path_template: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, "Artifact"] = field(default_factory=dict)
    extras: Mapping[str, Any] = field(default_factory=dict)
    is_deterministic: bool = True

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint([self.kind, self.settings, self._input_fingerprints])

    @cached_property
    def path(self) -> Path:
        return Path(self.path_template.replace("{fingerprint}", self.fingerprint))

    def iter_lineage(self) -> Iterator["Artifact"]:
        """Yield this artifact and, recursively, its inputs."""
        yield self
        for artifact in self.inputs.values():
            yield from artifact.iter_lineage()

    def is_current(self, not_before: int = 0) -> bool:
        """Return whether the file exists, is complete and is not stale.

        Args:
            not_before: The time of a `--force`, in nanoseconds. Older revisions are stale.
        """
        header = read_header(self.path)
        if header is None or header["fingerprint"] != self.fingerprint:
            return False
        # The attribute `places` records the external files that an image index points to.
        external_files = json.loads(header.get("places", "{}"))
        return (
            header["revision"] >= max(not_before, self._read_upstream_revision())
            and not self._has_lost_input()
            and self.extras.items() <= json.loads(header["extras"]).items()
            and stat_paths(external_files) == external_files
        )

    def ensure(self, write: Writer, not_before: int = 0, join_writer: Writer | None = None) -> bool:
        """Write the artifact under its lock unless it is current. Return whether it was written.

        Args:
            write: Creates an HDF5 file at the path that it is given. Anything that it leaves in
                that directory survives an interruption, so it can resume.
            not_before: The time of a `--force`, in nanoseconds.
            join_writer: Called with the partial file's path while another process holds the lock.
        """

        def join_lock_holder() -> None:
            if join_writer is None:
                return
            partial_path = self._get_partial_path(self._read_latest_revision())
            if partial_path.exists():
                join_writer(partial_path)

        with translate_write_errors(self.path), acquire_lock(self.path, join_lock_holder):
            if self.is_current(not_before):
                return False
            start_time = time.time_ns()
            revision = self._read_latest_revision()
            partial_path = self._get_partial_path(revision)
            partial_path.parent.mkdir(exist_ok=True)
            write(partial_path)
            # A training run is dated by its start and a forced stage by its end, so a model is
            # stale if its features were replaced at any time after it opened them.
            if not self.is_deterministic:
                revision = max(revision + 1, start_time)
            elif not_before:
                revision = max(revision + 1, time.time_ns())
            self._write_header(partial_path, revision, start_time)
            commit_file(partial_path, self.path)
            for directory in list_partial_directories(self.path):
                shutil.rmtree(directory, ignore_errors=True)  # another worker may have files open
            return True

    @property
    def _input_fingerprints(self) -> dict[str, str]:
        return {name: artifact.fingerprint for name, artifact in self.inputs.items()}

    def _get_partial_path(self, revision: int) -> Path:
        attempt_id = compute_fingerprint([self.fingerprint, revision, self.extras])[:8]
        return self.path.with_name(f"{self.path.name}.{attempt_id}.partial") / PARTIAL_FILE_NAME

    def _has_lost_input(self) -> bool:
        """Return whether a nondeterministic upstream artifact is missing or stale."""
        return any(
            artifact._has_lost_input() if artifact.is_deterministic else not artifact.is_current()
            for artifact in self.inputs.values()
        )

    def _read_upstream_revision(self) -> int:
        revisions = (artifact._read_latest_revision() for artifact in self.inputs.values())
        return max(revisions, default=0)

    def _read_latest_revision(self) -> int:
        header = read_header(self.path)
        return max(int(header["revision"]) if header else 0, self._read_upstream_revision())

    def _write_header(self, path: Path, revision: int, start_time: int) -> None:
        with write_hdf5(path, update=True) as file:
            file.attrs.update(
                kind=self.kind,
                format_version=file.attrs.get("format_version", FORMAT_VERSION),
                code_version=version("vqaflow"),
                key_version=KEY_VERSION,
                fingerprint=self.fingerprint,
                settings=json.dumps(self.settings),
                inputs=json.dumps(self._input_fingerprints),
                extras=json.dumps(self.extras),
                revision=revision,
                seconds=(time.time_ns() - start_time) / 1e9,
            )
