"""Attribution, with scoring functions whose dependence on the image is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from vqaflow.pipeline.inference.attribution import (
    are_regions_local,
    compute_answer_support,
    compute_masking_evidence,
    compute_occlusion_evidence,
)

LEFT_BOX = [0, 0, 40, 50]
RIGHT_BOX = [60, 0, 100, 50]


def make_support(logits):
    """Return the [N, 3] support of an answer with these [N] log-odds."""
    logits = np.asarray(logits, float)
    return np.stack([logits, logits, 1 / (1 + np.exp(-logits))], 1)


def make_disjoint_boxes(count):
    return np.array([[10 * index, 0, 10 * index + 9, 9] for index in range(count)])


def test_compute_answer_support_returns_log_odds_centered_logit_and_probability():
    probabilities = np.array([[0.2, 0.7, 0.1]])
    logits = np.log(probabilities) + 1000
    expected = [np.log(0.7 / 0.3), logits[0, 1] - logits.mean(), 0.7]
    assert compute_answer_support(1, logits, probabilities)[0] == pytest.approx(expected)
    assert np.isfinite(compute_answer_support(0, np.ones((1, 1)), np.ones((1, 1)))).all()


@given(st.lists(st.integers(0, 100), min_size=2, max_size=40).filter(any))
def test_masking_ranks_regions_by_effect_when_probability_saturates(effects):
    boxes = make_disjoint_boxes(len(effects))
    weights = compute_masking_evidence(
        boxes, lambda masks: make_support(50 + masks @ effects)
    ).weights
    assert weights.sum() == pytest.approx(1)
    assert weights.argsort(stable=True).tolist() == np.argsort(effects, stable=True).tolist()


def test_masking_removes_overlapping_regions_together():
    boxes = np.array([LEFT_BOX, [1, 0, 41, 50], RIGHT_BOX])
    evidence = compute_masking_evidence(boxes, lambda masks: make_support(50 * masks[:, :2].any(1)))
    assert evidence.weights == pytest.approx([0.5, 0.5, 0], abs=1e-6)
    assert evidence.without.tolist() == [0.5, 0.5, 1]


def test_masking_discounts_region_that_is_necessary_but_useless_alone():
    def rescore(masks):
        return make_support(4 * masks[:, 0] + 20 * (masks[:, 1] & (masks.sum(1) > 1)))

    weights = compute_masking_evidence(make_disjoint_boxes(4), rescore).weights
    assert weights[0] > weights[1] > weights[2]


@pytest.mark.parametrize("boxes", [[LEFT_BOX], [LEFT_BOX] * 2, [[5, 5, 5, 5]] * 3], ids=len)
def test_masking_never_removes_every_region(boxes):
    def rescore(masks):
        assert masks.any(1).all()
        return make_support(np.ones(len(masks)))

    weights = compute_masking_evidence(np.array(boxes), rescore).weights
    assert weights == pytest.approx(np.full(len(boxes), 1 / len(boxes)))


@pytest.mark.parametrize(
    ("score", "image_size", "expected"), [(0.5, 224, True), (0.5, 64, False), (0, 224, False)]
)
def test_are_regions_local_requires_detector_scores_and_large_image(score, image_size, expected):
    assert are_regions_local({"scores": np.full(3, score)}, image_size) is expected


@settings(max_examples=10)
@given(x=st.integers(0, 540), y=st.integers(0, 240), channel=st.sampled_from([0, 2]))
def test_occlusion_locates_patch_that_determines_score(x, y, channel):
    image = Image.new("RGB", (600, 300))
    corners = {0: (x, y), 2: ((x + 270) % 540, y)}
    for color, (left, top) in zip(("red", "blue"), corners.values(), strict=True):
        image.paste(color, (left, top, left + 60, top + 60))

    def rescore(images):
        return make_support([np.array(occluded)[..., channel].mean() for occluded in images])

    boxes, weights, _ = compute_occlusion_evidence(image, rescore)
    center = np.add(corners[channel], 30)
    top_box = boxes[weights.argmax()]
    assert (top_box[:2] < center).all()
    assert (center < top_box[2:]).all()
