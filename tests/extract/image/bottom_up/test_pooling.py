import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import roi_pool

from vqaflow.extract.image.bottom_up.pooling import RoiPool


@settings(max_examples=40)
@given(seed=st.integers(0, 10_000), height=st.integers(1, 70), width=st.integers(1, 70))
def test_roi_pool_equals_torchvision(seed, height, width):
    torch.manual_seed(seed)
    maps = torch.rand(3, 2, height, width)
    max_corner = torch.tensor([width, height]) - 1 / 16
    random_boxes = torch.rand(20, 2, 2).sort(1).values.flatten(1)
    extreme_boxes = torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]])
    boxes = torch.cat([random_boxes, extreme_boxes]) * max_corner.repeat(2)
    image_indices = torch.randint(3, [len(boxes)])
    pooled = torch.cat(list(RoiPool(maps, 14).iter_chunks(boxes, image_indices, 5)))
    assert pooled.equal(roi_pool(maps, torch.column_stack([image_indices, boxes]), 14))
