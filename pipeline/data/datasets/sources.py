"""The local and remote sources of a data set's files, and the locator that chooses among them."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.console import log, make_progress_bar
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.io.containers import Container, ZipContainer, hash_members, open_container
from vqaflow.pipeline.io.download import Remote, download, is_downloaded
from vqaflow.pipeline.io.fingerprints import ContentHasher, compute_fingerprint
from vqaflow.pipeline.io.transfer import DownloadError
from vqaflow.pipeline.settings.schema import DataSettings

SEARCH_DEPTH = 4  # directory levels of --data-dir, including the top level
PARALLEL_DOWNLOADS = 8
SHA256_HEX_LENGTH = 64


@dataclass(frozen=True)
class LocalSource:
    """A directory or zip archive that the user provides."""

    path: Path
    hasher: ContentHasher

    @cached_property
    def container(self) -> Container:
        return open_container(self.path)

    def hash_members(self, names: Sequence[str]) -> str:
        """Return a fingerprint of the contents of the members `names`."""
        return hash_members(self.container, names, self.hasher)

    def fetch(self, names: Sequence[str]) -> Path:
        """Return the source's path. A local source needs no download."""
        return self.path


@dataclass(frozen=True)
class RemoteArchive:
    """A zip archive on a server.

    Attributes:
        remote: The archive's name, URLs and checksums.
        path: The local path of the downloaded archive.
        member_urls: URL prefixes under which the archive's images are also served individually.
    """

    remote: Remote
    path: Path
    member_urls: tuple[str, ...] = ()

    def hash_members(self, names: Sequence[str]) -> str:
        """Return a fingerprint of the members `names`, without downloading them."""
        return compute_fingerprint([self.remote.fingerprint, list(names)])

    def fetch(self, names: Sequence[str]) -> Path:
        """Download `names`, and return the directory or archive that contains them.

        Download the members individually if a host serves them, and otherwise the whole archive.
        """
        if self.member_urls and not is_downloaded(self.path):
            try:
                self._fetch_member(names[0])
            except DownloadError:
                log.info(
                    "No host serves %s individually; downloading %s", names[0], self.remote.name
                )
            else:
                return self._fetch_members(names)
        return download(self.remote, self.path, check=ZipContainer)

    def locate_member(self, name: str) -> tuple[Remote, Path]:
        """Return the remote file and the local path for downloading one member individually."""
        urls = tuple(url + name for url in self.member_urls)
        return Remote(name, urls), self.path.with_suffix("") / name

    def find_missing(self, names: Iterable[str]) -> list[str]:
        """Return those `names` that are not downloaded yet."""
        if is_downloaded(self.path):
            return []
        if not self.member_urls:
            return list(names)
        return [name for name in names if not is_downloaded(self.locate_member(name)[1])]

    def _fetch_members(self, names: Sequence[str]) -> Path:
        """Download `names` individually and in parallel, and return their directory."""
        with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
            download_directory = pool.map(self._fetch_member, names)
            paths = list(
                make_progress_bar(self.path.stem, "image", download_directory, total=len(names))
            )
        return Path(paths[0].parent)

    def _fetch_member(self, name: str) -> Path:
        remote, path = self.locate_member(name)
        return download(remote, path, lambda file: decode_image(file.read_bytes()), quiet=True)


class RemoteFile(RemoteArchive):
    """A single file on a server, outside any archive."""

    def fetch(self, names: Sequence[str]) -> Path:
        """Download the file, and return its directory."""
        return download(self.remote, self.path).parent


Source = LocalSource | RemoteArchive
PathFilter = Callable[[Path], bool]


@dataclass(frozen=True)
class SourceFile:
    """A file within a source. A remote file is downloaded when it is first read."""

    source: Source
    name: str

    def __str__(self) -> str:
        path = self.source.path
        return str(path if isinstance(self.source, RemoteFile) else path / self.name)

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the file's contents."""
        return self.source.hash_members([self.name])

    def read(self) -> bytes:
        return open_container(self.source.fetch([self.name])).read(self.name)


@dataclass(frozen=True)
class Locator:
    """Finds files in --data-dir, and otherwise applies --mirror and --checksums to their URLs.

    Attributes:
        settings: The data set's settings.
        downloads: The directory for downloaded files.
        ids: The hasher for the contents of local files.
    """

    settings: DataSettings
    download_directory: Path
    hasher: ContentHasher

    def find(
        self, name: str, ignored_path: Path | None = None, path_filter: PathFilter | None = None
    ) -> Path | None:
        """Return the shallowest file or directory `name` in --data-dir, or None.

        Args:
            name: A file name or a relative path.
            ignored_path: A path that is never returned.
            path_filter: Returns false for another data set's file of the same name.

        Raises:
            PipelineError: Several different paths match at the same depth.
        """
        for directories in self._directories_by_depth:
            candidates = (directory / name for directory in directories)
            matches = [path for path in candidates if path.exists() and path != ignored_path]
            if path_filter:
                matches = list(filter(path_filter, matches))
            if len({path.resolve() for path in matches}) > 1:
                raise PipelineError(
                    f"--data-dir {self.settings.data_dir} contains {name} more than once: "
                    f"{format_items(matches)}. Set --data-dir to a directory with only one of them."
                )
            if matches:
                return min(matches)
        return None

    def locate_archived_file(
        self, name: str, archive: Remote, path_filter: PathFilter | None = None
    ) -> SourceFile:
        """Locate the file `name`, which is published in `archive`. Prefer an extracted copy."""
        if path := self.find(name, path_filter=path_filter):
            return SourceFile(LocalSource(path.parent, self.hasher), name)
        return SourceFile(self.locate_archive(archive), name)

    def locate_file(self, remote: Remote) -> SourceFile:
        """Locate a file that is published outside any archive."""
        if path := self.find(remote.name):
            return SourceFile(LocalSource(path.parent, self.hasher), remote.name)
        remote = self.apply_overrides(remote)
        return SourceFile(RemoteFile(remote, remote.get_path(self.download_directory)), remote.name)

    def locate_images(
        self,
        directory_name: str,
        archive: Remote,
        member_urls: tuple[str, ...] = (),
        ignored_path: Path | None = None,
    ) -> Source:
        """Locate a directory of images that is published as `archive`.

        Args:
            directory_name: The name of the extracted directory.
            archive: The published zip archive.
            member_urls: URL prefixes of the individual images, used only with --max-images.
            ignored_path: A local directory of the same name that must not be used.
        """
        if path := self.find(directory_name, ignored_path):
            nested_path = path / directory_name  # some unzip tools create this extra level
            return LocalSource(nested_path if nested_path.is_dir() else path, self.hasher)
        if self.settings.mirror and member_urls:
            member_urls = (self._make_mirror_url(f"{directory_name}/"),)
        return self.locate_archive(archive, member_urls if self.settings.max_images else ())

    def locate_archive(self, archive: Remote, member_urls: tuple[str, ...] = ()) -> Source:
        """Return the copy of `archive` in --data-dir, or else the remote archive."""
        if path := self.find(archive.name):
            return LocalSource(path, self.hasher)
        archive = self.apply_overrides(archive)
        return RemoteArchive(archive, archive.get_path(self.download_directory), member_urls)

    def apply_overrides(self, remote: Remote) -> Remote:
        """Return `remote` with the URL from --mirror and the SHA-256 from --checksums, if set."""
        if self.settings.mirror:
            remote = replace(remote, urls=(self._make_mirror_url(remote.name),))
        if remote.name in self._sha256_by_name:
            remote = replace(remote, sha256=(self._sha256_by_name[remote.name],))
        return remote

    def _make_mirror_url(self, name: str) -> str:
        return f"{str(self.settings.mirror).rstrip('/')}/{name}"

    @cached_property
    def _directories_by_depth(self) -> list[list[Path]]:
        """The directories of --data-dir. Cached, because one may contain 100,000 files."""
        root = self.settings.data_dir
        if not root:
            return []
        require_data_directory(root)
        levels = [[root]]
        while len(levels) < SEARCH_DEPTH:
            children = (child for parent in levels[-1] for child in parent.glob("[!.]*/"))
            levels.append([child for child in children if child != self.download_directory])
        return levels

    @cached_property
    def _sha256_by_name(self) -> dict[str, str]:
        """The digests in the --checksums file, which has the output format of sha256sum."""
        path = self.settings.checksums
        if not path:
            return {}
        digests = {}
        for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
            fields = line.split(maxsplit=1)
            if not fields:
                continue
            if len(fields) != 2 or len(fields[0]) != SHA256_HEX_LENGTH:
                raise PipelineError(
                    f"--checksums {path}: line {line_number} is invalid. "
                    "Each line must be `SHA256  FILE`, as sha256sum prints it."
                )
            digest, file_name = fields
            digests[Path(file_name.strip().lstrip("*")).name] = digest.lower()
        return digests


def require_data_directory(path: Path) -> None:
    """Raise `PipelineError` unless `path`, the value of --data-dir, is a directory."""
    if not path.is_dir():
        raise PipelineError(
            f"--data-dir {path} is not a directory. Set it to the directory that contains the data."
        )
