from pathlib import Path

import numpy as np
import pytest

from tests.support.feature_files import (
    IMAGE_NAMES,
    format_tsv_line,
    import_to_new_file,
    make_regions,
    write_layout,
)
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.exporting import export_features


@pytest.fixture
def features_path():
    return import_to_new_file(write_layout("bua", IMAGE_NAMES))


def test_export_features_writes_original_tsv(features_path):
    export_features(features_path, Path("out.tsv"), "tsv")
    height, width, boxes, features = make_regions(IMAGE_NAMES[0])
    rounded = features.astype("f2").astype("f4")
    expected = format_tsv_line("original", IMAGE_NAMES[0], height, width, boxes, rounded)
    assert Path("out.tsv").read_bytes().splitlines()[0] == expected.rstrip()


def test_export_features_writes_openvqa_npz(features_path):
    export_features(features_path, Path("out"), "npz")
    height, width, _, features = make_regions(IMAGE_NAMES[0])
    with np.load(f"out/{IMAGE_NAMES[0]}.npz") as file:
        np.testing.assert_array_equal(file["x"], features.astype("f2").astype("f4").T, strict=True)
        assert (file["image_h"], file["image_w"]) == (height, width)


def test_export_features_rejects_existing_output(features_path):
    export_features(features_path, Path("out.tsv"), "tsv")
    with pytest.raises(PipelineError, match="exists"):
        export_features(features_path, Path("out.tsv"), "tsv")
