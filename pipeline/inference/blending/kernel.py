"""A kernel on pairs of an image and a question, and ridge regression with it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from vqaflow.pipeline.inference.blending.terms import QuestionTerms, TermIndex

QUESTION_OFFSET = 0.1  # the similarity of two questions that have no term in common
HIDDEN_STATE_GAMMA = 2  # the inverse squared bandwidth, which is 1 for images
MIN_RELATIVE_STD = 0.01  # a channel's deviation is raised by this fraction of their mean
ROWS_PER_CHUNK = 512


class Pairs(NamedTuple):
    """N pairs of one of I images and a question."""

    image_embeddings: np.ndarray  # [I, C] the mean region features
    image_indices: np.ndarray  # [N]
    terms: QuestionTerms
    hidden_states: np.ndarray  # [N, H] of a VLM; H is 0 without one

    @classmethod
    def from_questions(
        cls, embeddings: np.ndarray, texts: Sequence[str], hidden_states: np.ndarray | None
    ) -> Self:
        """Pair N `texts` with [N, C] image `embeddings`, storing equal embeddings once."""
        _, first_rows, image_indices = np.unique(
            np.ascontiguousarray(embeddings).view(f"V{embeddings[0].nbytes}")[:, 0],
            return_index=True,
            return_inverse=True,
        )
        if hidden_states is None:
            hidden_states = np.zeros((len(texts), 0), np.float16)
        terms = QuestionTerms.from_texts(texts)
        return cls(embeddings[first_rows], image_indices, terms, hidden_states)

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the pairs at the ascending indices `rows`, with only their images."""
        images, image_indices = np.unique(self.image_indices[rows], return_inverse=True)
        return type(self)(
            self.image_embeddings[images],
            image_indices,
            self.terms.select_rows(rows),
            self.hidden_states[rows],
        )

    def concatenate(self, other: Self) -> Self:
        """Return these pairs, followed by those of `other`."""
        terms = QuestionTerms(
            np.concatenate([self.terms.rows, other.terms.rows + len(self.image_indices)]),
            np.concatenate([self.terms.hashes, other.terms.hashes]),
        )
        return type(self)(
            np.concatenate([self.image_embeddings, other.image_embeddings]),
            np.concatenate([self.image_indices, other.image_indices + len(self.image_embeddings)]),
            terms,
            np.concatenate([self.hidden_states, other.hidden_states]),
        )


class GaussianKernel:
    """Compares vectors with [N, C] `references`, after standardizing and scaling to unit length."""

    def __init__(self, references: np.ndarray, gamma: float = 1) -> None:
        references = references.astype(np.float32)
        deviations = references.std(0)
        self._mean = references.mean(0)
        self._scale = 1 / (deviations + MIN_RELATIVE_STD * deviations.mean() + 1e-12)
        self._gamma = gamma
        self._references = self._normalize(references)

    def compute_similarities(self, vectors: np.ndarray) -> np.ndarray:
        """Return the [B, N] similarities of [B, C] `vectors`, from 0 to 1."""
        return np.exp(self._gamma * (self._normalize(vectors) @ self._references.T - 1))

    def _normalize(self, vectors: np.ndarray) -> np.ndarray:
        # The constant channel preserves the length of a vector that has few channels.
        points = np.column_stack([(vectors - self._mean) * self._scale, np.ones(len(vectors))])
        return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


class PairKernel:
    """Compares pairs with N `support` pairs.

    Two pairs are similar if both their images and their questions are. With a VLM, that is averaged
    with the similarity of its hidden states.
    """

    def __init__(self, support: Pairs) -> None:
        self._image_indices = support.image_indices
        self._images = GaussianKernel(support.image_embeddings)
        self._questions = TermIndex(support.terms)
        self._hidden_states = None
        if support.hidden_states.shape[1]:
            self._hidden_states = GaussianKernel(support.hidden_states, HIDDEN_STATE_GAMMA)

    def compute_similarities(self, pairs: Pairs) -> np.ndarray:
        """Return the [B, N] fp32 similarities of B `pairs`, from 0 to 1."""
        row_count = len(pairs.image_indices)
        similarities = np.empty((row_count, len(self._image_indices)), np.float32)
        for start in range(0, row_count, ROWS_PER_CHUNK):
            rows = np.arange(start, min(start + ROWS_PER_CHUNK, row_count))
            similarities[rows] = self._compute_chunk(pairs.select_rows(rows))
        return similarities

    def _compute_chunk(self, pairs: Pairs) -> np.ndarray:
        images = self._images.compute_similarities(pairs.image_embeddings)
        questions = self._questions.compute_similarities(pairs.terms)
        similarities = images[:, self._image_indices][pairs.image_indices]
        similarities *= QUESTION_OFFSET + (1 - QUESTION_OFFSET) * questions
        if self._hidden_states:
            similarities += self._hidden_states.compute_similarities(pairs.hidden_states)
            similarities /= 2
        return similarities


def predict_held_out(
    inverse: np.ndarray, coefficients: np.ndarray, targets: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return each row's [N, A] prediction by the ridge regression that omits the row's group.

    Args:
        inverse: [N, N] the inverse of the regularized Gram matrix.
        coefficients: [N, A] `inverse @ targets`.
        targets: [N, A].
        groups: [N] group keys.
    """
    predictions = targets.copy()
    order = np.argsort(groups, stable=True)
    _, starts = np.unique(groups[order], return_index=True)
    for rows in np.split(order, starts[1:]):
        predictions[rows] -= np.linalg.inv(inverse[np.ix_(rows, rows)]) @ coefficients[rows]
    return predictions
