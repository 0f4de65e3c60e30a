from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.support.images import (
    IMAGE_VARIANTS,
    UPRIGHT,
    encode_heic,
    encode_image,
    encode_with_orientation,
)
from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import decode_image


@pytest.mark.parametrize("variant", IMAGE_VARIANTS)
def test_decode_image_returns_upright_rgb(variant):
    np.testing.assert_array_equal(decode_image(IMAGE_VARIANTS[variant]), UPRIGHT)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_image_applies_exif_orientation_like_pillow(orientation):
    data = encode_with_orientation(
        Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3)), orientation
    )
    np.testing.assert_array_equal(
        decode_image(data), ImageOps.exif_transpose(Image.open(BytesIO(data)))
    )


def test_decode_image_returns_upright_heic():
    for data in (encode_heic(), encode_heic(UPRIGHT.transpose(Image.Transpose.ROTATE_90), 6)):
        assert np.abs(np.asarray(decode_image(data), int) - np.asarray(UPRIGHT, int)).mean() < 2


def test_decode_image_rescales_16_bit_levels():
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    image = decode_image(encode_image(Image.fromarray(levels * 257)))
    np.testing.assert_array_equal(np.asarray(image)[..., 0], levels)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an image"),
        (encode_image(UPRIGHT, "EPS"), "not an image"),  # Pillow would run Ghostscript
        (encode_image(UPRIGHT, "JPEG")[:-200], "truncated"),
        (encode_image(Image.new("1", (9000, 9000))), "more than 80,000,000 pixels"),
    ],
    ids=["empty", "postscript", "truncated", "oversized"],
)
def test_decode_image_error_names_cause(data, cause):
    with pytest.raises(UnreadableImageError, match=cause):
        decode_image(data)
