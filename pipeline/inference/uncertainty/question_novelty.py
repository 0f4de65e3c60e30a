"""Decides whether a question could have come from the distribution of the training questions.

Every threshold comes from leaving one group out: a training question is judged as if its own group
had not been trained on. Only hashes that `MIN_GROUPS` groups share are stored.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from vqaflow.pipeline.inference.uncertainty.conformal import compute_conformal_threshold
from vqaflow.pipeline.inference.uncertainty.question_hashing import (
    HashedQuestions,
    hash_integers,
    is_member,
)

MIN_GROUPS = 2
# The significance levels of the test of a whole question, and of the test at each of its words.
QUESTION_LEVEL = 0.05
WORD_LEVEL = 0.01


class QuestionNovelty(NamedTuple):
    """The results of the novelty tests for Q questions."""

    keys: np.ndarray  # [Q] hashes of the whole questions
    is_repeated: np.ndarray  # [Q] whether several training groups have this question
    is_in_distribution: np.ndarray  # [Q] true for every repeated question

    def select_rows(self, indices: np.ndarray) -> "QuestionNovelty":
        """Return the results at `indices`."""
        return QuestionNovelty(*(values[indices] for values in self))


class QuestionNoveltyDetector(NamedTuple):
    """Accepts a repeated question, and a new one that passes three conformal tests.

    New questions with its fraction of unknown bigrams must be common enough. It must not leave the
    known prefixes where training questions hardly ever do, as a changed or negated template does.
    And it must not end on a word or a prefix that hardly ever ends one, as a fragment does.
    """

    prefixes: np.ndarray  # sorted hashes, which include those of the repeated questions
    bigrams: np.ndarray  # sorted hashes
    closed_prefixes: np.ndarray  # sorted hashes of those that an unknown word rarely follows
    non_final_words: np.ndarray  # sorted hashes
    non_final_prefixes: np.ndarray  # sorted hashes
    max_score: float  # of `_compute_scores`
    is_fine_tuned: bool = False  # whether the network also knows a base model's questions

    @classmethod
    def fit(cls, texts: Sequence[str], groups: np.ndarray) -> tuple[Self, QuestionNovelty]:
        """Return the detector of Q training questions, and their leave-one-group-out results."""
        hashed = HashedQuestions.from_texts(texts)
        word_groups = groups.repeat(hashed.lengths)
        bigrams = hashed.bigrams
        prefix_counts = count_groups(hashed.prefixes, word_groups)
        bigram_counts = count_groups(bigrams, word_groups)
        has_prefix = prefix_counts > MIN_GROUPS
        has_bigram = bigram_counts > MIN_GROUPS
        is_end = np.zeros(len(bigrams), bool)
        is_end[hashed.ends] = True

        prefixes = np.unique(hashed.prefixes[prefix_counts >= MIN_GROUPS])
        scores = _compute_scores(hashed, has_prefix, has_bigram)
        non_final_prefixes = _find_contexts_where_rare(hashed.contexts, is_end, QUESTION_LEVEL)
        detector = cls(
            prefixes=prefixes,
            bigrams=np.unique(bigrams[bigram_counts >= MIN_GROUPS]),
            closed_prefixes=_find_contexts_where_rare(hashed.contexts, ~has_prefix, WORD_LEVEL),
            non_final_words=_find_contexts_where_rare(hashed.previous_words, is_end, WORD_LEVEL),
            non_final_prefixes=np.intersect1d(non_final_prefixes, prefixes),
            max_score=compute_conformal_threshold(scores, QUESTION_LEVEL),
        )
        return detector, detector._run_tests(hashed, has_prefix, has_bigram)

    def check_questions(self, texts: Sequence[str]) -> QuestionNovelty:
        """Return the results for Q `texts`."""
        index_by_text = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        hashed = HashedQuestions.from_texts(list(index_by_text))
        has_prefix = is_member(hashed.prefixes, self.prefixes)
        novelty = self._run_tests(hashed, has_prefix, is_member(hashed.bigrams, self.bigrams))
        return novelty.select_rows(np.fromiter(map(index_by_text.get, texts), int, len(texts)))

    def _run_tests(
        self, hashed: HashedQuestions, has_prefix: np.ndarray, has_bigram: np.ndarray
    ) -> QuestionNovelty:
        """`has_prefix` and `has_bigram` are [N] masks of the words at which those are known."""
        ends = hashed.ends
        is_repeated = has_prefix[ends]
        is_deviation = ~has_prefix & is_member(hashed.contexts, self.closed_prefixes)
        is_plausible = (
            (_compute_scores(hashed, has_prefix, has_bigram) <= self.max_score)
            & (hashed.count_per_question(is_deviation) == 0)
            & ~is_member(hashed.previous_words[ends], self.non_final_words)
            & ~is_member(hashed.contexts[ends], self.non_final_prefixes)
        )
        return QuestionNovelty(hashed.prefixes[ends], is_repeated, is_repeated | is_plausible)


def count_groups(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each of [N] integer `keys`, the number of distinct [N] `groups` that have it."""
    distinct_keys, key_indices = np.unique(keys, return_inverse=True)
    pairs = hash_integers(keys.astype(np.uint64)) + groups.astype(np.uint64)
    _, first_rows = np.unique(pairs, return_index=True)
    return np.bincount(key_indices[first_rows], minlength=len(distinct_keys))[key_indices]


def _compute_scores(
    hashed: HashedQuestions, has_prefix: np.ndarray, has_bigram: np.ndarray
) -> np.ndarray:
    """Return [Q] scores: 0 for a repeated question, or else 1 + its fraction of unknown bigrams."""
    unknown_fractions = hashed.count_per_question(~has_bigram) / hashed.lengths
    return np.where(has_prefix[hashed.ends], 0, 1 + unknown_fractions)


def _find_contexts_where_rare(
    contexts: np.ndarray, is_event: np.ndarray, level: float
) -> np.ndarray:
    """Return the sorted [N] `contexts` in which an event's conformal p-value is at most `level`."""
    keys, indices, counts = np.unique(contexts, return_inverse=True, return_counts=True)
    p_values = (np.bincount(indices, is_event) + 1) / (counts + 1)
    return keys[p_values <= level]
