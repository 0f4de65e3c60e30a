import os
import time
import zipfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from vqaflow.pipeline.io.containers import DirectoryContainer, ZipContainer, hash_members
from vqaflow.pipeline.io.fingerprints import ContentHasher, compute_fingerprint

tables = st.dictionaries(st.text(max_size=3), st.integers() | st.text(max_size=3), max_size=4)


@given(tables, tables)
def test_compute_fingerprint_ignores_key_order(first, second):
    assert compute_fingerprint(dict(reversed(first.items()))) == compute_fingerprint(first)
    assert (compute_fingerprint(first) == compute_fingerprint(second)) == (first == second)


def test_hash_members_depends_on_content_only():
    hasher, path = ContentHasher(Path("memo")), Path("a.jpg")
    path.write_bytes(b"first")
    first, times = hash_members(DirectoryContainer(Path()), ["a.jpg"], hasher), path.stat()
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.write(path, "images/a.jpg")
    assert hash_members(ZipContainer(Path("all.zip")), ["a.jpg"], hasher) == first
    time.sleep(0.02)  # the file system's clock is coarse
    path.write_bytes(b"other")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert hash_members(DirectoryContainer(Path()), ["a.jpg"], hasher) != first
    path.write_bytes(b"first")
    assert hash_members(DirectoryContainer(Path()), ["a.jpg"], hasher) == first
