"""The scores artifact of a run: computing it and reading its metrics."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vqaflow.pipeline.console import make_progress_bar
from vqaflow.pipeline.data.answers.rules import find_out_of_vocabulary, get_applicable_rules
from vqaflow.pipeline.data.datasets.question_types import get_question_prefix, normalize_question
from vqaflow.pipeline.data.records import Annotations, Questions, Record
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.accuracy import Metrics, to_percent
from vqaflow.pipeline.evaluation.base_comparison import BaseComparison
from vqaflow.pipeline.evaluation.metrics import compute_metrics
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.io.hdf5 import open_hdf5

# Metrics that metrics.json has at its top level only, and not under "other_rules".
TOP_LEVEL_KEYS = (
    "rule",
    "questions",
    "skipped",
    "outside_classes",
    "calibration",
    "overlap",
    "per_class",
)


@dataclass(frozen=True)
class Scores(Record):
    """The accuracy on Q questions under R rules. The field names are HDF5 keys."""

    question_ids: np.ndarray  # [Q]
    images: np.ndarray  # [Q] image indices, from 0 and without gaps
    rules: list[str]  # [R], the default first
    accuracy: np.ndarray  # [R, Q] in [0, 1]
    metrics: str  # JSON
    content: str | None = None  # fingerprint of the images, questions and reference answers
    groups: np.ndarray | None = None  # [Q] group indices, from 0; None if each image is a group

    @property
    def group_indices(self) -> np.ndarray:
        """[Q] indices of the units that intervals resample, from 0 and without gaps."""
        return self.images if self.groups is None else self.groups


def score_run(
    questions: Questions,
    annotations: Annotations,
    predictions: Predictions,
    prior: Mapping[str, str],
    classes: Collection[str],
    *,
    unreachable_classes: Collection[str] = (),
    base: BaseComparison | None = None,
    model_metrics: Metrics | None = None,
) -> Scores:
    """Score a model and its controls under each rule that applies to `annotations`.

    Args:
        questions: The scored split's questions.
        annotations: Their reference answers, in the same order.
        predictions: The model's answers, in the same order.
        prior: The best training answer for each question type, with the fallback under "".
            If it is empty, the question-type control is omitted.
        classes: The model's answer classes, or none if it answers in free text.
        unreachable_classes: Those of `classes` that it cannot give, because they had no training
            row or are excluded by --answer-list. They count towards "outside_classes".
        base: The answers of the model that this one was fine-tuned from.
        model_metrics: Entries that describe the model, for the top level of the metrics.

    Raises:
        PipelineError: The question ids of `predictions` and `annotations` differ.
    """
    if not np.array_equal(annotations.question_ids, predictions.question_ids):
        raise PipelineError(
            "The cached predictions have different question ids from the annotations. "
            "Run Predict with --force."
        )
    image_indices = _compute_image_indices(questions, predictions)
    group_indices = None
    if questions.groups is not None:
        group_indices = np.unique(questions.groups, return_inverse=True)[1]
    controls = _collect_control_answers(questions, annotations, predictions, prior)
    rules = list(get_applicable_rules(annotations))
    default_rule = rules[0]

    run_metrics: Metrics = {}
    if predictions.skipped is not None and predictions.skipped.any():
        run_metrics["skipped"] = predictions.summarize_skipped(questions.image_names)
    if classes:
        reachable_classes = set(classes).difference(unreachable_classes)
        is_out_of_vocabulary = find_out_of_vocabulary(annotations, reachable_classes, default_rule)
        run_metrics["outside_classes"] = to_percent(is_out_of_vocabulary.mean())

    accuracies = []
    metrics_by_rule = {}
    for rule in make_progress_bar("Scoring", "rule", rules):
        accuracy, metrics_by_rule[rule] = compute_metrics(
            annotations,
            predictions.answers,
            rule,
            answer_key=classes,
            skipped=predictions.skipped,
            image_keys=image_indices,
            group_keys=group_indices,
            controls=controls,
            base=base,
            extra_metrics=run_metrics,
            probabilities=predictions.probabilities,
            sure=predictions.is_sure,
            seen=predictions.seen,
        )
        accuracies.append(accuracy)
    metrics = metrics_by_rule[default_rule] | (model_metrics or {})
    metrics["other_rules"] = {
        rule: _drop_top_level_keys(metrics_by_rule[rule]) for rule in rules[1:]
    }
    return Scores(
        question_ids=annotations.question_ids,
        images=image_indices,
        rules=rules,
        accuracy=np.stack(accuracies),
        metrics=json.dumps(metrics),
        content=_compute_content_fingerprint(questions, annotations),
        groups=group_indices,
    )


def read_metrics(scores_path: Path) -> Metrics:
    """Read the metrics of a scores artifact without loading its per-question arrays."""
    with open_hdf5(scores_path) as file:
        return json.loads(file["metrics"][()])


def group_metrics_by_rule(metrics: Metrics) -> dict[str, Metrics]:
    """Return a run's metrics by rule name, with the default rule first."""
    return {metrics["rule"]: metrics} | metrics["other_rules"]


def _compute_image_indices(questions: Questions, predictions: Predictions) -> np.ndarray:
    """Return [Q] image indices. Identical files count as one image if every hash is known."""
    hashes = predictions.image_hashes
    keys = hashes if hashes is not None and hashes.all() else questions.image_keys
    return np.unique(keys, return_inverse=True)[1]


def _collect_control_answers(
    questions: Questions,
    annotations: Annotations,
    predictions: Predictions,
    prior: Mapping[str, str],
) -> dict[str, Sequence[str]]:
    controls: dict[str, Sequence[str]] = {}
    if predictions.shuffled_answers:
        controls["shuffled_images"] = predictions.shuffled_answers
    # Shuffling changes nothing if every row has the same question.
    if predictions.shuffled_question_answers and len(set(questions.questions)) > 1:
        controls["shuffled_questions"] = predictions.shuffled_question_answers
    if prior:
        question_types = (annotations.texts[code] for code in annotations.question_types.tolist())
        controls["question_type_prior"] = [
            prior.get(question_type) or _find_prior_answer(prior, question)
            for question_type, question in zip(question_types, questions.questions, strict=True)
        ]
    return controls


def _find_prior_answer(prior: Mapping[str, str], question: str) -> str:
    """Look up a question whose type is not in `prior`, as when the model's data had other types."""
    keys = (normalize_question(question), get_question_prefix(question), "")
    return next(prior[key] for key in keys if key in prior)


def _drop_top_level_keys(metrics: Metrics) -> Metrics:
    return {key: value for key, value in metrics.items() if key not in TOP_LEVEL_KEYS}


def _compute_content_fingerprint(questions: Questions, annotations: Annotations) -> str:
    answers = [
        [annotations.texts[code] for code in row if code >= 0]
        for row in annotations.answers.tolist()
    ]
    return compute_fingerprint([questions.image_keys.tolist(), questions.questions, answers])
