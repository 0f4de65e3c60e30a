"""Tests of the caveat about a VLM's training data."""

import pytest

from vqaflow.extract.vlm import training_data
from vqaflow.extract.vlm.training_data import describe_training_overlap
from vqaflow.extract.weights_hash import hash_file

BLIP, SMOLVLM = "Salesforce/blip-vqa-base", "HuggingFaceTB/SmolVLM-500M-Instruct"


@pytest.mark.parametrize(
    ("name", "dataset", "image_name", "expected"),
    [
        (BLIP, "vqa2", "1.jpg", "VQA v2's train and val splits and Visual Genome, which overlap"),
        (f"{BLIP}@main", "tdiuc", "1.jpg", "which overlap this data"),
        (BLIP, "custom", "a/COCO_val2014_000000000042.jpg", "which overlap this data"),
        (SMOLVLM, "okvqa", "1.jpg", "which overlap this data"),
        (SMOLVLM, "custom", "1.jpg", "If this data is public"),
    ],
)
def test_describe_training_overlap_names_overlap(name, dataset, image_name, expected):
    assert expected in describe_training_overlap(name, dataset, [image_name])


@pytest.mark.parametrize(("name", "dataset"), [(BLIP, "custom"), ("owner/unknown", "vqa2")])
def test_describe_training_overlap_returns_none_without_known_overlap(name, dataset):
    assert describe_training_overlap(name, dataset, ["scan.png"]) is None


def test_find_training_data_recognizes_renamed_copy(tmp_path, monkeypatch):
    weights_path = tmp_path / "model.safetensors"
    weights_path.write_bytes(b"weights")
    assert training_data.find_training_data(str(tmp_path)) is None
    known = training_data.KNOWN_MODELS[0]._replace(weights_hashes=(hash_file(weights_path),))
    monkeypatch.setattr(training_data, "KNOWN_MODELS", [known])
    assert training_data.find_training_data(str(tmp_path)) == known
