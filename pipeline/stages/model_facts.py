"""Reads what the scores, the summary and the report say about a trained or a zero-shot model."""

import json
from typing import NamedTuple

from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.inference.model_file import ModelMetadata, load_attributes
from vqaflow.pipeline.inference.model_file.zero_shot import ZeroShotModel
from vqaflow.pipeline.stages.final_model import get_model_stage


class ModelFacts(NamedTuple):
    """The parts of a model file that both types of model have."""

    answers: list[str]  # empty for a model that answers in free text
    untrained_answers: list[str]
    prior: dict[str, str]  # the best training answer by question type
    vlm_name: str | None  # of the VLM that the model runs, or that it was distilled from


def read_model_facts(plan: Plan) -> ModelFacts:
    """Read the model file of `plan`, which must be up to date."""
    path = get_model_stage(plan).path
    if plan.is_zero_shot:
        model = ZeroShotModel.load(path)
        return ModelFacts(model.answer_list, [], model.prior, model.vlm_name)
    metadata = ModelMetadata.load(path)
    vlm_name = metadata.vlm.get("name") or load_attributes(path).get("teacher_vlm")
    return ModelFacts(metadata.answers, metadata.untrained_answers, metadata.prior, vlm_name)


def read_decisions(plan: Plan) -> list[str]:
    """Return the sentences that say what training chose for the model of `plan`, and why."""
    return json.loads(load_attributes(get_model_stage(plan).path).get("decisions", "[]"))
