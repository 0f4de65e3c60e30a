"""Assembles the files of an upload, without local paths or credentials."""

import mmap
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import get_token

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.model_file.sharing import write_shareable_copy
from vqaflow.pipeline.io.hub_models import MODEL_FILE_NAME, MODEL_FILE_PATTERNS

MIN_SECRET_LENGTH = 6  # a shorter string may occur in the weights by chance


def prepare_upload(source: Path, directory: Path) -> list[str]:
    """Fill `directory` from a model.h5 or an exported directory. Return the removed locations."""
    if not source.is_dir():
        return write_shareable_copy(source, directory / MODEL_FILE_NAME)
    locations = []
    for path in sorted(path for pattern in MODEL_FILE_PATTERNS for path in source.glob(pattern)):
        if path.name == MODEL_FILE_NAME:
            locations += write_shareable_copy(path, directory / path.name)
        else:
            (directory / path.name).symlink_to(path.absolute())
    return locations


def require_no_secrets(directory: Path, locations: Sequence[str]) -> None:
    """Raise `PipelineError` if a file contains the Hub token, a local directory or a location.

    This covers what `prepare_upload` does not rewrite, such as ONNX graphs and the training text.
    """
    secrets = {f"the location {location}": location for location in locations}
    for local_directory in (Path.home(), sys.prefix, Path(__file__).resolve().parents[2]):
        secrets[f"the directory {local_directory}"] = f"{local_directory}/"
    secrets["your Hub token"] = get_token() or ""
    for path in directory.iterdir():
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            for description, secret in secrets.items():
                if len(secret) >= MIN_SECRET_LENGTH and content.find(os.fsencode(secret)) >= 0:
                    raise PipelineError(
                        f"{path.name} contains {description}, so nothing was uploaded. If a "
                        "training question or answer has it, remove that row and train again."
                    )
