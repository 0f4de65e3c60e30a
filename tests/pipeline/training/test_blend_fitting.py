"""Fitting a blend to arrays, with a simulated VLM."""

from dataclasses import replace

import numpy as np
import pytest

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.inference.blending.kernel import Pairs
from vqaflow.pipeline.inference.blending.prior import (
    FREQUENCY_WEIGHTS,
    NO_CLASS,
    VLM_WEIGHTS,
    AnswerPrior,
)
from vqaflow.pipeline.inference.choices import OptionRanker
from vqaflow.pipeline.training.blend_fitting import LabeledPairs, fit_kernel

WORDS = [f"object{index}" for index in range(40)]
QUESTION = "What is it?"


def make_vlm_outputs(rng, word_indices):
    """Return the outputs of a VLM that says these words. Word `i` is the token `i`."""
    count = len(word_indices)
    token_ids = (word_indices[:, None] + np.arange(4)) % len(WORDS)
    log_probabilities = np.tile(np.log([0.9, 0.01, 0.01, 0.01]), (count, 1))
    hidden_states = rng.normal(size=(count, 16)).astype(np.float16)
    answers = np.array(WORDS, object)[word_indices]
    return VlmOutputs(
        hidden_states, token_ids, log_probabilities, answers, log_probabilities[:, 0], hidden_states
    )


def make_vlm_prior(classes, *, allows_free_text=True):
    ones = np.ones(len(classes))
    answers = [WORDS[index] for index in classes]
    return AnswerPrior(answers, ones, VLM_WEIGHTS, classes, ones, allows_free_text)


def make_labeled_pairs(embeddings, labels, class_count, outputs=None, question=QUESTION):
    hidden_states = None if outputs is None else outputs.hidden_states
    pairs = Pairs.from_questions(embeddings, [question] * len(labels), hidden_states)
    targets = np.eye(class_count, dtype=np.float32)[labels]
    return LabeledPairs(pairs, targets, np.arange(len(labels)), outputs)


def predict_texts(blend, embeddings, outputs=None, question=QUESTION):
    """Return the blend's answers beside a network that knows nothing."""
    answers, count = blend.prior.answers, len(embeddings)
    uniform = np.full((count, len(answers)), 1 / len(answers), np.float32)
    distribution = blend.predict_answers(uniform, embeddings, [question] * count, outputs)
    ranker = OptionRanker(answers)
    return [
        ranker.rank_classes(probabilities, 1, free_text).texts[0]
        for probabilities, free_text in zip(*distribution, strict=True)
    ]


@pytest.mark.parametrize("allows_free_text", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_blend_of_few_rows_follows_a_correct_vlm(seed, allows_free_text):
    rng = np.random.default_rng(seed)
    word_indices = rng.integers(len(WORDS), size=20)
    classes, labels = np.unique(word_indices, return_inverse=True)
    data = make_labeled_pairs(
        rng.normal(size=(20, 8)), labels, len(classes), make_vlm_outputs(rng, word_indices)
    )
    blend = fit_kernel(data, make_vlm_prior(classes, allows_free_text=allows_free_text)).blend

    outputs = make_vlm_outputs(rng, np.arange(len(WORDS)))
    texts = predict_texts(blend, rng.normal(size=(len(WORDS), 8)), outputs)
    expected = WORDS if allows_free_text else blend.prior.answers
    assert [text for text, word in zip(texts, WORDS, strict=True) if text == word] == expected
    assert set(texts) == set(expected)


def test_blend_overrules_a_vlm_that_is_always_wrong():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=260)
    embeddings = np.eye(4)[labels] + rng.normal(0, 0.1, (260, 4))
    outputs = make_vlm_outputs(rng, rng.integers(10, 40, size=260))
    data = make_labeled_pairs(embeddings[:200], labels[:200], 4, outputs.select_rows(slice(200)))
    blend = fit_kernel(data, make_vlm_prior(np.arange(4))).blend
    texts = predict_texts(blend, embeddings[200:], outputs.select_rows(slice(200, None)))
    assert texts == [WORDS[label] for label in labels[200:]]


def test_held_out_scores_of_random_labels_stay_low_despite_duplicates():
    rng = np.random.default_rng(0)
    groups = np.arange(300).repeat(2)
    data = make_labeled_pairs(
        rng.normal(size=(300, 32))[groups], rng.integers(4, size=300)[groups], 4
    )
    prior = AnswerPrior(WORDS[:4], np.zeros(4), FREQUENCY_WEIGHTS)

    def compute_accuracy(data):
        fit = fit_kernel(data, prior)
        return fit.targets[np.arange(600), fit.scores.argmax(1)].mean()

    assert compute_accuracy(data._replace(groups=groups)) < 0.35
    assert compute_accuracy(data) > 0.9


def test_fit_kernel_with_base_learns_new_question_keeps_the_old_and_applies_corrections():
    rng = np.random.default_rng(0)
    colors, sides = rng.integers(2, size=(2, 200))
    embeddings = np.column_stack([colors, sides]).repeat(8, 1) + rng.normal(0, 0.2, (200, 16))
    prior = AnswerPrior(["red", "blue"], np.zeros(2), FREQUENCY_WEIGHTS)
    base = fit_kernel(make_labeled_pairs(embeddings[:100], colors[:100], 2), prior).blend

    answers = ["red", "blue", "left", "right"]
    extended = replace(base.prior, answers=answers, counts=np.append(base.prior.counts, [0, 0]))
    data = make_labeled_pairs(embeddings[100:150], 2 + sides[100:150], 4, question="Which side?")
    blend = fit_kernel(data, extended, base).blend
    assert predict_texts(blend, embeddings[150:]) == [answers[color] for color in colors[150:]]
    new_texts = predict_texts(blend, embeddings[150:], question="Which side?")
    assert new_texts == [answers[2 + side] for side in sides[150:]]

    corrections = make_labeled_pairs(embeddings[:100], 1 - colors[:100], 2)
    corrected = fit_kernel(corrections, base.prior, base).blend
    assert len(corrected.coefficients) == 100
    assert predict_texts(corrected, embeddings[150:]) == [answers[1 - c] for c in colors[150:]]


def test_find_classes_matches_spellings_but_not_signs():
    answers = ["night_stand", "2", "Yes", "5", "-5"]
    prior = AnswerPrior(answers, np.ones(5), VLM_WEIGHTS)
    texts = np.array(["nightstand", "two", "yes", "-5", "5", "sofa"], object)
    outputs = make_vlm_outputs(np.random.default_rng(0), np.zeros(6, int))._replace(answers=texts)
    assert prior.find_classes(outputs).tolist() == [0, 1, 2, 4, 3, NO_CLASS]


def test_rank_options_gives_an_option_the_probability_of_the_free_text():
    ranker = OptionRanker(["red", "blue"])
    ranked = ranker.rank_options(["red", "Teal", "pink"], np.array([0.3, 0.1, 0.6]), "teal")
    assert ranked.texts[:2] == ["Teal", "red"]
    assert ranked.probabilities[0] == 0.6
