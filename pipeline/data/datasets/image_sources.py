"""Search an ordered list of sources for a split's images."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.data.datasets.sources import LocalSource, Source
from vqaflow.pipeline.io.containers import open_container

Members = dict[str, str]  # maps an image name to its file name within a directory or archive


class ImageSource(NamedTuple):
    """A source of images, with its file naming scheme.

    Attributes:
        source: The directory or archive.
        get_member_name: Maps an image name to its file name within `source`, or to None if
            `source` cannot contain that image. The default is the image name itself.
    """

    source: Source
    get_member_name: Callable[[str], str | None] = str

    def get_candidate_members(self, names: Sequence[str]) -> Members:
        """Return the member name for each of `names` that the source may contain."""
        return {name: member for name in names if (member := self.get_member_name(name))}


class SourceMatch(NamedTuple):
    """The requested images that one source contains."""

    source: Source
    path: Path  # the local directory or archive
    members: Members


def search_sources(
    names: Sequence[str], image_sources: Sequence[ImageSource], *, download: bool
) -> Iterator[SourceMatch]:
    """Assign each of `names` to the first source that contains it, and yield the matches.

    Args:
        names: The image names to find.
        image_sources: The sources, in search order.
        download: If true, download a remote source when it may contain a remaining image. If
            false, a remote source matches every remaining image that it may contain, and the
            search for those images continues.
    """
    remaining_names = list(names)
    for image_source in image_sources:
        source = image_source.source
        path = source.path
        members = image_source.get_candidate_members(remaining_names)
        if members and (download or isinstance(source, LocalSource)):
            path = source.fetch(list(members.values()))
            container = (
                source.container if isinstance(source, LocalSource) else open_container(path)
            )
            members = {name: member for name, member in members.items() if member in container}
            remaining_names = [name for name in remaining_names if name not in members]
        if members:
            yield SourceMatch(source, path, members)


def find_missing_images(
    names: Sequence[str], image_sources: Sequence[ImageSource], matches: Sequence[SourceMatch]
) -> dict[str, str]:
    """Map each of `names` that is in none of `matches` to a cause that lists the searched paths."""
    missing_names = set(names).difference(*(match.members for match in matches))
    causes = {}
    for name in sorted(missing_names):
        searched_paths = dict.fromkeys(
            str(source.path) for source, get_member_name in image_sources if get_member_name(name)
        )
        causes[name] = f"it is not in {' or '.join(searched_paths)}"
    return causes
