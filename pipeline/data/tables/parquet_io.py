"""Streaming access to Parquet files. pyarrow is imported on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vqaflow.pipeline.errors import PipelineError


@contextmanager
def translate_parquet_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions caused by a corrupt or unsupported `path` to `PipelineError`."""
    try:
        import pyarrow
    except ModuleNotFoundError:  # the light runtime omits it for its size
        raise PipelineError(
            f"Reading {path} needs pyarrow. Run `pip install pyarrow`, or save the table as CSV."
        ) from None

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise PipelineError(
            f"{path} is not a readable parquet file: {cause}. Correct or replace the file."
        ) from error


def open_parquet(path: Path) -> Any:
    """Open `path` for page-by-page reads. By default, pyarrow loads a whole row group."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
