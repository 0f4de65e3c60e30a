"""The mismatched pairs of images and questions with which a score is compared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.data.loading.windows import shuffle_images
from vqaflow.pipeline.data.records import Questions


class Control(NamedTuple):
    """The Q rows of a split, each with another image or another question."""

    questions: Questions
    text_rows: np.ndarray  # [Q] rows of the split that have each question's text
    image_indices: np.ndarray  # [Q] rows of the features file


def make_controls(
    questions: Questions, image_indices: np.ndarray, is_usable: np.ndarray
) -> tuple[Control, Control | None]:
    """Return the shuffled images, and the shuffled questions unless all texts are equal.

    Args:
        questions: The split's Q questions.
        image_indices: [Q] rows of their features file.
        is_usable: [Q] false where the image was skipped. Such a row keeps its image.
    """
    shuffled_indices = image_indices.copy()
    shuffled_indices[is_usable] = shuffle_images(image_indices[is_usable])
    name_by_index = dict(zip(image_indices.tolist(), questions.image_names, strict=True))
    names = [name_by_index[index] for index in shuffled_indices.tolist()]
    image_control = Control(
        replace(questions, image_names=names), np.arange(len(names)), shuffled_indices
    )
    if len(set(questions.questions)) < 2:
        return image_control, None
    rows = _shuffle_texts(questions.questions)
    shuffled = replace(questions, questions=[questions.questions[row] for row in rows])
    return image_control, Control(shuffled, rows, image_indices)


def list_distinct_pairs(parts: Sequence[Questions]) -> Questions:
    """Return each pair of an image and a question text in `parts` once, numbered from 0."""
    pairs = dict.fromkeys(
        pair for part in parts for pair in zip(part.questions, part.image_names, strict=True)
    )
    return Questions(
        np.arange(len(pairs)), [text for text, _ in pairs], [name for _, name in pairs]
    )


def _shuffle_texts(texts: Sequence[str]) -> np.ndarray:
    """Return, for each of Q rows, a row with another text, by one seeded cycle over the texts."""
    row_by_text = {text: row for row, text in enumerate(texts)}
    return shuffle_images(np.array([row_by_text[text] for text in texts]))
