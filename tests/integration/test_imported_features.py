"""The pipeline on another tool's precomputed features."""

import json
import shutil
from pathlib import Path

import pytest

import vqaflow
from tests.support.feature_files import write_layout
from tests.support.running import run_stage
from vqaflow.pipeline.errors import PipelineError


def test_pipeline_runs_on_imported_features_without_images(toy):
    source = write_layout("original", [path.name for path in toy.glob("*/*.jpg")])
    for directory in toy.glob("*/"):
        shutil.rmtree(directory)
    flags = {"data_dir": toy, "features": source, "detector": None, "regions": None}
    assert "images" not in run_stage(**flags)
    assert not Path("work/downloads").exists()
    assert json.loads(Path("work/runs/latest/metrics.json").read_text())["detector"] == "imported"
    assert "data:image/jpeg" in Path("work/runs/latest/report.html").read_text()
    with pytest.raises(PipelineError, match="--region-scaling channel"):
        run_stage(**flags, model="qbn")
    with pytest.raises(PipelineError, match="--detector-weights"):
        vqaflow.load("work/runs/latest/model.h5")
