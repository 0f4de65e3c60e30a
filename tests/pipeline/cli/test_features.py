import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.toy_vqa import draw_ellipse
from vqaflow.extract.image.detr import Detr
from vqaflow.pipeline.cli import main

QUERY_COUNT = 8  # the regions that the tiny DETR detects


@pytest.fixture(autouse=True)
def _image_directory():
    Path("photos/day 2").mkdir(parents=True)
    draw_ellipse("red").save("photos/a.JPG", "JPEG")
    draw_ellipse("blue", (40, 90)).save("photos/day 2/é.jpg", "PNG")
    Path("photos/notes.txt").write_text("not an image")
    Path("photos/._a.JPG").write_text("macOS metadata")


@pytest.fixture
def run_extract(tiny_detr):
    def run(*flags, output="out.h5"):
        encoder_flags = ["--detector-weights", str(tiny_detr), "--image-size", "32"]
        main(["extract", "photos", "--out", output, "--device", "cpu", *encoder_flags, *flags])

    return run


def read_datasets(path):
    with h5py.File(path) as file:
        return {name: dataset[:] for name, dataset in file.items()}


def test_extract_pads_rows_with_zeros(run_extract):
    run_extract("--regions", "12")
    datasets = read_datasets("out.h5")
    assert datasets["counts"].tolist() == [QUERY_COUNT, QUERY_COUNT]
    assert datasets["features"].shape[1] == 12
    assert not datasets["features"][:, QUERY_COUNT:].any()
    assert "grids" not in datasets


def test_extract_resumes_after_interruption(run_extract, monkeypatch):
    for offset in range(6):
        draw_ellipse("green", offset=offset).save(f"photos/{offset}.png")
    encoded_images = []
    original_init = Detr.__init__
    original_encode_batch = Detr.encode_batch

    def init_with_small_shards(encoder, *arguments):
        original_init(encoder, *arguments)
        encoder.batch_size = 1
        encoder.shard_size = 3

    def interrupt_at_fifth_image(encoder, images):
        encoded_images.extend(images)
        if len(encoded_images) == 5:
            raise KeyboardInterrupt
        return original_encode_batch(encoder, images)

    monkeypatch.setattr(Detr, "__init__", init_with_small_shards)
    run_extract(output="uninterrupted.h5")
    monkeypatch.setattr(Detr, "encode_batch", interrupt_at_fifth_image)
    with pytest.raises(SystemExit, match="130"):
        run_extract()
    assert not Path("out.h5").exists()
    run_extract()
    run_extract()
    assert len(encoded_images) == 5 + (8 - 3)  # the first shard of the 8 images is not repeated
    np.testing.assert_equal(read_datasets("out.h5"), read_datasets("uninterrupted.h5"))


def test_extract_lists_all_unreadable_images(run_extract, capsys):
    Path("photos/empty.png").touch()
    Path("photos/truncated.jpg").write_bytes(Path("photos/a.JPG").read_bytes()[:-200])
    with pytest.raises(SystemExit, match="1"):
        run_extract()
    message = capsys.readouterr().err
    assert "2 of 4 images" in message
    assert "empty.png: it is not an image" in message
    assert "truncated.jpg: image file is truncated" in message


def test_extract_does_not_overwrite_unrelated_file(run_extract):
    with pytest.raises(SystemExit, match="1"):
        run_extract(output="photos/notes.txt")
    assert Path("photos/notes.txt").read_text() == "not an image"


def test_extract_reports_required_disk_space(run_extract, monkeypatch, capsys):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(SystemExit, match="1"):
        run_extract()
    message = capsys.readouterr().err
    assert "needs 824kB" in message
    assert "1.00kB is free" in message


def test_extract_explains_how_to_install_detectron2(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "detectron2", None)
    with pytest.raises(SystemExit, match="1"):
        main(["extract", "photos", "--out", "out.h5", "--detector", "bottom-up"])
    assert "conda install -c conda-forge detectron2" in capsys.readouterr().err


def test_extract_reuses_rows_only_for_an_equal_or_lower_precision(run_extract, monkeypatch):
    encoded_images = []
    original_encode_batch = Detr.encode_batch

    def record_images(encoder, images):
        encoded_images.extend(images)
        return original_encode_batch(encoder, images)

    def count_encoded_images(*flags):
        encoded_images.clear()
        run_extract(*flags)
        return len(encoded_images)

    monkeypatch.setattr(Detr, "encode_batch", record_images)
    int8_flags = ("--feature-precision", "int8")
    assert count_encoded_images("--grids", *int8_flags) == 2
    extracted = read_datasets("out.h5")
    assert count_encoded_images("--grids") == 2
    assert count_encoded_images("--grids", *int8_flags) == 0
    np.testing.assert_equal(read_datasets("out.h5"), extracted)

    draw_ellipse("green").save("photos/z.png")
    assert count_encoded_images(*int8_flags) == 1
    pooled = read_datasets("out.h5")
    expected = extracted["quantized_grids"].mean((2, 3)) * extracted["scales"][:, None]
    actual = pooled["quantized_features"][:2] * pooled["scales"][:2, None].astype(float)
    assert (np.abs(actual - expected) <= extracted["scales"][:, None]).all()
