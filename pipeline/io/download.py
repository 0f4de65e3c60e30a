"""Verified, resumable downloads with fallback between mirrors."""

import hashlib
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vqaflow.pipeline.errors import USER_ERRORS
from vqaflow.pipeline.io.containers import ZipContainer
from vqaflow.pipeline.io.files import commit_file, get_file_size, translate_write_errors
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.io.locks import acquire_lock
from vqaflow.pipeline.io.transfer import (
    SNIFF_BYTES,
    DownloadError,
    fetch_with_retries,
    probe_size,
    reject_web_page,
)
from vqaflow.pipeline.io.urls import redact_url

Validator = Callable[[Path], object]  # raises one of USER_ERRORS if the file is unusable


@dataclass(frozen=True)
class Remote:
    """A downloadable file and the URLs of its mirrors, in order of preference."""

    name: str
    urls: tuple[str, ...]
    sha256: tuple[str, ...] = ()  # the accepted digests; empty if none is published
    advice: str = "Check the network, or use --data-dir or --mirror."  # shown if all mirrors fail
    max_attempts: int = 5  # consecutive requests to one mirror that yield no new byte
    sha256_by_url: tuple[tuple[str, str], ...] = ()  # for mirrors whose content differs

    @property
    def fingerprint(self) -> str:
        """A fingerprint of the accepted digests, or of the URLs if there are none."""
        return compute_fingerprint(self.sha256 or [redact_url(url) for url in self.urls])

    def get_path(self, directory: Path) -> Path:
        """Return the file's path in the download cache `directory`."""
        return directory / self.fingerprint / self.name

    def get_accepted_digests(self, url: str) -> Sequence[str]:
        """Return the SHA-256 digests that the file from `url` may have, if any are known."""
        return self.sha256 or [digest for mirror, digest in self.sha256_by_url if mirror == url]


def is_downloaded(target: Path) -> bool:
    """Return whether `target` exists and still has the size recorded at its download."""
    if not target.exists():
        return False
    size_record = _get_size_record_path(target)
    return not size_record.exists() or size_record.read_bytes() == _format_size(target)


def download(
    remote: Remote, target: Path, check: Validator | None = None, *, quiet: bool = False
) -> Path:
    """Download `remote` to `target` unless it is already there, and return `target`.

    The next mirror is tried if a transfer, its checksum or `check` fails. If `quiet` is true,
    neither progress nor retries are shown.

    Raises:
        DownloadError: Every mirror failed.
    """
    if is_downloaded(target):
        return target
    failures = []
    with acquire_lock(target), translate_write_errors(target):
        for url in remote.urls:
            if is_downloaded(target):  # by the previous lock holder
                return target
            partial_path = _get_partial_path(target, url)
            try:
                _fetch_and_verify(remote, url, partial_path, check, quiet)
            except DownloadError as error:
                failures.append((url, error))
                continue
            _get_size_record_path(target).write_bytes(_format_size(partial_path))
            commit_file(partial_path, target)
            return target
    raise _make_mirrors_error(remote, failures)


def count_remaining_bytes(remote: Remote, target: Path) -> int:
    """Return the bytes left to download, according to the first mirror that responds.

    Raises:
        DownloadError: No mirror responded.
    """
    failures = []
    for url in remote.urls:
        try:
            total_bytes = probe_size(url, remote.max_attempts)
        except DownloadError as error:
            failures.append((url, error))
            continue
        return max(0, total_bytes - get_file_size(_get_partial_path(target, url)))
    raise _make_mirrors_error(remote, failures)


def _get_partial_path(target: Path, url: str) -> Path:
    url_hash = compute_fingerprint(redact_url(url))[:8]
    return target.with_name(f"{target.name}.{url_hash}.part")


def _make_mirrors_error(remote: Remote, failures: list[tuple[str, DownloadError]]) -> DownloadError:
    causes = "".join(f"  {redact_url(url)}: {error}\n" for url, error in failures)
    return DownloadError(f"Cannot download {remote.name}.\n{causes}{remote.advice}")


def _fetch_and_verify(
    remote: Remote, url: str, partial_path: Path, check: Validator | None, quiet: bool
) -> None:
    is_resumed = get_file_size(partial_path) > 0
    fetch_with_retries(url, partial_path, None if quiet else remote.name, remote.max_attempts)
    try:
        _verify_content(partial_path, remote.get_accepted_digests(url))
        if check:
            check(partial_path)
    except USER_ERRORS as error:
        partial_path.unlink()
        if not is_resumed:
            raise DownloadError(str(error)) from error
        # The bytes from an earlier run may belong to an older version of the file.
        _fetch_and_verify(remote, url, partial_path, check, quiet)


def _verify_content(path: Path, accepted_digests: Sequence[str]) -> None:
    with path.open("rb") as file:
        reject_web_page(file.read(SNIFF_BYTES))
        file.seek(0)
        if accepted_digests:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            if digest not in accepted_digests:
                raise DownloadError(
                    f"its sha256 is {digest}, but {accepted_digests[0]} is expected "
                    "(use --checksums to accept a file that differs on purpose)"
                )
        elif zipfile.is_zipfile(file):  # a zip stores a CRC for each member
            ZipContainer(path).verify()


def _get_size_record_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.size")


def _format_size(path: Path) -> bytes:
    return b"%d" % get_file_size(path)
