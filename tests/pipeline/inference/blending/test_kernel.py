"""The kernel on pairs, and its closed-form held-out predictions."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from vqaflow.pipeline.inference.blending.kernel import PairKernel, Pairs, predict_held_out
from vqaflow.pipeline.inference.blending.terms import BIGRAM_WEIGHT, QuestionTerms, TermIndex

WORDS = "what is the color of left right cup".split()


def make_texts(rng, count, words=WORDS):
    return [" ".join(rng.choice(words, rng.integers(1, 6))) for _ in range(count)]


def make_pairs(rng, count, hidden_width=0):
    embeddings = rng.normal(size=(7, 5)).astype(np.float32)[rng.integers(7, size=count)]
    hidden_states = rng.normal(size=(count, hidden_width)).astype(np.float16)
    return Pairs.from_questions(embeddings, make_texts(rng, count), hidden_states)


@pytest.mark.parametrize("seed", range(5))
def test_term_index_matches_tf_idf_of_words_and_bigrams(seed):
    def list_terms(text):
        words = [*text.split(), ""]
        return {*words, *pairwise([None, *words])}

    rng = np.random.default_rng(seed)
    indexed, queries = make_texts(rng, 12), make_texts(rng, 5, [*WORDS, "unknown"])
    frequencies = Counter(term for text in indexed for term in list_terms(text))

    def make_vector(text):
        vector = {
            term: (1 + math.log(13 / (1 + frequencies[term])))
            * (1 if isinstance(term, str) else BIGRAM_WEIGHT)
            for term in list_terms(text)
        }
        return {term: value / math.hypot(*vector.values()) for term, value in vector.items()}

    expected = [
        [
            sum(v * make_vector(b).get(term, 0) for term, v in make_vector(a).items())
            for b in indexed
        ]
        for a in queries
    ]
    index = TermIndex(QuestionTerms.from_texts(indexed))
    similarities = index.compute_similarities(QuestionTerms.from_texts(queries))
    np.testing.assert_allclose(similarities, expected, atol=1e-6)


@pytest.mark.parametrize("hidden_width", [0, 6])
def test_pair_kernel_is_positive_semidefinite_with_unit_diagonal(hidden_width):
    pairs = make_pairs(np.random.default_rng(0), 40, hidden_width)
    gram = PairKernel(pairs).compute_similarities(pairs)
    np.testing.assert_allclose(gram.diagonal(), 1, atol=1e-5)
    np.testing.assert_allclose(gram, gram.T, atol=1e-5)
    assert np.linalg.eigvalsh(gram).min() > -1e-4


def test_pair_kernel_ignores_batch_and_concatenation():
    rng = np.random.default_rng(0)
    kernel = PairKernel(make_pairs(rng, 30, 4))
    first, second = make_pairs(rng, 600, 4), make_pairs(rng, 3, 4)
    together = kernel.compute_similarities(first.concatenate(second))
    np.testing.assert_allclose(together[600:], kernel.compute_similarities(second), atol=1e-6)
    rows = np.array([5, 599])
    alone = kernel.compute_similarities(first.select_rows(rows))
    np.testing.assert_allclose(together[rows], alone, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_predict_held_out_matches_refitting_without_each_group(seed):
    rng = np.random.default_rng(seed)
    points, targets = rng.normal(size=(20, 4)), rng.normal(size=(20, 3))
    groups = rng.integers(6, size=20)
    gram = points @ points.T + np.eye(20)
    inverse = np.linalg.inv(gram)
    predictions = predict_held_out(inverse, inverse @ targets, targets, groups)
    for group in np.unique(groups):
        mask = groups == group
        expected = gram[mask][:, ~mask] @ np.linalg.solve(gram[~mask][:, ~mask], targets[~mask])
        np.testing.assert_allclose(predictions[mask], expected, atol=1e-8)
