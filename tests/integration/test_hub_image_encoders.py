"""The DETR and backbone encoders, with real weights from the Hugging Face hub."""

import pytest
import torch
from torchvision.ops import box_iou
from transformers import DetrForObjectDetection

from tests.support.encoding import encode_sample_images
from tests.support.images import encode_image
from tests.support.toy_vqa import draw_ellipse
from vqaflow.extract.hub import load_pretrained
from vqaflow.extract.image.decoding import decode_image
from vqaflow.pipeline.features.batching import encode_shards
from vqaflow.pipeline.features.encoders import load_encoder
from vqaflow.pipeline.settings.validation import resolve_detector

SETTINGS = resolve_detector({"detector": "detr", "image_size": 96, "regions": 5})


@pytest.fixture(scope="module")
def detector():
    return load_encoder(SETTINGS, SETTINGS.detector_weights, torch.device("cpu"), torch.float32)


def test_detr_regions_are_top_queries_of_reference(detector):
    image = detector.prepare(draw_ellipse("red", (300, 200)))
    [regions] = detector.encode_batch([image])
    reference = load_pretrained(DetrForObjectDetection, SETTINGS.detector_weights)
    with torch.no_grad():
        output = reference(image.pixels[None])
    scores, queries = output.logits[0].softmax(-1)[:, :-1].amax(-1).topk(5)
    centers, sides = output.pred_boxes[0, queries].chunk(2, dim=1)
    corners = torch.cat([centers - sides / 2, centers + sides / 2], dim=1).clamp(0, 1)
    torch.testing.assert_close(regions.scores, scores, atol=1e-4, rtol=1e-3)
    expected_boxes = corners * torch.tensor([300, 200, 300, 200])
    torch.testing.assert_close(regions.boxes, expected_boxes, atol=0.1, rtol=0)
    assert regions.grids.shape == (5, 2, 2, 2048)


def test_detr_in_bf16_stays_close_to_fp32_and_keeps_heads_in_fp32(detector):
    encoder = load_encoder(SETTINGS, SETTINGS.detector_weights, detector.device, torch.bfloat16)
    network = encoder.half_encoder.network
    head_dtypes = []
    for head in (network.class_labels_classifier, network.bbox_predictor):
        head.register_forward_hook(lambda _, __, output: head_dtypes.append(output.dtype))
    image = detector.prepare(draw_ellipse("red", (256, 256)))
    [expected] = detector.encode_batch([image])
    [actual] = encoder.encode_batch([image])
    assert head_dtypes == [torch.float32, torch.float32]
    iou, nearest = box_iou(expected.boxes[:1], actual.boxes)[0].max(0)
    assert iou > 0.9
    feature_error = (actual.features[nearest] - expected.features[0]).norm()
    assert feature_error < 0.05 * expected.features[0].norm()
    assert not actual.boxes.equal(actual.boxes.bfloat16().float())
    assert len(actual.scores.unique()) == 5


def test_detr_regions_are_independent_of_other_images_in_batch(detector):
    sizes = [(64, 48), (48, 64), (64, 48), (1, 1), (2000, 2)]
    files = [
        encode_image(draw_ellipse("blue", offset=index).resize(size))
        for index, size in enumerate(sizes)
    ]

    def load_image(row):
        return detector.prepare(decode_image(files[row])) if row < 5 else "no image"

    results = dict(encode_shards(detector, [range(4), [4, 5]], load_image, lambda *result: result))
    assert results.pop(5) == "no image"
    assert sorted(results) == [0, 1, 2, 3, 4]
    for row, (image, regions) in results.items():
        assert image.size == sizes[row][::-1]
        torch.testing.assert_close(regions, detector.encode_batch([image])[0], atol=1e-2, rtol=1e-3)


def test_backbone_accepts_timm_model():
    name = "timm/resnet18.a1_in1k"
    encoder, _, batch = encode_sample_images(name, detector="backbone", image_size=64)
    assert batch[0].grids.shape == (14, 2, 2, encoder.settings.feature_width) == (14, 2, 2, 512)
