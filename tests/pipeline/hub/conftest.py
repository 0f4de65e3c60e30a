import shutil
from pathlib import Path

import pytest

import vqaflow
from tests.support.mock_hub import serve_mock_hub
from tests.support.running import WEIGHTLESS_FLAGS, disable_occlusion
from tests.support.shapes import write_csv, write_shape_images


@pytest.fixture
def hub(tmp_path):
    with serve_mock_hub(tmp_path / "hub-cache") as server:
        yield server


@pytest.fixture(scope="package")
def run(tmp_path_factory):
    """A read-only run on 24 images, with a custom image encoder."""
    directory = tmp_path_factory.mktemp("hub-run")
    write_csv(directory / "data/labels.csv", write_shape_images(directory / "data", 24))
    flags = {"dataset": "custom", "data_dir": directory / "data", "work_dir": directory / "work"}
    with disable_occlusion():
        return vqaflow.train(**WEIGHTLESS_FLAGS | flags)


@pytest.fixture
def model_path(run):
    """A copy of the run's model, without its scores."""
    return Path(shutil.copy(run.folder / "model.h5", "copy.h5"))
