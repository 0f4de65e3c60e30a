"""Builds the rows of the report's score tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.evaluation.accuracy import Metrics
from vqaflow.pipeline.report.run_result import RunResult

MAX_TYPES = 100
MAX_WEAKEST_TYPES = 8
MIN_TYPE_QUESTIONS = 10  # a type with fewer may score 0 by chance


class ScoreRow(NamedTuple):
    """The scores on one group of questions."""

    label: str
    question_count: int
    scores: list[float]  # one for each model
    error_counts: list[int]  # for each model, the answers that score 0
    control_scores: list[float]  # in the order of `list_controls`


def list_controls(runs: Sequence[RunResult]) -> list[tuple[str, Metrics]]:
    """Return (title, metrics) for any base model, each model's controls, and any type prior."""
    controls = []
    if base := runs[0].metrics.get("base_model"):
        controls.append(("Base model", base))
    for name in ("shuffled_images", "shuffled_questions"):
        label = name.replace("_", " ")
        for run in runs:
            if control := run.metrics.get("controls", {}).get(name):
                title = f"{run.name}, {label}" if len(runs) > 1 else label.capitalize()
                controls.append((title, control))
    if prior := runs[0].metrics.get("controls", {}).get("question_type_prior"):
        controls.append(("Type prior", prior))
    return controls


def build_answer_type_rows(runs: Sequence[RunResult], annotations: Annotations) -> list[ScoreRow]:
    """Return the overall score, followed by each answer type's if there are several."""
    overall = _build_row(runs, np.ones(len(annotations.question_ids), bool), "Overall")
    rows = _build_type_rows(runs, annotations, annotations.answer_types, "per_answer_type")
    return [overall, *rows] if len(rows) > 1 else [overall]


def build_question_type_rows(
    runs: Sequence[RunResult], annotations: Annotations
) -> tuple[list[ScoreRow], list[ScoreRow]]:
    """Return the first model's weakest frequent types, and the other types, lowest score first."""
    rows = _build_type_rows(runs, annotations, annotations.question_types, "per_question_type")
    rows.sort(key=lambda row: row.scores[0])
    frequent = [row for row in rows if row.question_count >= MIN_TYPE_QUESTIONS]
    weakest = (frequent or rows)[:MAX_WEAKEST_TYPES]
    return weakest, [row for row in rows if row not in weakest]


def _build_type_rows(
    runs: Sequence[RunResult], annotations: Annotations, type_codes: np.ndarray, metric_key: str
) -> list[ScoreRow]:
    """Return a row for each of the most frequent of the [Q] `type_codes`."""
    codes, counts = np.unique(type_codes, return_counts=True)
    return [
        _build_row(runs, type_codes == code, annotations.texts[code], metric_key)
        for code in codes[np.argsort(-counts, stable=True)[:MAX_TYPES]]
    ]


def _build_row(
    runs: Sequence[RunResult], mask: np.ndarray, label: str, metric_key: str = ""
) -> ScoreRow:
    def get_score(metrics: Metrics) -> float:
        return metrics[metric_key][label] if metric_key else metrics["overall"]

    return ScoreRow(
        label=label,
        question_count=int(mask.sum()),
        scores=[get_score(run.metrics) for run in runs],
        error_counts=[int((mask & (run.accuracy == 0)).sum()) for run in runs],
        control_scores=[get_score(metrics) for _, metrics in list_controls(runs)],
    )
