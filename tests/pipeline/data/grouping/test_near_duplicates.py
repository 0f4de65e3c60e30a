"""The detection of near-duplicates from thumbnails, and from a model's stored signatures."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.support.edge_case_datasets import render_disc
from tests.support.photos import EDITS, crop_margins, make_thumbnails, render_photo
from tests.support.shapes import COLORS, SHAPES, draw_shape
from vqaflow.pipeline.data.grouping import near_duplicates
from vqaflow.pipeline.data.grouping.matching import match_thumbnails
from vqaflow.pipeline.data.grouping.near_duplicates import MAX_CANDIDATES, find_near_duplicates
from vqaflow.pipeline.data.grouping.signatures import compute_signatures
from vqaflow.pipeline.data.grouping.training_groups import TrainingGroups

PHOTOS = [render_photo(seed) for seed in range(20)]


def render_scan(seed):
    """Return a grayscale image that shares 60% of its signal with all others."""
    return Image.blend(PHOTOS[0], render_photo(1000 + seed), 0.4).convert("L")


def draw_disc(background, left, color="red", diameter=40):
    image = background.convert("RGB")
    ImageDraw.Draw(image).ellipse([left, 40, left + diameter, 40 + diameter], fill=color)
    return image


def record_thumbnails(thumbnails):
    return TrainingGroups(compute_signatures(thumbnails["pixels"]), thumbnails["content_hash"])


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("render", [render_photo, render_scan])
def test_find_near_duplicates_pairs_each_copy_with_its_original(render, edit):
    images = [render(seed) for seed in range(12)]
    originals = make_thumbnails(images, "PNG")
    copies = make_thumbnails(map(EDITS[edit], images), quality=70)
    expected = zip(copies["content_hash"].tolist(), originals["content_hash"].tolist(), strict=True)
    assert sorted(find_near_duplicates(np.concatenate([copies, originals]))) == sorted(expected)


def test_match_thumbnails_accepts_a_shifted_burst_photo():
    first = make_thumbnails(crop_margins(photo, 0.03, 0, 0, 0.02) for photo in PHOTOS)
    second = make_thumbnails(crop_margins(photo, 0, 0.02, 0.03, 0) for photo in PHOTOS)
    assert match_thumbnails(first, second).all()


def test_match_thumbnails_aligns_a_small_object_in_a_clear_sky():
    sky = Image.linear_gradient("L").resize((120, 120)).point(lambda level: 180 + level // 10)
    photo = draw_disc(sky, 30, "black", diameter=16)
    first, second = make_thumbnails([photo, EDITS["cropped at each side"](photo)])[:, None]
    assert match_thumbnails(first, second).all()


DISTINCT_IMAGES = {
    "discs": lambda: map(render_disc, range(90)),
    "shapes": lambda: (draw_shape(list(COLORS)[n % 4], SHAPES[n % 3], n) for n in range(120)),
    "solid colors": lambda: (Image.new("RGB", (8, 8), (n, 0, 0)) for n in range(40)),
    "gray levels of a disc": lambda: (
        draw_disc(Image.new("L", (120, 120), 255), 40, (n,) * 3) for n in range(0, 200, 40)
    ),
    "positions on a gradient": lambda: (
        draw_disc(Image.linear_gradient("L").resize((120, 120)), left) for left in range(0, 80, 4)
    ),
    "colors on a photo": lambda: (draw_disc(PHOTOS[0], 40, color, 12) for color in COLORS),
    "scans": lambda: map(render_scan, range(40)),
}


@pytest.mark.parametrize("kind", DISTINCT_IMAGES)
def test_find_near_duplicates_keeps_distinct_images_apart(kind):
    assert find_near_duplicates(make_thumbnails(DISTINCT_IMAGES[kind](), "PNG")) == []


def test_find_near_duplicates_joins_sets_that_exceed_the_neighbor_count_in_any_order():
    images = PHOTOS[0], EDITS["cropped at each side"](PHOTOS[0]), PHOTOS[1]
    thumbnails = np.concatenate([make_thumbnails(images, quality=n) for n in range(20, 95)])
    thumbnails = thumbnails[np.unique(thumbnails["content_hash"], return_index=True)[1]]
    pairs = find_near_duplicates(thumbnails)
    assert len(thumbnails) - len(pairs) == 2
    assert find_near_duplicates(np.random.default_rng(0).permutation(thumbnails)) == pairs


def test_find_near_duplicates_compares_a_bounded_number_of_pairs_per_image(monkeypatch):
    pair_counts = []

    def count_pairs(first, second):
        pair_counts.append(len(first))
        return match_thumbnails(first, second)

    monkeypatch.setattr(near_duplicates, "match_thumbnails", count_pairs)
    find_near_duplicates(make_thumbnails(map(render_scan, range(60))))
    assert 60 < sum(pair_counts) <= MAX_CANDIDATES * 60


def test_compute_signatures_keeps_the_values_that_model_files_store():
    pixels = (np.arange(3 * 32 * 32) ** 2 % 251).astype(np.uint8).reshape(1, 3, 32, 32)
    assert compute_signatures(pixels).tobytes().hex() == (
        "60be4269283f910a048b26cc0500b9f9e6bf162d8b48f6d09aa2bf6ce4a3a8f4"
    )


@pytest.mark.parametrize("render", [render_photo, render_scan])
def test_training_groups_match_copies_of_training_images_only(render):
    images = [render(seed) for seed in range(24)]
    record = record_thumbnails(make_thumbnails(images[:12]))
    for edit in EDITS.values():
        is_match = record.match_thumbnails(make_thumbnails(map(edit, images), quality=60))
        assert is_match.tolist() == [True] * 12 + [False] * 12


def test_training_groups_match_neither_moved_drawings_nor_blank_images():
    blank_images = [Image.new("RGB", (8, 8), color) for color in ("red", "blue")]
    discs = list(map(render_disc, range(24)))
    record = record_thumbnails(make_thumbnails([*discs[:12], blank_images[0]], "PNG"))
    is_match = record.match_thumbnails(make_thumbnails([*discs, blank_images[1]], "BMP"))
    assert is_match.tolist() == [True] * 12 + [False] * 13
