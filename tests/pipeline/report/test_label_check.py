from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vqaflow
from tests.support.running import WEIGHTLESS_FLAGS, disable_occlusion
from tests.support.shapes import write_csv
from tests.support.training import COLORS, IMAGE_NAMES, write_features
from vqaflow.pipeline.data.records import Annotations, Questions, encode_choices
from vqaflow.pipeline.report import label_check
from vqaflow.pipeline.report.label_check import LabeledSplit, check_labels

QUESTION = "What colour is it?"


def test_report_lists_flipped_training_label_and_writes_both_tables():
    Path("data").mkdir()
    rng = np.random.default_rng(0)
    rows = []
    for index in range(72):
        pixels = rng.integers(0, 90, (8, 8, 3), np.uint8)
        pixels[..., index % 3] += 160
        Image.fromarray(pixels).resize((32, 32)).save(f"data/{index}.png")
        rows.append([f"{index}.png", QUESTION, COLORS[index % 3]])
    rows[3][2] = "blue"
    write_csv("data/train.csv", rows[:66])
    write_csv("data/val.csv", [*rows[66:], ["71.png", "Who made it?", "=unknown"]])
    with disable_occlusion():
        run = vqaflow.train(**WEIGHTLESS_FLAGS | {"dataset": "custom", "data_dir": "data"})

    errors = pd.read_csv(run.folder / "label_errors.csv")
    assert errors.iloc[:, :-1].values.tolist() == [["train", 3, "3.png", QUESTION, "blue", "red"]]
    predictions = pd.read_csv(run.folder / "predictions.csv")
    wrong_answers = pd.read_csv(run.folder / "wrong_answers.csv")
    assert wrong_answers.values.tolist() == predictions[predictions.correct == 0].values.tolist()
    assert "'=unknown" in wrong_answers.answer.tolist()
    report = (run.folder / "report.html").read_text()
    assert "Each of the 73 rows of train and val" in report
    assert "Labeled <b>blue</b>; probably <b>red</b>" in report
    assert f"has {len(wrong_answers)} wrong answer(s). <code>wrong_answers.csv</code>" in report


def make_split(first_answers):
    """Return a split of 40 colors, whose first row is a red image with `first_answers`."""
    answers = [first_answers, *([color] for color in (COLORS * 10)[1:])]
    majority = [row[0] for row in answers]
    annotations = Annotations.from_texts(range(40), answers, majority, majority, majority)
    questions = Questions(np.arange(40), [QUESTION] * 40, IMAGE_NAMES)
    path = write_features("features.h5")
    with h5py.File(path, "r+") as file:
        file["features"][..., len(COLORS) :] = 0  # these channels are noise
    return LabeledSplit("train", questions, annotations, path)


@pytest.mark.parametrize(
    ("answers", "options", "expected"),
    [
        (["blue"], [], ["red"]),
        (["blue"], ["blue", "Red"], ["red"]),
        (["blue"], ["blue", "green"], []),
        (["blue", "blue", "RED"], [], []),
    ],
)
def test_check_labels_suggests_only_new_answer_among_options(answers, options, expected):
    split = make_split(answers)
    questions = replace(split.questions, choices=encode_choices([options, *[[]] * 39]))
    check = check_labels([split._replace(questions=questions)])
    assert [candidate.suggestion for candidate in check.candidates] == expected


def test_check_labels_skips_large_data_set_without_reading_features(monkeypatch):
    monkeypatch.setattr(label_check, "MAX_CHECKED_ROWS", 39)
    split = make_split(["blue"])._replace(features_path=Path("missing.h5"))
    assert check_labels([split]) == (["train"], 40, None)
