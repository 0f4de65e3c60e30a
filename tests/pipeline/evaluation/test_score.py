import json

import numpy as np
import pytest

from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.evaluation.messages import describe_controls
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.evaluation.score import score_run


def compute_run_metrics(answers, shuffled_answers, annotator_count=1, **prediction_fields):
    """Score one question per image, with reference answers that alternate between a and b."""
    ids = np.arange(len(answers))
    blanks = [""] * len(answers)
    majority = ["ab"[index % 2] for index in ids]
    references = [[answer] * annotator_count for answer in majority]
    annotations = Annotations.from_texts(ids.tolist(), references, majority, blanks, blanks)
    questions = Questions(ids, blanks, list(map(str, ids)))
    predictions = Predictions(
        ids, list(answers), shuffled_answers=list(shuffled_answers), **prediction_fields
    )
    return json.loads(score_run(questions, annotations, predictions, {"": "a"}, "ab").metrics)


@pytest.mark.parametrize(
    ("answers", "shuffled_answers", "expected"),
    [
        ("ab" * 20, "ba" * 20, "control by 100.0 points and the question-type prior"),
        ("ab" * 20, "ab" * 19 + "aa", "by 50.0 points, but does not significantly beat the shuf"),
        ("ba" * 20, "ba" * 20, "does not significantly beat the shuffled-image control (+0.0"),
        ("ab", "ba", "too few images"),
    ],
    ids=["both", "one", "neither", "too-few-images"],
)
def test_describe_controls_names_significant_gains(answers, shuffled_answers, expected):
    assert expected in describe_controls(compute_run_metrics(answers, shuffled_answers))


def test_score_run_reports_calibration():
    probabilities = np.array([0.9, 0.9, 0.5, 0.5])
    expected = {"error": 5, "mean_probability": 70, "sure": 50, "sure_accuracy": 100}
    sure = probabilities > 0.8
    metrics = compute_run_metrics("abaa", "aaaa", probabilities=probabilities, sure=sure)
    assert metrics["calibration"] == expected

    metrics = compute_run_metrics("abaa", "aaaa", probabilities=probabilities)
    assert metrics["calibration"] == expected | {"sure": 0, "sure_accuracy": None}


def test_score_run_keeps_stored_key_order():
    flags = np.array([True, False, False, False])
    metrics = compute_run_metrics(
        "abaa", "aaaa", annotator_count=10, probabilities=np.ones(4), skipped=flags, seen=flags
    )
    rule_keys = "overall per_answer_type per_question_type images interval controls".split()
    run_keys = "skipped outside_classes calibration overlap per_class other_rules".split()
    assert list(metrics) == ["rule", "questions", *rule_keys, *run_keys]
    assert list(metrics["other_rules"]["2016"]) == rule_keys
