"""Answers every question of the evaluation split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vqaflow.pipeline.data.formats.answer_list import read_answer_list
from vqaflow.pipeline.features.provenance import read_image_hashes
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file import read_training_images
from vqaflow.pipeline.stages.data_check import DataCheckStage
from vqaflow.pipeline.stages.features import get_features_stage
from vqaflow.pipeline.stages.final_model import get_model_stage
from vqaflow.pipeline.stages.prediction_outputs import PredictionOutputsStage
from vqaflow.pipeline.stages.questions import QuestionsStage
from vqaflow.pipeline.stages.text_embeddings import EvalQuestionEmbeddingsStage


class PredictionsStage(Stage):
    """One model's answers, probabilities and `sure` flags."""

    kind = "predictions"
    description = "Predicting"

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> list[Stage]:
        return [cls.get(plan) for plan in plans if not plan.is_zero_shot]

    @property
    def label(self) -> str:
        return self.plan.result_label

    @property
    def questions(self) -> QuestionsStage:
        return QuestionsStage.get(self.plan, self.plan.eval_split)

    def get_inputs(self) -> dict[str, Stage]:
        plan = self.plan
        inputs: dict[str, Stage] = {
            "model": get_model_stage(plan),
            "questions": self.questions,
            "features": get_features_stage(plan, plan.eval_split),
        }
        if embeddings := EvalQuestionEmbeddingsStage.find(plan):
            inputs["states"] = embeddings
        if outputs := PredictionOutputsStage.find(plan):
            inputs["vlm"] = outputs
        return inputs

    def get_prerequisites(self) -> list[Stage]:
        return [DataCheckStage.get(self.plan)] if self.plan.is_training else []

    def make_key(self) -> dict[str, Any]:
        key: dict[str, Any] = {"sure_above": self.plan.settings.runtime.sure_above}
        if answer_list := _get_restricting_list(self.plan):
            key["answer_list"] = self.plan.locator.hasher.hash_path(answer_list)
        return key

    def get_extras(self) -> dict[str, Any]:
        return {"layout": 2}  # with the shuffled-question control, and `seen` by group

    def write(self, output_path: Path, *, force: bool) -> None:
        from vqaflow.pipeline.inference.predictor import Predictor

        plan = self.plan
        model_path, features_path = self.inputs["model"].path, self.inputs["features"].path
        embeddings = self.inputs.get("states")
        questions = self.questions.load()
        image_hashes = read_image_hashes(features_path, questions.image_names)
        trained_hashes = read_training_images(model_path, plan.work_dir)
        predictor = Predictor.load(model_path, plan.settings.runtime, plan.settings.components)
        with PredictionOutputsStage.open_store(plan) as vlm_store:
            predictions = predictor.predict_split(
                questions,
                features_path,
                embeddings.path if embeddings else None,
                control=plan.eval_split.has_answers,
                allowed_answers=read_allowed_answers(plan),
                vlm_store=vlm_store,
            )
        seen = None if trained_hashes is None else np.isin(image_hashes, trained_hashes)
        seen_groups = plan.dataset.find_seen_questions(plan.eval_split.name)
        if seen is not None and seen_groups is not None:
            seen |= seen_groups
        replace(predictions, seen=seen, image_hashes=image_hashes).save(output_path)


def read_allowed_answers(plan: Plan) -> list[str] | None:
    """Return the answers to which --answer-list restricts --use-model, or None for all."""
    path = _get_restricting_list(plan)
    return read_answer_list(path) if path else None


def _get_restricting_list(plan: Plan) -> Path | None:
    """Return --answer-list unless the run trains, in which case it defines the classes."""
    return None if plan.is_training else plan.settings.text.answer_list
