"""End-to-end training and fine-tuning on a custom data set."""

import csv
import json
import tomllib
from html import unescape
from pathlib import Path

import pytest
import torch

from tests.support.custom_data import LATEST, make_plan, read_latest_json
from tests.support.running import WEIGHTLESS_FLAGS, run_stage
from tests.support.shapes import write_csv, write_shape_images
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.settings.schema import RuntimeSettings
from vqaflow.pipeline.stages.scores import get_run_directory

DATASET_FLAGS = {"dataset": "custom", "data_dir": "mine"}


def read_prediction_rows():
    return list(csv.DictReader((LATEST / "predictions.csv").read_text("utf-8-sig").splitlines()))


def test_pipeline_preserves_answer_strings_and_escapes_formulas():
    answers = ["None", "NA", "007", "TRUE", "1.0", "=1+1"]
    images = [row[0] for row in write_shape_images(Path("mine"), 3)[::2]]
    rows = [
        [image, f"=Is it {index}?", answer]
        for image in images
        for index, answer in enumerate(answers)
    ]
    write_csv("mine/train.csv", rows)
    write_csv("mine/val.csv", [[image, text, answer.lower()] for image, text, answer in rows[:6]])
    Path("mine/test.jsonl").write_text(json.dumps({"image": images[0], "question": "is it 2"}))
    flags = WEIGHTLESS_FLAGS | DATASET_FLAGS | {"epochs": 150, "learning_rate": 0.01}
    run_stage(**flags)
    assert [entry["answer"] for entry in read_latest_json("predictions.json")] == answers
    assert read_latest_json("metrics.json")["overall"] == 100
    last_row = read_prediction_rows()[-1]
    assert (last_row["question"], last_row["prediction"]) == ("'=Is it 5?", "'=1+1")

    # The settings in the report reproduce the run.
    config = unescape((LATEST / "report.html").read_text().split("<pre>")[1].split("</pre>")[0])
    assert (
        get_run_directory(*make_plans(resolve_settings(tomllib.loads(config)))) == LATEST.resolve()
    )

    assert "models" not in run_stage(**flags, eval_split="test")
    assert "007" in (LATEST / "predictions.csv").read_text()


def test_default_settings_learn_an_easy_task_from_144_rows(trained_run_directory):
    metrics = json.loads((trained_run_directory / "work/runs/latest/metrics.json").read_text())
    assert metrics["overall"] >= 85
    assert metrics["controls"]["shuffled_images"]["overall"] < 50


def test_fine_tuning_keeps_the_weights_and_extends_both_vocabularies(tiny_run_directory):
    base_path = tiny_run_directory / "work/runs/latest/model.h5"
    rows = write_shape_images(Path("mine"), 5)
    write_csv("mine/labels.csv", [[image, "Which hue?", "mauve"] for image, *_ in rows[::2]] + rows)
    # None unsets a flag of `run_stage`, so that its value comes from the base model.
    flags = dict.fromkeys(["detector", "image_size", "regions", "width", "word_width"])
    flags |= DATASET_FLAGS | {"from_model": base_path}
    run_stage("ScoreModel", **flags, learning_rate=1e-9)
    base = Predictor.load(base_path, RuntimeSettings())
    fine_tuned = Predictor.load(LATEST / "model.h5", RuntimeSettings())
    assert fine_tuned.answers == [*base.answers, "mauve"]
    assert fine_tuned.tokenizer.get_vocab().items() > base.tokenizer.get_vocab().items()
    assert "hue" in fine_tuned.tokenizer.get_vocab()
    fine_tuned_weights = fine_tuned.network.state_dict()
    for name, base_tensor in base.network.state_dict().items():
        if name != "matching.log_prior":  # the prior is recomputed from the new rows
            torch.testing.assert_close(fine_tuned_weights[name][: len(base_tensor)], base_tensor)

    run_stage(**flags, epochs=80)
    hue_rows = [row for row in read_prediction_rows() if "hue" in row["question"]]
    assert {row["prediction"] for row in hue_rows} == {"mauve"}
    with pytest.raises(PipelineError, match="--width 64: --from-model needs 32"):
        make_plan(from_model=base_path, width=64)
    with pytest.raises(PipelineError, match="--detector detr: --from-model needs siglip"):
        make_plan(from_model=base_path, detector="detr")
