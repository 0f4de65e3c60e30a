"""Input sizes for the detectors, which keep the aspect ratio. A size is (height, width)."""

MAX_LONG_SIDE_RATIO = 5 / 3  # relative to the target short side
MIN_SIDE = 8  # pixels that the backbones' first layers require


def compute_resize_factor(size: tuple[int, int], short_side: int) -> float:
    """Return the factor that scales `size` to `short_side`, unless the long side limits it."""
    max_long_side = round(short_side * MAX_LONG_SIDE_RATIO)
    factor = short_side / min(size)
    if round(factor * max(size)) > max_long_side:
        return max_long_side / max(size)
    return factor


def scale_size(size: tuple[int, int], factor: float) -> tuple[int, int]:
    """Return `size` times `factor`, rounded, with each side at least `MIN_SIDE`."""
    height, width = size
    return max(MIN_SIDE, round(height * factor)), max(MIN_SIDE, round(width * factor))
