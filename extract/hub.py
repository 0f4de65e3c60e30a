"""Access to models on the Hugging Face hub.

Every `name` parameter is a hub repository, REPOSITORY@REVISION or a local directory.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vqaflow.extract.errors import CheckpointError, get_first_line

# Pinned, so that a cache key refers to the same weights on every machine.
REVISIONS = {
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "Salesforce/blip-vqa-base": "787b3d35d57e49572baabd22884b3d5a05acf072",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
}
WEIGHTS_FILENAME = "model.safetensors"
DOWNLOAD_HINT = "Check the name and the network connection, or pass a directory with a local copy."


def parse_model_name(name: str) -> tuple[str, str]:
    """Split `name` into repository and revision, which defaults to the pinned one or "main"."""
    if Path(name).is_dir():
        repository, revision = name, ""
    else:
        repository, _, revision = name.partition("@")
    return repository, revision or REVISIONS.get(repository, "main")


def pin_revision(name: str) -> str:
    """Return REPOSITORY@COMMIT for a hub model, or `name` unchanged for a directory."""
    if Path(name).is_dir():
        return name
    repository, _ = parse_model_name(name)
    commit = fetch_hub_file(name, "config.json").parent.name
    return f"{repository}@{commit}"


def fetch_hub_file(name: str, filename: str) -> Path:
    """Return the local path of a model's file, downloading it unless it is cached.

    Raises:
        CheckpointError: The file does not exist or cannot be downloaded.
    """
    from huggingface_hub import hf_hub_download

    try:
        if Path(name).is_dir():
            return Path(name, filename).resolve(strict=True)
        repository, revision = parse_model_name(name)
        return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the hub and its HTTP client have no common exception class
        raise _make_download_error(name, filename, error) from error


def get_hub_cache_directory() -> Path:
    """Return the directory that receives downloaded models."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def count_download_bytes(name: str, filename: str) -> int:
    """Return the size of a model's file if `fetch_hub_file` would download it, and otherwise 0."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    repository, revision = parse_model_name(name)
    if Path(name).is_dir() or try_to_load_from_cache(repository, filename, revision=revision):
        return 0
    try:
        return get_hf_file_metadata(hf_hub_url(repository, filename, revision=revision)).size or 0
    except Exception as error:  # the hub and its HTTP client have no common exception class
        raise _make_download_error(name, filename, error) from error


def _make_download_error(name: str, filename: str, error: Exception) -> CheckpointError:
    return CheckpointError(
        f"Cannot get {filename} of {name} from the Hugging Face hub or a local directory: "
        f"{get_first_line(error)}\n{_get_download_hint(name, error)}"
    )


def load_hub_config(name: str, filename: str = "config.json") -> dict[str, Any]:
    """Parse a model's JSON file. Raise `CheckpointError` if it is missing or corrupt."""
    return _parse_config(fetch_hub_file(name, filename))


def find_hub_config(name: str, filename: str) -> dict[str, Any]:
    """Parse an optional JSON file of a model. Return {} if it is neither cached nor available."""
    from huggingface_hub import try_to_load_from_cache

    cached = None
    if not Path(name).is_dir():
        repository, revision = parse_model_name(name)
        with suppress(ValueError):  # the name is invalid, which loading the weights reports
            cached = try_to_load_from_cache(repository, filename, revision=revision)
    if cached is None:
        try:
            cached = str(fetch_hub_file(name, filename))
        except CheckpointError:
            return {}
    # Any other value means that the hub has reported the file as missing.
    return _parse_config(Path(cached)) if isinstance(cached, str) else {}


def _parse_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise make_corrupt_file_error(path, error) from error


def _get_download_hint(name: str, error: BaseException | None) -> str:
    """Return the next step after `error`. transformers raises the hub's error as a cause."""
    from huggingface_hub.errors import GatedRepoError

    while error is not None:
        if isinstance(error, GatedRepoError):
            repository, _ = parse_model_name(name)
            return (
                f"{repository} is a gated repository. Accept its terms on its page, "
                f"huggingface.co/{repository}, then run `hf auth login` or set HF_TOKEN."
            )
        error = error.__cause__
    return DOWNLOAD_HINT


def make_corrupt_file_error(path: Path, cause: Exception) -> CheckpointError:
    """Return the error for a model's file that cannot be parsed."""
    return CheckpointError(f"{path} is corrupt ({cause}). Download or copy the file again.")


def load_hub_tokenizer(name: str) -> Any:
    """Load a model's tokenizer.json as a `tokenizers.Tokenizer`."""
    from tokenizers import Tokenizer

    path = fetch_hub_file(name, "tokenizer.json")
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises plain `Exception`
        raise CheckpointError(
            f"Cannot load the tokenizer.json of {name}: {error}\nDownload or copy the file again."
        ) from error


def load_hub_object(loader: Any, name: str, **options: Any) -> Any:
    """Return `loader.from_pretrained` of a model, such as its processor. Runs no remote code.

    Raises:
        CheckpointError: A file is missing or corrupt, or needs the repository's own code.
    """
    repository, revision = parse_model_name(name)
    try:
        with _disable_transformers_output():
            # By default, transformers prompts the user to run a repository's code.
            return loader.from_pretrained(
                repository, revision=revision, trust_remote_code=False, **options
            )
    except Exception as error:  # the hub, HTTP client and parsers have no common exception class
        raise CheckpointError(
            f"Cannot load {name} from the Hugging Face hub or a local directory: {error}\n"
            f"{_get_download_hint(name, error)}"
        ) from error


def load_pretrained(architecture: Any, name: str, **options: Any) -> Any:
    """Load a transformers model in evaluation mode.

    Args:
        architecture: A transformers class, such as `AutoModel`.
        name: The model to load.
        **options: Passed to `architecture.from_pretrained`.

    Raises:
        CheckpointError: The model cannot be loaded, or a weight is missing from its checkpoint.
    """
    network, loading_info = load_hub_object(architecture, name, output_loading_info=True, **options)
    missing_keys = [key for key in loading_info["missing_keys"] if not is_unused_weight(key)]
    if missing_keys:
        raise CheckpointError(
            f"{name} is not a {architecture.__name__}: the weight {min(missing_keys)} is missing. "
            "Choose a checkpoint of that architecture."
        )
    return network


def is_unused_weight(key: str) -> bool:
    """Return whether `key` belongs to the pooler, whose output is never read.

    transformers initializes the pooler randomly if the checkpoint has none.
    """
    return key.startswith("pooler.")


@contextmanager
def _disable_transformers_output() -> Iterator[None]:
    """Hide transformers' progress bar and loading report. The download's progress bar remains."""
    from transformers.utils import logging

    def make_disabled_bar(factory: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        return factory(*args, **options | {"disable": True})

    previous_verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    previous_hook = logging.set_tqdm_hook(make_disabled_bar)
    try:
        yield
    finally:
        logging.set_verbosity(previous_verbosity)
        logging.set_tqdm_hook(previous_hook)
