import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import nms

pytest.importorskip("detectron2")

from vqaflow.extract.image.bottom_up.boxes import compute_confidences, select_proposals

TO_EXCLUSIVE_CORNERS = torch.tensor([0, 0, 1, 1])


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10_000),
    spread=st.sampled_from([1, 10, 100]),
    max_proposals=st.integers(1, 12),
)
def test_select_proposals_equals_prefix_of_full_nms(seed, spread, max_proposals):
    torch.manual_seed(seed)
    top_left = spread * torch.rand(80, 2)
    boxes = torch.cat([top_left, top_left + 20], dim=1)
    scores = torch.rand(80)
    sizes = torch.tensor([[200, 200]])
    [proposals] = select_proposals(boxes[None], scores[None], sizes, torch.ones(1), max_proposals)
    kept = nms(boxes + TO_EXCLUSIVE_CORNERS, scores, 0.7)
    assert proposals.equal(boxes[kept[:max_proposals]])


@settings(max_examples=30)
@given(seed=st.integers(0, 10_000), box_count=st.integers(1, 25))
def test_compute_confidences_equals_nms_per_class(seed, box_count):
    torch.manual_seed(seed)
    top_left = 20 * torch.rand(box_count, 2).double()
    boxes = torch.cat([top_left, top_left + 15 * torch.rand(box_count, 2)], dim=1)
    probabilities = torch.rand(box_count, 4)
    expected = torch.zeros(box_count)
    for class_probabilities in probabilities.T:
        kept = nms(boxes + TO_EXCLUSIVE_CORNERS, class_probabilities.double(), 0.3)
        expected[kept] = expected[kept].maximum(class_probabilities[kept])
    torch.testing.assert_close(compute_confidences(boxes[None], probabilities[None])[0], expected)
    batched = compute_confidences(
        torch.stack([boxes.flip(0), boxes]), torch.stack([1 - probabilities, probabilities])
    )
    torch.testing.assert_close(batched[1], expected)
