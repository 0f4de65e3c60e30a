"""Downloads the vqaflow models that `hf://OWNER/NAME` names, and reports the Hub's errors."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vqaflow.extract.errors import get_first_line
from vqaflow.pipeline.errors import PipelineError

HUB_PREFIX = "hf://"
REPOSITORY_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
MODEL_FILE_NAME = "model.h5"
# The only files that are uploaded or downloaded. None of these formats contains code.
MODEL_FILE_PATTERNS = [
    MODEL_FILE_NAME,
    "*.onnx",
    "*.onnx.data",
    "export.json",
    "answers.json",
    "tokenizer.json",
]
STORED_MODEL_SETTINGS = ("use_model", "from_model")


def is_hub_model(source: object) -> bool:
    """Return whether `source` is a string that starts with hf://."""
    return isinstance(source, str) and source.startswith(HUB_PREFIX)


def download_model(source: str) -> Path:
    """Return the cached model.h5 or exported directory of hf://OWNER/NAME[@REVISION].

    Files that have changed are downloaded first. Without a connection, the cache is used as it is.

    Raises:
        PipelineError: `source` is malformed, inaccessible, or not a vqaflow model.
    """
    from huggingface_hub import snapshot_download

    repository, _, revision = source.removeprefix(HUB_PREFIX).partition("@")
    if not REPOSITORY_PATTERN.fullmatch(repository):
        raise PipelineError(f"{source} is not of the form hf://OWNER/NAME[@REVISION].")
    with translate_hub_errors(f"Cannot download {source}"):
        directory = Path(
            snapshot_download(
                repository, revision=revision or None, allow_patterns=MODEL_FILE_PATTERNS
            )
        )
    if not (directory / MODEL_FILE_NAME).is_file():
        raise PipelineError(
            f"{source} has no {MODEL_FILE_NAME}. Name a repository that `vqaflow push` wrote."
        )
    return directory if any(directory.glob("*.onnx")) else directory / MODEL_FILE_NAME


def download_stored_models(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested settings with each hf:// value of --use-model or --from-model as a path.

    Raises:
        PipelineError: As for `download_model`, or the repository has an exported model.
    """
    resolved = dict(table)
    for name, value in table.items():
        if isinstance(value, Mapping):
            resolved[name] = download_stored_models(value)
        elif name in STORED_MODEL_SETTINGS and is_hub_model(value):
            path = download_model(value)
            if path.is_dir():
                raise PipelineError(
                    f"{value} is an ONNX export, and --use-model and --from-model need the "
                    "original model.h5. Use it with `vqaflow predict`, or push the original."
                )
            resolved[name] = str(path)
    return resolved


@contextmanager
def translate_hub_errors(summary: str) -> Iterator[None]:
    """Convert the Hub client's errors into a `PipelineError` that starts with `summary`."""
    try:
        yield
    except PipelineError:
        raise
    except Exception as error:  # the hub and its HTTP client have no common exception class
        raise PipelineError(
            f"{summary}: {get_first_line(error)}\nCheck the name and the network connection. To "
            "push, or to read a private repository, run `hf auth login` or set HF_TOKEN."
        ) from error
