"""The distribution of answers before the kernel regression corrects it.

It has A + 1 columns: the classes, then the VLM's free-text answer if that is not a class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vqaflow.extract.vlm.outputs import VlmOutputs
from vqaflow.pipeline.data.answers.normalization import fold_case, normalize_answer
from vqaflow.pipeline.inference.blending.log_linear import AnswerFeatures
from vqaflow.pipeline.inference.choices import NO_CLASS

PSEUDOCOUNT = 0.1
UNRANKED_PENALTY = 1  # in nats, of a first token that is below all those that the VLM ranked
MIN_LOG_PROBABILITY = -30
FREQUENCY_WEIGHTS = np.array([1], np.float32)
# The initial weights, in the order of `AnswerPrior.compute_features`.
VLM_WEIGHTS = np.array([0.5, 0.65, -1.2, 0.4, 0], np.float32)


@dataclass(frozen=True)
class AnswerPrior:
    """Scores answers by their frequency and, if there is a VLM, by its probabilities."""

    answers: list[str]  # by class index
    counts: np.ndarray  # [A] training questions
    weights: np.ndarray  # of `compute_features`
    first_tokens: np.ndarray | None = None  # [A] of each class, in the VLM's vocabulary
    token_counts: np.ndarray | None = None  # [A]
    allows_free_text: bool = False

    def find_classes(self, outputs: VlmOutputs) -> np.ndarray:
        """Return the [N] classes that the VLM's free-text answers spell, or `NO_CLASS`."""
        classes = []
        for answer in outputs.answers:
            matches = map(self._class_by_spelling.get, _list_spellings(answer))
            classes.append(next((index for index in matches if index is not None), NO_CLASS))
        return np.array(classes)

    def compute_features(
        self, row_count: int, outputs: VlmOutputs | None, counts: np.ndarray | None = None
    ) -> AnswerFeatures:
        """Return the features of the A + 1 answers to N questions.

        Args:
            row_count: N.
            outputs: The VLM's outputs, if the prior has one.
            counts: [N, A] counts that replace `self.counts` in cross-validation. A class whose
                count they reduce to 0 is masked, as if only new data had it.
        """
        mask = np.ones((row_count, len(self.answers) + 1), bool)
        if counts is None:
            counts = self.counts[None]
        mask[:, :-1] = (counts > 0) | (self.counts == 0)
        mask[:, -1] = False
        log_counts = _append_column(np.log(counts + PSEUDOCOUNT), 0)
        if outputs is None:
            return AnswerFeatures([log_counts], mask)

        assert self.token_counts is not None
        rows = np.arange(row_count)
        classes = self.find_classes(outputs)  # `NO_CLASS` indexes the last column
        classes[~mask[rows, classes]] = NO_CLASS
        if self.allows_free_text:
            mask[:, -1] = (classes == NO_CLASS) & (outputs.answers != "")
        is_generated = np.zeros(mask.shape, np.float32)
        is_generated[rows, classes] = 1
        log_probabilities = _append_column(
            self._score_first_tokens(outputs), outputs.answer_log_probabilities
        )
        values = [
            log_counts,
            log_probabilities.clip(min=MIN_LOG_PROBABILITY),
            _append_column(np.log(self.token_counts.clip(min=1))[None], 0),
            is_generated,
            make_free_text_indicator(len(self.answers)),
        ]
        return AnswerFeatures(values, mask)

    def _score_first_tokens(self, outputs: VlmOutputs) -> np.ndarray:
        """Return the [N, A] log-probabilities of the classes' first tokens."""
        assert self.first_tokens is not None
        tokens, columns = np.unique(self.first_tokens, return_inverse=True)
        ranked_scores = outputs.token_log_probabilities
        scores = np.tile(ranked_scores[:, -1:] - UNRANKED_PENALTY, len(tokens))
        rows, ranks = np.nonzero(np.isin(outputs.token_ids, tokens))
        offsets = np.searchsorted(tokens, outputs.token_ids[rows, ranks])
        scores[rows, offsets] = ranked_scores[rows, ranks]
        return scores[:, columns]

    @cached_property
    def _class_by_spelling(self) -> dict[str, int]:
        """Among classes with one spelling, the first and so the most frequent one is chosen."""
        classes: dict[str, int] = {}
        for spellings in zip(*map(_list_spellings, self.answers), strict=True):
            for index, spelling in enumerate(spellings):
                classes.setdefault(spelling, index)
        return classes


def make_free_text_indicator(class_count: int) -> np.ndarray:
    """Return a [1, A + 1] feature that is 1 for the free-text answer."""
    return _append_column(np.zeros((1, class_count)), 1)


def _list_spellings(answer: str) -> Sequence[str]:
    """Return a strict key of `answer`, and one that equates "two" with "2" and "a_b" with "ab"."""
    folded = fold_case(answer)
    return folded, normalize_answer(folded.replace("_", " ")).replace(" ", "") or folded


def _append_column(matrix: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    return np.column_stack([matrix, np.broadcast_to(values, len(matrix))]).astype(np.float32)
