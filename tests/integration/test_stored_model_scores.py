"""--answer-list, --use-model with a file of 0.1.0, and `compare` with a run of 0.1.0."""

import json
import shutil
from pathlib import Path

import h5py
import pytest

from tests.support.custom_data import LATEST, read_latest_json
from tests.support.running import WEIGHTLESS_FLAGS, run_stage
from tests.support.scenes import write_table
from tests.support.shapes import COLORS
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.compare import compare_runs
from vqaflow.pipeline.evaluation.score import Scores

FLAGS = WEIGHTLESS_FLAGS | {"dataset": "custom", "data_dir": "mine", "model": "butd", "held_out": 0}


def write_colors(name, seeds, colors=COLORS):
    def list_rows(scene):
        return [[scene.name, "What color is it?", scene.color]] if scene.color in colors else []

    write_table(Path("mine", name), seeds, list_rows)


def get_percentage(*colors):
    lines = Path("mine/val.csv").read_text().splitlines()[1:]
    return round(100 * sum(line.endswith(colors) for line in lines) / len(lines), 2)


@pytest.fixture(autouse=True)
def _tables():
    write_colors("train.csv", range(20), ("red", "green", "blue"))
    write_colors("val.csv", range(100, 120))


def test_answer_list_counts_untrained_answers_and_restricts_a_stored_model():
    Path("answers.json").write_text(json.dumps(list(COLORS)))
    run_stage("ScoreModel", **FLAGS, answer_list="answers.json")
    assert read_latest_json("metrics.json")["outside_classes"] == get_percentage("yellow") > 0

    shutil.copy(LATEST / "model.h5", "model.h5")
    for color in ("red", "blue"):  # the same path, so the cache key must hash the content
        Path("answers.json").write_text(json.dumps([color, "yellow"]))
        run_stage("ScoreModel", **FLAGS, use_model="model.h5", answer_list="answers.json")
        assert {row["answer"] for row in read_latest_json("predictions.json")} <= {color, "yellow"}
        outside_classes = read_latest_json("metrics.json")["outside_classes"]
        assert outside_classes == 100 - get_percentage(color)


def test_use_model_notes_a_file_without_training_images(capsys):
    note = "model.h5 does not record its training images, so some may be scored here."
    run_stage("ScoreModel", **FLAGS)
    shutil.copy(LATEST / "model.h5", "model.h5")
    run_stage("ScoreModel", **FLAGS, use_model="model.h5")
    assert note not in capsys.readouterr().out

    shutil.rmtree("work")
    with h5py.File("model.h5", "r+") as file:
        del file["training_images"]
    run_stage(**FLAGS, use_model="model.h5")
    assert note in capsys.readouterr().out
    assert note in (LATEST / "report.html").read_text()


def test_compare_aligns_a_run_without_content_fingerprint_on_common_questions(caplog):
    run_stage("ScoreModel", **FLAGS)
    old_run = LATEST.resolve()
    with h5py.File(old_run / "scores.h5", "r+") as file:
        del file["content"]
    write_colors("val.csv", range(124, 111, -1))
    run_stage("ScoreModel", **FLAGS, seed=1)

    old, new = (Scores.load(path / "scores.h5").accuracy[0] for path in (old_run, LATEST))
    expected = 100 * (new[5:].mean() - old[12:].mean())
    assert compare_runs(old_run, LATEST).points == pytest.approx(expected)
    assert "scored 20 and 13 questions, and are compared on the 8" in caplog.text
    assert "unreliable: it resamples 8 image(s)" in caplog.text

    shutil.rmtree("work/annotations")
    with pytest.raises(PipelineError, match="no longer in its work directory"):
        compare_runs(old_run, LATEST)
