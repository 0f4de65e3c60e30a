"""Exports in fp32 of each type of encoder, compared through `ask`."""

from pathlib import Path

import numpy as np
import pytest

import vqaflow
from tests.support.exporting import QUESTIONS, long_export_test, write_untrained_model
from tests.support.tiny_hub import write_bert, write_image_model, write_siglip
from vqaflow.pipeline.export.examples import make_example_images


def assert_export_matches_original(**flags):
    path = write_untrained_model(Path("model.h5"), **flags)
    original = vqaflow.load(path, device="cpu")
    exported = vqaflow.load(vqaflow.export_model(path, "exported", precision="fp32"))
    image = make_example_images()[0]
    for size, question in zip([(90, 50), (40, 400), (9, 9)], QUESTIONS, strict=True):
        expected = original.ask(image.resize(size), question)
        actual = exported.ask(image.resize(size), question)
        assert dict(actual.answers) == pytest.approx(dict(expected.answers), abs=1e-3)
        np.testing.assert_allclose(np.sort(actual.boxes, 0), np.sort(expected.boxes, 0), atol=0.1)
        assert sorted(actual.classes) == sorted(expected.classes)


@long_export_test
def test_export_model_matches_backbone_with_grids(tmp_path):
    write_image_model("resnet", tmp_path / "weights")
    assert_export_matches_original(
        detector="backbone", detector_weights="weights", image_size=32, region_scaling="cell"
    )


@long_export_test
def test_export_model_matches_transformer_backbone_with_hub_text_model(tmp_path):
    write_image_model("dinov2", tmp_path / "weights")
    write_bert(tmp_path / "bert")
    assert_export_matches_original(
        detector="backbone",
        detector_weights="weights",
        image_size=32,
        question_encoder="frozen",
        text_model="bert",
    )


@long_export_test
@pytest.mark.parametrize("flags", [{}, {"min_regions": 2, "region_scaling": "cell"}])
def test_export_model_matches_detr(tiny_detr, flags):
    assert_export_matches_original(
        detector="detr", detector_weights=str(tiny_detr), image_size=64, regions=12, **flags
    )


@long_export_test
def test_export_model_matches_siglip_in_fp32(tmp_path):
    write_siglip(tmp_path / "weights")
    text_flags = dict.fromkeys(["answers_as_text", "match_answers", "match_question"], False)
    assert_export_matches_original(
        detector="siglip",
        detector_weights="weights",
        image_size=40,
        text_model="weights",
        **text_flags,
    )
