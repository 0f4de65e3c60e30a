"""The base class of the stages that run only with --from-model."""

from collections.abc import Sequence
from typing import Self

from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.stage import Stage


class FineTuningStage(Stage):
    """A stage that reads the base model."""

    @classmethod
    def find(cls, plan: Plan) -> Self | None:
        """Return the instance for `plan`, or None if it has no --from-model."""
        return cls.get(plan) if plan.settings.training.from_model else None

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [stage for stage in map(cls.find, plans) if stage]
