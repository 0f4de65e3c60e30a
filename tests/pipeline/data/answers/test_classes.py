import numpy as np

from tests.support.tokenization import make_annotations
from vqaflow.pipeline.data.answers.classes import choose_classes
from vqaflow.pipeline.data.formats.answer_list import read_answer_list


def make_shirt_annotations():
    return make_annotations(
        ["t-shirt"] * 10, ["t shirt"] * 6 + ["T-Shirt"] * 4, ["rare"] * 10, *[["yes"] * 10] * 3
    )


def test_choose_classes_merges_spellings_and_keeps_frequent_answers():
    assert choose_classes([make_shirt_annotations()], min_count=2).spellings == ["yes", "t-shirt"]


def test_choose_classes_ignores_min_count_that_leaves_one_class():
    classes = choose_classes([make_shirt_annotations()], min_count=3)
    assert classes.spellings == ["yes", "t-shirt", "rare"]


def test_choose_classes_does_not_normalize_under_exact_rule():
    annotations = make_annotations(["none"], ["zero"], ["zero"], ["007"])
    assert choose_classes([annotations], min_count=1).spellings == ["zero", "007", "none"]


def test_choose_classes_respells_answer_list_as_annotators_do():
    annotations = make_annotations(["t-shirt"] * 10, ["dog"] * 10)
    classes = choose_classes([annotations], 1, answer_list=["t shirt", "None", "007"])
    assert classes.spellings == ["t-shirt", "None", "007"]


def test_choose_classes_keeps_all_3129_standard_answers(shared_data):
    answer_list = read_answer_list(shared_data / "formats" / "answers_3129.json")
    assert len(choose_classes([make_annotations(["yes"] * 10)], 9, answer_list).spellings) == 3129


def test_compute_targets_returns_accuracy_of_each_class():
    annotations = make_annotations(
        ["a", "two", "2"] + ["c"] * 3 + ["d"] * 4, ["unlisted"] * 10, ["c"], ["d"] * 10
    )
    classes = choose_classes([annotations], 1, answer_list=["d", "c", "2", ""])

    targets = classes.compute_targets(annotations, width=10)

    dense_scores = np.zeros((4, 4))
    np.add.at(dense_scores, (np.arange(4)[:, None], targets.classes), targets.scores)
    expected = [[1, 0.9, 0.6, 0.3], [0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
    np.testing.assert_allclose(dense_scores, expected, atol=1e-6)
