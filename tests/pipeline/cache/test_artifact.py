import json
import os
import time
from pathlib import Path

import h5py
import pytest

from vqaflow.pipeline.cache.artifact import Artifact
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.hdf5 import save_fields


def write(path):
    save_fields(path, {"value": 1})


def make_artifact(kind, settings=None, *inputs, **options):
    input_map = {item.kind: item for item in inputs}
    return Artifact(kind, f"{kind}-{{fingerprint}}.h5", settings or {}, input_map, **options)


@pytest.fixture
def chain():
    features = make_artifact("features", {"regions": 4})
    model = make_artifact("model", {}, features, is_deterministic=False)
    predictions = make_artifact("predictions", {}, model)
    scores = make_artifact("scores", {}, predictions)
    artifacts = [features, model, predictions, scores]
    for item in artifacts:
        assert item.ensure(write)
    return artifacts


def list_current(chain):
    return [item.is_current() for item in chain]


def test_ensure_writes_a_header_that_h5py_reads(chain):
    with h5py.File(chain[1].path) as file:
        assert file.attrs["format_version"] == 1
        assert file.attrs["code_version"]
        assert json.loads(file.attrs["inputs"]) == {"features": chain[0].fingerprint}
    with h5py.File(chain[0].path) as file:
        assert json.loads(file.attrs["settings"]) == {"regions": 4}


def test_ensure_with_force_makes_downstream_artifacts_stale(chain):
    assert chain[0].ensure(write, not_before=time.time_ns())
    assert list_current(chain) == [True, False, False, False]
    assert [item.ensure(write) for item in chain] == [False, True, True, True]


def test_is_current_ignores_a_deleted_or_rebuilt_deterministic_input(chain):
    chain[0].path.unlink()
    assert list_current(chain) == [False, True, True, True]
    chain[0].ensure(write)
    assert list_current(chain) == [True] * 4


def test_is_current_fails_when_a_nondeterministic_input_is_lost(chain):
    chain[1].path.unlink()
    assert list_current(chain) == [True, False, False, False]
    chain[1].ensure(write)
    assert list_current(chain) == [True, True, False, False]


def test_ensure_rewrites_a_truncated_file(chain):
    os.truncate(chain[0].path, 1000)
    assert chain[0].ensure(write)


def test_ensure_rejects_a_newer_format(chain):
    with h5py.File(chain[0].path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(PipelineError, match="Upgrade"):
        chain[0].ensure(write)


def test_is_current_accepts_a_superset_of_extras():
    without_grids, with_grids = (
        make_artifact("features"),
        make_artifact("features", extras={"grids": True}),
    )
    without_grids.ensure(write)
    assert not with_grids.is_current()
    with_grids.ensure(write)
    assert list_current([without_grids, with_grids]) == [True, True]


def test_ensure_with_extras_keeps_a_forced_revision(chain):
    chain[0].ensure(write, not_before=time.time_ns())
    assert make_artifact("features", {"regions": 4}, extras={"grids": True}).ensure(write)
    assert list_current(chain) == [True, False, False, False]


def test_ensure_keeps_the_old_file_and_partial_work_on_error(chain):
    def fail(path):
        path.with_name("progress").write_text("half")
        raise OSError("disk full")

    def resume(path):
        assert path.with_name("progress").read_text() == "half"
        write(path)

    with pytest.raises(OSError, match="disk full"):
        chain[0].ensure(fail, not_before=time.time_ns())
    assert list_current(chain) == [True] * 4
    assert chain[0].ensure(resume, not_before=time.time_ns())
    assert not list(Path().glob("*.partial"))
