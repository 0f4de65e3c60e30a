"""The report's evidence, computed by running the image encoder on occluded images."""

from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.running import run_stage
from vqaflow.pipeline.inference import attribution


def patch_with_spy(function_name):
    return patch.object(attribution, function_name, wraps=getattr(attribution, function_name))


@pytest.mark.parametrize("occlusion", [True, False])
def test_report_attributes_by_occlusion_unless_disabled(toy, tiny_detr, occlusion):
    with (
        patch_with_spy("compute_occlusion_evidence") as occlusion_spy,
        patch_with_spy("compute_masking_evidence") as masking_spy,
    ):
        run_stage(data_dir=toy, detector_weights=tiny_detr, image_size=32, occlusion=occlusion)
    assert occlusion_spy.called == occlusion
    # The report falls back to masking when occlusion raises an error.
    assert masking_spy.called != occlusion
    assert "with its evidence" in Path("work/runs/latest/report.html").read_text()
