"""Split columns, unlabeled rows, options, question types and notes of table data sets."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.custom_data import make_plan, read_split_questions, write_placeholder_images
from tests.support.edge_case_datasets import write_case
from tests.support.shapes import write_csv
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.stages.data_check import DataCheckStage

ROWS_DATASET = """
from vqaflow.pipeline.data.datasets.table_dataset import TableDataset

class Rows(TableDataset):
    def rows(self, split):
        return [{"image": f"{n}.png", "question": "Which?", "answer": "this"} for n in range(9)]
"""


def write_records(name, **columns):
    """Write mine/`name` with a distinct image per row, and one list of values per column."""
    row_count = len(next(iter(columns.values())))
    images = {f"{Path(name).stem}{n}.png": (name, n) for n in range(row_count)}
    records = [
        {"image": image, "question": question, "answer": answer}
        | {column: values[n] for column, values in columns.items()}
        for n, (image, question, answer) in enumerate(write_placeholder_images("mine", images))
    ]
    Path("mine", name).write_text(json.dumps(records))


def count_questions(directory="mine", **flags):
    splits = read_split_questions(directory, **flags)
    return {name: len(split.questions) for name, split in splits.items()}


def test_split_column_is_obeyed():
    directory = write_case("split-column", root=Path())
    train, test = read_split_questions(directory).values()
    assert train.image_names == [f"disc{n}.png" for n in range(20)]
    assert test.image_names == [f"disc{n}.png" for n in range(20, 30)]
    assert make_plan(directory).dataset.list_notes() == []


def test_split_column_reports_the_rows_of_an_unused_split():
    write_records("all.json", split=["train"] * 3 + ["val"] * 2 + ["test"])
    assert count_questions() == {"train": 3, "val": 2}
    assert count_questions(train_table="all.json", val_table="all.json") == {"train": 3, "val": 2}
    assert make_plan().dataset.list_notes() == ["Not used: the 1 question(s) whose split is test."]


def test_split_column_with_one_value_keeps_a_val_table_out_of_training():
    write_records("train.json", split=["train"] * 3)
    write_records("val.json", split=["train"] * 2)
    assert count_questions() == {"train": 3, "val": 2}


def test_split_column_without_training_rows_is_rejected():
    write_records("all.json", split=["test"] * 3)
    with pytest.raises(PipelineError, match=r"all\.json: no row has the value train"):
        make_plan()


def test_blank_answers_are_counted_and_left_out_of_training():
    directory = write_case("validate-split", root=Path())
    assert count_questions(directory) == {"train": 19, "val": 10}
    [note] = make_plan(directory).dataset.list_notes()
    assert note.startswith("1 train question(s) are unlabeled")


def test_blank_answers_are_left_out_of_scoring_unless_they_are_the_majority():
    write_records("train.json", answer=["a"] * 10)
    write_records("test.json", answer=["a", "", "b"])
    assert count_questions() == {"train": 10, "test": 2}
    assert make_plan().dataset.get_annotations("test").question_ids.tolist() == [0, 2]

    write_records("test.json", answer=["a", "", ""])
    assert count_questions(eval_split="test")["test"] == 3
    assert not make_plan(eval_split="test").eval_split.has_answers


def test_val_rows_without_any_answer_are_rejected():
    write_records("all.json", split=["train", "val"], answer=["a", ""])
    with pytest.raises(PipelineError, match="no row of the split val has an answer"):
        count_questions()


def test_options_reach_the_questions_and_their_cache_key():
    fingerprints = set()
    write_records("val.json", answer=["red"])
    for options in (["red", "blue"], ["red", "green"]):
        write_records("train.json", answer=["red", "red"], choices=[options, None])
        dataset = make_plan().dataset
        dataset.get_questions("train").save(Path("questions.h5"))
        questions = Questions.load(Path("questions.h5"))
        assert [questions.get_choices(row) for row in range(2)] == [options, []]
        fingerprints.add(dataset.hash_questions("train"))
    assert len(fingerprints) == 2


def test_question_type_is_the_whole_question_where_it_repeats():
    left, right, rare = "Is the left disc red?", "Is the right disc blue?", "Is the sky blue?"
    write_records("train.json", question=[left, right, "What color is it?"] * 3)
    write_records("val.json", question=[left.upper(), right, rare, "What color is it?"])
    annotations = make_plan().dataset.get_annotations("val")
    assert [annotations.texts[index] for index in annotations.question_types] == [
        "is the left disc red",
        "is the right disc blue",
        "is the",
        "what color",  # no other question has this prefix
    ]


def test_data_check_reports_missing_images():
    plan = make_plan(write_case("missing-images", root=Path()))
    [note] = DataCheckStage.get(plan).make_key()["notes"]
    assert note.startswith("30 of 30 images are missing")


def test_conflict_on_identical_copies_names_both_files_and_rows():
    rows = write_placeholder_images("mine", {"a.png": 1, "b.png": 2, "copy.png": 1})
    rows[2][2] = "that"
    write_csv("mine/t.csv", rows)
    assert make_plan().dataset.list_notes() == [
        '1 repeated question(s) have conflicting answers: "Which?" on copy.png and a.png '
        "(that or this), in t.csv row 4 and t.csv row 2."
    ]


def test_dataset_of_a_users_class_is_unpickled_in_a_new_process():
    write_placeholder_images("mine", {f"{n}.png": n for n in range(9)})
    Path("rows.py").write_text(ROWS_DATASET)
    dataset = make_plan(dataset="rows.py:Rows").dataset
    expected = dataset.hash_questions("val")
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).hash_questions('val'))"
    stdout = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(dataset))
    assert stdout.decode().strip() == expected
