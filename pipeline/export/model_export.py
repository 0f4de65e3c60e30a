"""Checks that a model can be exported, and creates its output directory atomically."""

import tempfile
from pathlib import Path
from typing import Any, Literal

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.model_file import ModelMetadata, load_model
from vqaflow.pipeline.inference.zero_shot.loading import is_zero_shot_source
from vqaflow.pipeline.io.files import StrPath, sync_file, translate_write_errors
from vqaflow.pipeline.io.hub_models import download_model, is_hub_model
from vqaflow.pipeline.runtime.installation import require_full_install
from vqaflow.pipeline.settings.registry import get_component_label
from vqaflow.pipeline.settings.tables import filter_provided

EXPORTABLE_DETECTORS = ("siglip", "backbone", "detr")
PRECISIONS = ("auto", "fp32")


def export_model(
    path: StrPath,
    out: StrPath,
    *,
    format: Literal["onnx"] = "onnx",
    precision: Literal["auto", "fp32"] = "auto",
    **overrides: Any,
) -> Path:
    """Write a model with its encoders as a directory that answers without torch.

    Args:
        path: A model.h5, or hf://OWNER/NAME.
        out: The directory to create. It may exist if it is empty.
        format: The only format is "onnx".
        precision: "auto" stores SigLIP in int8, unless the model was trained with --precision fp32.
        **overrides: `model`, `question_encoder`, `detector_weights` and `text_model`, as for
            `vqaflow.load`.

    Returns:
        The directory, which exists only if its outputs match the original's.

    Raises:
        PipelineError: `out` is not empty, or the model cannot be exported.
    """
    require_full_install("Exporting a model")
    if format != "onnx":
        raise PipelineError(f"A model cannot be exported as {format!r}. Pass --format onnx.")
    if precision not in PRECISIONS:
        raise PipelineError(f"--precision {precision} cannot be exported. Choose auto or fp32.")
    output_directory = Path(out).expanduser()
    _check_output_directory(output_directory)
    stored = load_model(_resolve_model_path(path))
    _check_exportable(stored.metadata, path)

    from vqaflow.pipeline.export.directory import write_directory  # imports torch

    target = output_directory.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with (
        translate_write_errors(target),
        tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as parent,
    ):
        staging_directory = Path(parent, "export")  # unlike its parent, it has the default mode
        staging_directory.mkdir()
        allow_int8 = precision == "auto" and stored.metadata.precision != "fp32"
        write_directory(
            stored, filter_provided(overrides), staging_directory, allow_int8=allow_int8
        )
        for file_path in staging_directory.iterdir():
            sync_file(file_path)
        staging_directory.rename(target)  # fails if `target` is no longer empty
    return output_directory


def _check_output_directory(directory: Path) -> None:
    if not directory.exists():
        return
    if not directory.is_dir() or any(directory.iterdir()):
        raise PipelineError(f"{directory} exists. Remove it, or choose another --out.")
    if directory.samefile(".") or directory.resolve().is_mount():
        raise PipelineError(
            f"--out {directory} is the current directory or a mount point, which cannot be "
            f"replaced. Choose a new directory, such as {directory / 'exported'}."
        )


def _resolve_model_path(source: StrPath) -> Path:
    if is_hub_model(source):
        source = download_model(str(source))
    if is_zero_shot_source(source):
        raise _make_vlm_error(source)
    path = Path(source).expanduser()
    if path.is_dir():
        raise PipelineError(f"{path} is a directory. Pass the model.h5 of a training run.")
    return path


def _check_exportable(metadata: ModelMetadata, source: StrPath) -> None:
    if metadata.vlm:
        raise _make_vlm_error(source)
    detector = metadata.detector["detector"]
    if detector not in EXPORTABLE_DETECTORS:
        cause = f"uses --detector {get_component_label(detector)}, which cannot be exported"
        if metadata.has_imported_features:
            cause = "was trained on another tool's features, so it has no image encoder to export"
        raise PipelineError(f"{source} {cause}. Train it with --detector siglip, backbone or detr.")


def _make_vlm_error(source: StrPath) -> PipelineError:
    return PipelineError(
        f"{source} answers with a vision-language model, which cannot be exported. "
        "Train a model with --distill, or with --vlm none."
    )
