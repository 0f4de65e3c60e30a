"""Recognition and decoding of images that a cell contains as base64 text or as a data URL."""

import base64
import re
from typing import Any

MAX_BASE64_CHARACTERS = 32_000_000  # per line of a text file, and per image
MIN_BASE64_CHARACTERS = 40
DATA_URL_PREFIX = re.compile(r"\s*data:[\w.+/;=-]{0,100};base64,", re.IGNORECASE)
# The encoded signatures of PNG, JPEG, GIF, WebP, TIFF (two), BMP, and HEIF or AVIF.
SIGNATURE = (
    r"(?:iVBORw0KGg|\\?[/_]9j\\?[/_]|R0lGOD|UklGR|SUkqA|TU0AK|Qk[\w+/-]{6}AAAA|AAAA[\w+/-]{2}Z0eXB)"
)
BASE64_START = re.compile(rf"\s*{SIGNATURE}[\w+/=\s-]{{{MIN_BASE64_CHARACTERS}}}", re.ASCII)
# An image within a line of a file. The backslash is for JSON's escapes.
BASE64_RUN = re.compile(
    rf"(?:;base64,|{SIGNATURE})[\w+/=\\-]{{{MIN_BASE64_CHARACTERS},}}", re.ASCII
)


def is_base64_image(cell: Any) -> bool:
    """Return whether `cell` is a base64 data URL, or base64 text of a supported image format."""
    if not isinstance(cell, str):
        return False
    return bool(DATA_URL_PREFIX.match(cell) or (BASE64_START.match(cell) and "." not in cell))


def decode_base64_image(cell: str) -> bytes:
    """Return the bytes of a cell for which `is_base64_image` is true.

    Line breaks, missing padding and the URL-safe alphabet are accepted.

    Raises:
        ValueError: The cell is not valid base64, or is longer than `MAX_BASE64_CHARACTERS`.
    """
    if len(cell) > MAX_BASE64_CHARACTERS:
        raise ValueError(
            f"the image has more than {MAX_BASE64_CHARACTERS:,} characters of base64. Save it as "
            "a file"
        )
    prefix = DATA_URL_PREFIX.match(cell)
    text = "".join(cell[prefix.end() if prefix else 0 :].split()).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError as error:
        raise ValueError(f"the image is not valid base64 ({error}). Encode it again") from error


def count_text_characters(line: str) -> int:
    """Return the length of `line` without its base64 images."""
    return len(line) - sum(match.end() - match.start() for match in BASE64_RUN.finditer(line))
