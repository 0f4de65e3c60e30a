"""Calibration on simulated VLM outputs, whose answers are right with a known probability."""

from pathlib import Path

import numpy as np
import pytest

from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.inference.model_file.zero_shot import (
    CHOICE_FORMAT,
    OPEN_FORMAT,
    ZeroShotModel,
)
from vqaflow.pipeline.inference.uncertainty.abstention import (
    IMAGE_OUT_OF_DISTRIBUTION,
    QUESTION_OUT_OF_DISTRIBUTION,
)
from vqaflow.pipeline.inference.zero_shot.candidates import CandidateBatch, Candidates
from vqaflow.pipeline.inference.zero_shot.policy import FORMAT_NOT_CALIBRATED, ZeroShotPolicy
from vqaflow.pipeline.stages.zero_shot_outputs import (
    MAX_SAMPLE_IMAGES,
    MAX_SAMPLE_QUESTIONS,
    sample_questions,
)
from vqaflow.pipeline.training import zero_shot

QUESTION = "What color is it?"
EMBEDDING_WIDTH = 8


def make_candidates(probability, question_format=OPEN_FORMAT):
    return Candidates(["red"], np.float32([probability]), question_format)


def fit_policy(monkeypatch, accuracy_by_probability, image_count=400):
    """Return the policy of a stored model, fitted to answers with these probabilities."""
    rng = np.random.default_rng(0)
    indices = np.arange(image_count)
    probabilities = rng.choice(list(accuracy_by_probability), image_count)
    labels = ["red" if rng.random() < accuracy_by_probability[p] else "blue" for p in probabilities]
    embeddings = rng.normal(size=(image_count, EMBEDDING_WIDTH)).astype(np.float32)
    batch = CandidateBatch(indices, list(map(make_candidates, probabilities)), embeddings)
    monkeypatch.setattr(zero_shot, "iter_stored_candidates", lambda *_: [batch])
    questions = Questions(indices, [QUESTION] * image_count, list(map(str, indices)))
    types = ["other"] * image_count
    annotations = Annotations.from_texts(indices, [[text] for text in labels], labels, types, types)
    estimators = zero_shot.fit_zero_shot_estimators(questions, annotations, questions, Path(), [])
    ZeroShotModel("vlm", "id", estimators=estimators).save(Path("model.h5"))
    return ZeroShotPolicy(ZeroShotModel.load(Path("model.h5")), 0.8)


def evaluate_answer(policy, candidates, question=QUESTION, offset=0):
    embeddings = np.full((1, EMBEDDING_WIDTH), offset, np.float32)
    return policy.evaluate_answers([question], [candidates], embeddings)[0]


def test_calibration_corrects_probabilities_and_bounds_sure(monkeypatch):
    policy = fit_policy(monkeypatch, {0.6: 0.98, 0.2: 0.5})
    high, low = (evaluate_answer(policy, make_candidates(value)) for value in (0.6, 0.2))
    assert high.probabilities[0] == pytest.approx(0.98, abs=0.06)
    assert low.probabilities[0] == pytest.approx(0.5, abs=0.1)
    assert not high.doubts
    assert low.doubts


def test_overconfident_vlm_is_never_sure(monkeypatch):
    assessment = evaluate_answer(fit_policy(monkeypatch, {0.99: 0.4}), make_candidates(0.99))
    assert assessment.probabilities[0] == pytest.approx(0.4, abs=0.1)
    assert assessment.doubts


def test_calibration_covers_only_its_images_questions_and_format(monkeypatch):
    policy = fit_policy(monkeypatch, {0.9: 1})
    candidates = make_candidates(0.9)
    new_image = evaluate_answer(policy, candidates, offset=10)
    assert (new_image.doubts, new_image.probabilities[0]) == ([IMAGE_OUT_OF_DISTRIBUTION], 0)
    assert evaluate_answer(policy, candidates, "Who won?").doubts == [QUESTION_OUT_OF_DISTRIBUTION]
    with_choices = evaluate_answer(policy, make_candidates(0.9, CHOICE_FORMAT))
    assert with_choices.doubts == [FORMAT_NOT_CALIBRATED]


def test_too_few_groups_do_not_calibrate(monkeypatch):
    policy = fit_policy(monkeypatch, {0.9: 1}, zero_shot.MIN_CALIBRATION_GROUPS - 1)
    assert "No labeled rows" in evaluate_answer(policy, make_candidates(0.9)).doubts[0]


@pytest.mark.parametrize(("image_count", "per_image"), [(5, 2), (500, 2), (300, 30)])
def test_sample_questions_is_bounded(image_count, per_image):
    count = image_count * per_image
    names = [str(index % image_count) for index in range(count)]
    sample = sample_questions(Questions(np.arange(count), ["Why?"] * count, names))
    expected_count = min(min(image_count, MAX_SAMPLE_IMAGES) * per_image, MAX_SAMPLE_QUESTIONS)
    assert len(sample.questions) == expected_count
    assert len(set(sample.image_names)) <= MAX_SAMPLE_IMAGES
