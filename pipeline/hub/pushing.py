"""Shows what an upload contains, asks for confirmation, and uploads it."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from huggingface_hub import HfApi

from vqaflow.pipeline.console import format_bytes, log
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.hub.model_card import METRICS_FILE_NAME, load_run_metrics, render_model_card
from vqaflow.pipeline.hub.staging import prepare_upload, require_no_secrets
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.model_file.sharing import count_training_pairs, read_training_text
from vqaflow.pipeline.io.files import StrPath
from vqaflow.pipeline.io.hub_models import (
    HUB_PREFIX,
    MODEL_FILE_NAME,
    MODEL_FILE_PATTERNS,
    REPOSITORY_PATTERN,
    translate_hub_errors,
)

MAX_SHOWN_TEXTS = 20  # of each type; the listing file has all of them
MAX_SHOWN_CHARACTERS = 200


def push(
    model: StrPath,
    repository: str,
    *,
    run: StrPath | None = None,
    public: bool = False,
    yes: bool = False,
) -> str:
    """Upload a model to the Hugging Face Hub with a model card, and return its hf:// name.

    The training text that the model contains is printed first. The Hub client's login, HF_TOKEN
    and HF_ENDPOINT apply.

    Args:
        model: A model.h5 or an exported directory.
        repository: OWNER/NAME. It is created if it does not exist.
        run: The run directory whose scores the card shows. The default is that of `model`.
        public: Create a public repository, or allow an existing one to be public.
        yes: Upload without asking for confirmation on standard input.

    Raises:
        PipelineError: An argument is invalid, the upload was not confirmed, the repository is
            public and `public` is false, or the Hub reported an error.
    """
    repository = repository.removeprefix(HUB_PREFIX)
    if not REPOSITORY_PATTERN.fullmatch(repository):
        raise PipelineError(f"The repository {repository} is not of the form OWNER/NAME.")
    source = Path(model).expanduser()
    model_path = source / MODEL_FILE_NAME if source.is_dir() else source
    is_exported = source.is_dir() and any(source.glob("*.onnx"))
    metadata = ModelMetadata.load(model_path)
    if run is None and model_path.name == MODEL_FILE_NAME:
        run = model_path.parent if model_path.with_name(METRICS_FILE_NAME).exists() else None
    metrics = None if run is None else load_run_metrics(Path(run).expanduser(), metadata)

    with tempfile.TemporaryDirectory(prefix="vqaflow-push-") as temporary_directory:
        directory = Path(temporary_directory, "upload")
        directory.mkdir()
        locations = prepare_upload(source if is_exported else model_path, directory)
        pair_count = count_training_pairs(directory / MODEL_FILE_NAME)
        card = render_model_card(
            repository,
            ModelMetadata.load(directory / MODEL_FILE_NAME),
            metrics,
            is_exported=is_exported,
            has_local_weights=bool(locations),
            pair_count=pair_count,
        )
        (directory / "README.md").write_text(card, encoding="utf-8")
        require_no_secrets(directory, locations)

        texts = read_training_text(directory / MODEL_FILE_NAME)
        _log_contents(directory, texts, pair_count)
        if locations:
            log.warning("Only the last component is uploaded of: %s", format_items(locations))
        if metrics is None:
            log.warning("The card has no scores. To add them, pass the run directory as --run.")
        if not yes:
            _require_confirmation(directory, texts, repository, public=public)
        _upload_directory(directory, repository, public=public)
    return HUB_PREFIX + repository


def _log_contents(directory: Path, texts: Mapping[str, Sequence[str]], pair_count: int) -> None:
    files = [f"{path.name} ({format_bytes(path.stat().st_size)})" for path in directory.iterdir()]
    lines = [f"Files: {', '.join(sorted(files))}", "They contain this training text:"]
    for title, values in texts.items():
        quoted = [repr(value[:MAX_SHOWN_CHARACTERS]) for value in values]
        lines.append(f"  {title} ({len(values):,}): {format_items(quoted, MAX_SHOWN_TEXTS)}")
    lines.append(
        "They contain no images, but hashes and feature statistics of the training images."
    )
    if pair_count:
        lines.append(
            f"The model's blend also stores {pair_count:,} training rows: each image's embedding, "
            "and data from which each row's question and label can be recovered."
        )
    log.warning("%s", "\n".join(lines))


def _require_confirmation(
    directory: Path, texts: Mapping[str, Sequence[str]], repository: str, *, public: bool
) -> None:
    """Write the complete `texts` beside `directory`, and raise unless the user answers yes."""
    listing = directory.with_name("training-text.txt")
    sections = ["\n".join([f"# {title}", *map(repr, values)]) for title, values in texts.items()]
    listing.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    print(
        f"Until you answer, all of that text is in {listing}, and the files are in {directory}.\n"
        f"Upload them to the {'PUBLIC' if public else 'private'} repository {repository}, "
        "replacing any model and card there? [y/N] ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    try:
        answer = input()
    except EOFError:
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise PipelineError("Nothing was uploaded. Answer y, or pass --yes.")


def _upload_directory(directory: Path, repository: str, *, public: bool) -> None:
    api = HfApi()
    with translate_hub_errors(f"Cannot push to {repository}"):
        api.create_repo(repository, private=not public, exist_ok=True)
        is_private = api.model_info(repository).private
        if not is_private and not public:
            raise PipelineError(
                f"{repository} exists and is public, so nothing was uploaded. Pass --public, or "
                "choose another name."
            )
        if is_private and public:
            log.warning("%s exists and stays private. Its settings can change that.", repository)
        api.upload_folder(
            repo_id=repository,
            folder_path=directory,
            commit_message="Upload the model with vqaflow",
            delete_patterns=MODEL_FILE_PATTERNS,  # an earlier export must not outlive its model.h5
        )
