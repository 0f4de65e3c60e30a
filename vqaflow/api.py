"""Training and loading models from Python."""

import json
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.graph.runner import run_stages
from vqaflow.pipeline.runtime.installation import require_full_install
from vqaflow.pipeline.settings.registry import clear_component_cache
from vqaflow.pipeline.settings.schema import DEFAULT_SURE_ABOVE, RuntimeSettings, Settings
from vqaflow.pipeline.settings.tables import filter_provided
from vqaflow.pipeline.settings.validation import validate_settings
from vqaflow.pipeline.stages.report import ReportStage, list_pipeline_goals
from vqaflow.pipeline.workspace.publishing import publish_run

if TYPE_CHECKING:
    from vqaflow.pipeline.inference.answerer import Answerer


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        folder: The directory that holds model.h5, the predictions, the metrics and the report.
        metrics: The content of metrics.json, or {} if the evaluation split has no answers.
        settings: Every setting, by section.
    """

    folder: Path
    metrics: dict[str, Any] = field(repr=False)
    settings: Settings = field(repr=False)

    @cached_property
    def model(self) -> "Answerer":
        """The trained model, which is loaded on first access."""
        settings = self.settings
        # The model file stores a URL without its credentials, so pass the original.
        weights = None if settings.data.features else settings.detector.detector_weights
        return load(
            self.folder / "model.h5",
            device=settings.runtime.device,
            detector_weights=weights,
            sure_above=settings.runtime.sure_above,
            **settings.components,
        )


def train(
    *, config: str | os.PathLike[str] | None = None, force: bool = False, **settings: Any
) -> Run:
    """Run the full pipeline for one model in this process, with the cache that Luigi uses.

    Args:
        config: A TOML file of settings.
        force: Whether to rerun every stage, even if it is up to date.
        **settings: The flags, with underscores for hyphens. They override `config`. `model`,
            `detector`, `question_encoder` and `dataset` also take a class.

    Raises:
        PipelineError, ExtractionError, OSError: The settings, the data or the environment are
            invalid. The message says how to fix them.
    """
    require_full_install("vqaflow.train")
    plans = make_plans(resolve_settings(settings, Path(config) if config else None))
    if len(plans) > 1:
        raise PipelineError(
            "vqaflow.train takes one model. Call it once for each; the runs share their features."
        )
    [plan] = plans
    with run_stages(list_pipeline_goals(plans), force=force):
        directory = publish_run(plan, ReportStage(plans))
    metrics = {}
    if plan.eval_split.has_answers:
        metrics = json.loads((directory / "metrics.json").read_bytes())
    return Run(directory, metrics, plan.settings)


def load(
    path: str | os.PathLike[str],
    *,
    model: str | type | None = None,
    question_encoder: str | type | None = None,
    detector: str | type | None = None,
    detector_weights: str | os.PathLike[str] | None = None,
    text_model: str | os.PathLike[str] | None = None,
    vlm: str | os.PathLike[str] | None = None,
    answer_list: str | os.PathLike[str] | None = None,
    device: str = "auto",
    sure_above: float = DEFAULT_SURE_ABOVE,
) -> "Answerer":
    """Load a trained model with its pretrained encoders.

    Args:
        path: A model.h5, an exported directory, "hf://OWNER/NAME" or "zero-shot".
        model, question_encoder, detector: The custom components that the model was trained with,
            as classes or as "FILE.py:Class". A model file never imports code itself.
        detector_weights, text_model: The new locations of pretrained weights that have moved.
        vlm: The pretrained model of "zero-shot", or the new location of a trained model's.
        answer_list: A file of the answers that a zero-shot model chooses among.
        device: "auto", "cpu" or "cuda:N".
        sure_above: The minimum probability of an answer that is `sure`.
    """
    from vqaflow.pipeline.inference.loading import load_answerer

    clear_component_cache()
    runtime = validate_settings(RuntimeSettings, {"device": device, "sure_above": sure_above})
    overrides = {
        "model": model,
        "question_encoder": question_encoder,
        "detector": detector,
        "detector_weights": detector_weights,
        "text_model": text_model,
        "vlm": vlm,
        "answer_list": answer_list,
    }
    return load_answerer(path, runtime, filter_provided(overrides))
