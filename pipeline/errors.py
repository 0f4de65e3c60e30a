"""Exceptions for errors that the user can fix, as opposed to bugs."""

from collections.abc import Sequence

from vqaflow.extract.errors import ExtractionError


class PipelineError(Exception):
    """An error that the user can fix. Its message names the file or setting, cause and remedy."""


class BadImagesError(PipelineError):
    """Some images of a split are unreadable.

    The other splits are still extracted, so that one run reports every unreadable image.
    """


# These are printed without a traceback. Any other exception is a bug and keeps its traceback.
USER_ERRORS = (PipelineError, ExtractionError, OSError)
SIGINT_EXIT_CODE = 130  # the shell's exit code for Ctrl-C


def format_items(items: Sequence[object], limit: int = 5) -> str:
    """Join the first `limit` items with commas and count the rest, as in "a, b and 3 more"."""
    text = ", ".join(map(str, items[:limit]))
    if len(items) > limit:
        text += f" and {len(items) - limit:,} more"
    return text
