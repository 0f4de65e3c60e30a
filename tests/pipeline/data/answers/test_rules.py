from dataclasses import replace

import pytest

from vqaflow.pipeline.data.answers.classes import choose_classes
from vqaflow.pipeline.data.answers.rules import find_out_of_vocabulary
from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.evaluation.accuracy import compute_accuracies


def make_annotations(answers, rule):
    types = [""] * len(answers)
    majority = [texts[0] for texts in answers]
    annotations = Annotations.from_texts(range(len(answers)), answers, majority, types, types)
    return replace(annotations, rule=rule)


@pytest.mark.parametrize(("rule", "expected"), [("caseless", [0.5, 0.5, 0]), ("any", [1, 1, 0])])
def test_compute_accuracies_scores_alternative_answers(rule, expected):
    annotations = make_annotations([["red", "bright red"]] * 3, rule)
    assert compute_accuracies(annotations, ["Red", "bright red", "blue"], rule).tolist() == expected


@pytest.mark.parametrize(
    ("reference", "prediction", "expected"),
    [
        ("1", "1.05", 1),
        ("100", "95", 1),
        ("100", "94.9", 0),
        ("95", "100", 0),
        ("-20", "-21", 1),
        ("-20", "20", 0),
        ("0", "0.0", 1),
        ("0", "0.001", 0),
        ("1,200", "1210", 1),
        ("50%", "0.5", 1),
        ("1e999", "2e999", 0),
        ("Yes", "yes", 1),
        ("3 cats", "3", 0),
    ],
)
def test_compute_accuracies_accepts_numbers_within_five_percent(reference, prediction, expected):
    annotations = make_annotations([[reference], ["7", "8"]], "relaxed")
    assert compute_accuracies(annotations, [prediction, "8"], "relaxed").tolist() == [expected, 1]
    assert find_out_of_vocabulary(annotations, [prediction], "relaxed")[0] == (not expected)


def test_compute_targets_gives_full_score_to_each_alternative():
    annotations = make_annotations([["red", "pink"], ["pink"]], "any")
    targets = choose_classes([annotations], 1).compute_targets(annotations, 2)
    assert targets.scores.tolist() == [[1, 1], [1, 0]]


def test_choose_classes_includes_every_option():
    annotations = make_annotations([["red"], ["red"], ["blue"]], "caseless")
    classes = choose_classes([annotations], 1, options=["Red", "Green", "blue"])
    assert classes.spellings == ["red", "blue", "Green"]
