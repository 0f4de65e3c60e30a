import pytest
import torch

from vqaflow.extract.image.base import select_regions
from vqaflow.pipeline.settings.validation import resolve_detector


@pytest.mark.parametrize(
    ("regions", "confident_count", "expected_count"),
    [("36", 3, 36), ("adaptive", 3, 10), ("adaptive", 42, 42), ("adaptive", 150, 100)],
)
def test_select_regions_keeps_highest_scores(regions, confident_count, expected_count):
    torch.manual_seed(0)
    scores = torch.cat(
        [0.19 * torch.rand(300 - confident_count), 0.2 + torch.rand(confident_count) / 2]
    )
    indices = select_regions(scores, resolve_detector({"regions": regions}))
    assert scores[indices].tolist() == scores.topk(expected_count).values.tolist()
