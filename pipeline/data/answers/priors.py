"""The prior baseline: the best constant answer for each question type."""

from collections.abc import Sequence

import numpy as np

from vqaflow.pipeline.data.answers.classes import AnswerClasses, SoftTargets
from vqaflow.pipeline.data.records import Annotations

ALL_TYPES = ""  # the stored key of the best answer over all questions


def find_best_answers(
    classes: AnswerClasses, splits: Sequence[Annotations], targets: SoftTargets
) -> dict[str, str]:
    """Return the class with the highest total score for each question type, and for `ALL_TYPES`.

    `targets` has one row for each question of `splits`, in the same order.
    """
    rows_by_type: dict[str, list[int]] = {}
    row_offset = 0
    for split in splits:
        for row, text_index in enumerate(split.question_types.tolist(), row_offset):
            rows_by_type.setdefault(split.texts[text_index], []).append(row)
        row_offset += len(split.question_types)
    best_answers = {
        question_type: _find_best_answer(classes, targets.select_rows(np.array(rows)))
        for question_type, rows in rows_by_type.items()
    }
    best_answers[ALL_TYPES] = _find_best_answer(classes, targets)
    return best_answers


def _find_best_answer(classes: AnswerClasses, targets: SoftTargets) -> str:
    total_scores = np.bincount(targets.classes.ravel(), targets.scores.ravel())
    return classes.spellings[total_scores.argmax()]
