from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image

from tests.support.images import IMAGE_VARIANTS, UPRIGHT, encode_image
from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.decoding import convert_array_to_rgb, decode_image
from vqaflow.extract.image.high_bit_depth import has_high_bit_depth
from vqaflow.extract.image.tone_mapping import MIN_LEVEL_SPAN, map_to_uint8

IS_LEFT = np.tile(np.arange(64) < 32, (48, 1))


def make_halves(left, right, dtype="uint16", band_count=None):
    samples = np.where(IS_LEFT, left, right).astype(dtype)
    return samples if band_count is None else np.dstack([samples] * band_count)


def encode_tiff(samples, **options):
    buffer = BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def decode_halves(data):
    pixels = np.asarray(decode_image(data))
    return pixels[0, 0].tolist(), pixels[0, -1].tolist()


RGB_16 = make_halves(2600, 300, band_count=3)
CASES = {
    "low-range-uint16": (png_encode(make_halves(3900, 200)), 170, 35),
    "low-range-rgb16": (encode_tiff(RGB_16, photometric="rgb"), 147, 47),
    "negative-float": (encode_tiff(make_halves(-4, -22, "float32")), 184, 92),
    "rgb png": (png_encode(RGB_16), 147, 47),
    "big-endian lzw": (
        encode_tiff(RGB_16, photometric="rgb", compression="lzw", byteorder=">"),
        147,
        47,
    ),
    "planar bands": (
        encode_tiff(RGB_16.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        147,
        47,
    ),
    "inverted": (encode_tiff(make_halves(2600, 300), photometric="miniswhite"), 108, 208),
    "rotated": (encode_tiff(make_halves(300, 2600), extratags=[(274, "H", 1, 3)]), 147, 47),
    "hounsfield": (encode_tiff(make_halves(1000, -1000, "int16")), 126, 1),
    "8 bits in 16": (png_encode(make_halves(240, 10)), 240, 10),
    "pgm": (encode_image(Image.fromarray(make_halves(3900, 200)), "PPM"), 170, 35),
    "float64 with nan": (encode_tiff(make_halves(0.8, np.nan, "float64")), 204, 0),
}


@pytest.mark.parametrize("case", CASES)
def test_decode_image_keeps_contrast_of_high_bit_depth(case):
    data, left, right = CASES[case]
    assert has_high_bit_depth(data)
    assert decode_halves(data) == ([left] * 3, [right] * 3)


@pytest.mark.parametrize("variant", ["grey", "palette", "cmyk", "rotated tiff", "one bit", "webp"])
def test_has_high_bit_depth_is_false_for_8_bits(variant):
    assert not has_high_bit_depth(IMAGE_VARIANTS[variant])


def test_map_to_uint8_gives_value_one_level_across_sensor_images():
    maxima = (900, 1023, 1024, 4095, 4096, 16_000)
    levels = np.array([map_to_uint8(make_halves(high, 200))[0, [0, -1]] for high in maxima])
    assert set(levels[:, 1]) == {35}
    assert levels[:, 0].tolist() == sorted(levels[:, 0])
    assert map_to_uint8(make_halves(200, 200)).max() == 35


def test_map_to_uint8_ignores_outliers_and_no_data():
    samples = make_halves(2600, 300, "float32")
    samples[1, :2] = 65_535
    samples[2:10] = -9999
    assert map_to_uint8(samples)[0, [0, -1]].tolist() == [147, 47]


def test_map_to_uint8_keeps_order_and_minimum_contrast():
    rng = np.random.default_rng(0)
    for _ in range(300):
        scale = 10 ** rng.uniform(-6, 8)
        samples = scale * (rng.uniform(-20, 20) + np.linspace(0, 1, 100)[None])
        levels = map_to_uint8(samples)[0].astype(int)
        assert (np.diff(levels) >= 0).all()
        assert np.ptp(levels) >= MIN_LEVEL_SPAN - 1


@pytest.mark.parametrize(("band_count", "dtype"), [(13, "uint16"), (13, "uint8"), (2, "float32")])
def test_decode_image_names_band_count_of_multiband_tiff(band_count, dtype):
    samples = make_halves(200, 30, dtype, band_count)
    with pytest.raises(UnreadableImageError, match=f"TIFF with {band_count} bands"):
        decode_image(encode_tiff(samples, photometric="minisblack", planarconfig="contig"))


def test_decode_image_rejects_truncated_tiff():
    with pytest.raises(UnreadableImageError, match="truncated TIFF"):
        decode_image(encode_tiff(RGB_16, photometric="rgb", tile=(16, 16))[:-100])


def test_map_to_uint8_is_independent_of_block_size(monkeypatch):
    expected = map_to_uint8(RGB_16)
    monkeypatch.setattr("vqaflow.extract.image.tone_mapping.MAX_SAMPLE_COUNT", 1000)
    np.testing.assert_array_equal(map_to_uint8(RGB_16), expected)


def test_decode_image_reads_avif():
    from imagecodecs import avif_encode

    image = decode_image(avif_encode(np.asarray(UPRIGHT), level=95, speed=10))
    assert np.abs(np.asarray(image, int) - np.asarray(UPRIGHT, int)).mean() < 2


def test_decode_image_reduces_jpeg_to_min_size():
    data = encode_image(Image.new("RGB", (640, 480)), "JPEG")
    assert decode_image(data, min_size=100).size == (160, 120)


def test_convert_array_to_rgb_matches_file():
    pixels = np.asarray(UPRIGHT)
    for array in (pixels, pixels / 255, pixels[..., 0], pixels[..., 0] > 0):
        np.testing.assert_array_equal(convert_array_to_rgb(array), UPRIGHT)
    with pytest.raises(UnreadableImageError, match=r"shape \(3, 8, 8\)"):
        convert_array_to_rgb(np.zeros((3, 8, 8)))


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("case", ["big-endian lzw", "planar bands", "negative-float", "rgb png"])
def test_decode_image_reads_or_rejects_mutated_file(case):
    rng = np.random.default_rng(0)
    original = CASES[case][0]
    for _ in range(100):
        data = bytearray(original)
        for offset in rng.integers(min(300, len(data)), size=3):
            data[offset] = rng.integers(256)
        with suppress(UnreadableImageError):
            assert decode_image(bytes(data)).mode == "RGB"
