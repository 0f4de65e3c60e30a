"""Line-by-line reading of UTF-8 text files, with a limit on the line length."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

from vqaflow.pipeline.data.records import MAX_CHARACTERS
from vqaflow.pipeline.data.tables.base64_images import (
    BASE64_RUN,
    MAX_BASE64_CHARACTERS,
    count_text_characters,
)
from vqaflow.pipeline.errors import PipelineError


def read_lines(path: Path, max_length: int = MAX_CHARACTERS) -> Iterator[str]:
    """Yield the lines of `path` with their line endings, without a leading byte order mark.

    Raises:
        PipelineError: The file is not UTF-8, or a line has more than `max_length` characters
            apart from base64 images, or more than `MAX_BASE64_CHARACTERS` with them.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            line_number = 0
            while line := file.readline(max_length + 1):
                line_number += 1
                if len(line) > max_length:
                    line = _read_long_line(file, line, max_length, f"{path}, row {line_number}")
                yield line
    except UnicodeDecodeError as error:
        raise PipelineError(f"{path} is not UTF-8. Save it as CSV UTF-8, or as xlsx.") from error


def _read_long_line(file: IO[str], line: str, max_length: int, location: str) -> str:
    """Return the whole line that starts with `line`, if base64 images account for its length."""
    is_image_line = len(line) <= MAX_BASE64_CHARACTERS and BASE64_RUN.search(line)
    if is_image_line and not line.endswith(("\n", "\r")):
        line += file.readline(MAX_BASE64_CHARACTERS + 1 - len(line))
    if is_image_line and len(line) > MAX_BASE64_CHARACTERS:
        raise PipelineError(
            f"{location}, is longer than {MAX_BASE64_CHARACTERS:,} characters. Save its base64 "
            "image as a file."
        )
    if not is_image_line or count_text_characters(line) > max_length:
        raise PipelineError(
            f"{location}, is longer than {max_length:,} characters. Shorten the row, or check "
            "that the file is a table."
        )
    return line
