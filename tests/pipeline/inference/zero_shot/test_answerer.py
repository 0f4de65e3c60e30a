from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import vqaflow
from tests.support.shapes import draw_shape, write_csv, write_shape_images
from tests.support.tiny_vlm import write_blip
from vqaflow.extract.vlm.base import VisionLanguageModel
from vqaflow.pipeline.features.vlm_loading import load_vlm
from vqaflow.pipeline.inference.answerer import AskRequest
from vqaflow.pipeline.inference.loading import load_answerer
from vqaflow.pipeline.inference.zero_shot.policy import NOT_CALIBRATED
from vqaflow.pipeline.settings.schema import RuntimeSettings

QUESTION = "What color is the shape?"
CHOICES = ["red", "green", "blue circle"]
IMAGE = draw_shape("red", "circle", 0)


@pytest.fixture(scope="module")
def vlm_directory(tmp_path_factory):
    return write_blip(tmp_path_factory.mktemp("models") / "blip-vqa-tiny")


@pytest.fixture
def model(vlm_directory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    return vqaflow.load("zero-shot", vlm=vlm_directory, device="cpu")


def test_ask_gives_the_generated_answer_and_is_not_sure(model, vlm_directory):
    vlm = load_vlm(str(vlm_directory), "cpu")
    outputs = vlm.generate_answers(vlm.encode_image(IMAGE), [QUESTION])
    reply = model.ask(IMAGE, QUESTION)
    assert reply.answer == outputs.answers[0]
    assert (reply.sure, reply.doubts) == (False, [NOT_CALIBRATED])
    assert (reply.attention, reply.boxes.shape, model.answers) == ({}, (0, 4), [])


def test_ask_ranks_choices_by_their_normalized_likelihood(model, vlm_directory):
    vlm = load_vlm(str(vlm_directory), "cpu")
    likelihoods = np.exp(vlm.score_options(vlm.encode_image(IMAGE), QUESTION, CHOICES))
    answers = model.ask(IMAGE, QUESTION, choices=CHOICES).answers
    expected = dict(zip(CHOICES, likelihoods / likelihoods.sum(), strict=True))
    assert dict(answers) == pytest.approx(expected, abs=1e-3)
    assert answers == sorted(answers, key=lambda answer: -answer.probability)


def test_answer_list_applies_to_questions_without_choices(model, vlm_directory):
    Path("answers.txt").write_text("\n".join(CHOICES))
    overrides = {"vlm": vlm_directory, "answer_list": "answers.txt"}
    restricted = load_answerer("zero-shot", RuntimeSettings(device="cpu"), overrides)
    expected = model.ask(IMAGE, QUESTION, choices=CHOICES).answers
    assert restricted.ask(IMAGE, QUESTION).answers == expected
    assert restricted.ask(IMAGE, QUESTION, choices=["yes"]).answers == [("yes", 1)]


def test_ask_many_equals_ask_and_encodes_each_image_once(model):
    other_image = draw_shape("blue", "square", 1)
    requests = [
        AskRequest(IMAGE, QUESTION),
        AskRequest(IMAGE, "Is the shape red?", choices=["yes", "no"]),
        AskRequest(other_image, QUESTION),
        AskRequest(IMAGE.copy(), "What is the shape?"),
    ]
    original = VisionLanguageModel.encode_image
    with patch.object(
        VisionLanguageModel, "encode_image", autospec=True, side_effect=original
    ) as encode_image:
        replies = model.ask_many(requests)
        for request, reply in zip(requests, replies, strict=True):
            single = model.ask(request.image, request.question, choices=request.choices)
            assert dict(reply.answers) == pytest.approx(dict(single.answers), abs=1e-3)
    assert encode_image.call_count == 2


def test_evidence_reports_the_probability_without_each_window(model):
    reply = model.ask(IMAGE, QUESTION, choices=CHOICES)
    assert reply.is_evidence_slow
    [(_, _, probability)] = reply.explainer.rescore_images([IMAGE])
    assert probability == pytest.approx(reply.answers[0].probability, abs=1e-3)
    assert reply.evidence.boxes.shape == (16, 4)
    assert reply.evidence.weights.sum() == pytest.approx(1)


def test_predict_table_equals_ask_and_reports_contamination(model):
    rows = write_shape_images(Path("mine"), 2)
    Path("mine/photos/1.jpg").rename("mine/COCO_val2014_000000000001.jpg")
    for row in rows[2:]:
        row[0] = "COCO_val2014_000000000001.jpg"
    rows[0][2] = model.ask("mine/photos/0.jpg", rows[0][1]).answer
    frame, metrics = model.predict_table(write_csv("mine/labels.csv", rows), rule="exact")
    expected = [model.ask(f"mine/{image}", question).answer for image, question, _ in rows]
    assert frame.prediction.tolist() == expected
    assert frame.correct[0] == 1
    assert frame.attrs["doubts"] == {NOT_CALIBRATED: 4}
    assert "was trained on VQA v2" in metrics["contamination"]
