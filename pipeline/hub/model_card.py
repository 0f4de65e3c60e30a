"""Writes the README.md of a model's repository. It quotes no training text."""

import json
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation import messages
from vqaflow.pipeline.evaluation.accuracy import Metrics
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.settings.components import IMAGE_ENCODERS, NETWORKS, QUESTION_ENCODERS
from vqaflow.pipeline.settings.registry import get_component_label

METRICS_FILE_NAME = "metrics.json"
REQUIRED_METRICS = {"model", "dataset", "split", "rule", "overall", "interval", "questions"}


def load_run_metrics(run_directory: Path, metadata: ModelMetadata) -> Metrics:
    """Read the metrics.json of the run that scored a model.

    Raises:
        PipelineError: The file is missing or invalid, or is that of another network.
    """
    path = run_directory / METRICS_FILE_NAME
    try:
        metrics = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise PipelineError(f"Cannot read {path}: {error}. Pass a scored run as --run.") from error
    network = get_component_label(metadata.network["model"])
    if REQUIRED_METRICS - metrics.keys() or metrics["model"] != network:
        raise PipelineError(
            f"{path} does not have the scores of this {network} model. Pass its run as --run."
        )
    return metrics


def render_model_card(
    repository: str,
    metadata: ModelMetadata,
    metrics: Metrics | None,
    *,
    is_exported: bool,
    has_local_weights: bool,
    pair_count: int,
) -> str:
    """Return the model card as Markdown.

    Args:
        repository: OWNER/NAME.
        metadata: That of the uploaded file, whose paths are removed.
        metrics: The content of metrics.json, or None if the model was not scored.
        is_exported: Whether the upload is an ONNX export, which contains its encoders.
        has_local_weights: Whether a setting named a path or a URL.
        pair_count: The number of training rows in the model's blend, or 0 if it has none.
    """
    components = metadata.network | metadata.detector
    custom_flags = [
        f"{registry.flag} FILE.py:{get_component_label(components[registry.setting])}"
        for registry in (NETWORKS, QUESTION_ENCODERS, IMAGE_ENCODERS)
        if ":" in components[registry.setting]
    ]
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("model_card.md").render(
        repository=repository,
        metadata=metadata,
        metrics=metrics,
        is_exported=is_exported,
        has_local_weights=has_local_weights and not is_exported,
        pair_count=pair_count,
        custom_flags=[] if is_exported else custom_flags,
        version=version("vqaflow"),
        get_label=get_component_label,
        messages=messages,
    )
