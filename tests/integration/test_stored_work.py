"""What survives an upgrade, an interruption or an edit, with a weightless encoder."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock, patch

import h5py
import numpy as np
import pytest
from PIL import Image

import vqaflow
from tests.support.example_components import replace_in_file
from tests.support.running import WEIGHTLESS_FLAGS, disable_occlusion, run_stage
from tests.support.shapes import draw_shape, write_csv, write_shape_images
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.data.datasets.table_dataset import TableDataset
from vqaflow.pipeline.errors import BadImagesError, PipelineError
from vqaflow.pipeline.workspace.inventory import list_items

DETECTOR = WEIGHTLESS_FLAGS["detector"]
FLAGS = WEIGHTLESS_FLAGS | {"dataset": "custom", "data_dir": "mine", "model": "mcan"}
IMAGE_COUNT = 20


def write_dataset(directory=Path("mine")):
    return write_csv(directory / "labels.csv", write_shape_images(directory, IMAGE_COUNT))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored-work")
    write_dataset(directory / "mine")
    with disable_occlusion():
        flags = FLAGS | {"data_dir": directory / "mine", "work_dir": directory / "work"}
        return vqaflow.train(**flags).folder / "model.h5"


@pytest.fixture
def model(model_path):
    return vqaflow.load(model_path, detector=DETECTOR, device="cpu")


@pytest.fixture
def decode(monkeypatch):
    """A spy on the decoding of images for extraction."""
    spy = Mock(wraps=decode_image)
    monkeypatch.setattr("vqaflow.pipeline.features.worker.decode_image", spy)
    return spy


@pytest.fixture
def attempts_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/vqaflow/predict"


def test_predict_resumes_after_corrupt_image(model, decode, attempts_directory):
    table, image_path = write_dataset(), Path("mine/photos/7.jpg")
    expected = model.predict(table)
    content = image_path.read_bytes()
    image_path.write_bytes(b"corrupt")
    with pytest.raises(BadImagesError, match=r"7\.jpg"):
        model.predict(table)
    image_path.write_bytes(content)
    decode.reset_mock()
    assert model.predict(table).equals(expected)
    assert decode.call_count == 1
    assert list(attempts_directory.iterdir()) == []


def test_predict_resumes_after_interruption(model, decode, attempts_directory):
    table = write_dataset()
    encoder = model.backend.encoders.image_encoder
    encoder.shard_size = 4
    encode_batch = encoder.encode_batch

    def interrupt_fourth_shard(images):
        if spy.call_count == 4:
            raise KeyboardInterrupt
        return encode_batch(images)

    with (
        patch.object(encoder, "encode_batch", side_effect=interrupt_fourth_shard) as spy,
        pytest.raises(KeyboardInterrupt),
    ):
        model.predict(table)
    decode.reset_mock()
    assert len(model.predict(table)) == 2 * IMAGE_COUNT
    assert decode.call_count <= IMAGE_COUNT - 4
    assert list(attempts_directory.iterdir()) == []


def test_evaluate_counts_near_duplicates_as_overlap(model):
    table = write_dataset()
    expected = model.evaluate(table)["overlap"]
    for path in Path("mine/photos").iterdir():
        Image.open(path).save(path, quality=95)
    assert model.evaluate(table)["overlap"]["questions"] >= expected["questions"] > 0


def test_ask_accepts_array(model):
    image = draw_shape("red", "circle", 0)
    assert model.ask(np.asarray(image), "Why?").answers == model.ask(image, "Why?").answers
    with pytest.raises(PipelineError, match="of type int"):
        model.ask(3, "Why?")


def test_ask_keeps_attention_apart_across_threads(model):
    images = [draw_shape("red", "circle", seed) for seed in range(8)]

    def get_attention(image):
        attention = model.ask(image, "What colour is it?").attention
        return np.stack(list(attention.values()))

    expected = list(map(get_attention, images))
    with ThreadPoolExecutor(8) as executor:
        np.testing.assert_array_equal(list(executor.map(get_attention, images * 8)), expected * 8)


def test_load_rejects_edited_image_encoder(model_path):
    shutil.copy(DETECTOR.rpartition(":")[0], "encoder.py")
    vqaflow.load(model_path, detector="encoder.py:Colours")
    replace_in_file("encoder.py", "shares.sqrt()", "shares ** 0.5")
    with pytest.raises(PipelineError, match="image encoder Colours has changed"):
        vqaflow.load(model_path, detector="encoder.py:Colours")
    replace_in_file("encoder.py", "feature_width =", "version = 1\n        feature_width =")
    assert vqaflow.load(model_path, detector="encoder.py:Colours").answers


def test_extraction_replaces_only_high_bit_depth_features(decode):
    rows = write_shape_images(Path("mine"), IMAGE_COUNT)
    scan = np.random.default_rng(0).integers(0, 4096, (32, 32), np.uint16)
    Image.fromarray(scan).save("mine/scan.png")
    write_csv("mine/train.csv", [*rows[4:], ["scan.png", "What colour is it?", "red"]])
    write_csv("mine/val.csv", rows[:4])
    with patch("vqaflow.pipeline.stages.features.make_split_decoder_key", return_value={}):
        run_stage("ExtractFeatures", **FLAGS)
    for path in Path("work/features").glob("*.h5"):  # as an earlier release wrote them
        with h5py.File(path, "r+") as file:
            del file.attrs["decoder"]
    decode.reset_mock()
    run_stage("ExtractFeatures", **FLAGS)
    assert [call.args[0] for call in decode.call_args_list] == [Path("mine/scan.png").read_bytes()]
    assert len(list(Path("work/features").glob("*-val-*.h5"))) == 1


def test_clean_keeps_earlier_release_until_images_change(tiny_detr):
    def list_stale_kinds():
        return [item.kind for item in list_items(Path("work")) if item.state == "stale"]

    write_dataset()
    # An earlier release has other keys for the same files.
    with (
        patch.object(TableDataset, "hash_questions", return_value="earlier"),
        patch.object(TableDataset, "hash_images", side_effect=str),
        patch("vqaflow.pipeline.cache.artifact.KEY_VERSION", 1),
    ):
        run_stage(**FLAGS | {"detector": "detr", "detector_weights": tiny_detr})
    assert list_stale_kinds() == []
    main(["clean", "--yes"])
    assert len(list(Path("work/features").glob("*.h5"))) == 2
    draw_shape("red", "square", 99).save("mine/photos/0.jpg")
    assert list_stale_kinds().count("features") == 1
