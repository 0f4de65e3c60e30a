import numpy as np
import pytest

from vqaflow.pipeline.selection.label_errors import find_label_errors
from vqaflow.pipeline.selection.rows import LabeledRows

COLORS = np.array(["red", "green", "blue"])
SEEDS = range(3)


def make_clusters(rng, count=300):
    """Return [N, 32] embeddings in three separate clusters, and their [N] classes."""
    classes = np.arange(count) % 3
    return rng.normal(size=(3, 32))[classes] + rng.normal(0, 0.5, (count, 32)), classes


def make_rows(answers, question="What color?"):
    return LabeledRows(np.arange(len(answers)), [question] * len(answers), list(answers))


@pytest.mark.parametrize("seed", SEEDS)
def test_find_label_errors_flags_exactly_the_flipped_rows(seed):
    rng = np.random.default_rng(seed)
    embeddings, classes = make_clusters(rng)
    assert find_label_errors(embeddings, make_rows(COLORS[classes])) == []
    flipped = rng.permutation(len(classes))[:15]
    labels = classes.copy()
    labels[flipped] = (labels[flipped] + 1) % 3
    errors = find_label_errors(embeddings, make_rows(COLORS[labels]))
    assert {error.row: error.answer for error in errors} == {
        row: COLORS[classes[row]] for row in flipped
    }
    probabilities = [error.probability for error in errors]
    assert probabilities == sorted(probabilities, reverse=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_find_label_errors_keeps_rare_class_that_is_not_predictable(seed):
    rng = np.random.default_rng(seed)
    answers = np.where(rng.random(300) < 0.05, "cracked", "intact")
    assert find_label_errors(rng.normal(size=(300, 32)), make_rows(answers)) == []


def test_find_label_errors_excludes_whole_group_from_its_prediction():
    embeddings, classes = make_clusters(np.random.default_rng(0))
    embeddings[:8] = embeddings[0]
    answers = ["blue"] * 8 + list(COLORS[classes[8:]])
    groups = np.arange(300).clip(min=7)
    errors = find_label_errors(embeddings, make_rows(answers), groups)
    assert {error.row: error.answer for error in errors} == dict.fromkeys(range(8), "red")


def test_find_label_errors_ignores_case_and_separates_questions():
    embeddings, classes = make_clusters(np.random.default_rng(0))
    answers = ["RED ", *COLORS[classes[1:]], *COLORS[classes - 1]]
    rows = LabeledRows(np.arange(600) % 300, ["What color?"] * 300 + ["Which lid?"] * 300, answers)
    assert find_label_errors(embeddings, rows) == []


@pytest.mark.parametrize("answers", [[], ["red"], ["red"] * 30, list(map(str, range(30)))])
def test_find_label_errors_accepts_degenerate_labels(answers):
    assert find_label_errors(np.ones((30, 4)), make_rows(answers)) == []


def test_find_label_errors_pools_rare_wordings():
    embeddings, classes = make_clusters(np.random.default_rng(0))
    questions = [f"What color is part {index // 6}?" for index in range(300)]
    rows = LabeledRows(np.arange(300), questions, ["blue", *COLORS[classes[1:]]])
    assert [error[:2] for error in find_label_errors(embeddings, rows)] == [(0, "red")]


def test_find_label_errors_keeps_minority_answers_of_rare_hard_questions():
    rng = np.random.default_rng(0)
    is_negated = np.arange(600) % 2 == 1
    questions = [f"Is part {index % 60} {'not ' * (index % 2)}cracked?" for index in range(600)]
    answers = np.where((rng.random(600) < 0.15) ^ is_negated, "yes", "no")
    rows = LabeledRows(np.arange(600), questions, list(answers))
    assert find_label_errors(rng.normal(size=(600, 32)), rows) == []
