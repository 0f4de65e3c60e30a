"""Aligns the scores of two runs by the content of their questions.

Release 0.1.0 stored no content fingerprint, and its automatic split chose other images. Such a run
is compared on the questions that both runs scored, which are read from their work directories.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqaflow.pipeline.cache.artifact import read_header
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.evaluation.score import Scores

QuestionKey = tuple[str, str, tuple[str, ...]]  # image name, question and reference answers


def find_common_rows(first_path: Path, second_path: Path) -> tuple[list[int], list[int]]:
    """Return the row indices, in each of two scores files, of the questions that both have.

    Raises:
        PipelineError: A run's questions or annotations are no longer in its work directory.
    """
    first_rows, second_rows = _index_questions(first_path), _index_questions(second_path)
    common_keys = [key for key in first_rows if key in second_rows]
    return [first_rows[key] for key in common_keys], [second_rows[key] for key in common_keys]


def select_score_rows(scores: Scores, rows: list[int]) -> Scores:
    """Return the per-question arrays of `rows`, with image and group indices without gaps."""
    return replace(
        scores,
        question_ids=scores.question_ids[rows],
        accuracy=scores.accuracy[:, rows],
        images=np.unique(scores.images[rows], return_inverse=True)[1],
        groups=np.unique(scores.group_indices[rows], return_inverse=True)[1],
    )


def load_scored_data(scores_path: Path) -> tuple[Questions, Annotations]:
    """Return the questions and annotations behind a scores file, in the order of its rows.

    Raises:
        PipelineError: They are no longer in the run's work directory.
    """
    annotations_path = _find_input(scores_path, "annotations")
    questions = Questions.load(_find_input(annotations_path, "questions"))
    return questions, Annotations.load(annotations_path)


def _index_questions(scores_path: Path) -> dict[QuestionKey, int]:
    questions, annotations = load_scored_data(scores_path)
    answers = [
        tuple(annotations.texts[code] for code in row if code >= 0)
        for row in annotations.answers.tolist()
    ]
    keys = zip(questions.image_names, questions.questions, answers, strict=True)
    return {key: row for row, key in enumerate(keys)}


def _find_input(path: Path, kind: str) -> Path:
    """Return the artifact of `kind` that `path` was made from, in the work directory of `path`."""
    fingerprint = json.loads((read_header(path) or {})["inputs"])[kind]
    for directory in path.resolve().parents[1:3]:
        if matches := sorted(directory.glob(f"{kind}/*-{fingerprint}.h5")):
            return matches[0]
    raise PipelineError(
        f"The {kind} behind {path} are no longer in its work directory, and this comparison "
        "needs them. Score the run's model again with --use-model."
    )
