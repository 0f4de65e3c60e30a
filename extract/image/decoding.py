"""Decodes image files to RGB."""

import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError, features

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.high_bit_depth import (
    TIFF_SIGNATURES,
    has_high_bit_depth,
    is_16_bit_png,
    make_8_bit_image,
    open_tiff_page,
    read_png,
    read_tiff,
)
from vqaflow.extract.image.tone_mapping import map_to_uint8

MAX_PIXELS = 80_000_000
TOO_LARGE_MESSAGE = f"it has more than {MAX_PIXELS:,} pixels"
# Excludes the formats that Pillow decodes by running another program.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "PPM")
AVIF_BRANDS = (b"ftypavif", b"ftypavis")
MAX_PILLOW_BAND_COUNT = 6  # of a TIFF
# `ImageOps.exif_transpose` also rewrites the EXIF data, and fails if that is malformed.
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
BLANK_THUMBNAIL_SIZE = (128, 128)
BLANK_MAX_RANGE = 4  # per channel, in levels of 255


@cache
def _register_decoders() -> None:
    from pillow_heif import register_heif_opener

    Image.init()
    if not features.check("avif"):  # conda-forge builds Pillow without it
        with suppress(ImportError):
            import_module("pillow_avif")
    register_heif_opener()


def decode_image(data: bytes, min_size: int | None = None) -> Image.Image:
    """Decode a file's content to an upright RGB image, detecting the format from the content.

    With `min_size`, a JPEG is decoded faster at a reduced size, with sides of at least that length.

    Raises:
        UnreadableImageError: The data is corrupt, too large or in none of `FORMATS`.
    """
    _register_decoders()
    try:
        if data.startswith(TIFF_SIGNATURES):
            return _decode_tiff(data)
        return _decode_other(data, min_size)
    except UnidentifiedImageError:
        raise UnreadableImageError(_describe_unidentified(data)) from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(TOO_LARGE_MESSAGE) from None
    except MemoryError:
        raise
    except ModuleNotFoundError as error:  # the light runtime omits imagecodecs for its size
        raise UnreadableImageError(
            f"its decoder is missing. Run: pip install {error.name}"
        ) from None
    except Exception as error:  # a corrupt file can raise any exception class
        raise UnreadableImageError(str(error)) from error


def _decode_other(data: bytes, min_size: int | None = None) -> Image.Image:
    image = Image.open(BytesIO(data), formats=[name for name in FORMATS if name in Image.OPEN])
    _check_pixel_count(*image.size)
    if min_size:
        image.draft(None, (min_size, min_size))
    if not is_16_bit_png(data):
        return convert_to_rgb(image)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return _apply_orientation(convert_to_rgb(read_png(data)), orientation)


def _decode_tiff(data: bytes) -> Image.Image:
    try:
        page = open_tiff_page(data)
    except Exception:  # Pillow tolerates other defects, and otherwise reports this one
        return _decode_other(data)
    if page.samplesperpixel <= MAX_PILLOW_BAND_COUNT and not has_high_bit_depth(data):
        with suppress(UnidentifiedImageError):
            return _decode_other(data)
    _check_pixel_count(page.imagewidth, page.imagelength)
    orientation = page.tags.valueof(ExifTags.Base.Orientation.value, 1)
    return _apply_orientation(convert_to_rgb(read_tiff(page)), orientation)


def _describe_unidentified(data: bytes) -> str:
    """Return the reason why Pillow identifies no image in `data`."""
    if data[4:12] in AVIF_BRANDS and not (features.check("avif") or "pillow_avif" in sys.modules):
        return "it is AVIF, which this build of Pillow lacks. Run: pip install pillow-avif-plugin"
    for name in FORMATS:
        _, matches_signature = Image.OPEN.get(name, (None, None))
        if matches_signature and matches_signature(data[:16]) is True:
            return f"it is not an image that can be decoded: its {name} header is invalid"
    return f"it is not an image ({', '.join(FORMATS)})"


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return `image` in 8-bit RGB, with its EXIF orientation applied, on a white background.

    Raises:
        UnreadableImageError: The image has more than `MAX_PIXELS` pixels.
    """
    _check_pixel_count(*image.size)
    image.load()  # for a TIFF, this applies the orientation and removes its tag
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        image = Image.fromarray(map_to_uint8(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _apply_orientation(image.convert("RGB"), orientation)


def convert_array_to_rgb(array: np.ndarray) -> Image.Image:
    """Return an array as the RGB image that a file with the same samples would give.

    Raises:
        UnreadableImageError: The array is not [H, W] or [H, W, C] numbers, with C of 1, 3 or 4.
    """
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if not (has_image_shape and array.size and array.dtype.kind in "biuf"):
        raise UnreadableImageError(
            f"it is an array of shape {array.shape} and type {array.dtype}. Pass numbers of shape "
            "[height, width], or [height, width, channels] with 1, 3 or 4 channels"
        )
    _check_pixel_count(array.shape[1], array.shape[0])
    samples = np.atleast_3d(array)
    return convert_to_rgb(make_8_bit_image(samples, has_alpha=samples.shape[2] == 4))


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(TOO_LARGE_MESSAGE)


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    transpose = TRANSPOSE_BY_ORIENTATION.get(orientation)
    return image if transpose is None else image.transpose(transpose)


def is_blank(image: Image.Image) -> bool:
    """Return whether an RGB image has one color. Features may confuse that with a faint shape."""
    pixels = np.asarray(image.resize(BLANK_THUMBNAIL_SIZE, Image.Resampling.BOX))
    channels = pixels.reshape(-1, 3).T.copy()
    return bool(np.ptp(channels, axis=1).max() <= BLANK_MAX_RANGE)
