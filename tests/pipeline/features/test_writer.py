from pathlib import Path

import pytest

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.writer import FeatureWriter, get_completed_fraction, make_row_layout
from vqaflow.pipeline.io.hdf5 import load_fields

PATH = Path("draft.h5")
NAMES = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
LAYOUT = make_row_layout(2, 4, grids=False)
PROVENANCE = {"detector_weights": "first"}


def test_feature_writer_resumes_from_released_flags_format():
    assert get_completed_fraction(PATH) is None
    FeatureWriter.open_or_create(PATH, NAMES, LAYOUT, PROVENANCE).write({1: {"counts": 2}})
    assert Path("done").read_bytes() == b"\0\1\0\0"
    assert get_completed_fraction(PATH) == 0.25
    writer = FeatureWriter.open_or_create(PATH, NAMES, LAYOUT, PROVENANCE)
    writer.write({row: {"counts": 1} for row in range(4)})
    assert load_fields(PATH)["counts"].tolist() == [1, 2, 1, 1]


def test_feature_writer_rejects_other_detector_weights():
    FeatureWriter.open_or_create(PATH, NAMES, LAYOUT, PROVENANCE)
    with pytest.raises(PipelineError, match="other detector weights"):
        FeatureWriter.open_or_create(PATH, NAMES, LAYOUT, {"detector_weights": "second"})


def test_feature_writer_rejects_other_dtype():
    FeatureWriter.open_or_create(PATH, NAMES, LAYOUT, PROVENANCE | {"dtype": "torch.int8"})
    with pytest.raises(PipelineError, match=r"in torch\.int8, but .* in torch\.float16"):
        FeatureWriter.open_or_create(PATH, NAMES, LAYOUT, PROVENANCE | {"dtype": "torch.float16"})


def test_feature_writer_rejects_other_precision():
    FeatureWriter.open_or_create(PATH, NAMES, LAYOUT, PROVENANCE)
    with pytest.raises(PipelineError, match="started with --feature-precision fp16"):
        FeatureWriter(PATH, make_row_layout(2, 4, False, "int8"), PROVENANCE)
