"""Aggregates the runs of a finished ablation into one row of figures for each variant."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from vqaflow.pipeline.ablation.grid import Variant
from vqaflow.pipeline.cache.artifact import read_header
from vqaflow.pipeline.evaluation.compare import compute_difference, has_same_questions, load_scores
from vqaflow.pipeline.evaluation.intervals import compute_score_interval
from vqaflow.pipeline.evaluation.metrics import score_answers
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.evaluation.score import Scores, group_metrics_by_rule
from vqaflow.pipeline.graph.plan import Plan
from vqaflow.pipeline.stages.ensemble import EnsembleStage
from vqaflow.pipeline.stages.final_model import get_model_stage
from vqaflow.pipeline.stages.scores import ScoresStage, get_run_directory

VQA2_VAL_QUESTIONS = 214_354
PAPER_RULE = "2016"
DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high"]
INTERVAL_COLUMNS = ["interval_low", "interval_high"]
ENSEMBLE_COLUMNS = ["ensemble", "ensemble_low", "ensemble_high"]
CONTROL_COLUMNS = ["shuffled_images", "shuffled_questions", "question_type_prior"]


def collect_results(
    variants: Sequence[Variant], plan_groups: Sequence[Sequence[Plan]], *, ensemble: bool = False
) -> pd.DataFrame:
    """Return a row for each variant, with its difference from the first.

    Args:
        variants: The rows of the ablation table.
        plan_groups: Each variant's plans, one for each seed.
        ensemble: Whether to add the scores of each variant's ensemble.
    """
    paths = [ScoresStage.get(plan).path for plans in plan_groups for plan in plans]
    all_scores = iter(load_scores(paths))
    score_groups = [[next(all_scores) for _ in plans] for plans in plan_groups]
    published = [
        variant.paper if _uses_paper_data(plans[0], scores[0]) else None
        for variant, plans, scores in zip(variants, plan_groups, score_groups, strict=True)
    ]
    preferred_rule = plan_groups[0][0].rule or (PAPER_RULE if any(published) else None)

    rows = []
    for index, (plans, scores) in enumerate(zip(plan_groups, score_groups, strict=True)):
        rule = preferred_rule if preferred_rule in scores[0].rules else scores[0].rules[0]
        seeds = pd.DataFrame(
            [_read_run_figures(*run, rule) for run in zip(plans, scores, strict=True)]
        )
        difference: Sequence[float | None] = (None, None, None)
        if index > 0 and has_same_questions([*score_groups[0], *scores]):
            difference = compute_difference(score_groups[0], scores, rule)
        accuracy = np.mean([run.accuracy[run.rules.index(rule)] for run in scores], axis=0)
        interval = compute_score_interval(accuracy, scores[0].group_indices)
        row = {
            "row": variants[index].name,
            "rule": rule,
            "seeds": len(seeds),
            "mean": seeds.overall.mean(),
            "standard_deviation": seeds.overall.std(),
            **dict(zip(DIFFERENCE_COLUMNS, difference, strict=True)),
            **seeds.reindex(columns=CONTROL_COLUMNS).mean().to_dict(),
            "held_out": seeds.held_out.mean(),
            "parameters": seeds.parameters[0],
            "questions_per_second": seeds.questions_per_second.mean(),
            "paper": published[index],
            "runs": " ".join(get_run_directory(plan).name for plan in plans),
            **dict(zip(INTERVAL_COLUMNS, interval, strict=True)),
        }
        if ensemble:
            row |= _score_ensemble(plans, scores[0].group_indices, rule)
        rows.append(row)
    return pd.DataFrame(rows).round(2)


def _read_run_figures(plan: Plan, scores: Scores, rule: str) -> dict[str, float]:
    metrics = group_metrics_by_rule(json.loads(scores.metrics))[rule]
    header = read_header(get_model_stage(plan).path) or {}
    return {
        "overall": metrics["overall"],
        "held_out": 100 * header.get("held_out_accuracy", np.nan),
        **{name: control["overall"] for name, control in metrics.get("controls", {}).items()},
        "parameters": header.get("parameters", np.nan),
        "questions_per_second": header.get("questions_per_second", np.nan),
    }


def _score_ensemble(
    plans: Sequence[Plan], group_indices: np.ndarray, rule: str
) -> dict[str, float]:
    annotations = ScoresStage.get(plans[0]).annotations.load()
    predictions = Predictions.load(EnsembleStage(plans).path)
    accuracy, metrics = score_answers(
        annotations, predictions.answers, rule, skipped=predictions.skipped
    )
    figures = [metrics["overall"], *compute_score_interval(accuracy, group_indices)]
    return dict(zip(ENSEMBLE_COLUMNS, figures, strict=True))


def _uses_paper_data(plan: Plan, scores: Scores) -> bool:
    """Return whether a run trains on VQA v2 train and scores all of val, as both papers do."""
    is_full_val = len(scores.question_ids) == VQA2_VAL_QUESTIONS
    return is_full_val and plan.settings.data.train_splits == ("train",)
