"""HTTP transfer of one URL, with range requests to resume and retries for transient errors."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import requests

from vqaflow.pipeline.console import log, make_progress_bar
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.files import check_free_space, get_file_size
from vqaflow.pipeline.io.urls import redact_url

T = TypeVar("T")
INITIAL_BACKOFF_SECONDS = 0.5
MAX_RETRY_AFTER_SECONDS = 60
TIMEOUT_SECONDS = (15, 60)  # to connect, and between bytes
PROBE_TIMEOUT_SECONDS = 8  # five attempts on an unresponsive host then end within a minute
SNIFF_BYTES = 256  # the prefix that `reject_web_page` needs
CHUNK_BYTES = 1 << 18
CONTENT_RANGE_PATTERN = re.compile(r"bytes (?P<start>\d{1,18})-\d+/(?P<total>\d{1,18}|\*)")


class DownloadError(PipelineError):
    """A file cannot be fetched, or fails verification."""


def fetch_with_retries(url: str, path: Path, label: str | None, max_attempts: int) -> None:
    """Append the bytes of `url` that `path` lacks. Show progress only if there is a `label`.

    Raises:
        DownloadError: The error is permanent, or `max_attempts` requests in a row added no byte.
    """
    request = partial(_fetch_remainder, url, path, label)
    _retry_request(request, max_attempts, partial(get_file_size, path), label)


def probe_size(url: str, max_attempts: int) -> int:
    """Return the size in bytes of the file at `url`, or 0 if the server does not report it."""
    return _retry_request(partial(_request_size, url), max_attempts)


def reject_web_page(prefix: bytes) -> None:
    """Raise `DownloadError` if a download's first bytes look like HTML, such as a login page."""
    if prefix.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise DownloadError("the server sent a web page instead of the file")


def _request_size(url: str) -> int:
    with requests.Session() as session:
        session.headers["Accept-Encoding"] = "identity"
        response = session.head(url, allow_redirects=True, timeout=PROBE_TIMEOUT_SECONDS)
        # Signed URLs and some servers respond correctly only to GET.
        if not response.ok or "html" in response.headers.get("Content-Type", ""):
            with session.get(url, stream=True, timeout=PROBE_TIMEOUT_SECONDS) as response:
                response.raise_for_status()
                reject_web_page(next(response.iter_content(SNIFF_BYTES), b""))
    _, total_bytes = _parse_range(response)
    return total_bytes or 0


def _retry_request(
    request: Callable[[], T],
    max_attempts: int,
    get_progress: Callable[[], int] = lambda: 0,
    label: str | None = None,
) -> T:
    """Call `request` until it succeeds. Log retries if there is a `label`.

    The attempt count restarts whenever `get_progress` returns a new maximum.
    """
    max_progress = get_progress()
    failed_attempts = 0
    while True:
        try:
            return request()
        except requests.RequestException as error:
            progress = get_progress()
            failed_attempts = 0 if progress > max_progress else failed_attempts + 1
            max_progress = max(max_progress, progress)
            delay = _compute_retry_delay(error, failed_attempts)
            if delay is None or failed_attempts == max_attempts:
                raise DownloadError(_describe_error(error)) from error
            if label:
                log.info("%s: %s; retrying in %g s", label, _describe_error(error), delay)
            time.sleep(delay)


def _fetch_remainder(url: str, path: Path, label: str | None) -> None:
    existing_bytes = get_file_size(path)
    headers = {"Accept-Encoding": "identity"}
    if existing_bytes:
        headers["Range"] = f"bytes={existing_bytes}-"
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if existing_bytes and response.status_code == requests.codes.range_not_satisfiable:
            return  # the file is complete
        response.raise_for_status()
        start, total_bytes = _parse_range(response)
        if start > existing_bytes:
            raise requests.ConnectionError("the server sent a different range than requested")
        check_free_space(path.parent, (total_bytes or 0) - existing_bytes, redact_url(url))
        bar = make_progress_bar(
            label or "", "B", disable=not label, initial=start, total=total_bytes, unit_scale=True
        )
        with path.open("ab") as file, bar:
            file.truncate(start)
            for chunk in response.iter_content(CHUNK_BYTES):
                bar.update(file.write(chunk))
    if get_file_size(path) < (total_bytes or 0):
        raise requests.ConnectionError("the server sent only part of the file")


def _parse_range(response: requests.Response) -> tuple[int, int | None]:
    """Return the body's offset in the file, and the file's size if it is known.

    A server may ignore or shorten the requested range.
    """
    headers = response.headers
    if match := CONTENT_RANGE_PATTERN.fullmatch(headers.get("Content-Range", "")):
        total_bytes = None if match["total"] == "*" else int(match["total"])
        return int(match["start"]), total_bytes
    length = headers.get("Content-Length", "")
    if "Content-Encoding" in headers or not length.isdecimal():
        return 0, None
    return 0, int(length)


def _compute_retry_delay(error: requests.RequestException, failed_attempts: int) -> float | None:
    """Return the seconds to wait before the next attempt, or None if the error is permanent."""
    backoff: float = INITIAL_BACKOFF_SECONDS * 2 ** max(0, failed_attempts - 1)
    response = error.response
    if response is None:
        is_malformed_url = isinstance(error, ValueError)
        return None if is_malformed_url else backoff
    if response.status_code not in (408, 429) and response.status_code < 500:
        return None
    retry_after = _parse_retry_after(response.headers.get("Retry-After", ""))
    if retry_after is None:
        return backoff
    return min(max(retry_after, backoff), MAX_RETRY_AFTER_SECONDS)


def _parse_retry_after(header: str) -> float | None:
    """Convert a Retry-After header, either seconds or a date, to seconds. None if invalid."""
    try:
        if header.isdecimal():
            return int(header)
        return (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return None


def _describe_error(error: requests.RequestException) -> str:
    if error.response is not None:
        return f"HTTP {error.response.status_code} {error.response.reason}"
    if isinstance(error, ValueError):  # its message would repeat the URL with its credentials
        return "the URL is malformed"
    root_cause: BaseException = error
    while root_cause.__context__:
        root_cause = root_cause.__context__
    return str(root_cause)
