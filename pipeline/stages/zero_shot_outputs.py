"""Runs the VLM of --model zero-shot on the evaluation split, and on a sample of training rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from vqaflow.pipeline.data.formats.answer_list import read_answer_list
from vqaflow.pipeline.data.records import Questions
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.graph.stage import Stage
from vqaflow.pipeline.inference.model_file.zero_shot import ZeroShotModel
from vqaflow.pipeline.stages.vlm import VlmOutputsStage

if TYPE_CHECKING:
    from vqaflow.pipeline.features.vlm_outputs import VlmJob

MAX_SAMPLE_IMAGES = 200
MAX_SAMPLE_QUESTIONS = 2048


class ZeroShotOutputsStage(VlmOutputsStage):
    """The VLM's free-text answers, and its ranking of each question's options."""

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> Sequence[Stage]:
        return [cls.get(plan, plan.eval_split) for plan in plans if plan.is_zero_shot]

    @property
    def scores_options(self) -> bool:
        return True

    @cached_property
    def answer_list(self) -> list[str]:
        """The answers of --answer-list, or else those that --use-model stores."""
        settings = self.plan.settings
        if settings.text.answer_list:
            return list(dict.fromkeys(read_answer_list(settings.text.answer_list)))
        stored_path = settings.data.use_model
        return ZeroShotModel.load(stored_path).answer_list if stored_path else []


class CalibrationOutputsStage(ZeroShotOutputsStage):
    """The same outputs for a bounded sample of a training split."""

    @classmethod
    def find(cls, plan: Plan) -> "CalibrationOutputsStage | None":
        """Return the stage, or None if `plan` has no labeled training rows or --held-out is 0."""
        if plan.is_zero_shot and plan.train_splits and plan.settings.training.held_out:
            return cls.get(plan, plan.train_splits[0])
        return None

    @classmethod
    def list_goals(cls, plans: Sequence[Plan]) -> Sequence[Stage]:
        return list(filter(None, map(cls.find, plans)))

    def make_key(self) -> dict[str, Any]:
        return super().make_key() | {"sample": [MAX_SAMPLE_IMAGES, MAX_SAMPLE_QUESTIONS]}

    def make_job(self, force: bool = False) -> "VlmJob":
        job = super().make_job(force)
        return replace(job, questions=sample_questions(job.questions), label="Calibrating the VLM")


def sample_questions(questions: Questions) -> Questions:
    """Return at most `MAX_SAMPLE_QUESTIONS` random questions on `MAX_SAMPLE_IMAGES` random images.

    Images with a content hash are chosen by it, so that a few new labels change few of them.
    """
    rng = np.random.default_rng(0)
    keys = np.unique(questions.image_keys)
    if questions.image_hashes is None:
        keys = rng.permutation(keys)
    rows = np.flatnonzero(np.isin(questions.image_keys, keys[:MAX_SAMPLE_IMAGES]))
    mask = np.zeros(len(questions.questions), bool)
    mask[rng.permutation(rows)[:MAX_SAMPLE_QUESTIONS]] = True
    return questions.filter_by_mask(mask.tolist())
