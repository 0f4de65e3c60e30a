import gzip
import os
import shutil
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feature_files import (
    IMAGE_NAMES,
    LAYOUTS,
    assert_has_expected_regions,
    import_to_new_file,
    write_layout,
)
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.external_formats import read_entries


def write_tar(path, layout="openvqa"):
    """Write a tar like those that OpenVQA publishes, with a macOS metadata file in it."""
    source = write_layout(layout, IMAGE_NAMES)
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        archive.add(source, f"train2014/{source}")
        archive.addfile(tarfile.TarInfo(f"train2014/._{IMAGE_NAMES[0]}.npz"))
    return path


def test_read_entries_reads_split_gzipped_and_zipped_files():
    Path("parts").mkdir()
    write_layout("original", IMAGE_NAMES[:2], Path("parts/train.tsv.0"))
    lxmert_content = write_layout("lxmert", IMAGE_NAMES).read_bytes()
    Path("parts/rest.tsv.gz").write_bytes(gzip.compress(lxmert_content))
    assert_has_expected_regions(import_to_new_file("parts"))
    for directory in ("parts", write_layout("openvqa", IMAGE_NAMES)):
        archive_path = shutil.make_archive("all", "zip", ".", directory)
        assert_has_expected_regions(import_to_new_file(archive_path))


@pytest.mark.parametrize("layout", ["openvqa", "original"])
@pytest.mark.parametrize("name", ["train2014.tar.gz", "train2014.tgz", "train2014.tar"])
def test_read_entries_reads_tar_directly_or_in_directory(name, layout):
    Path("features").mkdir()
    path = write_tar(Path("features", name), layout)
    for source in (path, path.parent):
        assert_has_expected_regions(import_to_new_file(source, regions=5))


@pytest.mark.parametrize("corruption", ["truncated", "no checksum", "huge header", "text"])
def test_read_entries_rejects_corrupt_tar(corruption):
    path = write_tar(Path("train2014.tar.gz"))
    size = path.stat().st_size
    if corruption == "huge header":
        header = tarfile.TarInfo("long")
        header.type = tarfile.GNUTYPE_LONGNAME
        header.size = 1 << 32
        path.write_bytes(gzip.compress(header.tobuf(tarfile.GNU_FORMAT)))
    elif corruption == "text":
        path.write_text("moved")
    else:
        os.truncate(path, size // 2 if corruption == "truncated" else size - 4)
    with pytest.raises(PipelineError, match=r"train2014\.tar\.gz"):
        import_to_new_file(path)


@settings(max_examples=60)
@given(st.sampled_from(LAYOUTS), st.binary(min_size=1, max_size=4), st.integers(-200, 200))
def test_read_entries_yields_valid_rows_or_raises_on_corrupt_bytes(layout, noise, offset):
    with tempfile.TemporaryDirectory() as directory, suppress(PipelineError):
        source = write_layout(layout, IMAGE_NAMES[:1], Path(directory, "source.tsv"))
        path = next(source.iterdir()) if source.is_dir() else source
        content = path.read_bytes()
        path.write_bytes(content[:offset] + noise + content[offset:][len(noise) :])
        for entry in read_entries(source):
            row = entry.read_row()
            assert row["features"].shape == (len(row["boxes"]), 2048)
            assert np.isfinite(row["features"]).all()
