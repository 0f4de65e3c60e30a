"""Per-question accuracy, and the answer normalization that it depends on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqaflow.pipeline.data.answers.normalization import fold_case, normalize_answer, trim_whitespace
from vqaflow.pipeline.data.records import Annotations
from vqaflow.pipeline.evaluation.accuracy import compute_accuracies

SPELLINGS = st.sampled_from(["two", "2", "Two.", " 2", "t-shirt", "t shirt", "the cat", "cat", ""])
MIXED_ANSWERS = st.lists(SPELLINGS, min_size=10, max_size=10)
UNANIMOUS_ANSWERS = SPELLINGS.map(lambda text: [text] * 10)


def make_annotations(*answers):
    blanks = [""] * len(answers)
    return Annotations.from_texts(range(len(answers)), answers, blanks, blanks, blanks)


@given(st.lists(st.tuples(MIXED_ANSWERS | UNANIMOUS_ANSWERS, SPELLINGS), min_size=1, max_size=5))
def test_compute_accuracies_equals_leave_one_out_average(cases):
    expected = []
    for answers, prediction in cases:
        is_unanimous = len(set(map(trim_whitespace, answers))) == 1
        normalize = trim_whitespace if is_unanimous else normalize_answer
        matches = [normalize(answer) == normalize(prediction) for answer in answers]
        expected.append(sum(min(1, (sum(matches) - held_out) / 3) for held_out in matches) / 10)
    references, predictions = zip(*cases, strict=True)
    accuracy = compute_accuracies(make_annotations(*references), predictions, "2021")
    assert accuracy == pytest.approx(expected)


def test_compute_accuracies_allows_full_score_with_few_annotators():
    annotations = make_annotations(["a cat"], ["cat", "cat"], ["cat", "dog"], ["dog"])
    accuracy = compute_accuracies(annotations, ["a cat", "cat", "cat", "cat"], "2021")
    assert accuracy.tolist() == [1, 1, 0.5, 0]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("t-shirt", "t shirt"),
        ("1,000-ish", "1000ish"),
        ("Two.", "2"),
        ("2.5", "2.5"),
        ("the", ""),
        ("dont", "don't"),
        ("couldnt've", "couldn't've"),
        ("somebody'd", "somebodyd"),
        ("im", "im"),
        ("a" + "." * 33, "a."),
    ],
)
def test_normalize_answer_matches_official_scorer(answer, expected):
    assert normalize_answer(answer) == expected


@given(st.text(), st.sampled_from(["{}", " {}\n", "\t{} "]))
def test_normalize_answer_collapses_whitespace(answer, template):
    normalized = normalize_answer(answer)
    assert normalize_answer(template.format(answer)) == normalized
    assert normalized == " ".join(normalized.split())
    assert not {"a", "an", "the", "two"} & set(normalized.split())


def test_fold_case_keeps_accents_in_any_unicode_form():
    assert fold_case("Caf\u00e9") == fold_case(" cafe\u0301") != fold_case("cafe")
