"""Assembles the metrics of metrics.json, `vqaflow score` and `vqaflow predict`."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.evaluation.accuracy import (
    Metrics,
    compute_accuracies,
    summarize_accuracy,
    to_percent,
)
from vqaflow.pipeline.evaluation.base_comparison import BaseComparison
from vqaflow.pipeline.evaluation.formatting_loss import measure_formatting_loss
from vqaflow.pipeline.evaluation.intervals import compute_score_interval, run_paired_bootstrap
from vqaflow.pipeline.evaluation.per_class import measure_classes
from vqaflow.pipeline.evaluation.per_type import (
    OUT_OF_KEY_CODE,
    compute_means_per_type,
    encode_reference_answers,
)
from vqaflow.pipeline.evaluation.reliability import measure_calibration


def compute_metrics(
    annotations: Annotations,
    answers: Sequence[str],
    rule: str,
    *,
    answer_key: Collection[str] | None = None,
    skipped: np.ndarray | None = None,
    image_keys: np.ndarray | None = None,
    group_keys: np.ndarray | None = None,
    controls: Mapping[str, Sequence[str]] | None = None,
    base: BaseComparison | None = None,
    extra_metrics: Metrics | None = None,
    probabilities: np.ndarray | None = None,
    sure: np.ndarray | None = None,
    seen: np.ndarray | None = None,
) -> tuple[np.ndarray, Metrics]:
    """Score answers under one rule, and add every metric that the optional inputs allow.

    Args:
        annotations: The reference answers to Q questions. All [Q] inputs follow their order.
        answers: [Q] predicted answers.
        rule: The name of a scoring rule.
        answer_key: Under the rule "exact", questions whose reference is not in it score zero. It
            is empty for a model that answers in free text.
        skipped: [Q] true where the image could not be read. These questions score zero.
        image_keys: [Q] equal where questions have the same image. Adds "images" and "interval".
        group_keys: [Q] equal within the groups that intervals resample. Defaults to `image_keys`.
            Adds "groups" if their number differs from that of the images.
        controls: [Q] answers for each control, by name. Adds "controls". Needs `image_keys`.
        base: The answers of --from-model. Adds "base_model". Needs `image_keys`.
        extra_metrics: Entries to insert before "calibration".
        probabilities: [Q] probabilities of `answers`. Adds "calibration". Needs `sure`.
        sure: [Q] true where no abstention reason applies.
        seen: [Q] true where the image is in the training set. Adds "overlap", which covers the
            whole group of each such image, if any is true. Needs `image_keys`.

    Returns:
        The [Q] accuracies in [0, 1], and the metrics in the key order of metrics.json.
    """
    accuracy, summary = score_answers(annotations, answers, rule, answer_key, skipped)
    metrics: Metrics = {"rule": rule, "questions": len(answers), **summary}
    if image_keys is not None:
        keys = image_keys if group_keys is None else group_keys
        group_indices = np.unique(keys, return_inverse=True)[1]
        metrics |= _count_images(image_keys, group_indices)
        metrics["interval"] = _measure_interval(accuracy, group_indices)

    def compare_answers(other_answers: Sequence[str]) -> Metrics:
        """Return the scores of `other_answers`, and the gain of `answers` over them."""
        other_accuracy, scores = score_answers(
            annotations, other_answers, rule, answer_key, skipped
        )
        gain = run_paired_bootstrap(accuracy - other_accuracy, group_indices)
        return scores | {"gain": {key: round(value, 2) for key, value in gain._asdict().items()}}

    if formatting := measure_formatting_loss(annotations, answers, accuracy, rule):
        metrics["formatting"] = formatting
    if controls:
        metrics["controls"] = {name: compare_answers(other) for name, other in controls.items()}
    if base:
        metrics["base_model"] = compare_answers(base.answers) | base.summarize_agreement()
    if extra_metrics:
        metrics |= extra_metrics
    if probabilities is not None:
        assert sure is not None
        metrics["calibration"] = measure_calibration(probabilities, sure, accuracy)
    if seen is not None and seen.any():
        assert image_keys is not None
        metrics["overlap"] = _measure_overlap(seen, image_keys, group_indices, accuracy)
    metrics["per_class"] = measure_classes(annotations, answers, accuracy, rule, skipped)
    return accuracy, metrics


def score_answers(
    annotations: Annotations,
    answers: Sequence[str],
    rule: str,
    answer_key: Collection[str] | None = None,
    skipped: np.ndarray | None = None,
) -> tuple[np.ndarray, Metrics]:
    """Return the [Q] accuracies and their means. The arguments are as in `compute_metrics`."""
    accuracy = compute_accuracies(annotations, answers, rule)
    if skipped is not None:
        accuracy[skipped] = 0
    if rule != "exact":
        return accuracy, summarize_accuracy(annotations, accuracy)
    answer_codes = encode_reference_answers(annotations, answer_key or None)
    accuracy[answer_codes == OUT_OF_KEY_CODE] = 0
    means = compute_means_per_type(annotations.question_types, answer_codes, accuracy)
    return accuracy, summarize_accuracy(annotations, accuracy) | {"mean_per_type": means}


def _count_images(image_keys: np.ndarray, group_indices: np.ndarray) -> Metrics:
    """Return the number of distinct images, and that of the groups if it differs."""
    counts = {"images": len(np.unique(image_keys))}
    group_count = len(np.unique(group_indices))
    if group_count != counts["images"]:
        counts["groups"] = group_count
    return counts


def _measure_interval(accuracy: np.ndarray, group_indices: np.ndarray) -> list[float]:
    return [round(bound, 2) for bound in compute_score_interval(accuracy, group_indices)]


def _measure_overlap(
    seen: np.ndarray, image_keys: np.ndarray, group_indices: np.ndarray, accuracy: np.ndarray
) -> Metrics:
    """Count the scored groups that have a `seen` question, and score the other groups."""
    is_seen = np.isin(group_indices, group_indices[seen])
    totals = _count_images(image_keys, group_indices)
    overlap: Metrics = {
        "images": len(np.unique(image_keys[is_seen])),
        "scored_images": totals["images"],
    }
    if "groups" in totals:
        overlap["groups"] = len(np.unique(group_indices[is_seen]))
        overlap["scored_groups"] = totals["groups"]
    unseen_accuracy = accuracy[~is_seen]
    return overlap | {
        "questions": int(is_seen.sum()),
        "unseen_questions": len(unseen_accuracy),
        "unseen_overall": to_percent(unseen_accuracy.mean()) if len(unseen_accuracy) else None,
    }
