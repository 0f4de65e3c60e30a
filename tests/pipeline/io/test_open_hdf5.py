from pathlib import Path

import h5py
import pytest

from vqaflow.pipeline.io.hdf5 import load_fields, save_fields


@pytest.mark.parametrize("locking", [None, True, False, "best-effort"])
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_open_hdf5_reads_file_that_h5py_has_open(mode, locking):
    path = Path("file.h5")
    save_fields(path, {"count": 3})
    with h5py.File(path, mode, locking=locking):
        assert load_fields(path) == {"count": 3}
