"""Errors in the input that the user can fix."""

import re

URL_PATTERN = re.compile(r"[a-z][a-z0-9+.-]*://\S+", re.IGNORECASE)


class ExtractionError(Exception):
    """Base class. The message names the cause and the next step, and needs no traceback."""


class UnreadableImageError(ExtractionError):
    """An image cannot be decoded. The message is a clause that follows the image's name."""


class CheckpointError(ExtractionError):
    """Pretrained weights are missing, corrupt or of the wrong architecture.

    The message may quote a setting or a library's error. Any URL in it is omitted, because a URL
    may contain credentials.
    """

    def __init__(self, message: str) -> None:
        super().__init__(URL_PATTERN.sub("<URL>", message))


class NonFiniteOutputError(ExtractionError):
    """An image encoder's output contains NaN or Inf."""


def make_overflow_error() -> NonFiniteOutputError:
    """Return the error for regions that contain NaN or Inf."""
    return NonFiniteOutputError(
        "The image encoder's output overflowed to NaN or Inf, even in fp32, and was not stored. "
        "Check that --detector-weights names a valid checkpoint."
    )


def get_first_line(cause: object) -> str:
    """Return the first line of `str(cause)`, to shorten a library's error message."""
    return str(cause).strip().partition("\n")[0]
