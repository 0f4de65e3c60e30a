"""Scores a predictions file from any tool, against a benchmark's annotations or a custom table."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.data.answers.rules import RULES, get_applicable_rules
from vqaflow.pipeline.data.formats.answer_list import read_answer_list
from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.evaluation.accuracy import Metrics, to_percent
from vqaflow.pipeline.evaluation.external.matching import match_predictions
from vqaflow.pipeline.evaluation.external.prediction_file import (
    PredictionFile,
    parse_prediction_columns,
    read_prediction_file,
)
from vqaflow.pipeline.evaluation.external.references import References, read_references
from vqaflow.pipeline.evaluation.metrics import compute_metrics
from vqaflow.pipeline.io.files import StrPath


class ScoredPredictions(NamedTuple):
    """The scores of a predictions file on the M annotated questions that it answers."""

    rows: list[int]  # [M] indices of those questions
    accuracy: np.ndarray  # [M] from 0 to 1
    metrics: Metrics


def score_files(
    annotations: StrPath,
    predictions: StrPath,
    rule: str | None = None,
    *,
    answer_key: StrPath | None = None,
    per_question: bool = False,
    columns: str | None = None,
    prediction_columns: str | None = None,
) -> Metrics:
    """Score a predictions file against an annotations file, and return the metrics in percent.

    If some questions have no prediction, the others are scored, and "subset" describes the gap.

    Args:
        annotations: A custom table, a benchmark's annotations JSON, or a zip file that contains it.
        predictions: A table of answers, each with its question's id, or its image and question.
        rule: Defaults to "caseless" for a custom table, to "vizwiz" for VizWiz, to "exact" for
            single answers, and otherwise to "2021".
        answer_key: An answer list, for the rule "exact" only. Questions whose reference answer is
            not in it score zero.
        per_question: Whether to add each question's accuracy, by id.
        columns: Column names of the custom table, as for --columns.
        prediction_columns: Column names of `predictions`, such as "prediction=blip,image=file".

    Raises:
        PipelineError: A file is invalid, or the predictions are for other questions.
    """
    if rule and rule not in RULES:
        raise PipelineError(f"--rule {rule} is unknown. Choose from {', '.join(RULES)}.")
    references = read_references(Path(annotations).expanduser(), columns)
    rule = rule or get_applicable_rules(references.annotations)[0]
    if answer_key and rule != "exact":
        raise PipelineError(
            f"--answer-key {answer_key} applies only to the rule exact, but the rule is {rule}. "
            "Pass --rule exact, or omit --answer-key."
        )
    key_answers = read_answer_list(Path(answer_key)) if answer_key else None
    rows, accuracy, metrics = score_prediction_file(
        references, Path(predictions).expanduser(), rule, prediction_columns, key_answers
    )
    if per_question:
        pairs = zip(references.annotations.question_ids[rows], accuracy.tolist(), strict=True)
        metrics["per_question"] = {str(id_): to_percent(value) for id_, value in pairs}
    return metrics


def score_prediction_file(
    references: References,
    path: Path,
    rule: str,
    prediction_columns: str | None = None,
    answer_key: Collection[str] | None = None,
) -> ScoredPredictions:
    """Read, match and score the predictions at `path`. The arguments are as in `score_files`."""
    overrides = parse_prediction_columns(prediction_columns)
    predictions = read_prediction_file(path, overrides)
    rows, answers, matched_by, unmatched_count = match_predictions(predictions, references)
    annotations = references.annotations
    question_count = len(annotations.question_ids)
    if len(rows) < question_count:
        annotations = annotations.select_questions(annotations.question_ids[rows], str(path))
    accuracy, metrics = compute_metrics(
        annotations,
        answers,
        rule,
        answer_key=answer_key,
        image_keys=None if references.image_keys is None else references.image_keys[rows],
        group_keys=None if references.group_keys is None else references.group_keys[rows],
    )
    if references.questions and "prediction" not in overrides and accuracy.all():
        _reject_label_column(predictions)
    if references.questions:
        metrics["matched_by"] = matched_by
    if references.allows_extra_predictions:
        unmatched_count = 0
    if len(rows) < question_count or unmatched_count:
        metrics["subset"] = {
            "annotated_questions": question_count,
            "unmatched_predictions": unmatched_count,
            "overall_with_missing": to_percent(accuracy.sum() / question_count),
        }
    return ScoredPredictions(rows, accuracy, metrics)


def _reject_label_column(predictions: PredictionFile) -> None:
    """Raise if answers without any error may be the labels, beside the actual predictions."""
    name = predictions.answer_column
    if name.strip().casefold() in ("answer", "answers") and predictions.unused_columns:
        raise PipelineError(
            f"{predictions.path}: the column {name} has no wrong answer, so it may be the labels. "
            f"The other columns are {format_items(predictions.unused_columns, 12)}. Name the one "
            "to score with --prediction-columns prediction=NAME."
        )
