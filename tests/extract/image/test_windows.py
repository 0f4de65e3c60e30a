import torch
from hypothesis import given
from hypothesis import strategies as st

from vqaflow.extract.image.windows import compute_coverage, make_window_pyramid


@given(st.integers(1, 60), st.integers(1, 16), st.integers(1, 16))
def test_compute_coverage_sums_to_window_area_and_over_quadrants(max_windows, height, width):
    boxes = make_window_pyramid(max_windows)
    assert len(boxes) == max(count for count in (1, 5, 14, 30, 55) if count <= max_windows)
    assert boxes[0].tolist() == [0, 0, 1, 1]
    coverage = compute_coverage(boxes, height, width)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    torch.testing.assert_close(coverage[:, 0].mean(1), areas, atol=1e-3, rtol=0)
    torch.testing.assert_close(coverage[:, 1:].sum(1), coverage[:, 0], atol=1e-3, rtol=0)


def test_compute_coverage_orders_quadrants_row_major():
    assert compute_coverage(make_window_pyramid(1), 2, 2)[0, 1:].equal(torch.eye(4))
