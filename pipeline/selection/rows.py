"""Labels as plain arrays and strings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.data.answers.normalization import fold_case


class LabeledRows(NamedTuple):
    """R answers, each to one question about one image. Case and spacing are not significant."""

    image_indices: np.ndarray  # [R] into the image embeddings
    questions: Sequence[str]  # [R]
    answers: Sequence[str]  # [R]

    def group_by_question(self) -> list[np.ndarray]:
        """Return the row indices of each distinct question, the most frequent question first."""
        rows_by_question = defaultdict(list)
        for row, question in enumerate(self.questions):
            rows_by_question[fold_case(question)].append(row)
        return [np.array(rows) for rows in sorted(rows_by_question.values(), key=len, reverse=True)]

    def encode_answers(self, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Return the distinct answers of the [N] `rows`, and each row's index among them."""
        keys = np.array([fold_case(self.answers[row]) for row in rows], object)
        _, first_offsets, classes = np.unique(keys, return_index=True, return_inverse=True)
        return [self.answers[row] for row in rows[first_offsets]], classes
