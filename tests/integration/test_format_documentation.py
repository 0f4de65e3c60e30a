from pathlib import Path

import h5py

from tests.support.running import run_stage
from vqaflow.pipeline.cache.artifact import FORMAT_VERSION


def test_format_reference_lists_every_key_of_every_artifact(toy, tiny_detr):
    run_stage(data_dir=toy, detector_weights=tiny_detr, model="qbn")
    reference = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    paths = list(Path("work").glob("*/*.h5"))
    assert paths
    for path in paths:
        with h5py.File(path) as file:
            assert file.attrs["format_version"] == FORMAT_VERSION
            for key in (file.attrs["kind"], *file, *file.attrs):
                assert f"`{key}" in reference, (path, key)
