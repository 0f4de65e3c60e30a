"""Reads an uploaded image's size and format without decoding it."""

from io import BytesIO

from PIL import Image

from vqaflow.extract.image.decoding import FORMATS


def read_image_header(data: bytes) -> Image.Image | None:
    """Return the unloaded image, or None for a corrupt file or a TIFF that Pillow cannot open."""
    try:
        return Image.open(BytesIO(data), formats=[name for name in FORMATS if name in Image.OPEN])
    except Exception:  # a corrupt file can raise any exception class
        return None
