import csv
from pathlib import Path

import pytest
from PIL import Image

import vqaflow
from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from vqaflow.pipeline.cli import inference, main
from vqaflow.pipeline.errors import PipelineError

COLORS = {"-dash.png": "red", "copy.png": "red", "nested/b.png": "blue"}
OTHER_QUESTION = "Is it far away?"


@pytest.fixture
def predictor(monkeypatch):
    """The model of every command. It also writes the directory photos/."""
    Path("photos/nested").mkdir(parents=True)
    Path("photos/notes.md").write_text("not an image")
    for name, color in COLORS.items():
        Image.new("RGB", (8, 8), color).save(Path("photos", name))
    model = build_numpy_predictor()
    monkeypatch.setattr(inference, "load_model_argument", lambda _: model)
    return model


@pytest.mark.parametrize("top", ["1", "3"])
def test_predict_command_writes_table_that_is_read_as_labels(predictor, top):
    questions = ["--question", QUESTION, "--question", OTHER_QUESTION, "--question", QUESTION]
    main(["predict", "model.h5", "photos", *questions, "--top", top, "--out", "photos/review.csv"])
    with open("photos/review.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(Path(row["image"]), row["question"], row["answer"], row["sure"]) for row in rows] == [
        (Path(name), question, color, str(question == QUESTION))
        for name, color in COLORS.items()
        for question in (QUESTION, OTHER_QUESTION)
    ]
    metrics = predictor.evaluate("photos/review.csv")
    assert (metrics["overall"], metrics["rule"]) == (100, "caseless")


def test_predict_directory_ranks_answers_like_ask(predictor):
    Image.new("RGB", (8, 8), (0, 40, 240)).save("photos/nested/b.png")
    frame = vqaflow.predict_directory(predictor, "photos", QUESTION, top=2)
    assert list(frame.columns[5:]) == ["prediction_2", "probability_2"]
    expected = predictor.ask("photos/nested/b.png", QUESTION).answers[1]
    assert frame.prediction_2[2] == expected.answer == "green"
    assert frame.probability_2[2] == pytest.approx(expected.probability, abs=1e-4)
    first_answers = vqaflow.predict_directory(predictor, "photos", QUESTION)
    assert first_answers.equals(frame[first_answers.columns])


def test_predict_directory_reports_or_skips_unreadable_image(predictor):
    Path("photos/copy.png").write_bytes(b"truncated")
    with pytest.raises(PipelineError, match=r"(?s)1 of 3 images.*copy\.png"):
        vqaflow.predict_directory(predictor, "photos", QUESTION, top=2)
    frame = vqaflow.predict_directory(predictor, "photos", QUESTION, top=2, skip_bad_images=True)
    assert frame.answer.tolist() == ["red", "", "blue"]


@pytest.mark.usefixtures("predictor")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["photos"], "Pass --question"),
        (["missing", "--question", QUESTION], "not a file or a directory"),
        (["photos", "--question", " "], "Ask a question of 1 to"),
        (["photos", "--question", QUESTION, "--rule", "any"], "--rule does not apply"),
        (["photos/notes.md", "--top", "2"], "--top does not apply"),
        (["empty", "--question", QUESTION], "contains no images"),
    ],
)
def test_predict_command_rejects_invalid_arguments(arguments, expected, capsys):
    Path("empty").mkdir()
    with pytest.raises(SystemExit, match="1"):
        main(["predict", "model.h5", *arguments])
    assert expected in capsys.readouterr().err
