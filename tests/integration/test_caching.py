"""Which stages each change reruns, through Luigi."""

import json
import shutil
from functools import partial
from pathlib import Path

import h5py
import pytest

from tests.support import running
from tests.support.toy_vqa import draw_ellipse, update_json, zip_toy_vqa
from vqaflow.pipeline.errors import USER_ERRORS, PipelineError

RESULTS = {"predictions", "scores", "reports"}
TRAINING = {"models"} | RESULTS
EVERYTHING = {"questions", "annotations", "images", "features", "tokens", "checks"} | TRAINING


@pytest.fixture
def run_stage(toy, tiny_detr):
    run_stage = partial(running.run_stage, data_dir=toy, detector_weights=tiny_detr)
    assert run_stage() == EVERYTHING
    return run_stage


def test_changed_setting_reruns_only_dependent_stages(run_stage):
    assert run_stage() == set()
    assert run_stage(epochs=2) == TRAINING
    assert run_stage(regions=3) == {"features"} | TRAINING
    assert run_stage(max_words=5) == {"tokens", "checks"} | TRAINING
    assert run_stage(device="auto", checkpoint_seconds=1) == set()
    for_test = {"questions", "images", "features", "checks", "predictions", "reports"}
    assert run_stage(eval_split="test") == for_test
    submitted = json.loads(Path("work/runs/latest/predictions.json").read_text())
    assert [row["question_id"] for row in submitted] == [300000, 300001, 301000, 301001]
    assert run_stage() == set()
    assert Path("work/runs/latest/metrics.json").exists()


def test_force_reruns_the_named_stage_and_invalidates_later_ones(run_stage):
    assert run_stage("ExtractFeatures", force=True) == {"features"}
    assert run_stage() == TRAINING
    assert run_stage("TrainModel", force=True) == {"models"}
    assert run_stage() == RESULTS
    assert run_stage("ScoreModel", force=True) == {"scores"}
    assert run_stage() == {"reports"}
    assert run_stage(force=True) == EVERYTHING


def test_input_files_are_keyed_by_content(run_stage, toy):
    update_json(
        toy / "v2_mscoco_val2014_annotations.json",
        lambda file: file["annotations"][0].update(question_type="which"),
    )
    assert run_stage() == {"annotations", "checks", "scores", "reports"}
    update_json(
        toy / "v2_OpenEnded_mscoco_train2014_questions.json",
        lambda file: file["questions"][0].update(question="Which color?"),
    )
    assert run_stage() == {"questions", "annotations", "tokens", "checks"} | TRAINING
    draw_ellipse("black").save(next(toy.glob("val2014/*")))
    assert run_stage() == {"images", "features"} | RESULTS
    assert run_stage(data_dir=zip_toy_vqa(toy, Path("zips"))) == set()
    assert run_stage("DownloadImages", data_dir="zips") == {"images"}
    assert run_stage(data_dir="zips", regions=2) == {"features"} | TRAINING


def test_deleted_artifact_is_rebuilt_only_when_needed(run_stage):
    shutil.rmtree("work/features")
    assert run_stage() == set()
    shutil.rmtree("work/predictions")
    assert run_stage() == {"features", "predictions"}
    assert len(list(Path("work/features").glob("*.h5"))) == 1  # val's alone
    shutil.rmtree("work/models")
    assert run_stage() == {"features"} | TRAINING


def test_features_with_grids_serve_every_model(run_stage):
    def read_train_features():
        with h5py.File(next(Path("work/features").glob("*train*.h5"))) as file:
            return "grids" in file, file["features"][:].tobytes()

    has_grids, features = read_train_features()
    assert not has_grids
    assert run_stage(model="qbn") == {"features"} | TRAINING
    assert read_train_features() == (True, features)
    assert run_stage(model="mlin,qbn") == {"reports"}


def test_each_stage_runs_alone(toy, tiny_detr):
    run_stage = partial(running.run_stage, data_dir=toy, detector_weights=tiny_detr)
    assert run_stage("DownloadImages") == {"questions", "annotations", "images"}
    assert run_stage("TokenizeQuestions") == {"tokens"}
    assert run_stage("CheckData") == {"checks"}
    assert run_stage("ExtractFeatures") == {"features"}
    assert run_stage("TrainModel") == {"models"}
    assert run_stage("Predict") == {"predictions"}
    assert run_stage("ScoreModel") == {"scores"}
    files = {path.name for path in Path("work/runs/latest").iterdir()}
    assert files == {"model.h5", "predictions.json", "metrics.json", "scores.h5", "settings.json"}
    assert run_stage("Report") == {"reports"}
    assert Path("work/runs/latest/report.html").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"data_dir": "nowhere"}, "is not a directory"),
        ({"data_dir": "toy/val2014"}, "contains no file of VQA v2"),
        ({"dataset": "easy-vqa"}, "is not easy-VQA"),
        ({"dataset": "easy-vqa", "data_dir": None, "eval_split": "test"}, "has no split test"),
        ({"glove": "nowhere.txt"}, "--glove nowhere.txt"),
        ({"detector": "bottom-up", "detector_weights": "nowhere.pth"}, "nowhere.pth is not a file"),
    ],
)
def test_scheduling_rejects_invalid_settings_before_any_work(toy, flags, message):
    with pytest.raises(USER_ERRORS, match=message):
        running.run_stage(**{"data_dir": toy} | flags)
    assert not running.get_artifact_mtimes()


def test_scheduling_lists_all_missing_images(toy):
    for path in sorted(toy.glob("train2014/*"))[:2]:
        path.unlink()
    with pytest.raises(
        PipelineError, match=r"(?s)2 of 9 images.*100\.jpg: it is not in .*101\.jpg"
    ):
        running.run_stage(data_dir=toy)
