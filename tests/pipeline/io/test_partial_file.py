import os
from pathlib import Path

import h5py
import numpy as np
import pytest

from vqaflow.pipeline.io.hdf5 import load_fields
from vqaflow.pipeline.io.partial_file import PartialFile, PartialFileWriter

STARTS = np.array([0, 2, 3, 6, 7, 9])  # five items in a variable-length dataset


@pytest.fixture
def partial_file():
    partial_file = PartialFile(Path("items.h5"), Path("items.done"))
    datasets = {"fixed": ((5, 3), np.dtype("<i4")), "ragged": ((9, 2), np.dtype("<f2"))}
    partial_file.create(5, datasets, {"version": "1"}, {"names": list("abcde")})
    return partial_file


def open_writer(partial_file):
    return PartialFileWriter(partial_file, ["fixed", "ragged", "absent"], {"ragged": STARTS})


def make_items(*indices):
    lengths = np.diff(STARTS)
    return {i: {"fixed": [i] * 3, "ragged": np.full((lengths[i], 2), i)} for i in indices}


def test_writer_stores_fixed_and_variable_length_items_in_any_order(partial_file):
    open_writer(partial_file).write(make_items(4, 1, 2))
    assert partial_file.find_pending().tolist() == [0, 3]
    assert partial_file.get_completed_fraction() == 0.6
    open_writer(partial_file).write(make_items(0, 3))
    fields = load_fields(partial_file.path)
    assert fields["names"] == list("abcde")
    assert fields["fixed"].tolist() == [[index] * 3 for index in range(5)]
    assert fields["ragged"].T.tolist() == [[0, 0, 1, 2, 2, 2, 3, 4, 4]] * 2
    with h5py.File(partial_file.path) as file:
        assert dict(file.attrs) == {"version": "1"}


def test_writer_pads_with_zeros_and_skips_completed_items(partial_file):
    writer = open_writer(partial_file)
    writer.write({0: {"fixed": [7]}, 1: {"fixed": [8, 8, 8], "absent": 1}, 2: {}})
    writer.write(make_items(1, 2))
    assert load_fields(partial_file.path)["fixed"][:3].tolist() == [[7, 0, 0], [8, 8, 8], [0, 0, 0]]


def test_writer_rejects_oversized_value(partial_file):
    with pytest.raises(ValueError, match="16 bytes for dataset 'fixed'"):
        open_writer(partial_file).write({0: {"fixed": [1, 2, 3, 4]}})
    assert partial_file.get_completed_fraction() == 0


def test_writer_leaves_items_pending_if_sync_fails(partial_file, monkeypatch):
    def fail_sync(_):
        raise OSError("sync failed")

    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(OSError, match="sync failed"):
        open_writer(partial_file).write(make_items(0))
    assert partial_file.get_completed_fraction() == 0


def test_count_pending_bytes_excludes_completed_items(partial_file):
    writer = open_writer(partial_file)
    writer.write(make_items(2))
    assert writer.count_pending_bytes() == 4 * 12 + 6 * 4


def test_claim_shards_skips_claimed_completed_and_excluded_items(partial_file):
    first = open_writer(partial_file)
    second = open_writer(partial_file)
    first.write(make_items(0))
    shard = next(first.claim_shards(2))
    assert shard == [1]
    assert list(second.claim_shards(2, excluded=[2])) == [[3], [4]]
    first.release_shard(shard)
    second.release_all_shards()
    assert list(second.claim_shards(2)) == [[1], [2, 3], [4]]
    second.release_all_shards()


@pytest.mark.parametrize("name", ["items.h5", "items.done"])
def test_can_resume_is_false_after_truncation(partial_file, name):
    assert partial_file.can_resume("names")
    os.truncate(name, Path(name).stat().st_size - 1)
    assert not partial_file.can_resume("names")
