"""Answers the evaluation split with --model zero-shot."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file.zero_shot import ZeroShotModel
from vqaflow.pipeline.stages.predictions import PredictionsStage
from vqaflow.pipeline.stages.zero_shot_model import ZeroShotModelStage
from vqaflow.pipeline.stages.zero_shot_outputs import ZeroShotOutputsStage


class ZeroShotPredictionsStage(PredictionsStage):
    """The VLM's answers, probabilities and `sure` flags, without the shuffled controls."""

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls.get(plan) for plan in plans if plan.is_zero_shot]

    def get_inputs(self) -> dict[str, Stage]:
        return {
            "model": ZeroShotModelStage.get(self.plan),
            "questions": self.questions,
            "vlm": ZeroShotOutputsStage.get(self.plan, self.plan.eval_split),
        }

    def make_key(self) -> dict[str, Any]:
        return {"sure_above": self.plan.settings.runtime.sure_above}

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.inference.zero_shot.policy import ZeroShotPolicy

        questions = self.questions.load()
        model = ZeroShotModel.load(self.inputs["model"].path)
        policy = ZeroShotPolicy(model, self.plan.settings.runtime.sure_above)
        predictions = policy.predict_split(questions, self.inputs["vlm"].path)
        replace(predictions, image_hashes=questions.image_hashes).save(output_path)


def get_predictions_stage(plan: Plan) -> PredictionsStage:
    """Return the stage that answers the evaluation split of `plan`."""
    return ZeroShotPredictionsStage.get(plan) if plan.is_zero_shot else PredictionsStage.get(plan)
