from pathlib import Path

import pytest

from tests.support.custom_data import make_plan, write_placeholder_images
from tests.support.photos import render_photo
from tests.support.shapes import write_csv
from vqaflow.pipeline.data.labels.rows import Label
from vqaflow.pipeline.data.labels.table import DEFAULT_FILE_NAME, LabelTable
from vqaflow.pipeline.errors import PipelineError

DIRECTORY = Path("mine")


@pytest.fixture(autouse=True)
def rows():
    return write_placeholder_images(DIRECTORY, {f"{index}.png": index for index in range(40)})


def save_labels(*labels, file_name=DEFAULT_FILE_NAME):
    table = LabelTable(DIRECTORY / file_name)
    with table.open_transaction():
        for label in labels:
            table.put(label)


def make_labels(indices, split="train", answer="that"):
    return [Label(f"{index}.png", "Which?", answer, split=split) for index in indices]


def read_splits(**flags):
    """Return each split's answers by image name."""
    plan = make_plan(**flags)
    answers_by_split = {}
    for split in plan.splits:
        names = plan.dataset.get_questions(split).image_names
        examples = plan.dataset._selection.get_examples(split)
        assert len(set(names)) == len({example.id for example in examples}) == len(examples)
        answers_by_split[split] = {example.image.name: example.answers for example in examples}
    return answers_by_split


def test_custom_scores_exactly_the_val_labels():
    (DIRECTORY / "notes.txt").write_text("not a table")
    save_labels(*make_labels(range(30), answer="=1+1"), *make_labels([30, 31], "val", "[1, 2]"))
    splits = read_splits()
    assert splits["val"] == {"30.png": ["[1, 2]"], "31.png": ["[1, 2]"]}
    assert splits["train"] == {f"{index}.png": ["=1+1"] for index in range(30)}


def test_custom_keeps_automatic_split_of_user_table(rows):
    write_csv(DIRECTORY / "own.csv", rows[:25])
    before = read_splits()
    save_labels(*make_labels(range(25, 39)), *make_labels([39], "val"))
    after = read_splits()
    assert after["val"] == before["val"] | {"39.png": ["that"]}
    assert after["train"] == before["train"] | {f"{i}.png": ["that"] for i in range(25, 39)}


def test_custom_replaces_user_answer_in_its_split(rows):
    write_csv(DIRECTORY / "train.csv", [*rows[:10], rows[0]])
    write_csv(DIRECTORY / "val.csv", rows[10:12])
    (DIRECTORY / "copy.png").write_text("10")
    save_labels(Label("0.png", "which", "fixed"), Label("copy.png", "Which?", "fixed"))
    splits = read_splits()
    assert splits["val"] == {"10.png": ["fixed"], "11.png": ["this"]}
    assert len(splits["train"]) == 10
    assert splits["train"]["0.png"] == ["fixed"]


def test_custom_does_not_train_on_label_of_scored_image(rows):
    write_csv(DIRECTORY / "val.csv", rows[:2])
    save_labels(Label("0.png", "Other?", "yes"), *make_labels([5, 6]))
    assert read_splits()["train"].keys() == {"5.png", "6.png"}


def test_custom_does_not_train_on_near_duplicate_of_val_label():
    for index in range(5):
        render_photo(index).save(DIRECTORY / f"{index}.png")
    render_photo(0).reduce(2).save(DIRECTORY / "5.png")
    save_labels(*make_labels(range(5)), *make_labels([5], "val"))
    splits = read_splits()
    assert splits["val"].keys() == {"5.png"}
    assert splits["train"].keys() == {"1.png", "2.png", "3.png", "4.png"}


def test_custom_splits_table_of_corrections_automatically():
    save_labels(*make_labels(range(30)), file_name="corrections.csv")
    splits = read_splits()
    assert len(splits["train"]) + len(splits["val"]) == 30
    assert 0 < len(splits["val"]) < 15


def test_custom_fills_blank_answers_of_user_table():
    lines = ["name,question,answer,qid", *(f"{i}.png,Which?,,q{i}" for i in range(20))]
    (DIRECTORY / "own.csv").write_text("\n".join(lines))
    save_labels(*make_labels([*range(10), 30]), *make_labels([10], "val"))
    splits = read_splits(columns="image=name")
    assert splits["val"].keys() == {"10.png"}
    assert len(splits["train"]) == 11


def test_custom_rejects_empty_label_table():
    (DIRECTORY / DEFAULT_FILE_NAME).write_text("image,question,answer,suggestion_status\n")
    with pytest.raises(PipelineError, match="has no labels"):
        make_plan()
