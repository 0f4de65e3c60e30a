import unicodedata
from pathlib import Path

import pytest

from tests.support.custom_data import (
    make_plan,
    read_examples,
    read_split_questions,
    write_placeholder_images,
)
from tests.support.edge_case_datasets import write_case
from tests.support.shapes import write_csv
from vqaflow.pipeline.errors import PipelineError


def list_image_files(plan, split):
    return plan.dataset.fetch_images(split).members


@pytest.mark.parametrize(
    ("case", "expected_file"), [("ids-without-suffix", "images/7.png"), ("other-case", "7.png")]
)
def test_resolver_matches_an_inexact_but_unambiguous_name(edge_case_directory, case, expected_file):
    plan = make_plan(edge_case_directory / case)
    files = list_image_files(plan, "train") + list_image_files(plan, "val")
    assert len(set(files)) == 30
    assert expected_file in files


def test_resolver_handles_decomposed_accents_and_symlinks():
    decomposed_name = unicodedata.normalize("NFD", "photos/café.png")
    write_placeholder_images("mine", {decomposed_name: 1, "b.png": 2})
    Path("link").symlink_to("mine")
    write_csv("mine/train.csv", [["café.png", "q", "a"], [Path.cwd() / "link/b.png", "q", "a"]])
    write_csv("mine/val.csv", [["b.png", "other", "a"]])
    assert list_image_files(make_plan("link"), "train") == [decomposed_name, "b.png"]


def test_resolver_never_matches_an_image_of_another_split_directory():
    write_placeholder_images("mine", {"train/1.png": 1, "val/1.png": 2, "val/2.png": 3})
    write_csv("mine/train.csv", [["1.png", "q", "a"]])
    write_csv("mine/val.csv", [["1.png", "q", "a"]])
    assert list_image_files(make_plan(), "train") == ["train/1.png"]
    assert list_image_files(make_plan(), "val") == ["val/1.png"]
    train, val = read_split_questions().values()
    assert train.image_names != val.image_names

    write_csv("mine/train.csv", [["1.png", "q", "a"], ["2.png", "q", "a"]])
    with pytest.raises(PipelineError, match=r"2\.png: it is not in"):
        list_image_files(make_plan(), "train")


def test_missing_images_error_is_short_and_suggests_similar_names():
    rows = write_placeholder_images("mine", {f"img_{index}.png": index for index in range(200)})
    write_csv("mine/t.csv", [[name.replace("img_", "im"), *cells] for name, *cells in rows])
    with pytest.raises(PipelineError, match=r"(?s)200 of 200.*--columns.*which has img_") as error:
        list_image_files(make_plan(), "train")
    assert len(str(error.value).splitlines()) <= 6


def resolve_cells(cells, files):
    """Return the file that each of `cells` resolves to, or None, in a directory of `files`."""
    write_placeholder_images("mine", {name: name for name in files})
    table = write_csv("mine/t.csv", [[cell, f"q{n}", "a"] for n, cell in enumerate(cells)])
    return [example.image.member for example in read_examples(table)]


@pytest.mark.parametrize(
    ("case", "template"),
    [
        ("zero-padded-ids", "images/{:012d}.png"),
        ("foreign-absolute-paths", "photos/disc{}.png"),
        ("annotation-export", "upload/4/disc{}.png"),
    ],
)
def test_resolver_finds_every_image_of_a_published_table(case, template):
    [table] = write_case(case, root=Path()).glob("*.csv")
    files = [example.image.member for example in read_examples(table)]
    assert files == [template.format(index) for index in range(30)]


@pytest.mark.parametrize(
    ("cells", "files", "expected"),
    [
        (["7"], ["7.png", "007.png"], ["7.png"]),
        (["7"], ["07.png", "007.png"], [None]),
        (["7.png"], ["007.jpg", "007.png"], ["007.png"]),
        (["7"], ["COCO_val2014_000000000007.jpg"], ["COCO_val2014_000000000007.jpg"]),
        (["7"], ["disc_7.png", "70.png"], [None]),
        (["/nowhere/cats/1.png"], ["cats/1.png", "dogs/1.png"], ["cats/1.png"]),
        (["/nowhere/owls/1.png"], ["cats/1.png", "dogs/1.png"], [None]),
        (["/nowhere/dogs/1.png", "/nowhere/cats/1.png"], ["cats/1.png"], [None, "cats/1.png"]),
        (["/nowhere/dogs/1.png", "/nowhere/cats/1.png"], ["1.png"], [None, None]),
        (["/nowhere/val/1.png"], ["train/1.png"], [None]),
        ([r"\\server\share\A.PNG"], ["renamed/a.png"], ["renamed/a.png"]),
        (["/data/local-files/?d=photos/a%20b.png"], ["photos/a b.png"], ["photos/a b.png"]),
        (["/data/upload/4/0a1b2c3d-a.png"], ["a.png"], ["a.png"]),
    ],
)
def test_resolver_matches_only_where_one_file_can_be_meant(cells, files, expected):
    assert resolve_cells(cells, files) == expected


def test_resolver_accepts_an_existing_outside_file_only_as_a_copy():
    write_placeholder_images("other", {"a.png": "a.png", "b.png": "different"})
    assert resolve_cells([Path("other/a.png").absolute()], ["a.png"]) == ["a.png"]
    with pytest.raises(PipelineError, match=r"row 2: .*b\.png is outside"):
        resolve_cells([Path("other/b.png").absolute()], ["b.png"])


@pytest.mark.parametrize("url", ["https://example.invalid/a.png?key=secret", "s3://bucket/a.png"])
def test_resolver_rejects_urls_without_printing_them(url):
    with pytest.raises(PipelineError, match=r"t\.csv, row 2: the image is a URL") as error:
        resolve_cells([url], ["a.png"])
    assert "a.png" not in str(error.value)
