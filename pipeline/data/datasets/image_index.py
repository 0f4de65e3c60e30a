"""The artifact of the image stage: the location of each image of a split."""

import json
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.cache.artifact import stat_paths
from vqaflow.pipeline.console import log, make_progress_bar
from vqaflow.pipeline.data.datasets.image_sources import Members
from vqaflow.pipeline.data.records import Record
from vqaflow.pipeline.data.tables.table_images import TableImages, is_table_file
from vqaflow.pipeline.errors import USER_ERRORS, BadImagesError, PipelineError
from vqaflow.pipeline.io.containers import open_container
from vqaflow.pipeline.io.hdf5 import write_hdf5
from vqaflow.pipeline.io.iteration import prefetch_map

MAX_LISTED_IMAGES = 1000  # per error message
MAX_IMAGE_BYTES = 500_000_000  # fits the maximum pixel count, uncompressed at 16 bits per channel


class Checksums(NamedTuple):
    """The image checksums at planning time, on which a run's cache keys are based."""

    function: Callable[[bytes], int]  # computes the checksum of a file's bytes
    by_name: Mapping[str, int]


@dataclass(frozen=True)
class ImageIndex(Record):
    """The container and the member name of each of a split's N images."""

    names: list[str]  # [N]
    members: list[str]  # [N] file names within the containers; "" for a missing image
    container_of: np.ndarray  # [N] indices into `containers`
    containers: list[str]  # paths of directories, zip archives and table files
    checksums: Checksums | None = None  # verified on each read; never stored

    @classmethod
    def from_containers(cls, containers: Sequence[tuple[Path, Members]]) -> Self:
        """Build an index from pairs of a container's path and the images that it contains."""
        member_maps = [members for _, members in containers]
        image_counts = np.fromiter(map(len, member_maps), int)
        return cls(
            names=[name for members in member_maps for name in members],
            members=[member for members in member_maps for member in members.values()],
            container_of=np.repeat(np.arange(len(containers)), image_counts),
            containers=[str(path) for path, _ in containers],
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return an index of the images of `parts`, which are splits of one data set."""
        offsets = np.cumsum([0, *(len(part.containers) for part in parts)])
        checksums = parts[0].checksums
        if checksums:
            by_name = ChainMap(*(dict(part.checksums.by_name) for part in parts if part.checksums))
            checksums = Checksums(checksums.function, by_name)
        return cls(
            names=[name for part in parts for name in part.names],
            members=[member for part in parts for member in part.members],
            container_of=np.concatenate(
                [part.container_of + offsets[index] for index, part in enumerate(parts)]
            ),
            containers=[container for part in parts for container in part.containers],
            checksums=checksums,
        )

    def make_reader(self) -> Callable[[int], bytes]:
        """Return a thread-safe function that reads the encoded image at a row of the index.

        The function raises `UnreadableImageError` if the image is missing or cannot be read, and
        `PipelineError` if an image in `checksums` was modified or deleted after planning.
        """
        containers = [
            TableImages(path) if is_table_file(path) else open_container(path)
            for path in map(Path, self.containers)
        ]
        compute_checksum, expected_checksums = self.checksums or Checksums(len, {})

        def read_image(row: int) -> bytes:
            if not self.members[row]:
                raise UnreadableImageError("it is missing")
            name = self.names[row]
            container = containers[self.container_of[row]]
            try:
                data = container.read(self.members[row], MAX_IMAGE_BYTES)
            except USER_ERRORS as error:
                if isinstance(error, FileNotFoundError) and name in expected_checksums:
                    raise _make_image_changed_error(name) from error
                raise UnreadableImageError(str(error)) from error
            if name in expected_checksums and compute_checksum(data) != expected_checksums[name]:
                raise _make_image_changed_error(name)
            return data

        return read_image

    def find_unreadable(self) -> dict[str, str]:
        """Decode every image, and return the cause of each failure by image name."""
        read_image = self.make_reader()

        def get_decoding_error(row: int) -> str | None:
            try:
                decode_image(read_image(row))
            except UnreadableImageError as error:
                return str(error)
            return None

        errors = prefetch_map(get_decoding_error, range(len(self.names)), ahead=16)
        progress = make_progress_bar("Checking", "image", errors, total=len(self.names), delay=2)
        return {name: error for name, error in zip(self.names, progress, strict=True) if error}

    def save(self, path: Path) -> None:
        """Write the index with its containers' file status, so that a later change is detected."""
        super().save(path)
        with write_hdf5(path, update=True) as file:
            file.attrs["places"] = json.dumps(stat_paths(self.containers))


def _make_image_changed_error(name: str) -> PipelineError:
    return PipelineError(
        f"The image {name} changed during the run. Run the command again; completed work is kept."
    )


def report_unreadable_images(
    causes: Mapping[str, str], image_count: int, *, skip_bad_images: bool
) -> None:
    """Log the `causes` by image name if the images are skipped, and otherwise raise them."""
    if causes and not skip_bad_images:
        raise make_bad_images_error(causes, image_count)
    for name, cause in causes.items():
        log.warning("Skipped %s: %s", name, cause)


def make_bad_images_error(causes: Mapping[str, str], image_count: int) -> BadImagesError:
    """Return one error that lists the `causes` by image name, out of `image_count` images."""
    summary = (
        f"{len(causes):,} of {image_count:,} images cannot be read. Fix them and run the command "
        "again (completed work is kept), or exclude them with --skip-bad-images:"
    )
    lines = [f"  {name}: {cause}" for name, cause in sorted(causes.items())]
    if len(lines) > MAX_LISTED_IMAGES:
        lines[MAX_LISTED_IMAGES:] = [f"  and {len(lines) - MAX_LISTED_IMAGES:,} more"]
    return BadImagesError("\n".join([summary, *lines]))
