"""Download throughput from a loopback server."""

import hashlib
import os
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.timing import BenchmarkContext, BenchmarkResult, measure_seconds
from vqaflow.pipeline.io.download import Remote, download


def benchmark_download(context: BenchmarkContext) -> BenchmarkResult:
    """Time the download of a 512 MB file, including its checksum."""
    directory = context.directory / "served"
    directory.mkdir()
    megabytes = context.scale_count(512)
    block = b"PK" + os.urandom(1_000_000 - 2)
    (directory / "images.zip").write_bytes(block * megabytes)
    with serve_directory(directory) as base_url:
        url = f"{base_url}/images.zip"
        remote = Remote("images.zip", (url,))
        baseline_seconds = measure_seconds(lambda: _fetch_and_hash(url, directory / "base.zip"))
        seconds = measure_seconds(lambda: download(remote, directory / "downloaded.zip"))
    return BenchmarkResult(
        work="Download over loopback",
        unit="MB",
        rate=megabytes / seconds,
        baseline_rate=megabytes / baseline_seconds,
        baseline="urlretrieve, then sha256",
        seconds=seconds,
    )


@contextmanager
def serve_directory(directory: Path) -> Iterator[str]:
    """Serve the files of `directory` on the loopback interface, and yield their base URL."""
    handler = partial(SimpleHTTPRequestHandler, directory=str(directory))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _fetch_and_hash(url: str, path: Path) -> None:
    urllib.request.urlretrieve(url, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())
        hashlib.file_digest(file, "sha256")
