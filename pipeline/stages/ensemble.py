"""Answers the evaluation split with the mean probabilities of several seeds' models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.stages.prediction_outputs import PredictionOutputsStage
from vqaflow.pipeline.stages.predictions import PredictionsStage, read_allowed_answers
from vqaflow.pipeline.stages.zero_shot_predictions import get_predictions_stage


class EnsembleStage(Stage):
    """An ensemble's predictions, which are stale whenever those of one of its members are."""

    kind = PredictionsStage.kind
    description = PredictionsStage.description

    def __init__(self, plans: Sequence[Plan]) -> None:
        """`plans` differ in their seed only."""
        if len(plans) < 2:
            raise PipelineError("--ensemble needs --seeds 2 or more.")
        super().__init__(plans[0])
        self.members = [get_predictions_stage(plan) for plan in plans]

    @property
    def label(self) -> str:
        return f"{self.plan.model_label}-ensemble-{self.plan.eval_split.name}"

    def get_inputs(self) -> dict[str, Stage]:
        return {f"seed {index}": member for index, member in enumerate(self.members)}

    def get_prerequisites(self) -> list[Stage]:
        return [stage for member in self.members for stage in member.inputs.values()]

    def make_key(self) -> dict[str, Any]:
        return {}

    def write(self, output_path: Path, *, force: bool) -> None:
        if self.plan.is_zero_shot:  # every seed gives the same answers
            Predictions.load(self.members[0].path).save(output_path)
            return
        from vqaflow.pipeline.inference.predictor import Predictor

        settings, first = self.plan.settings, self.members[0]
        paths = [member.inputs["model"].path for member in self.members]
        predictor = Predictor.load_ensemble(paths, settings.runtime, settings.components)
        embeddings = first.inputs.get("states")
        with PredictionOutputsStage.open_store(self.plan) as vlm_store:
            predictions = predictor.predict_split(
                first.questions.load(),
                first.inputs["features"].path,
                embeddings.path if embeddings else None,
                allowed_answers=read_allowed_answers(self.plan),
                vlm_store=vlm_store,
            )
        predictions.save(output_path)
