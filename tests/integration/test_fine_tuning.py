"""Fine-tuning from a lone model file learns a new question, and keeps the others."""

import contextlib
import shutil
from pathlib import Path

import h5py
import pytest

from tests.conftest import build_shared_directory
from tests.support.custom_data import LATEST, read_latest_json
from tests.support.running import WEIGHTLESS_FLAGS, run_stage
from tests.support.scenes import NEW_QUESTION, list_base_rows, list_new_rows, write_table
from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.inference.model_file import ModelMetadata, load_attributes

FLAGS = WEIGHTLESS_FLAGS | {
    "dataset": "custom",
    "detector": f"{Path(__file__).parents[1]}/support/centroid_encoder.py:Centroid",
    "regions": 1,
    "precision": "fp32",
    "standardise": True,
    "model": "butd",
    "width": 32,
    "learning_rate": 0.01,
    "warmup_steps": 20,  # without it, the base model of some seeds does not converge
    "rate_schedule": "cosine",
    "average_weights": False,
    "dropout": 0,
    "classifier_dropout": 0,
    "batch_size": 128,
    "epochs": 20,
    "held_out": 0,
    "blend": False,  # The kernel regression could hide what the network fails to learn.
}
# The refit stops at the best epoch, and with a decaying rate it would not converge by then.
BASE_FLAGS = FLAGS | {"epochs": 60, "held_out": 0.15, "rate_schedule": "1"}
TRAINING_SEEDS = {"new_images": range(500, 590), "base_images": range(90)}
SCORED_SEEDS = range(1000, 1030)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with base.h5, without its data, and a data set for each of `TRAINING_SEEDS`."""

    def list_all_rows(scene):
        return list_base_rows(scene) + list_new_rows(scene)

    def write_directory(path):
        with contextlib.chdir(path):
            write_table(Path("base/train.csv"), range(90), list_base_rows)
            write_table(Path("base/val.csv"), SCORED_SEEDS, list_base_rows)
            run_stage("ScoreModel", **BASE_FLAGS, data_dir="base")
            shutil.copy(LATEST / "model.h5", "base.h5")
            shutil.rmtree("work")
            shutil.rmtree("base")
            for name, seeds in TRAINING_SEEDS.items():
                write_table(Path(name, "train.csv"), seeds, list_new_rows)
                write_table(Path(name, "val.csv"), SCORED_SEEDS, list_all_rows)

    return build_shared_directory(tmp_path_factory, "fine-tuning", write_directory)


def assert_both_tasks_are_learned():
    """Assert on the latest run's new question, and on the mean of the base model's questions."""
    metrics = read_latest_json("metrics.json")
    scores, base_scores = metrics["per_question_type"], metrics["base_model"]["per_question_type"]
    assert scores.pop("which side") >= 90
    assert base_scores.pop("which side") == 0
    assert sum(base_scores.values()) / len(base_scores) >= 90
    assert (sum(base_scores.values()) - sum(scores.values())) / len(scores) <= 3


@pytest.mark.parametrize("images", TRAINING_SEEDS)
def test_fine_tuning_learns_new_question_and_keeps_the_others(directory, images):
    run_stage("ScoreModel", **FLAGS, data_dir=directory / images, from_model=directory / "base.h5")
    assert_both_tasks_are_learned()


def test_fine_tuning_replays_questions_that_the_model_file_does_not_store(directory):
    shutil.copy(directory / "base.h5", "base.h5")
    with h5py.File("base.h5", "r+") as file:  # as in a file of 0.2.0, but with one example
        del file["repeated_questions"]
        file["examples"][()] = '["Is it red?"]'
    run_stage("ScoreModel", **FLAGS, data_dir=directory / "new_images", from_model="base.h5")
    assert_both_tasks_are_learned()
    stored_questions = ModelMetadata.load(LATEST / "model.h5").repeated_questions
    assert stored_questions == [NEW_QUESTION, "Is it red?"]


def test_corrections_of_base_images_are_validated_and_compared_with_the_base(directory, capsys):
    write_table(Path("mine/labels.csv"), range(50), list_new_rows)
    flags = FLAGS | {"held_out": 0.15, "epochs": 2, "blend": True}
    flags["from_model"] = directory / "base.h5"
    run_stage(**flags, data_dir="mine")

    data = TrainingSet.load(*Path("work/replay").glob("*.h5"))
    labeled_count = len(data.questions) - data.replayed_count
    assert load_attributes(LATEST / "model.h5")["held_out"] == round(0.15 * labeled_count)
    metrics = read_latest_json("metrics.json")
    assert metrics["questions"] == metrics["overlap"]["questions"] == 50 - labeled_count
    base = metrics["base_model"]
    assert (base["overall"], base["gain"]["points"]) == (0, metrics["overall"])
    assert base["agreement"]["questions"] == 6 * metrics["questions"]
    sentence = "The base model scores 0.00 on the same questions."
    assert sentence in capsys.readouterr().out
    assert sentence in (LATEST / "report.html").read_text()
    assert run_stage(**flags, data_dir="mine") == set()
