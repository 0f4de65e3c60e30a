"""Downloading VQA v2 from a server that has the official archives."""

import os
import pickle
import shutil
from pathlib import Path

import h5py
import pytest

from tests.support.running import WEIGHTLESS_FLAGS, run_stage
from tests.support.toy_benchmarks import get_requested_paths, open_dataset, serve_toy_vqa
from vqaflow.pipeline.cli import main


@pytest.fixture
def mirror_flags(server, toy):
    return WEIGHTLESS_FLAGS | serve_toy_vqa(server, toy)


def serve_individual_images(server, toy):
    for directory in toy.glob("*/"):
        shutil.copytree(directory, server.root / directory.name)


def test_max_images_downloads_only_the_selected_images(server, mirror_flags, toy):
    serve_individual_images(server, toy)
    run_stage("ExtractFeatures", max_images=2, **mirror_flags)
    assert get_requested_paths(server) == {
        f"/{directory}/COCO_{directory}_{image_id:012d}.jpg"
        for directory, image_ids in {"train2014": (100, 101), "val2014": (200, 201)}.items()
        for image_id in image_ids
    }


def test_max_images_downloads_the_archive_if_the_host_has_no_single_images(server, mirror_flags):
    run_stage("DownloadImages", max_images=2, **mirror_flags)
    assert "/train2014.zip" in get_requested_paths(server)
    with h5py.File(next(Path("work/images").glob("*train*.h5"))) as file:
        assert len(file["names"]) == 2


def test_download_skips_images_that_are_in_the_data_directory(server, mirror_flags, toy):
    shutil.copytree(toy / "train2014", "mine/coco/train2014")
    run_stage("DownloadImages", data_dir="mine", **mirror_flags)
    assert get_requested_paths(server) == {"/val2014.zip"}


def test_download_needs_no_detector_weights(mirror_flags):
    flags = mirror_flags | {"detector": "detr", "detector_weights": "no/such-detr"}
    assert "images" in run_stage("DownloadImages", **flags)


def test_extraction_downloads_deleted_archives_again(mirror_flags):
    run_stage("DownloadImages", **mirror_flags)
    shutil.rmtree("work/downloads")
    assert run_stage("ExtractFeatures", **mirror_flags) == {"images", "features"}


@pytest.mark.parametrize("max_images", [None, 2])
def test_extraction_downloads_cleaned_or_truncated_files_again(
    mirror_flags, max_images, server, toy
):
    serve_individual_images(server, toy)
    flags = mirror_flags | {"max_images": max_images}
    run_stage("DownloadImages", **flags)
    main(["clean", "downloads", "--yes"])
    assert not list(Path("work/downloads").iterdir())
    assert "features" in run_stage("ExtractFeatures", **flags)

    for path in Path("work/downloads").glob("*/train2014.zip"):
        os.truncate(path, 100)
    assert "features" in run_stage("ExtractFeatures", **flags | {"regions": 2})


def test_vqa2_dataset_can_be_pickled(toy):
    dataset = open_dataset(dataset="vqa2", data_dir=toy)
    train_fingerprint = dataset.hash_images("train")
    restored = pickle.loads(pickle.dumps(dataset))
    assert restored.hash_images("train") == train_fingerprint
    assert restored.hash_images("val") == dataset.hash_images("val")
