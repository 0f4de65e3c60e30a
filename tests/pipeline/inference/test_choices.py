"""Answers that are restricted to a list of options."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from vqaflow.pipeline.data.records import Questions, encode_choices
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.choices import OptionRanker
from vqaflow.pipeline.inference.predictor import Predictor
from vqaflow.pipeline.inference.uncertainty.abstention import NOT_AMONG_CHOICES
from vqaflow.pipeline.settings.schema import RuntimeSettings

FORMAT_1 = Path(__file__).parents[2] / "data" / "format-1"
RED_IMAGE = Image.new("RGB", (8, 8), (255, 30, 0))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["cat", "The Dog."], "The Dog."),
        (["cat", "a small dog"], "a small dog"),
        (["cat", "zebra"], "cat"),
        (["5", "zebra"], "zebra"),
        (["5", "-5"], "-5"),
    ],
)
def test_rank_options_matches_spellings_and_shared_words(options, expected):
    ranker = OptionRanker(["dog", "cat", "-5", "5"])
    ranked = ranker.rank_options(options, np.array([0.7, 0.25, 0.05, 0]))
    assert ranked.texts[0] == expected


def test_ask_is_sure_only_of_choice_that_is_top_class():
    predictor = build_numpy_predictor()
    reply = predictor.ask(RED_IMAGE, QUESTION, choices=["blue", "Red"])
    assert ([text for text, _ in reply.answers], reply.sure) == (["Red", "blue"], True)
    reply = predictor.ask(RED_IMAGE, QUESTION, choices=["blue", "green"])
    assert reply.answer == "green"
    assert reply.answers[0].probability < 0.01
    assert NOT_AMONG_CHOICES in reply.doubts


@pytest.mark.parametrize("choices", ["red,blue", ["red", " "], [1, 2]], ids=str)
def test_ask_rejects_invalid_choices(choices):
    with pytest.raises(PipelineError, match="not a list of answers"):
        build_numpy_predictor().ask(RED_IMAGE, QUESTION, choices=choices)


def test_predict_split_prefers_row_choices_to_allowed_answers_also_in_controls():
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    count = len(expected["questions"])
    questions = Questions(np.arange(count), expected["questions"], expected["images"])
    top_answer = expected["mlin"]["answers"][0]
    choices = encode_choices([["not a class", top_answer]] + [[]] * (count - 1))
    predictor = Predictor.load(FORMAT_1 / "mlin.h5", RuntimeSettings(device="cpu"))
    predictions = predictor.predict_split(
        replace(questions, choices=choices),
        FORMAT_1 / "features.h5",
        control=True,
        allowed_answers=["listed"],
    )
    assert predictions.answers == [top_answer] + ["listed"] * (count - 1)
    assert predictions.shuffled_answers[1:] == predictions.answers[1:]
    assert predictions.shuffled_question_answers[1:] == predictions.answers[1:]
