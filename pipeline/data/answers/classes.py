"""Selection of the answer classes, and each question's soft targets over them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.console import log
from vqaflow.pipeline.data.answers.normalization import trim_whitespace
from vqaflow.pipeline.data.answers.rules import RULES, MatchingRule, Normalizer, select_class_rule
from vqaflow.pipeline.data.records import Annotations


class SoftTargets(NamedTuple):
    """Sparse soft scores. A class is scored once per row, and unused slots have the score 0."""

    classes: np.ndarray  # [Q, A] class indices
    scores: np.ndarray  # [Q, A] from 0 to 1

    @classmethod
    def concatenate(cls, parts: Sequence["SoftTargets"]) -> "SoftTargets":
        """Join the rows of `parts`, which must have equal widths."""
        return cls(
            np.concatenate([part.classes for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )

    def select_rows(self, rows: np.ndarray) -> "SoftTargets":
        """Return the targets of `rows`, an array of indices or a mask."""
        return SoftTargets(self.classes[rows], self.scores[rows])


@dataclass(frozen=True)
class AnswerClasses:
    """The answers that a model chooses among."""

    spellings: list[str]  # by class index
    rule: MatchingRule

    @property
    def normalize(self) -> Normalizer:
        """The function that maps the spellings of one class to the same string."""
        return self.rule.class_normalizer

    def compute_targets(self, annotations: Annotations, width: int) -> SoftTargets:
        """Return the accuracy that each annotated class would score on each question.

        `width` is the number of slots per row, at least the number of annotators.
        """
        class_by_answer = {self.normalize(text): index for index, text in enumerate(self.spellings)}
        class_by_text_index = np.array(
            [class_by_answer.get(self.normalize(text), -1) for text in annotations.texts]
        )
        present = annotations.answers >= 0
        votes = np.where(present, class_by_text_index[annotations.answers], -1)  # [Q, A]
        classes = np.zeros((len(votes), width), np.int32)
        scores = np.zeros((len(votes), width), np.float32)
        for annotator, vote in enumerate(votes.T):
            matches = votes == vote[:, None]
            # A class occupies the slot of the first annotator who voted for it.
            is_first = (vote >= 0) & (matches.argmax(1) == annotator)
            classes[is_first, annotator] = vote[is_first]
            scores[is_first, annotator] = self.rule.compute_scores(
                matches[is_first], present[is_first]
            )
        return SoftTargets(classes, scores)


def choose_classes(
    splits: Sequence[Annotations],
    min_count: int,
    answer_list: Sequence[str] | None = None,
    base_classes: Sequence[str] = (),
    max_classes: int | None = None,
    options: Iterable[str] = (),
) -> AnswerClasses:
    """Choose the answer classes: `answer_list`, or else the most frequent majority answers.

    Answers that the matching rule normalizes to the same string are one class. It takes the
    annotators' most frequent spelling, because the official scorer does not normalize when all
    annotators agree.

    Args:
        splits: The annotations of the training splits.
        min_count: The number of questions of which a class must be the majority answer. It is
            ignored if fewer than two classes would remain.
        answer_list: Fixed classes, to which `min_count` and `max_classes` do not apply.
        base_classes: The classes of a model to fine-tune. They come first, in their order.
        max_classes: The maximum number of classes to choose by frequency.
        options: The options of the multiple-choice training questions. Without `answer_list`,
            each is a class, regardless of `min_count` and `max_classes`.
    """
    rule = RULES[select_class_rule(splits)]
    normalize = rule.class_normalizer
    option_texts = sorted(set(options))
    if answer_list is None:
        answers = _select_frequent_answers(splits, normalize, min_count)[:max_classes]
        answers = list(dict.fromkeys([*answers, *map(normalize, option_texts)]))
    else:
        answers = list(dict.fromkeys(map(normalize, answer_list)))
    base_answers = list(map(normalize, base_classes))
    base_answer_set = set(base_answers)
    new_answers = [answer for answer in answers if answer not in base_answer_set]

    trim = str if normalize is str else trim_whitespace  # exact matching preserves whitespace
    spelling_counts = _count_texts([(split.answers, split.texts) for split in splits], trim)
    spellings: dict[str, str] = {}
    annotated_texts = _sort_by_frequency(spelling_counts)
    for text in [*annotated_texts, *(answer_list or ()), *base_classes, *option_texts]:
        spellings.setdefault(normalize(text), text)
    return AnswerClasses(
        [spellings.get(answer, answer) for answer in base_answers + new_answers], rule
    )


def _select_frequent_answers(
    splits: Sequence[Annotations], normalize: Normalizer, min_count: int
) -> list[str]:
    counts = _count_texts([(split.majority, split.texts) for split in splits], normalize)
    all_answers = _sort_by_frequency(counts)
    frequent_answers = [answer for answer in all_answers if counts[answer] >= min_count]
    if len(frequent_answers) < 2:  # as in a run on a few images
        log.info("Fewer than two answers occur %d times, so every answer is a class", min_count)
        return all_answers
    return frequent_answers


def _count_texts(
    columns: Iterable[tuple[np.ndarray, Sequence[str]]], normalize: Normalizer
) -> Counter[str]:
    """Count normalized texts. A column is (indices, texts), in which the index -1 is padding."""
    counts: Counter[str] = Counter()
    for text_indices, texts in columns:
        occurrences = np.bincount(text_indices[text_indices >= 0])
        for index in np.flatnonzero(occurrences).tolist():
            counts[normalize(texts[index])] += int(occurrences[index])
    return counts


def _sort_by_frequency(counts: Counter[str]) -> list[str]:
    """Return the texts by descending count, and alphabetically among equal counts."""
    return sorted(counts, key=lambda text: (-counts[text], text))
