"""One image, encoded in each supported format and mode."""

from io import BytesIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from tests.support.toy_vqa import draw_ellipse

UPRIGHT = draw_ellipse("black")


def encode_image(image, image_format="PNG", **options):
    buffer = BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_with_orientation(image, orientation, image_format="PNG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode_image(image, image_format, exif=exif)


def encode_heic(image=UPRIGHT, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    buffer = BytesIO()
    pillow_heif.from_pillow(image).save(buffer, quality=95, exif=exif.tobytes())
    return buffer.getvalue()


def encode_with_transparency():
    image = Image.new("RGBA", UPRIGHT.size, "black")
    image.putalpha(UPRIGHT.convert("L").point(lambda value: 255 - value))
    return encode_image(image)


IMAGE_VARIANTS = {
    "grey": encode_image(UPRIGHT.convert("L")),
    "palette": encode_image(UPRIGHT.quantize()),
    "cmyk": encode_image(UPRIGHT.convert("CMYK"), "TIFF"),
    "webp": encode_image(UPRIGHT, "WEBP", lossless=True),
    "rotated": encode_with_orientation(UPRIGHT.transpose(Image.Transpose.ROTATE_90), 6),
    "rotated tiff": encode_with_orientation(
        UPRIGHT.transpose(Image.Transpose.ROTATE_90), 6, "TIFF"
    ),
    "16-bit": encode_image(Image.fromarray(np.asarray(UPRIGHT.convert("L")) * np.uint16(257))),
    "32-bit": encode_image(UPRIGHT.convert("I"), "TIFF"),
    "float": encode_image(Image.fromarray(np.asarray(UPRIGHT.convert("F")) / 255), "TIFF"),
    "grey with alpha": encode_image(UPRIGHT.convert("LA")),
    "one bit": encode_image(UPRIGHT.convert("1")),
    "transparent": encode_with_transparency(),
}
