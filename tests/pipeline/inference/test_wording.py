import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vqaflow.pipeline.inference.wording import WordingIndex

QUESTIONS = [
    "what shape is present?",
    "what color is the shape?",
    "what color is the circle?",
    "is there a red shape?",
    "这个形状是什么颜色",
]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What colour is the shape?", QUESTIONS[1]),
        ("Which colour is the circel", QUESTIONS[2]),
        ("形状是什么颜色", QUESTIONS[4]),
        ("WHAT COLOR IS THE SHAPE", None),
        ("How many dogs are there?", None),
        ("?", None),
    ],
)
def test_find_nearest_returns_similar_question_with_other_wording(question, expected):
    assert WordingIndex(QUESTIONS).find_nearest(question) == expected


def test_find_nearest_returns_none_without_training_questions():
    assert WordingIndex([]).find_nearest("What colour is it?") is None


@settings(max_examples=25)
@given(st.sampled_from(QUESTIONS[:4]), st.integers(0, 15))
def test_find_nearest_recovers_question_after_inserted_character(question, offset):
    misspelled = f"{question[:offset]}z{question[offset:]}"
    assert WordingIndex(QUESTIONS).find_nearest(misspelled) == question
