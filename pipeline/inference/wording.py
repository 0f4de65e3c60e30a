"""Finds the training question whose wording is nearest to that of another question."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.inference.uncertainty.question_hashing import WORD_PATTERN

NGRAM_LENGTH = 3
MIN_SIMILARITY = 0.5


class WordingIndex:
    """Compares questions by the Dice coefficient of their sets of character trigrams.

    Unlike words, trigrams match across typos and spelling variants, such as colour and color.

    Args:
        questions: The training questions. Of two equally similar ones, the first is preferred.
    """

    def __init__(self, questions: Sequence[str]) -> None:
        self._questions = questions

    def find_nearest(self, question: str) -> str | None:
        """Return the most similar training question, or None if none reaches `MIN_SIMILARITY`.

        The result is also None if `question` is a training question, up to case and punctuation.
        """
        ngrams = _list_ngrams(question)
        if not (self._questions and ngrams):
            return None
        indices_by_ngram, ngram_counts = self._inverted_index
        shared_counts = np.zeros(len(self._questions))
        for ngram in ngrams & indices_by_ngram.keys():
            shared_counts[indices_by_ngram[ngram]] += 1
        similarities = 2 * shared_counts / (len(ngrams) + ngram_counts)
        index = int(similarities.argmax())
        return self._questions[index] if MIN_SIMILARITY <= similarities[index] < 1 else None

    @cached_property
    def _inverted_index(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The indices of the questions that have each trigram, and the [Q] trigram counts."""
        indices = defaultdict(list)
        counts = []
        for index, question in enumerate(self._questions):
            ngrams = _list_ngrams(question)
            counts.append(len(ngrams))
            for ngram in ngrams:
                indices[ngram].append(index)
        return {ngram: np.array(values) for ngram, values in indices.items()}, np.array(counts)


def _list_ngrams(question: str) -> set[str]:
    text = f" {' '.join(WORD_PATTERN.findall(fold_case(question)))} "
    return {text[start : start + NGRAM_LENGTH] for start in range(len(text) - NGRAM_LENGTH + 1)}
