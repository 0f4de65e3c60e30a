import pytest

from vqaflow.extract.image.resizing import compute_resize_factor, scale_size


@pytest.mark.parametrize(
    ("size", "expected"),
    [((480, 640), (600, 800)), ((333, 500), (600, 901)), ((900, 300), (1000, 333))],
)
def test_compute_resize_factor_gives_short_side_600_unless_long_side_exceeds_1000(size, expected):
    assert scale_size(size, compute_resize_factor(size, 600)) == expected
