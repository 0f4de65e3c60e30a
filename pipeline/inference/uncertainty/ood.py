"""Detects images and questions that are out of the training distribution (OOD)."""

from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from vqaflow.pipeline.inference.uncertainty.question_novelty import MIN_GROUPS, count_groups

if TYPE_CHECKING:
    from vqaflow.pipeline.data.text.tokenizer import TokenizedQuestions


class ImageOodDetector(NamedTuple):
    """Compares an image embedding with the k-means centroids of the training images.

    It stores no individual image, unless it accepts only the training images themselves.
    `uncertainty_fitting.fit_image_detector` builds it.
    """

    mean: np.ndarray  # [C]
    scale: np.ndarray  # [C] the reciprocal of the standard deviation
    prototypes: np.ndarray  # [P, C] standardized centroids
    max_distance: float  # from an in-distribution image to its nearest prototype
    accepts_blank: bool = False  # whether single-color images were common in training
    accepts_new: bool = True  # if not, the prototypes are the training images

    def is_in_distribution(
        self, embeddings: np.ndarray, is_blank: np.ndarray | bool = False
    ) -> np.ndarray:
        """Return a [B] mask of the images that resemble the training images.

        Args:
            embeddings: [B, C] mean region features. Channels beyond the fitted ones are ignored.
            is_blank: [B] flags of single-color images, which their features may not reveal.
        """
        is_near = self.compute_distances(embeddings) <= self.max_distance
        return is_near & (self.accepts_blank | np.logical_not(is_blank))

    def standardize(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the fitted channels of [B, C] embeddings, in the space of the prototypes."""
        return (embeddings[:, : len(self.mean)] - self.mean) * self.scale

    def compute_distances(self, embeddings: np.ndarray) -> np.ndarray:
        """Return the [B] Euclidean distances from [B, C] embeddings to their nearest prototypes."""
        points = self.standardize(embeddings)
        prototypes = self.prototypes.astype(np.float32, copy=False)
        # Unlike a matmul, `vecdot` starts no BLAS threads that would compete with the network's.
        dot_products = np.vecdot(points[:, None], prototypes)
        squared = np.vecdot(points, points)[:, None] + np.vecdot(prototypes, prototypes)
        return np.sqrt((squared - 2 * dot_products).min(1).clip(min=0))


class QuestionOodDetector(NamedTuple):
    """Measures how many of a question's tokens and bigrams did not occur in training.

    This is the question test of a model of release 0.2.0. A later model has it for its bigrams,
    from which fine-tuning samples questions to replay.
    """

    tokens: np.ndarray  # sorted token ids
    bigrams: np.ndarray  # sorted codes from `_extract_ngrams`
    max_unseen_fractions: np.ndarray  # [2] of an in-distribution question's tokens and bigrams

    @classmethod
    def from_repeated_ngrams(
        cls, questions: "TokenizedQuestions", groups: np.ndarray, base: Self | None = None
    ) -> Self:
        """Store the tokens and bigrams that several of the [Q] `groups` have, or `base` has."""
        token_groups = groups.repeat(questions.lengths)
        tokens, bigrams = (
            np.unique(ngrams[count_groups(ngrams, token_groups) >= MIN_GROUPS])
            for ngrams in _extract_ngrams(questions)
        )
        if base:
            tokens, bigrams = np.union1d(tokens, base.tokens), np.union1d(bigrams, base.bigrams)
        return cls(tokens, bigrams, np.zeros(2))

    def is_in_distribution(self, questions: "TokenizedQuestions") -> np.ndarray:
        """Return a [Q] mask of the questions that resemble the training questions."""
        fractions = self._compute_unseen_fractions(questions)
        return (fractions <= self.max_unseen_fractions[:, None]).all(0)

    def _compute_unseen_fractions(self, questions: "TokenizedQuestions") -> np.ndarray:
        """Return the [2, Q] fractions of unseen tokens and of unseen bigrams."""
        mask = questions.mask
        fractions = []
        stored = (self.tokens, self.bigrams)
        for seen, ngrams in zip(stored, _extract_ngrams(questions), strict=True):
            is_unseen = np.zeros(mask.shape, bool)
            if len(seen):
                is_unseen[mask] = seen[np.searchsorted(seen, ngrams) % len(seen)] != ngrams
            fractions.append(is_unseen.sum(1) / mask.sum(1))
        return np.stack(fractions)


def _extract_ngrams(questions: "TokenizedQuestions") -> tuple[np.ndarray, np.ndarray]:
    """Return the id of each unpadded token, and a code for the bigram that ends in it.

    A code's upper 32 bits hold the previous token's id plus 1, or 0 at the start of a question.
    """
    ids = questions.ids.astype(np.int64)
    mask = questions.mask
    previous = np.pad(ids[:, :-1] + 1, ((0, 0), (1, 0)))
    return ids[mask], previous[mask] << 32 | ids[mask]
