import shutil

import pytest

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.preflight import Preflight
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.stages.features import FeaturesStage

VQA2_IMAGE_COUNTS = {"train": 82_783, "val": 40_504}


@pytest.fixture
def check_qbn_features(toy, monkeypatch):
    """Return a function that runs the preflight of QBN's features at the size of VQA v2."""
    monkeypatch.setattr(FeaturesStage, "_count_images", lambda s: VQA2_IMAGE_COUNTS[s.split.name])

    def check(free_bytes, *, is_train_finished=False, **flags):
        usage = shutil.disk_usage(".")._replace(free=int(free_bytes))
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        flags |= {"dataset": "vqa2", "model": "qbn", "data_dir": toy}
        stages = FeaturesStage.list_goals(make_plans(resolve_settings(flags)))
        pending_stages = list(stages)
        if is_train_finished:
            train_path = pending_stages.pop(0).path
            train_path.parent.mkdir(parents=True)
            train_path.touch()
        preflight = Preflight(stages, [stage.path for stage in pending_stages])
        for stage in pending_stages:
            FeaturesStage.check_requirements(stage, preflight)
        preflight.finish()

    return check


@pytest.mark.parametrize(
    ("free_bytes", "expected_lines"),
    [
        (
            105e9,
            [
                "--feature-precision int8 (102GB)",
                "--region-scaling channel (50.8GB)",
                "--regions 36 (91.0GB)",
            ],
        ),
        (
            27e9,
            [
                "--feature-precision int8 --region-scaling channel (26.1GB)",
                "--region-scaling channel --regions 36 (18.3GB)",
            ],
        ),
        (1e9, []),
    ],
)
def test_preflight_lists_the_settings_that_fit(free_bytes, expected_lines, check_qbn_features):
    with pytest.raises(PipelineError, match="features 253GB") as error:
        check_qbn_features(free_bytes)
    first_line, *lines = str(error.value).splitlines()
    assert [line.strip() for line in lines] == expected_lines
    assert ("--max-images" in first_line) == (not expected_lines)


def test_preflight_accepts_int8_features_on_a_small_disk(check_qbn_features, capsys):
    check_qbn_features(105e9, feature_precision="int8")
    assert "will store 102GB" in capsys.readouterr().err


def test_preflight_counts_finished_splits_that_a_setting_would_replace(check_qbn_features):
    with pytest.raises(PipelineError, match=r"features 83\.1GB") as error:
        check_qbn_features(50e9, is_train_finished=True)
    assert str(error.value).splitlines()[1:] == [
        "  --region-scaling channel (16.7GB)",
        "  --feature-precision int8 --regions 36 (37.0GB)",
    ]
