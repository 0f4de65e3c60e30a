"""Turns the MODEL argument of a command or of `vqaflow.load` into an object that answers."""

import os
from pathlib import Path

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.answerer import Answerer
from vqaflow.pipeline.inference.model_file import ComponentOverrides, load_model
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.inference.zero_shot.loading import is_zero_shot_source, load_zero_shot
from vqaflow.pipeline.io.hub_models import download_model, is_hub_model
from vqaflow.pipeline.runtime.installation import require_full_install
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.settings.schema import RuntimeSettings


def load_answerer(
    source: str | os.PathLike[str],
    runtime: RuntimeSettings,
    overrides: ComponentOverrides | None = None,
) -> Answerer:
    """Load a model together with its pretrained encoders.

    Args:
        source: The path of a model.h5 or of an exported directory, hf://OWNER/NAME or "zero-shot".
        runtime: The device, the precision and `sure_above`.
        overrides: By setting name, the custom classes and the locations of pretrained weights.

    Raises:
        PipelineError: `source` is not a model, or it needs a class that `overrides` lacks.
    """
    if is_hub_model(source):
        source = download_model(str(source))
    if is_zero_shot_source(source):
        return load_zero_shot(source, runtime, overrides or {})
    if overrides and "answer_list" in overrides:
        raise PipelineError(
            f"--answer-list applies here only to a zero-shot model, and {source} is not one. Pass "
            "--choices, or run `vqaflow train --use-model MODEL --answer-list FILE`."
        )
    path = Path(source).expanduser()
    if path.is_dir():
        predictor = _load_export(path, runtime, overrides or {})
    else:
        if path.exists():
            require_full_install(f"The model {path}")
        predictor = Predictor.load(path, runtime, overrides).load_encoders()
    predictor.source_path = path.absolute()
    predictor.overrides = overrides or {}
    return predictor


def _load_export(
    directory: Path, runtime: RuntimeSettings, overrides: ComponentOverrides
) -> Predictor:
    from vqaflow.pipeline.inference.backends.onnx.backend import OnnxBackend
    from vqaflow.pipeline.inference.backends.onnx.manifest import MODEL_FILE, Manifest

    manifest = Manifest.load(directory)
    if runtime.device.startswith("cuda"):
        raise PipelineError(
            f"{directory} is an ONNX export, which vqaflow runs on the CPU. Remove --device "
            f"{runtime.device}, or pass the original model.h5."
        )
    if overrides:
        raise PipelineError(
            f"{directory} is an ONNX export, which contains its network and its encoders. "
            f"Remove {', '.join(map(format_flag, overrides))}."
        )
    stored = load_model(directory / MODEL_FILE)
    backend = OnnxBackend(directory, manifest, stored.metadata)
    return Predictor.from_stored(stored, backend, runtime)
