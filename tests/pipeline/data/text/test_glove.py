import gzip
import zipfile
from pathlib import Path

import pytest

from vqaflow.pipeline.data.text.glove import read_vectors
from vqaflow.pipeline.errors import PipelineError

CONTENT = "the 1 2\nat home 9 9\nat 3 4\nthe 7 7\ncafé 5 6\n"
WORDS = ["absent", "at", "the", "café"]
EXPECTED_VECTORS = [[0, 0], [3, 4], [1, 2], [5, 6]]
VARIANTS = {
    "clean": CONTENT,
    "header": "5 2\n" + CONTENT,
    "crlf": CONTENT.replace("\n", " \r\n"),
    "bom": "\ufeff" + CONTENT,
    "blank lines": f"\n{CONTENT}\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_vectors_ignores_export_differences(variant):
    Path("glove.txt").write_bytes(VARIANTS[variant].encode())
    assert read_vectors(Path("glove.txt"), WORDS).tolist() == EXPECTED_VECTORS


def test_read_vectors_reads_gzip():
    Path("glove.txt.gz").write_bytes(gzip.compress(CONTENT.encode()))
    assert read_vectors(Path("glove.txt.gz"), WORDS).tolist() == EXPECTED_VECTORS


def test_read_vectors_reads_largest_zip_member():
    with zipfile.ZipFile("glove.zip", "w") as archive:
        archive.writestr("glove.1d.txt", "the 0\n")
        archive.writestr("glove.2d.txt", CONTENT)
    assert read_vectors(Path("glove.zip"), WORDS).tolist() == EXPECTED_VECTORS


@pytest.mark.parametrize("line", ["at 3", "at 3 four"])
def test_read_vectors_reports_corrupt_line(line):
    Path("glove.txt").write_text(f"the 1 2\n{line}\n")
    with pytest.raises(PipelineError, match="line 2"):
        read_vectors(Path("glove.txt"), ["the", "at"])


@pytest.mark.parametrize(
    ("file_name", "first_value"),
    [
        ("glove.6B.300d.sample.txt.gz", 0.04656),
        ("glove.840B.300d.first200.with_header_crlf.txt", 0.27204),
    ],
)
def test_read_vectors_reads_published_files(file_name, first_value, shared_data):
    vectors = read_vectors(shared_data / "formats" / file_name, ["the"])
    assert vectors.shape == (1, 300)
    assert vectors[0, 0] == pytest.approx(first_value)
