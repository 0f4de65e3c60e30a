"""The rules that match a prediction against the annotators' answers."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.data.answers.normalization import (
    fold_case,
    normalize_answer,
    parse_number,
    strip_punctuation,
    trim_whitespace,
)
from vqaflow.pipeline.data.records import Annotations

Normalizer = Callable[[str], str]  # `str` is the identity

FULL_SCORE_VOTES = 3
ROUNDING_MARGIN = 1e-12  # in floating point, 1.05 - 1 exceeds 0.05
OFFICIAL_RULES = ("2021", "2016")  # the versions of the official VQA scorer


class MatchingRule(NamedTuple):
    """Pairs of normalizers: one for the annotators' answers, and one for the prediction."""

    when_unanimous: tuple[Normalizer, Normalizer]  # for a question whose annotators all agree
    otherwise: tuple[Normalizer, Normalizer]
    accepts_any: bool = False  # whether a question's answers are alternatives instead of votes
    tolerance: float | None = None  # the relative error within which two numbers match

    @property
    def class_normalizer(self) -> Normalizer:
        """The normalizer under which equal answers are one answer class."""
        return self.otherwise[1]

    def compute_scores(self, matches: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return [Q] scores from 0 to 1. The arguments are those of `compute_soft_accuracy`."""
        if self.accepts_any:
            return matches.any(1).astype(float)
        return compute_soft_accuracy(matches, present)

    def match_numbers(self, annotations: Annotations, predictions: Sequence[str]) -> np.ndarray:
        """Return a [Q, A] mask of the numeric answers that the [Q] `predictions` approximate."""
        if self.tolerance is None:
            return np.zeros(annotations.answers.shape, bool)
        references = _parse_numbers(annotations.texts)[annotations.answers]
        return _is_within_tolerance(
            _parse_numbers(predictions)[:, None], references, self.tolerance
        )


RULES = {
    "2021": MatchingRule(
        when_unanimous=(trim_whitespace, trim_whitespace),
        otherwise=(normalize_answer, normalize_answer),
    ),
    "2016": MatchingRule(
        when_unanimous=(str, normalize_answer), otherwise=(strip_punctuation, normalize_answer)
    ),
    "vizwiz": MatchingRule(
        when_unanimous=(str, normalize_answer), otherwise=(str, normalize_answer)
    ),
    "exact": MatchingRule(when_unanimous=(str, str), otherwise=(str, str)),
    "caseless": MatchingRule(
        when_unanimous=(fold_case, fold_case), otherwise=(fold_case, fold_case)
    ),
    "any": MatchingRule(
        when_unanimous=(fold_case, fold_case), otherwise=(fold_case, fold_case), accepts_any=True
    ),
    "relaxed": MatchingRule(
        when_unanimous=(fold_case, fold_case),
        otherwise=(fold_case, fold_case),
        accepts_any=True,
        tolerance=0.05,
    ),
}


def get_applicable_rules(annotations: Annotations) -> tuple[str, ...]:
    """Return the names of the rules that can score `annotations`, with the default first."""
    if annotations.rule in OFFICIAL_RULES:
        return tuple(sorted(OFFICIAL_RULES, key=lambda rule: rule != annotations.rule))
    if annotations.rule:
        return (annotations.rule,)
    has_single_annotator = annotations.answers.shape[1] == 1
    return ("exact",) if has_single_annotator else OFFICIAL_RULES


def select_class_rule(splits: Iterable[Annotations]) -> str:
    """Return the rule that defines answer classes: that of the split with the most annotators."""
    widest_split = max(splits, key=lambda split: split.answers.shape[1])
    return get_applicable_rules(widest_split)[0]


def find_out_of_vocabulary(
    annotations: Annotations, classes: Collection[str], rule: str
) -> np.ndarray:
    """Return a [Q] mask of the questions none of whose answers is in `classes` under `rule`."""
    normalize = RULES[rule].class_normalizer
    vocabulary = set(map(normalize, classes))
    is_class = np.array([normalize(text) in vocabulary for text in annotations.texts])
    if (tolerance := RULES[rule].tolerance) is not None:
        class_values = _parse_numbers(list(classes))
        class_values = class_values[~np.isnan(class_values)]
        for index, value in enumerate(_parse_numbers(annotations.texts)):
            is_class[index] |= _is_within_tolerance(class_values, value, tolerance).any()
    is_present = annotations.answers >= 0
    return ~(is_class[annotations.answers] & is_present).any(1)


def compute_soft_accuracy(matches: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return the [Q] VQA accuracies, from 0 to 1, of one answer to each question.

    The accuracy is the mean over the subsets that leave out one annotator. A subset gives a full
    score for three matches, or for all of its annotators if it has fewer. A question's only
    annotator is not left out.

    Args:
        matches: [Q, A] mask of the annotators who gave that answer.
        present: [Q, A] mask of the annotators who answered the question.
    """
    annotator_counts = present.sum(1)
    left_out_matches = matches & (annotator_counts > 1)[:, None]
    other_matches = matches.sum(1, keepdims=True) - left_out_matches
    required_votes = np.clip(annotator_counts - 1, 1, FULL_SCORE_VOTES)
    subset_scores = np.minimum(1, other_matches / required_votes[:, None])
    # Unlike `sum`, `cumsum` adds sequentially, and so rounds as the official scorer does.
    totals: np.ndarray = (subset_scores * present).cumsum(1)[:, -1]
    return totals / annotator_counts


def _parse_numbers(texts: Sequence[str]) -> np.ndarray:
    """Return the value of each text, with NaN for a text that is not a finite number."""
    value_by_text = {text: parse_number(text) for text in set(texts)}
    values = np.array([value_by_text[text] for text in texts], float)
    return np.where(np.isfinite(values), values, np.nan)


def _is_within_tolerance(
    values: np.ndarray, references: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return where `values` are within the relative `tolerance` of `references`, inclusively."""
    return np.isclose(values, references, rtol=tolerance + ROUNDING_MARGIN, atol=0)
