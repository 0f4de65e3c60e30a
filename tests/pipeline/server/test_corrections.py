from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image

from tests.support.custom_data import make_plan
from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from tests.support.serving import encode_png, post_form
from tests.support.shapes import write_csv, write_shape_images
from tests.support.web import run_app
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.data.labels.table import LabelTable
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.server.app import create_app
from vqaflow.pipeline.server.corrections import open_correction_table

TABLE_PATH = Path("my photos/fixes.csv")


@pytest.fixture
def client():
    table = open_correction_table(TABLE_PATH)
    with run_app(
        create_app(build_numpy_predictor(), "127.0.0.1", correction_table=table)
    ) as client:
        yield client


def post_correction(client, **fields):
    return post_form(client, "/corrections", **{"answer": "crimson", "suggestion": "red"} | fields)


def test_first_correction_is_stored_with_its_image_and_remaining_count(client):
    saved = post_correction(client).json()
    [label] = LabelTable(TABLE_PATH).labels.values()
    assert label == (saved["image"], QUESTION, "crimson", "red", "train")
    assert (TABLE_PATH.parent / label.image).read_bytes() == encode_png("red")
    assert "has 1 labeled image. Training on this table alone needs 19 more." in saved["message"]
    assert saved["message"].endswith("--dataset custom --data-dir 'my photos'")


def test_repeated_correction_replaces_its_row(client):
    jpeg = BytesIO()
    Image.new("RGB", (16, 16), "blue").save(jpeg, "JPEG")
    post_correction(client)
    post_correction(client, image=("../../a.html", jpeg.getvalue()), answer="navy")
    assert post_correction(client, answer="=scarlet").json()["image_count"] == 2
    labels = LabelTable(TABLE_PATH).labels.values()
    assert {Path(label.image).suffix: label.answer for label in labels} == {
        ".png": "=scarlet",
        ".jpg": "navy",
    }
    assert set(TABLE_PATH.parent.glob("*/*")) == {TABLE_PATH.parent / row.image for row in labels}


@pytest.mark.parametrize(
    ("fields", "status_code"),
    [
        ({"answer": " "}, 400),
        ({"image": encode_png("red")[:60]}, 400),
        ({"headers": {"Origin": "http://other.example"}}, 403),
        ({"headers": {"Host": "other.example"}}, 400),
    ],
)
def test_rejected_correction_stores_nothing(client, fields, status_code):
    assert post_correction(client, **fields).status_code == status_code
    assert list(TABLE_PATH.parent.glob("[!.]*")) == []


def test_correction_whose_image_cannot_be_written_leaves_no_row(client):
    obstacle = TABLE_PATH.with_name("corrections")
    obstacle.touch()
    assert "corrections" in post_correction(client).json()["error"]
    obstacle.unlink()
    assert post_correction(client, image=encode_png("blue")).json()["image_count"] == 1


def test_open_correction_table_rejects_table_of_user():
    Path("train.csv").write_text("image,question,answer\na.png,Why?,yes\n")
    with pytest.raises(PipelineError, match="changes no other table"):
        open_correction_table(Path("train.csv"))
    assert open_correction_table(Path("photos")).path == Path("photos/vqaflow-labels.csv")


def test_serve_command_rejects_corrections_beyond_loopback(monkeypatch, capsys):
    monkeypatch.setattr("vqaflow.pipeline.server.hosting.get_loopback_address", lambda _: None)
    with pytest.raises(SystemExit, match="1"):
        main(["serve", "--port", "0", "--corrections", str(TABLE_PATH)])
    assert "listens on loopback only" in capsys.readouterr().err
    assert not TABLE_PATH.parent.exists()


def test_custom_dataset_reads_corrections_with_table_of_user(client):
    directory = TABLE_PATH.parent
    user_table = write_csv(directory / "labels.csv", write_shape_images(directory, 12))
    original_content = user_table.read_bytes()
    new_image = post_correction(client).json()["image"]
    known_image = (directory / "photos/0.jpg").read_bytes()
    post_correction(client, image=known_image, question="What colour is it?", answer="pink")
    dataset = make_plan(directory).dataset
    rows = {}
    for split in ("train", "val"):
        questions, annotations = dataset.get_questions(split), dataset.get_annotations(split)
        answers = [annotations.texts[index] for index in annotations.majority]
        rows[split] = list(zip(questions.image_names, questions.questions, answers, strict=True))
    assert (new_image, QUESTION, "crimson") in rows["train"]
    assert ("photos/0.jpg", "What colour is it?", "pink") in rows["train"] + rows["val"]
    assert len(rows["train"] + rows["val"]) == 2 * 12 + 1
    assert user_table.read_bytes() == original_content
