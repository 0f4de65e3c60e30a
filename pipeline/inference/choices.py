"""Restricts a classifier's answers to a list of options, which need not be among its classes."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.data.answers.normalization import fold_case, normalize_answer
from vqaflow.pipeline.errors import PipelineError

NO_CLASS = -1
OPTION_CACHE_SIZE = 1 << 16


class RankedOptions(NamedTuple):
    """N options, by descending probability."""

    texts: list[str]
    classes: np.ndarray  # [N] class indices, or `NO_CLASS`
    probabilities: np.ndarray  # [N]


class OptionRanker:
    """Ranks options by the probabilities of the classes `answers`.

    The probabilities are not renormalized: that an option is the best of a list does not make it
    more likely to be right than the calibration has shown.
    """

    def __init__(self, answers: Sequence[str]) -> None:
        self.answers = answers
        self.find_class = lru_cache(OPTION_CACHE_SIZE)(self._find_class)

    def get_text(self, index: int, free_text: str = "") -> str:
        """Return the class at `index`, or `free_text` for the index after the last class."""
        return self.answers[index] if index < len(self.answers) else free_text

    def rank_classes(
        self, probabilities: np.ndarray, count: int, free_text: str = ""
    ) -> RankedOptions:
        """Return the `count` most probable answers, and at least one.

        `probabilities` are those of the [A] classes, followed by that of any `free_text`.
        """
        probabilities = probabilities[: len(self.answers) + bool(free_text)]
        classes = np.argsort(-probabilities, stable=True)[: max(1, count)]
        texts = [self.get_text(index, free_text) for index in classes]
        return RankedOptions(texts, classes, probabilities[classes])

    def rank_options(
        self, options: Sequence[str], probabilities: np.ndarray, free_text: str = ""
    ) -> RankedOptions:
        """Rank `options`, given `probabilities` and `free_text` as in `rank_classes`.

        An option that is neither draws on the classes that are not options: it gets their
        mean probability, or if that is higher, one's probability times their word overlap.
        """
        classes = np.array([self.find_class(option) for option in options])
        if free_text:
            free_ranker = OptionRanker([free_text])
            is_free_text = [free_ranker.find_class(option) != NO_CLASS for option in options]
            classes[(classes == NO_CLASS) & is_free_text] = len(self.answers)
        scores = probabilities[classes]
        other_probabilities = probabilities.copy()
        other_probabilities[classes[classes != NO_CLASS]] = 0
        for index in np.flatnonzero(classes == NO_CLASS).tolist():
            scores[index] = self._estimate_probability(options[index], other_probabilities)
        order = np.argsort(-scores, stable=True).tolist()
        return RankedOptions([options[index] for index in order], classes[order], scores[order])

    def _estimate_probability(self, option: str, probabilities: np.ndarray) -> float:
        words = _split_words(option)
        estimates = [probabilities.mean()]
        for index in {index for word in words for index in self._classes_by_word.get(word, ())}:
            class_words = self._class_words[index]
            overlap = len(words & class_words) / len(words | class_words)
            estimates.append(overlap * probabilities[index])
        return float(max(estimates))

    def _find_class(self, option: str) -> int:
        for spelling in _list_spellings(option):
            if spelling in self._class_by_spelling:
                return self._class_by_spelling[spelling]
        return NO_CLASS

    @cached_property
    def _class_by_spelling(self) -> dict[tuple[int, str], int]:
        classes: dict[tuple[int, str], int] = {}
        for index, answer in enumerate(self.answers):
            for spelling in _list_spellings(answer):
                classes.setdefault(spelling, index)
        return classes

    @cached_property
    def _class_words(self) -> list[set[str]]:
        return [_split_words(answer) for answer in self.answers]

    @cached_property
    def _classes_by_word(self) -> dict[str, list[int]]:
        classes = defaultdict(list)
        for index, words in enumerate(self._class_words):
            for word in words:
                classes[word].append(index)
        return classes


def parse_choices(text: str) -> list[str]:
    """Split the value of --choices as a CSV row, so that a quoted option can contain a comma.

    Raises:
        PipelineError: An option is blank.
    """
    row = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return validate_choices(row or [text])


def validate_choices(choices: Sequence[str]) -> list[str]:
    """Return the distinct options without surrounding whitespace.

    Raises:
        PipelineError: `choices` is one string, or an option is blank or not a string.
    """
    is_valid = all(isinstance(option, str) and option.strip() for option in choices)
    if isinstance(choices, str) or not is_valid:
        raise PipelineError(
            f"The choices {choices!r:.200} are not a list of answers. Pass non-blank strings, as "
            'in choices=["red", "blue"] or --choices "red,blue".'
        )
    return list(dict.fromkeys(option.strip() for option in choices))


def _list_spellings(answer: str) -> list[tuple[int, str]]:
    """Return the keys under which `answer` matches another, from the strictest to the loosest."""
    folded = fold_case(answer)
    without_article = folded.removeprefix("the ").removeprefix("an ").removeprefix("a ")
    # The official normalization would make "-5" and "5", or "B+" and "B-", equal.
    return list(enumerate([answer, folded, without_article.rstrip(".")]))


def _split_words(answer: str) -> set[str]:
    return set(normalize_answer(fold_case(answer)).split())
