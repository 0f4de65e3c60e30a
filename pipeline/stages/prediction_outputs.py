"""Runs a blended model's VLM on a split to predict, and on the pairs of its controls."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.preflight import Preflight
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.io.hdf5 import save_fields
from vqaflow.pipeline.stages.blending import get_teacher_stage
from vqaflow.pipeline.stages.features import get_features_stage
from vqaflow.pipeline.stages.vlm import VlmOutputsStage

if TYPE_CHECKING:
    from vqaflow.pipeline.features.vlm_outputs import VlmJob
    from vqaflow.pipeline.inference.split_answers import PairOutputStore


class PredictionOutputsStage(VlmOutputsStage):
    """One row for each distinct pair. The file is empty if --vlm auto declined the VLM."""

    @classmethod
    def find(cls, plan: Plan) -> "PredictionOutputsStage | None":
        """Return the evaluation split's stage, or None if the model cannot blend a VLM."""
        has_blend = plan.may_use_vlm and not (plan.is_zero_shot or plan.is_distilling)
        return cls.get(plan, plan.eval_split) if has_blend else None

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> Sequence[Stage]:
        return list(filter(None, map(cls.find, plans)))

    @classmethod
    def open_store(cls, plan: Plan) -> "AbstractContextManager[PairOutputStore | None]":
        """Open the finished file of `find`, or yield None if the model has no VLM."""
        from vqaflow.pipeline.inference.split_answers import PairOutputStore

        stage = cls.find(plan)
        return (
            PairOutputStore(stage.path, stage.pairs) if stage and stage.is_used else nullcontext()
        )

    def get_inputs(self) -> dict[str, Stage]:
        inputs = super().get_inputs() | {"features": get_features_stage(self.plan, self.split)}
        if self.plan.settings.vlm.vlm == "auto":
            inputs["model"] = get_teacher_stage(self.plan)
        return inputs

    def make_key(self) -> dict[str, Any]:
        return super().make_key() | {"controls": self.split.has_answers}

    def check_requirements(self, preflight: Preflight) -> None:
        if "model" not in self.inputs:
            super().check_requirements(preflight)

    def write(self, output_path: Path, *, force: bool) -> None:
        if self.is_used:
            super().write(output_path, force=force)
        else:
            save_fields(output_path, {})

    def join_writer(self, partial_path: Path, *, force: bool) -> None:
        if self.is_used:
            super().join_writer(partial_path, force=force)

    def make_job(self, force: bool = False) -> "VlmJob":
        return replace(super().make_job(force), questions=self.pairs)

    @property
    def is_used(self) -> bool:
        """Whether the model has a VLM. The stage's inputs must be up to date."""
        return "model" not in self.inputs or bool(ModelMetadata.load(self.inputs["model"].path).vlm)

    @cached_property
    def pairs(self) -> Questions:
        """The rows of the file. The stage's inputs must be up to date."""
        from vqaflow.pipeline.features.store import FeatureStore
        from vqaflow.pipeline.inference.controls import list_distinct_pairs, make_controls

        parts = [self.questions.load()]
        if self.split.has_answers:
            with FeatureStore([self.inputs["features"].path], grids=False) as store:
                image_indices = store.find_rows(parts[0].image_names)
                is_usable = store.get_usable_mask(image_indices)
            controls = make_controls(parts[0], image_indices, is_usable)
            parts += [control.questions for control in controls if control]
        return list_distinct_pairs(parts)
