"""`vqaflow extract` with the default pretrained DETR."""

import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.processes import BIN_DIRECTORY
from tests.support.toy_vqa import draw_ellipse
from vqaflow.pipeline.cli import main


@pytest.fixture(autouse=True)
def _image_directory():
    Path("photos/day 2").mkdir(parents=True)
    draw_ellipse("red").save("photos/a.JPG", "JPEG")
    draw_ellipse("blue", (40, 90)).save("photos/day 2/é.jpg", "PNG")
    Path("photos/notes.txt").write_text("not an image")
    Path("photos/._a.JPG").write_text("macOS metadata")


def extract_datasets(*flags):
    main(["extract", "photos", "--out", "out.h5", "--image-size", "32", "--device", "cpu", *flags])
    with h5py.File("out.h5") as file:
        return {name: dataset[:] for name, dataset in file.items()}


def test_extract_writes_documented_layout():
    datasets = extract_datasets("--grids")
    assert [name.decode() for name in datasets["names"]] == ["a.JPG", "day 2/é.jpg"]
    assert datasets["image_sizes"].tolist() == [[48, 64], [90, 40]]
    assert datasets["counts"].tolist() == [100, 100]
    assert datasets["features"].shape == (2, 100, 2048)
    assert datasets["features"].dtype == np.float16
    assert (datasets["boxes"] <= np.tile(datasets["image_sizes"][:, None, ::-1], 2)).all()
    assert (np.diff(datasets["scores"]) <= 0).all()
    assert datasets["classes"].shape == (2, 100)
    pooled = datasets["grids"].astype(np.float32).mean((2, 3))
    np.testing.assert_allclose(pooled, datasets["features"], rtol=2e-3, atol=1e-5)


def test_extract_keeps_confident_regions_with_min_regions():
    datasets = extract_datasets("--regions", "20", "--min-regions", "3")
    confident_counts = (datasets["scores"] >= 0.2).sum(1)
    assert datasets["counts"].tolist() == np.maximum(3, confident_counts).tolist()


@pytest.mark.parametrize("failure", [404, "html"])
def test_extract_reports_hub_failure_without_traceback(server, failure):
    server.failures[:] = [failure] * 100
    environment = os.environ | {"HF_ENDPOINT": server.url, "HF_HOME": "hub", "HF_HUB_CACHE": "hub"}
    command = [BIN_DIRECTORY / "vqaflow", "extract", "photos", "--out", "out.h5"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "error: Cannot load facebook/detr-resnet-50" in result.stderr
    assert "Traceback" not in result.stderr
