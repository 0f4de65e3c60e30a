"""Detects, in a command's first minute, the problems that would end it after hours."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.datasets.sources import PARALLEL_DOWNLOADS, RemoteArchive, Source
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.disk_space import (
    DiskRequirement,
    check_disk_space,
    format_requirements,
)
from vqaflow.pipeline.io.download import count_remaining_bytes, is_downloaded
from vqaflow.pipeline.io.transfer import DownloadError

if TYPE_CHECKING:
    import torch

T = TypeVar("T")
MEAN_IMAGE_BYTES = 165_000  # in COCO


class Preflight:
    """Collects what the pending stages need, in their order, and checks it.

    Attributes:
        stages: The command's goals and all that they depend on, pending or not.
        pending_paths: The artifacts that the command will write.
    """

    def __init__(self, stages: Collection[Hashable], pending_paths: Collection[Path]) -> None:
        self.stages = stages
        self.pending_paths = pending_paths
        self._downloads: dict[Path, DiskRequirement] = {}
        self._image_downloads: dict[RemoteArchive, list[str]] = {}
        self._storage: list[DiskRequirement] = []
        self._temporary_storage: list[DiskRequirement] = []
        self._savings: dict[tuple[str, ...], dict[Path, int]] = defaultdict(dict)
        self._results: dict[Hashable, Any] = {}

    def check_download(self, source: Source) -> None:
        """Probe the host of a small file now, unless the file is local or already downloaded."""
        if not isinstance(source, RemoteArchive) or is_downloaded(source.path):
            return
        if source.path not in self._downloads:
            self._downloads[source.path] = _probe_download(source, ())

    def add_image_download(self, source: RemoteArchive, members: Sequence[str]) -> None:
        """Queue `members` of an image archive, whose host is probed after the dry runs."""
        self._image_downloads.setdefault(source, []).extend(members)

    def add_storage(self, label: str, path: Path, size: int, *, temporary: bool = False) -> None:
        """Require `size` bytes at `path`. Of the `temporary` requirements, the largest counts."""
        requirements = self._temporary_storage if temporary else self._storage
        requirements.append(DiskRequirement(label, path, size))

    def add_saving(self, flags: tuple[str, ...], path: Path, size: int) -> None:
        """Record that with `flags`, `path` needs `size` fewer bytes (more if negative)."""
        self._savings[flags][path] = size

    def run_once(self, key: Hashable, function: Callable[[], T]) -> T:
        """Return the result of `function`, which is called once for each `key`."""
        if key not in self._results:
            self._results[key] = function()
        return self._results[key]

    def finish(self) -> None:
        """Probe the image hosts, log the totals, and raise if the disk is too small."""
        downloads = list(self._downloads.values())
        with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
            sources = self._image_downloads
            downloads += pool.map(_probe_download, sources, sources.values())
        if downloads:
            log.info("This run will fetch %s", format_requirements(downloads))
        requirements = [download._replace(label="downloads") for download in downloads]
        requirements += self._storage
        if self._temporary_storage:
            requirements.append(max(self._temporary_storage, key=lambda item: item.size))
        check_disk_space(requirements, self._savings)


def run_dry_run(subject: str, function: Callable[[], None], device: "torch.device") -> None:
    """Call a picklable `function` that exercises `subject`, and raise if it fails.

    On a GPU it runs in a subprocess, since a CUDA context here would take memory from the workers.
    """
    from vqaflow.pipeline.runtime.self_check import run_check

    # A subprocess cannot import a class that the main script defines.
    if device.type == "cpu" or "__main__:" in repr(function):
        function()
    elif error := run_check(subject, function, device).error:
        raise PipelineError(
            f"A dry run of {subject} failed on {device}: {error}\n"
            "Run `vqaflow doctor` to check the installation."
        )


def _probe_download(source: RemoteArchive, members: Sequence[str]) -> DiskRequirement:
    """Ask the hosts for the size of `members`, or of the whole archive if none serves them."""
    if source.member_urls and members:
        with suppress(DownloadError):
            count_remaining_bytes(*source.locate_member(members[0]))
            label = f"{len(members):,} images of {source.path.stem}"
            return DiskRequirement(label, source.path, len(members) * MEAN_IMAGE_BYTES)
    size = count_remaining_bytes(source.remote, source.path)
    return DiskRequirement(source.remote.name, source.path, size)
