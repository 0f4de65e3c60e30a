"""Finds the labels that out-of-fold predictions contradict.

Kernel ridge regression has closed-form predictions without each group, so every row gets one from a
single fit. The rows are fitted in blocks of bounded size, which keeps the cost linear.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.inference.blending.kernel import PairKernel, Pairs, predict_held_out
from vqaflow.pipeline.selection.noise_model import infer_true_classes
from vqaflow.pipeline.selection.rows import LabeledRows

MIN_PROBABILITY = 0.7
# In a block of several questions, the minority answers to a hard question would pass for noise.
# Such a block is therefore trusted only at this out-of-fold accuracy.
MIN_MIXED_BLOCK_ACCURACY = 0.9
MIN_QUESTION_ROWS = 20  # a rarer question shares a block with similar questions
MAX_BLOCK_ROWS = 1024
RIDGE = 0.3


class LabelError(NamedTuple):
    """A row whose label is probably wrong."""

    row: int
    answer: str  # the answer that the other groups' rows predict
    probability: float  # that `answer` is right, given the label too


def find_label_errors(
    embeddings: np.ndarray, rows: LabeledRows, groups: np.ndarray | None = None
) -> list[LabelError]:
    """Return the probable label errors among `rows`, by descending probability.

    Args:
        embeddings: [N, C] the mean region features. Only the images of `rows` are read.
        rows: All R labels, whether they are trained on or scored.
        groups: [R] keys that are equal for related rows, none of which may predict another. The
            default is the image index.
    """
    groups = rows.image_indices if groups is None else groups
    errors = []
    for block, is_mixed in _iter_blocks(rows):
        answers, labels = rows.encode_answers(block)
        questions = [rows.questions[row] for row in block]
        pairs = Pairs.from_questions(embeddings[rows.image_indices[block]], questions, None)
        scores = _predict_out_of_fold(pairs, labels, groups[block])
        top_classes = scores.argmax(1)
        if is_mixed and np.mean(top_classes == labels) < MIN_MIXED_BLOCK_ACCURACY:
            continue
        probabilities = infer_true_classes(scores, labels)
        is_error = (top_classes != labels) & (probabilities >= MIN_PROBABILITY)
        errors += [
            LabelError(int(block[index]), answers[top_classes[index]], float(probabilities[index]))
            for index in np.flatnonzero(is_error)
        ]
    return sorted(errors, key=lambda error: -error.probability)


def _iter_blocks(rows: LabeledRows) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield each block's row indices, and whether it may have several questions.

    Each frequent question has its own blocks. The other rows follow in alphabetical order.
    """

    def split_rows(indices: np.ndarray) -> list[np.ndarray]:
        return np.array_split(indices, math.ceil(len(indices) / MAX_BLOCK_ROWS))

    rng = np.random.default_rng(0)
    rare_rows: list[int] = []
    for question_rows in rows.group_by_question():
        if len(question_rows) < MIN_QUESTION_ROWS:
            rare_rows += question_rows.tolist()
            continue
        for block in split_rows(rng.permutation(question_rows)):  # a table may be sorted by answer
            yield block, False
    if rare_rows:
        rare_rows.sort(key=lambda row: rows.questions[row].casefold())
        for block in split_rows(np.array(rare_rows)):
            yield block, True


def _predict_out_of_fold(pairs: Pairs, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return [B, A] regressions of the one-hot [B] `labels`, each fitted without its group."""
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    gram = PairKernel(pairs).compute_similarities(pairs) + 1  # the constant is an intercept
    inverse = np.linalg.inv(gram + RIDGE * np.eye(len(gram), dtype=np.float32))
    return predict_held_out(inverse, inverse @ targets, targets, groups)
