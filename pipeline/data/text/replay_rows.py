"""Selects the (image, question) pairs that a base model labels, and adds them to a training set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from vqaflow.pipeline.data.answers.classes import SoftTargets
from vqaflow.pipeline.data.text.tokenizer import encode_questions
from vqaflow.pipeline.data.text.training_set import TrainingSet

# The number of replayed rows is at most the larger of these two limits.
MAX_REPLAYED_ROWS = 1024
MAX_REPLAYED_FRACTION = 0.5  # of the user's rows
SYNTHETIC_WEIGHT = 0.25  # a synthetic question's rows, relative to those of a stored question
# A question that the user labels is replayed only to reach this many rows. Beyond it, the base
# model's answers would outvote the labels.
MIN_QUESTION_ROWS = 32
# The user's rows are repeated until they number about this many per replayed row.
LABELED_TO_REPLAYED_RATIO = 0.5
MAX_LABEL_REPEATS = 8


class ReplayPairs(NamedTuple):
    """R pairs of an image and a question."""

    source_rows: np.ndarray  # [R] for each pair, a row of the training set that has its image
    questions: list[str]  # [R]


def select_replay_pairs(data: TrainingSet, image_keys: np.ndarray, rows: np.ndarray) -> ReplayPairs:
    """Pair the base model's questions with training images, with a fixed seed.

    No pair has an image and a question that the user labeled. Questions are equal if their tokens
    are, so case and sentence punctuation do not matter.

    Args:
        data: The user's Q rows, with the questions to replay.
        image_keys: [Q] keys that are equal for the rows of one image and of its copies.
        rows: The indices of the rows whose image has features.
    """
    distinct_keys, first_indices = np.unique(image_keys[rows], return_index=True)
    image_rows = rows[first_indices]
    question_by_tokens = _index_by_tokens(data, data.replay_questions)
    labeled_keys: dict[bytes, list[int]] = {tokens: [] for tokens in question_by_tokens}
    for row in rows.tolist():
        tokens = _get_token_bytes(data, row)
        if tokens in labeled_keys:
            labeled_keys[tokens].append(image_keys[row])

    max_rows = max(MAX_REPLAYED_ROWS, round(MAX_REPLAYED_FRACTION * len(rows)))
    stored_questions = set(data.inherited_questions)
    weights = [
        1 if question in stored_questions else SYNTHETIC_WEIGHT
        for question in question_by_tokens.values()
    ]
    rng = np.random.default_rng(0)
    source_rows: list[int] = []
    questions: list[str] = []
    for (tokens, question), weight in zip(question_by_tokens.items(), weights, strict=True):
        is_labeled = np.isin(distinct_keys, labeled_keys[tokens])
        count = max(1, int(max_rows * weight / sum(weights)))
        if is_labeled.any():
            count = min(count, max(0, MIN_QUESTION_ROWS - int(is_labeled.sum())))
        selected_rows = rng.permutation(image_rows[~is_labeled])[:count].tolist()
        source_rows += selected_rows
        questions += [question] * len(selected_rows)
    return ReplayPairs(np.array(source_rows, int), questions)


def append_replayed_rows(
    data: TrainingSet, pairs: ReplayPairs, targets: SoftTargets
) -> TrainingSet:
    """Return `data` followed by `pairs`, whose labels are the R rows of `targets`.

    A replayed row has the question id and the group of its source row.
    """
    encoded = encode_questions(
        Tokenizer.from_str(data.tokenizer), pairs.questions, _get_max_tokens(data), quiet=True
    )
    rows = np.concatenate([np.arange(len(data.questions)), pairs.source_rows])
    return replace(
        data,
        question_ids=data.question_ids[rows],
        image_names=[data.image_names[row] for row in rows.tolist()],
        questions=data.questions + pairs.questions,
        tokens=_concatenate_padded(data.tokens, encoded.ids),
        lengths=np.concatenate([data.lengths, encoded.lengths]),
        target_classes=_concatenate_padded(data.target_classes, targets.classes),
        target_scores=_concatenate_padded(data.target_scores, targets.scores),
        groups=None if data.groups is None else data.groups[rows],
        choices=None if data.choices is None else data.choices + ["[]"] * len(pairs.questions),
        replayed_count=data.replayed_count + len(pairs.questions),
    )


def repeat_labeled_rows(data: TrainingSet) -> TrainingSet:
    """Return `data` followed by copies of the user's rows, if replayed rows far outnumber them.

    Otherwise a batch has so few of them that a short fit may end before it learns a new question.
    A copy counts as a replayed row and has the group of its original, so it is never scored, and
    is not trained on while the original is held out.
    """
    labeled_rows = np.flatnonzero(~data.is_replayed)
    repeat_count = round(LABELED_TO_REPLAYED_RATIO * data.replayed_count / len(labeled_rows))
    if repeat_count < 2:
        return data
    rows = np.tile(labeled_rows, min(repeat_count, MAX_LABEL_REPEATS) - 1)
    pairs = ReplayPairs(rows, [data.questions[row] for row in rows.tolist()])
    targets = SoftTargets(data.target_classes[rows], data.target_scores[rows])
    return append_replayed_rows(data, pairs, targets)


def list_unlabeled_questions(data: TrainingSet) -> list[str]:
    """Return the base model's stored questions that no row of `data` asks."""
    labeled_tokens = {_get_token_bytes(data, row) for row in range(len(data.questions))}
    question_by_tokens = _index_by_tokens(data, data.inherited_questions)
    return [text for tokens, text in question_by_tokens.items() if tokens not in labeled_tokens]


def _get_token_bytes(data: TrainingSet, row: int) -> bytes:
    return data.tokens[row, : data.lengths[row]].tobytes()


def _index_by_tokens(data: TrainingSet, questions: Sequence[str]) -> dict[bytes, str]:
    """Return the first of `questions` for each distinct sequence of token ids."""
    tokenizer = Tokenizer.from_str(data.tokenizer)
    ids, lengths = encode_questions(tokenizer, questions, _get_max_tokens(data), quiet=True)
    question_by_tokens: dict[bytes, str] = {}
    for question, row_ids, length in zip(questions, ids, lengths, strict=True):
        question_by_tokens.setdefault(row_ids[:length].tobytes(), question)
    return question_by_tokens


def _get_max_tokens(data: TrainingSet) -> int:
    """Return the --max-words at which the questions of `data` were truncated."""
    truncation = Tokenizer.from_str(data.tokenizer).truncation
    assert truncation
    return truncation["max_length"]


def _concatenate_padded(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Join the rows of two matrices in the dtype of `first`, padding the narrower with zeros."""
    result = np.zeros((len(first) + len(second), max(first.shape[1], second.shape[1])), first.dtype)
    result[: len(first), : first.shape[1]] = first
    result[len(first) :, : second.shape[1]] = second
    return result
