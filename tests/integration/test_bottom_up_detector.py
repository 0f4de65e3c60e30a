"""The bottom-up detector at full size, with seeded weights."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

pytest.importorskip("detectron2")

from benchmarks.seeded_checkpoint import write_checkpoint
from tests.support.failure_injection import inject_fusion_failure
from tests.support.hardware import needs_bf16, needs_gpu
from vqaflow.extract.errors import CheckpointError, ExtractionError, NonFiniteOutputError
from vqaflow.extract.image.bottom_up.checkpoint import load_network, read_tensors
from vqaflow.pipeline.cli import main
from vqaflow.pipeline.features.batching import encode_shards
from vqaflow.pipeline.features.encoders import load_encoder
from vqaflow.pipeline.settings.validation import resolve_detector

GOLDEN = Path(__file__).parents[1] / "data" / "detector-golden"


def compare_with_golden(weights, *flags):
    """Extract the golden image, and match its boxes with the expected ones.

    Returns the count of matched boxes, and the (actual, expected) arrays of those by dataset name.
    """
    arguments = ["--detector", "bottom-up", "--detector-weights", str(weights), "--grids", *flags]
    main(["extract", str(GOLDEN), "--out", "golden.h5", *arguments])
    expected = np.load(GOLDEN / "expected.npz")
    strides = {"features": 16, "grids": 64, "classes": 1, "attributes": 1}  # of the stored values
    with h5py.File("golden.h5") as file:
        assert file["counts"][0] == 100
        distances = np.abs(expected["boxes"][:, None] - file["boxes"][0]).max(-1)
        is_matched = distances.min(1) <= 0.5
        rows = distances.argmin(1)[is_matched]
        pairs = {
            name: (file[name][0][rows][..., ::stride], expected[name][is_matched])
            for name, stride in strides.items()
        }
    return is_matched.sum(), pairs


def compute_relative_errors(actual, expected):
    actual = actual.reshape(len(actual), -1)
    expected = expected.reshape(len(expected), -1)
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def load_golden_image():
    return Image.open(GOLDEN / "scene.png").convert("RGB")


def simulate_gpu(detector, monkeypatch):
    """Use a GPU's padded batches, and a mock of cuDNN's fused kernel."""
    inject_fusion_failure(monkeypatch)
    monkeypatch.setattr(detector, "fused", True)
    monkeypatch.setattr(detector, "fixed_shapes", True)
    monkeypatch.setattr(detector, "batch_size", 4)


@pytest.fixture(scope="module")
def detector(checkpoint):
    """An fp32 detector for small images. Tests modify it only through `monkeypatch`."""
    settings = resolve_detector({"detector": "bottom-up", "image_size": 96, "proposals": 6})
    return load_encoder(settings, str(checkpoint), torch.device("cpu"), torch.float32)


def test_bottom_up_in_fp32_matches_golden_output(checkpoint):
    match_count, pairs = compare_with_golden(checkpoint, "--precision", "fp32", "--device", "cpu")
    assert match_count >= 98
    assert compute_relative_errors(*pairs["features"]).max() < 0.002
    assert compute_relative_errors(*pairs["grids"]).max() < 0.002
    np.testing.assert_array_equal(*pairs["classes"])
    np.testing.assert_array_equal(*pairs["attributes"])


def test_load_network_gives_identical_weights_for_both_layouts(checkpoint):
    unc_checkpoint = write_checkpoint(Path("unc.pkl"), layout="unc")
    expected = load_network(checkpoint).state_dict()
    torch.testing.assert_close(load_network(unc_checkpoint).state_dict(), expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=needs_gpu), pytest.param("cpu", marks=needs_bf16)]
)
def test_bottom_up_in_default_precision_stays_close_to_golden_output(checkpoint, device):
    match_count, pairs = compare_with_golden(checkpoint, "--device", device)
    assert match_count >= 85
    assert np.median(compute_relative_errors(*pairs["features"])) < 0.01


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_fallback_encoder_retries_fp16_overflow_in_fp32(checkpoint, device):
    tensors = read_tensors(checkpoint)
    tensors["backbone.res2.0.conv1.norm.weight"] *= 1e6
    tensors["backbone.res2.0.conv2.weight"] *= 1e-6
    torch.save(tensors, "overflowing.pth")
    settings = resolve_detector({"detector": "bottom-up", "image_size": 32, "proposals": 1})
    fp16_encoder = load_encoder(settings, "overflowing.pth", torch.device(device), torch.float16)
    fp32_encoder = load_encoder(settings, "overflowing.pth", torch.device(device), torch.float32)
    images = [fp16_encoder.prepare(load_golden_image())]
    with pytest.raises(NonFiniteOutputError):
        fp16_encoder.half_encoder.encode_batch(images)
    torch.testing.assert_close(fp16_encoder.encode_batch(images), fp32_encoder.encode_batch(images))


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 900), (40, 30)], ids=str)
def test_bottom_up_keeps_boxes_inside_tiny_or_thin_image(detector, size):
    [regions] = detector.encode_batch([detector.prepare(Image.new("RGB", size, "teal"))])
    assert 1 <= len(regions.boxes) <= 6
    assert (regions.boxes >= 0).all()
    assert (regions.boxes <= torch.tensor([*size, *size])).all()
    assert regions.grids.isfinite().all()


def test_bottom_up_in_bf16_proposes_same_boxes_as_fp32(detector, checkpoint):
    bf16_encoder = load_encoder(detector.settings, str(checkpoint), detector.device, torch.bfloat16)
    image = load_golden_image()
    [expected] = detector.encode_batch([detector.prepare(image)])
    [actual] = bf16_encoder.encode_batch([bf16_encoder.prepare(image)])
    assert sorted(actual.boxes.tolist()) == sorted(expected.boxes.tolist())


def test_bottom_up_padded_fused_batch_matches_single_images(detector, monkeypatch):
    rng = np.random.default_rng(0)
    sizes = [(48, 49), (48, 64), (96, 113), (40, 60), (65, 48), (25, 80), (12, 20), (48, 55)]
    arrays = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    images = [detector.prepare(Image.fromarray(array)) for array in arrays]
    expected = {row: detector.encode_batch([image])[0] for row, image in enumerate(images)}
    simulate_gpu(detector, monkeypatch)
    assert len({detector.get_canvas_size(image) for image in images}) == 4
    batched = encode_shards(detector, [range(8)], images.__getitem__, lambda _, regions: regions)
    torch.testing.assert_close(dict(batched), expected, atol=2e-3, rtol=1e-3, check_stride=False)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "layer_name", ["backbone.res3.1.conv1", "backbone.res4.2.conv3", "res5.0.conv2"]
)
def test_bottom_up_raises_on_overflow(detector, monkeypatch, layer_name, fused):
    if fused:
        simulate_gpu(detector, monkeypatch)
    layer = detector.network.get_submodule(layer_name)
    # Undoing `monkeypatch.setattr` would delete the parameter.
    monkeypatch.setitem(layer._parameters, "weight", layer.weight * 1e38 * 10)
    with pytest.raises(ExtractionError, match="overflowed"):
        detector.encode_batch([detector.prepare(Image.new("RGB", (90, 60), "teal"))])


def test_bottom_up_disables_fusion_when_kernel_fails(detector, monkeypatch):
    images = [detector.prepare(Image.new("RGB", (90, 60), "teal"))]
    expected = detector.encode_batch(images)
    inject_fusion_failure(monkeypatch, "raise")
    monkeypatch.setattr(detector, "fused", True)
    torch.testing.assert_close(detector.encode_batch(images), expected)
    assert not detector.fused


def test_load_network_error_names_mismatched_keys(checkpoint):
    tensors = read_tensors(checkpoint)
    tensors["backbone.stem.conv1.norm.num_batches_tracked"] = torch.tensor(0)
    tensors["backbone.extra.weight"] = torch.zeros(1)
    tensors["roi_heads.box_predictor.cls_score.bias"] = torch.zeros(81)
    del tensors["proposal_generator.anchor_generator.cell_anchors.0"]
    torch.save(tensors, "mismatched.pth")
    with pytest.raises(CheckpointError) as error:
        load_network(Path("mismatched.pth"))
    for phrase in ("extra.weight is unknown", "cls_score.bias has the wrong", "cell_anchors"):
        assert phrase in str(error.value)
    assert "num_batches_tracked" not in str(error.value)
