import os
from pathlib import Path

import numpy as np
import pytest

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.hdf5 import open_hdf5, save_fields
from vqaflow.pipeline.io.raw_datasets import RawDatasetReader

VALUES = np.arange(60, dtype=np.float16).reshape(10, 3, 2)


@pytest.fixture
def reader():
    save_fields(Path("values.h5"), {"values": VALUES})
    with open_hdf5(Path("values.h5")) as file:
        yield RawDatasetReader(file["values"])


def test_read_ranges_concatenates_rows(reader):
    rows = reader.read_ranges(np.array([7, 0, 4]), np.array([10, 1, 4]))
    np.testing.assert_array_equal(rows, VALUES[[7, 8, 9, 0]], strict=True)


def test_read_into_reads_prefix_of_row(reader):
    buffer = np.empty((2, 2), np.float16)
    reader.read_into(buffer, 5)
    np.testing.assert_array_equal(buffer, VALUES[5, :2])


def test_read_into_rejects_truncated_file(reader):
    os.truncate("values.h5", 100)
    with pytest.raises(PipelineError, match=r"values\.h5 is truncated"):
        reader.read_into(np.empty((3, 2), np.float16), 9)
