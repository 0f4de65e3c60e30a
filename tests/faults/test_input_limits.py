"""Under a memory limit, oversized input is rejected early and large input is streamed."""

import gzip
import struct
import subprocess
import sys
import zipfile
import zlib
from functools import partial
from pathlib import Path

import pyarrow.parquet
import pytest

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.containers import ZipContainer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")

MEMORY_LIMITED_PROGRAM = """
import re, resource, sys
from pathlib import Path
{imports}
from vqaflow.pipeline.errors import USER_ERRORS

used_bytes = 1024 * int(re.search(r"VmData:\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + {megabytes} * 10**6,) * 2)
try:
    {call}
except USER_ERRORS as error:
    print(error)
"""


def run_with_memory_limit(imports, call, megabytes=150):
    """Run `call` in a subprocess that may allocate `megabytes` more than its `imports` do.

    Return the message of the user-facing error that it raises, or "" if there is none.
    """
    program = MEMORY_LIMITED_PROGRAM.format(imports=imports, call=call, megabytes=megabytes)
    environment = {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        env=environment,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def write_huge_line(path):
    with open(path, "wb") as file:
        file.truncate(3 * 10**9)


def write_huge_base64_line(path):
    with open(path, "wb") as file:
        file.write(b"image,question,answer\n/9j/" + b"A" * 100)
        file.truncate(3 * 10**9)


def write_zip_with_huge_member(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("big.json", bytes(10**6))
        archive.getinfo("big.json").file_size = 3 * 10**9


def write_zip_with_huge_index(path):
    with open(path, "wb") as file:
        file.seek(10**9)
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, 10**9, 0, 0))


def write_png_header(path, size):
    """Write a PNG that declares `size` x `size` pixels but has no pixel data."""
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + struct.pack(">2I5B", size, size, 8, 2, 0, 0, 0), b"IDAT", b"IEND"):
        content += struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk))
    Path(path).write_bytes(content)


def write_huge_gzip(path):
    Path(path).write_bytes(gzip.compress(bytes(10**7)) * 300)


def write_parquet_with_too_many_rows(path):
    empty = pyarrow.nulls(10_000_001)
    pyarrow.parquet.write_table(pyarrow.table({"image": empty, "question": empty}), path)


# By reader: its imports, and a call that reads `path`.
READERS = {
    "table": (
        "import pyarrow.parquet; from vqaflow.pipeline.data.tables.table import read_table",
        "read_table(path)",
    ),
    "features": (
        "from vqaflow.pipeline.features.external_formats import read_entries",
        "[entry.read_row() for entry in read_entries(path)]",
    ),
    "score": (
        "from vqaflow.pipeline.evaluation.results_file import score_files",
        "score_files(path, path)",
    ),
    "glove": (
        "from vqaflow.pipeline.data.text.glove import read_vectors",
        "read_vectors(path, ['a'])",
    ),
    "image": (
        "from vqaflow.extract.image.decoding import decode_image",
        "decode_image(path.read_bytes())",
    ),
}


@pytest.mark.parametrize(
    ("reader", "name", "write", "limit"),
    [
        ("table", "big.csv", write_huge_line, "100,000"),
        ("table", "base64.csv", write_huge_base64_line, "32,000,000"),
        ("table", "big.jsonl", write_huge_line, "100,000"),
        ("table", "big.json", write_huge_line, "500,000,000"),
        ("table", "big.parquet", write_parquet_with_too_many_rows, "10,000,000"),
        ("table", "big.xlsx", write_zip_with_huge_member, "500,000,000"),
        ("features", "big.tsv.gz", write_huge_gzip, "32,000,000"),
        ("features", "big.npz", write_zip_with_huge_member, "32,000,000"),
        ("score", "big.json", write_huge_line, "2,000,000,000"),
        ("score", "big.zip", write_zip_with_huge_member, "2,000,000,000"),
        ("glove", "big.txt.gz", write_huge_gzip, "100,000"),
        ("glove", "many.zip", write_zip_with_huge_index, "200,000,000"),
        ("features", "many.zip", write_zip_with_huge_index, "200,000,000"),
        ("table", "many.xlsx", write_zip_with_huge_index, "200,000,000"),
        ("image", "large.png", partial(write_png_header, size=9000), "80,000,000"),
        ("image", "huge.png", partial(write_png_header, size=60_000), "80,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reader_rejects_input_over_documented_limit(reader, name, write, limit):
    write(name)
    imports, call = READERS[reader]
    assert limit in run_with_memory_limit(imports, f"path = Path('{name}'); {call}")
    assert limit in (Path(__file__).parents[2] / "docs/pipeline.md").read_text()


@pytest.mark.parametrize("name", ["../up.jpg", "/top.jpg", "a/../../up.jpg", "..\\up.jpg"])
def test_zip_container_rejects_path_traversal(name):
    with zipfile.ZipFile("images.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), b"")
    with pytest.raises(PipelineError, match="points outside"):
        ZipContainer(Path("images.zip"))


def test_training_streams_features_five_times_memory_limit():
    imports = """
from benchmarks.synthetic_data import make_image_names, make_labeled_split
from vqaflow.pipeline.data.text.training_set import tokenize_questions
from vqaflow.pipeline.features.writer import FeatureWriter, make_row_layout
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.training.train import train_model
import torch._dynamo

names = make_image_names(5000)
path = Path("features.h5")
provenance = {"detector_weights": "", "detector_settings": "{}"}
FeatureWriter.open_or_create(path, names, make_row_layout(100, 2048, False), provenance).write(
    dict.fromkeys(range(5000), {"counts": 100})  # The features stay zero, so the file is sparse.
)
sizes = {"width": 8, "word_width": 8, "heads": 1, "window": 100, "batch_size": 32}
[settings] = resolve_settings(sizes | {"epochs": 1, "device": "cpu"})
data = tokenize_questions([make_labeled_split(names, 5000)], settings.text)
"""
    call = "train_model(Path('model.h5'), data, [path], settings, Path('logs'))"
    assert run_with_memory_limit(imports, call, megabytes=400) == ""
    assert Path("features.h5").stat().st_size > 5 * 400 * 10**6
    assert Path("model.h5").exists()
