import hashlib
import os
import random
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from tests.support.server import parse_range_start
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.download import Remote, download
from vqaflow.pipeline.io.transfer import DownloadError

CONTENT = b"PK" + random.Random(0).randbytes(1 << 20)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def fetch(server):
    """A function that downloads CONTENT while the server injects `failures`."""
    (server.root / "file").write_bytes(CONTENT)

    def fetch_file(*failures, mirror_count=1, sha256=(SHA256,), check=None):
        server.failures[:] = failures
        remote = Remote("file", (f"{server.url}/file",) * mirror_count, sha256)
        return download(remote, Path("downloads/file"), check).read_bytes()

    return fetch_file


def test_download_resumes_after_dropped_connection(fetch, server):
    assert fetch("truncate", "truncate") == CONTENT
    starts = [parse_range_start(range_header) for _, range_header in server.requests[1:]]
    assert 0 < starts[0] < starts[1] < len(CONTENT)


def test_download_resumes_in_later_call(fetch, server):
    with pytest.raises(DownloadError, match="HTTP 404"):
        fetch("truncate", 404)
    assert fetch() == CONTENT
    _, range_header = server.requests[-1]
    assert range_header is not None


@pytest.mark.parametrize("failures", [("truncate", "ignore-range"), (429, 503, 500)], ids=str)
def test_download_retries_transient_errors(fetch, failures):
    assert fetch(*failures) == CONTENT


def test_download_stops_after_max_attempts(fetch, server):
    with pytest.raises(DownloadError, match="HTTP 503"):
        fetch(*[503] * 20)
    assert len(server.requests) == Remote.max_attempts


@pytest.mark.parametrize("failure", [404, "html", "flip-bit"])
def test_download_falls_back_to_next_mirror(fetch, failure):
    assert fetch(failure, mirror_count=2) == CONTENT


def reject_file(path):
    raise PipelineError(f"{path.stat().st_size} invalid bytes")


@pytest.mark.parametrize(
    ("failure", "options", "message"),
    [
        ("flip-bit", {}, "its sha256 is"),
        ("html", {"sha256": ()}, "web page"),
        (None, {"sha256": (), "check": reject_file}, "invalid bytes"),
    ],
)
def test_download_deletes_invalid_file(fetch, failure, options, message):
    with pytest.raises(DownloadError, match=message):
        fetch(failure, **options)
    assert not list(Path("downloads").glob("file*"))


def test_download_skips_existing_file(fetch, server):
    assert fetch() == fetch()
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "failures",
    [
        ("truncate", "short-range", "short-range"),
        ("truncate", "shifted-range"),
        ("retry-after-date",),
    ],
    ids=str,
)
def test_download_handles_unusual_valid_responses(fetch, failures):
    assert fetch(*failures, sha256=()) == CONTENT


def test_download_discards_partial_file_of_older_version(fetch, server):
    (server.root / "file").write_bytes(CONTENT[::-1])
    with pytest.raises(DownloadError):
        fetch("truncate", 404)
    (server.root / "file").write_bytes(CONTENT)
    assert fetch() == CONTENT


def test_download_verifies_zip_crc_without_sha256(fetch, server):
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("member", CONTENT)
    (server.root / "file").write_bytes(buffer.getvalue())
    with pytest.raises(DownloadError, match="member fails its checksum"):
        fetch("flip-bit", sha256=())
    assert fetch(sha256=()) == buffer.getvalue()


def test_download_replaces_file_truncated_on_disk(fetch):
    fetch()
    os.truncate("downloads/file", 1000)
    assert fetch() == CONTENT


@pytest.mark.parametrize("port", [None, 99999], ids=["not found", "malformed"])
def test_download_error_omits_credentials(server, port):
    url = f"http://me:hunter2@127.0.0.1:{port or server.server_port}/missing?sig=hunter2"
    with pytest.raises(PipelineError, match="/missing") as error:
        download(Remote("missing", (url,)), Path("missing"))
    assert "hunter2" not in str(error.value)
