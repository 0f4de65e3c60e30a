"""Tests of the VLM outputs stage in a work directory."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import vqaflow
from tests.support.custom_data import make_plan
from tests.support.running import WEIGHTLESS_FLAGS
from tests.support.shapes import write_csv, write_shape_images
from tests.support.tiny_vlm import write_blip
from vqaflow.extract.errors import CheckpointError
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.vlm_store import VlmOutputStore
from vqaflow.pipeline.graph.runner import run_stages
from vqaflow.pipeline.stages.vlm import VlmOutputsStage
from vqaflow.pipeline.workspace.cleaning import removable

FLAGS = WEIGHTLESS_FLAGS | {"dataset": "custom", "vlm": "blip"}


@pytest.fixture(autouse=True)
def rows():
    """The rows of a custom data set with six training images and two validation images."""
    write_blip(Path("blip"))
    rows = write_shape_images(Path("mine"), 8)
    write_csv("mine/train.csv", rows[:12])
    write_csv("mine/val.csv", rows[12:])
    return rows


def run_vlm(**flags):
    """Run the stage on both splits, and return each question's hidden states or None."""
    plan = make_plan(**FLAGS | flags)
    stages = VlmOutputsStage.list_goals([plan])
    results = {}
    with run_stages(stages):
        for stage in stages:
            questions = stage.questions.load()
            with VlmOutputStore([stage.path]) as store:
                keys = zip(questions.image_names, questions.questions, strict=True)
                states = zip(store.read().hidden_states, store.is_answered, strict=True)
                results |= {
                    key: row if is_answered else None
                    for key, (row, is_answered) in zip(keys, states, strict=True)
                }
    return results


def test_stage_reuses_rows_for_another_subset_and_split(rows):
    expected = run_vlm()
    assert len(expected) == 16
    with patch("vqaflow.extract.vlm.loading.create_vlm", side_effect=AssertionError):
        subset = run_vlm(max_images=2)
        write_csv("mine/train.csv", rows[4:])
        write_csv("mine/val.csv", rows[:4])
        np.testing.assert_equal(run_vlm(), expected)
    assert len(subset) == 8
    np.testing.assert_equal(subset, {key: expected[key] for key in subset})


def test_stage_skips_bad_image(rows):
    Path("mine/photos/1.jpg").write_bytes(b"corrupt")
    results = run_vlm(skip_bad_images=True)
    assert len([name for (name, _), row in results.items() if row is not None]) == 14
    assert results.get(("photos/1.jpg", rows[2][1])) is None


def test_status_and_clean_list_partial_outputs(monkeypatch):
    monkeypatch.setattr("vqaflow.pipeline.features.vlm_worker.SHARD_SIZE", 3)
    release = "vqaflow.pipeline.io.partial_file.PartialFileWriter.release_shard"
    with patch(release, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        run_vlm()
    items = [item for item in vqaflow.status("work")["artifacts"] if item["kind"] == "vlm"]
    assert [(item["state"], item["note"]) for item in items] == [("partial", "50% done")]
    assert [item.kind for item in removable("work")] == ["vlm"]
    run_vlm()
    assert [item.state for item in removable("work", ["vlm"])] == ["cached", "cached"]


def test_stage_rejects_imported_features():
    plan = make_plan(**FLAGS)
    data = plan.settings.data.model_copy(update={"features": Path("features.h5")})
    plan = type(plan)(plan.settings.model_copy(update={"data": data}), plan.splits)
    with pytest.raises(PipelineError, match="Omit --features, or pass --vlm none"):
        VlmOutputsStage.get(plan, plan.eval_split).get_inputs()


def test_preflight_rejects_other_model_before_any_stage_runs():
    Path("blip/config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(CheckpointError, match="not a supported VLM"):
        run_vlm()
    assert not list(Path("work").glob("*/*.h5"))


def test_preflight_requires_disk_space_for_weights(monkeypatch):
    monkeypatch.setattr("vqaflow.pipeline.stages.vlm.count_download_bytes", lambda *_: 10**18)
    with pytest.raises(PipelineError, match="VLM weights to download"):
        run_vlm()
