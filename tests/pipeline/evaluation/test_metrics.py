import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.evaluation.compare import compute_difference
from vqaflow.pipeline.evaluation.messages import describe_calibration, describe_overlap
from vqaflow.pipeline.evaluation.metrics import compute_metrics
from vqaflow.pipeline.evaluation.per_class import MAX_LISTED_CLASSES
from vqaflow.pipeline.evaluation.predictions import Predictions
from vqaflow.pipeline.evaluation.score import score_run
from vqaflow.pipeline.evaluation.text_tables import format_csv


def make_annotations(references):
    """`references` has one sequence of answers for each question, with its majority first."""
    blanks = [""] * len(references)
    majority = [answers[0] for answers in references]
    return Annotations.from_texts(range(len(references)), references, majority, blanks, blanks)


def score_groups(answers, group_size, texts=None, **fields):
    """Score one question per image, with the reference "a", in groups of consecutive images."""
    ids = np.arange(len(answers))
    groups = (ids // group_size).astype(np.uint64) if group_size > 1 else None
    questions = Questions(ids, texts or ["?"] * len(ids), list(map(str, ids)), groups=groups)
    predictions = Predictions(ids, list(answers), shuffled_answers=["b"] * len(ids), **fields)
    return score_run(questions, make_annotations(["a"] * len(ids)), predictions, {}, "ab")


def test_per_class_figures_match_their_definitions():
    _, metrics = compute_metrics(make_annotations("aaaabbc"), list("aAabbzb"), "caseless")
    assert metrics["per_class"] == {
        "class_count": 3,
        "macro": {"precision": 44.44, "recall": 41.67, "f1": 41.9},
        "classes": {
            "a": {"precision": 100, "recall": 75, "f1": 85.71, "support": 4},
            "b": {"precision": 33.33, "recall": 50, "f1": 40, "support": 2},
            "c": {"precision": 0, "recall": 0, "f1": 0, "support": 1},
        },
    }


def test_per_class_lists_the_largest_classes_and_averages_over_all():
    labels = [str(index) for index in range(4000)] + ["3999"]
    answers = labels[:1000] + ["other"] * 3001
    _, metrics = compute_metrics(make_annotations([[text] for text in labels]), answers, "exact")
    per_class = metrics["per_class"]
    assert (per_class["class_count"], per_class["macro"]["f1"]) == (4000, 25)
    assert len(per_class["classes"]) == MAX_LISTED_CLASSES
    assert next(iter(per_class["classes"])) == "3999"


@pytest.mark.parametrize(("rule", "expected"), [("any", [1, 1, 0, 0]), ("relaxed", [1, 1, 1, 0])])
def test_rule_accepts_any_listed_answer(rule, expected):
    annotations = make_annotations([["sofa", "couch"], ["sofa", "couch"], ["100"], ["100"]])
    accuracy, metrics = compute_metrics(annotations, ["Sofa", "couch", "104", "106"], rule)
    assert accuracy.tolist() == expected
    assert metrics["per_class"]["classes"]["sofa"]["recall"] == 100


def test_intervals_resample_groups():
    answers = "ab" * 6
    independent = json.loads(score_groups(answers, 1).metrics)
    repeated_answers = "".join(answer * 5 for answer in answers)
    scores = score_groups(repeated_answers, 5)
    grouped = json.loads(scores.metrics)
    assert (grouped["images"], grouped["groups"]) == (60, 12)
    assert "groups" not in independent
    assert grouped["interval"] == pytest.approx(independent["interval"], abs=1)
    gain = grouped["controls"]["shuffled_images"]["gain"]
    assert gain["high"] - gain["low"] > 45  # about 25 if the 60 images were independent

    without_groups = replace(scores, accuracy=0 * scores.accuracy, groups=None)
    difference = compute_difference([without_groups], [scores], "exact")
    assert difference._asdict() == pytest.approx(gain, abs=0.01)


def test_overlap_covers_the_whole_group_of_a_training_image():
    scores = score_groups("aaabba", 3, seen=np.arange(6) == 0)
    overlap = json.loads(scores.metrics)["overlap"]
    assert (overlap["images"], overlap["groups"], overlap["unseen_overall"]) == (3, 1, 33.33)
    assert "3 of the 6 val images (50.0%), in 1 of 2 groups" in describe_overlap(overlap, "val")


def test_shuffled_questions_control_needs_different_questions():
    fields = {"shuffled_question_answers": list("abbb")}
    metrics = json.loads(score_groups("aaaa", 1, list("wxyz"), **fields).metrics)
    control = metrics["controls"]["shuffled_questions"]
    assert (control["overall"], control["gain"]["points"]) == (25, 75)
    assert "shuffled_questions" not in score_groups("aaaa", 1, **fields).metrics


def test_calibration_excludes_answers_without_a_probability():
    metrics = json.loads(score_groups("aa", 1, probabilities=np.array([0.9, 0])).metrics)
    assert metrics["calibration"]["error"] == 10
    metrics = json.loads(score_groups("aa", 1, probabilities=np.zeros(2)).metrics)
    assert describe_calibration(metrics) == "No answer is marked sure."


def test_format_csv_keeps_numbers_and_escapes_formulas():
    numbers = ["-5", "+5", "-0.5", "-.5", "-1,200.50", "-1e-3", "-5%"]
    formulas = ["-5+3", "-A1", "=5", "@5", "+SUM(A1)", "\t-5", "-5\n=A1", "-"]
    text = format_csv({"answer": numbers + formulas})
    cells = [row["answer"] for row in csv.DictReader(text.splitlines(keepends=True))]
    assert cells == numbers + [f"'{formula}" for formula in formulas]
