"""Chooses the stage whose model a run scores and publishes."""

from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file import read_training_images
from vqaflow.pipeline.stages.blending import get_teacher_stage
from vqaflow.pipeline.stages.distillation import DistilledModelStage
from vqaflow.pipeline.stages.model import CopiedModelStage
from vqaflow.pipeline.stages.zero_shot_model import ZeroShotModelStage


def list_model_notes(plan: Plan) -> list[str]:
    """Return the caveats of --use-model, for which no data check runs."""
    source = plan.settings.data.use_model
    if not source or read_training_images(get_model_stage(plan).path, plan.work_dir) is not None:
        return []
    return [f"{source.name} does not record its training images, so some may be scored here."]


def get_model_stage(plan: Plan) -> Stage:
    """Return the stage that provides the model of `plan`."""
    if plan.is_zero_shot:
        return ZeroShotModelStage.get(plan)
    if not plan.is_training:
        return CopiedModelStage.get(plan)
    return DistilledModelStage.get(plan) if plan.is_distilling else get_teacher_stage(plan)
