"""A full run with --feature-precision int8."""

from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import vqaflow
from tests.support.running import run_stage
from vqaflow.extract.image.detr import Detr
from vqaflow.pipeline.features.rows import read_feature_row


def test_int8_run_reuses_fp16_rows_and_reports_and_answers(toy, tiny_detr, monkeypatch):
    flags = {"data_dir": toy, "detector_weights": tiny_detr, "model": "qbn", "max_images": 12}
    run_stage("ExtractFeatures", **flags)
    [fp16_path] = Path("work/features").glob("vqa2-val-*.h5")
    with monkeypatch.context() as context:
        context.delattr(Detr, "encode_batch")
        written = run_stage(**flags, feature_precision="int8")
    assert {"features", "models", "predictions", "reports"} <= written

    [int8_path] = set(Path("work/features").glob("vqa2-val-*.h5")) - {fp16_path}
    with h5py.File(fp16_path) as fp16_file, h5py.File(int8_path) as int8_file:
        assert (fp16_file.attrs["format_version"], int8_file.attrs["format_version"]) == (1, 2)
        expected = fp16_file["grids"][0]
        actual = read_feature_row(int8_file, 0)["grids"]
    np.testing.assert_allclose(actual, expected, atol=np.abs(expected).max() / 200)

    model_path = "work/runs/latest/model.h5"
    reply = vqaflow.load(model_path).ask(Image.new("RGB", (32, 32), "red"), "What color is it?")
    with h5py.File(model_path) as file:
        assert reply.answer in list(file["answers"].asstr())

    # A model without grids averages those of the same file.
    written = run_stage("ScoreModel", **flags | {"model": "mlin"}, feature_precision="int8")
    assert "features" not in written
    assert "scores" in written
