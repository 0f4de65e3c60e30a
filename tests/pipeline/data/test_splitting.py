import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.custom_data import read_split_questions, write_placeholder_images
from tests.support.shapes import write_csv
from vqaflow.pipeline.data.splitting import select_val_groups
from vqaflow.pipeline.errors import PipelineError

IMAGE_NAMES = st.text("abc ()", min_size=1, max_size=5).map("p{}.png".format)


def assign_splits(content_by_name):
    """Split a new one-table data set, and return its (image content, split) pairs."""
    directory = Path(mkdtemp(dir="."))
    write_csv(directory / "t.csv", write_placeholder_images(directory, content_by_name))
    return {
        (content_by_name[name], split)
        for split, questions in read_split_questions(directory).items()
        for name in questions.image_names
    }


@settings(max_examples=25)
@given(
    added_images=st.dictionaries(IMAGE_NAMES, st.integers(0, 60)),
    order=st.permutations(range(40)),
    seed=st.integers(0, 9),
)
def test_automatic_split_is_stable_under_renaming_copying_reordering_and_adding(
    added_images, order, seed
):
    before = assign_splits({f"{index}.png": (seed, index) for index in range(40)})
    added = {name: (seed, content) for name, content in added_images.items()}
    renamed = {f"new/{index}.png": (seed, content) for index, content in enumerate(order)}
    after = assign_splits(added | renamed)
    assert before <= after
    assert len(after) == len(dict(after))  # no image is in both splits


@given(st.sets(st.integers(0, 2**64 - 1), min_size=2), st.data())
def test_select_val_groups_fills_both_splits_and_omits_excluded_images(hashes, data):
    excluded = data.draw(st.sets(st.sampled_from(sorted(hashes)), max_size=len(hashes) - 1))
    val_hashes = select_val_groups(hashes, excluded)
    assert set() < val_hashes < hashes
    assert not val_hashes & excluded


def test_automatic_split_keeps_copies_of_an_image_together(edge_case_directory):
    train_names, val_names = (
        {name.replace(" (1)", "") for name in questions.image_names}
        for questions in read_split_questions(edge_case_directory / "copies").values()
    )
    assert not train_names & val_names
    assert len(train_names) + len(val_names) == 40


def test_automatic_split_rejects_a_single_image():
    write_csv("t.csv", write_placeholder_images(".", {"a.png": 1, "copy.png": 1}))
    with pytest.raises(PipelineError, match=r"t\.csv needs at least two different images"):
        read_split_questions(".")


def test_scored_questions_are_excluded_from_training(edge_case_directory):
    splits = read_split_questions(edge_case_directory / "val-within-train")
    assert {name: len(split.questions) for name, split in splits.items()} == {
        "train": 30,
        "val": 10,
    }

    write_csv("train.csv", write_placeholder_images(".", {"a.png": 1, "b.png": 2}))
    write_placeholder_images(".", {"copy.png": 1})
    write_csv("val.csv", [["copy.png", "which", "this"]])
    assert read_split_questions(".")["train"].image_names == ["b.png"]

    shutil.copy("train.csv", "val.csv")
    with pytest.raises(PipelineError, match="no training question remains"):
        read_split_questions(".")


def test_max_images_samples_every_class():
    classes = {"cat", "dog", "owl"}
    images = {f"{label}/{n}.png": (label, n) for label in sorted(classes) for n in range(40)}
    write_placeholder_images(".", images)
    write_csv("t.csv", [[name, "What?", label] for name, (label, _) in images.items()])
    for questions in read_split_questions(".", max_images=6).values():
        assert len(questions.image_names) == 6
        assert {images[name][0] for name in questions.image_names} == classes
