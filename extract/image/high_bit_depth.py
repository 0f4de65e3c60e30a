"""Detects and reads images with more than 8 bits per sample, whose low bits Pillow may discard."""

import logging
import re
from io import BytesIO
from math import prod
from typing import Any

import numpy as np
from PIL import Image

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.extract.image.tone_mapping import MAX_LEVEL, map_to_uint8

# Increment when the pixels of such images change. It is in the cache key of their features only.
DECODER_VERSION = 2
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_BIT_DEPTH_OFFSET = 24
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PGM_OR_PFM_PATTERN = re.compile(rb"P[25f]\s")
MAX_TIFF_BYTES = 1_000_000_000  # of one decompressed page or tile
# Values of TIFF tags
MIN_IS_WHITE, MIN_IS_BLACK, RGB = 0, 1, 2
ALPHA_SAMPLE_TYPES = (1, 2)


def is_16_bit_png(data: bytes) -> bool:
    """Return whether a file's content is a PNG with 16 bits per sample."""
    return data.startswith(PNG_SIGNATURE) and data.startswith(b"\x10", PNG_BIT_DEPTH_OFFSET)


def has_high_bit_depth(data: bytes) -> bool:
    """Return whether decoding tone maps a file's content. Only its header is parsed."""
    try:
        if data.startswith(TIFF_SIGNATURES):
            page = open_tiff_page(data)
            return page.photometric in (MIN_IS_WHITE, MIN_IS_BLACK, RGB) and page.dtype.itemsize > 1
        if PGM_OR_PFM_PATTERN.match(data):
            return Image.open(BytesIO(data), formats=["PPM"]).mode != "L"
    except Exception:  # a corrupt header can raise any exception class; decoding reports it
        return False
    return is_16_bit_png(data)


def open_tiff_page(data: bytes) -> Any:
    """Return the first `tifffile.TiffPage` of a file's content, without decoding its pixels."""
    from tifffile import TiffFile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # the caller reports corrupt files
    return TiffFile(BytesIO(data)).pages.first


def read_png(data: bytes) -> Image.Image:
    """Return a 16-bit PNG as an 8-bit image, with its alpha channel if it has one."""
    from imagecodecs import png_decode

    samples = np.atleast_3d(png_decode(data))
    return make_8_bit_image(samples, has_alpha=samples.shape[2] in (2, 4))


def read_tiff(page: Any) -> Image.Image:
    """Return a TIFF page as an 8-bit image. A fourth band that is not alpha is dropped.

    Raises:
        UnreadableImageError: The page has 2 or more than 4 bands, or a type that has no order.
    """
    band_count = page.samplesperpixel
    has_alpha = any(sample_type in ALPHA_SAMPLE_TYPES for sample_type in page.extrasamples[-1:])
    if band_count - has_alpha not in (1, 3, 4):
        raise UnreadableImageError(
            f"it is a TIFF with {band_count} bands, and does not say which of them to show. "
            "Save one band, or three as red, green and blue"
        )
    if page.dtype is None or page.dtype.kind not in "iuf" or page.photometric > RGB:
        raise UnreadableImageError(
            f"it is a TIFF with samples of type {page.dtype} and the photometric interpretation "
            f"{page.photometric!r}. Save it as grayscale or RGB"
        )
    if max(page.nbytes, prod(page.chunks) * page.dtype.itemsize) > MAX_TIFF_BYTES:
        raise UnreadableImageError(f"it decompresses to more than {MAX_TIFF_BYTES:,} bytes")
    _check_complete(page)
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes, H, W, interleaved bands]
    samples = np.concatenate(list(planes), axis=-1)
    return make_8_bit_image(samples, has_alpha, is_inverted=page.photometric == MIN_IS_WHITE)


def _check_complete(page: Any) -> None:
    """Raise `UnreadableImageError` if strips or tiles are missing, which tifffile fills with 0."""
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    file_size = page.parent.filehandle.size
    is_truncated = any(offset + byte_count > file_size for offset, byte_count in segments)
    if is_truncated or len(segments) < prod(page.chunked):
        raise UnreadableImageError("it is a truncated TIFF")


def make_8_bit_image(
    samples: np.ndarray, has_alpha: bool, is_inverted: bool = False
) -> Image.Image:
    """Convert [H, W, C] samples, whose last channel is alpha if `has_alpha`, to an 8-bit image."""
    colors = samples[..., : min(3, samples.shape[2] - has_alpha)]
    levels = colors if colors.dtype == np.uint8 else map_to_uint8(colors)
    if is_inverted:
        levels = MAX_LEVEL - levels
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    if has_alpha:
        alpha = np.nan_to_num(samples[..., -1].astype(np.float32)).clip(0)
        opacity = alpha / (alpha.max() or 1)  # a 12-bit image may be opaque at 4095
        image.putalpha(Image.fromarray((MAX_LEVEL * opacity).round().astype(np.uint8)))
    return image
