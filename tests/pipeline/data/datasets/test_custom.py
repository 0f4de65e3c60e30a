"""The assignment of a custom data set's tables to splits, and its cache keys."""

import pickle
from pathlib import Path

import pytest

from tests.support.custom_data import (
    make_plan,
    read_split_questions,
    write_parquet,
    write_placeholder_images,
)
from tests.support.shapes import write_csv, write_shape_images
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.stages.images import ImagesStage
from vqaflow.pipeline.stages.scores import ScoresStage


def write_tables(*names):
    """Write tables with disjoint images: 10 for the first table, 11 for the second, and so on."""
    for index, name in enumerate(names):
        images = {f"{index}-{n}.png": (index, n) for n in range(10 + index)}
        path = Path("mine", name)
        write_csv(path, write_placeholder_images(path.parent, images))


def count_questions(directory="mine", **flags):
    splits = read_split_questions(directory, **flags)
    return {name: len(split.questions) for name, split in splits.items()}


def test_single_table_is_split_by_image_regardless_of_its_format():
    rows = write_shape_images(Path("mine"), 10)
    write_csv("mine/labels.csv", rows)
    Path("mine/~$labels.xlsx").touch()  # Excel's lock file
    train, val = read_split_questions().values()
    assert len(train.questions) + len(val.questions) == 20
    assert 0 < len(val.questions) < len(train.questions)
    assert not set(train.image_names) & set(val.image_names)

    fingerprint = ScoresStage.get(make_plan()).artifact.fingerprint
    write_csv("mine/labels.csv", [[], *rows], delimiter=";")
    assert ScoresStage.get(make_plan()).artifact.fingerprint == fingerprint

    write_csv("mine/more.tsv", rows)
    with pytest.raises(PipelineError, match="could each be the train table"):
        make_plan()


@pytest.mark.parametrize(
    ("tables", "eval_split"),
    [
        (["train.csv", "dev.csv"], "val"),
        (["train.csv", "eval.csv"], "test"),
        (["train.csv", "test.csv"], "test"),
        (["data_Training.csv", "myValidation2.csv"], "val"),
        (["labels.csv", "valid.txt"], "val"),
        (["train/metadata.csv", "validation/metadata.csv"], "val"),
    ],
)
def test_split_is_inferred_from_table_path(tables, eval_split):
    write_tables(*tables)
    assert count_questions() == {"train": 10, eval_split: 11}
    assert make_plan().eval_split.has_answers


def test_labeled_test_table_allows_an_automatic_val_split(edge_case_directory):
    counts = count_questions(edge_case_directory / "labelled-test", eval_split="val")
    assert counts["train"] + counts["val"] == 20
    assert count_questions(edge_case_directory / "dev-table") == {"train": 20, "val": 10}


def test_two_train_tables_need_the_train_table_flag(edge_case_directory):
    with pytest.raises(PipelineError, match=r"train2\.csv could each be.*--train-table"):
        make_plan(edge_case_directory / "second-table")
    assert (
        sum(
            count_questions(edge_case_directory / "second-table", train_table="train*.csv").values()
        )
        == 30
    )


def test_table_without_a_split_name_needs_the_table_flags():
    write_tables("train.csv", "holdout.csv", "all.csv")
    Path("mine/cameras.csv").write_text("image,camera\na,b")
    with pytest.raises(PipelineError, match=r"all\.csv, .*holdout\.csv has questions.*--val-table"):
        make_plan()

    flags = {"train_table": "mine/train.csv", "val_table": "holdout.csv"}
    expected_counts = {"train": 10, "val": 11}
    assert count_questions(**flags) == expected_counts
    assert count_questions(None, **flags | {"val_table": "mine/holdout.csv"}) == expected_counts
    assert "Not used: all.csv, cameras.csv." in make_plan(**flags).dataset.list_notes()
    with pytest.raises(PipelineError, match="Add --dataset custom"):
        make_plan(dataset="vqa2", **flags)


def test_parquet_shards_form_one_table():
    shard_names = ["train-00000-of-00002", "train-00001-of-00002-ab", "test-0-of-1"]
    for index, name in enumerate(shard_names):
        record = {"image": {"bytes": b"%d" % index, "path": None}, "question": "b", "answer": "c"}
        write_parquet(f"mine/data/{name}.parquet", [record])
    assert count_questions() == {"train": 2, "test": 1}


def test_backup_table_is_ignored_and_invalid_table_raises():
    write_tables("labels.csv", "backup/test.csv")
    assert list(count_questions()) == ["train", "val"]

    Path("mine/dev.csv").write_text("x,y,z\na,b,c")
    with pytest.raises(PipelineError, match=r"dev\.csv has no header.*are x, y, z"):
        make_plan()

    Path("other").mkdir()
    Path("other/README.txt").write_text("Hello")
    Path("other/sheet.txt").write_text("image\tquestion\tanswer", "utf-16")
    with pytest.raises(PipelineError, match=r"sheet\.txt is not UTF-8"):
        make_plan("other")


def test_moving_images_invalidates_the_index_but_keeps_its_fingerprint():
    write_tables("t.csv")
    before = ImagesStage.list_goals([make_plan()])[-1].artifact
    Path("mine/images").mkdir()
    for path in Path("mine").glob("*.png"):
        path.rename(f"mine/images/{path.name}")
    after = ImagesStage.list_goals([make_plan()])[-1].artifact
    assert after.fingerprint == before.fingerprint
    assert after.extras != before.extras


def test_custom_dataset_can_be_pickled():
    write_tables("t.csv")
    dataset = make_plan().dataset
    val_fingerprint = dataset.hash_questions("val")
    restored = pickle.loads(pickle.dumps(dataset))
    assert restored.hash_questions("val") == val_fingerprint
    assert restored.hash_images("train") == dataset.hash_images("train")
