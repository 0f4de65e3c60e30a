"""Divides the training questions, by whole groups, for training, epoch choice and calibration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqaflow.pipeline.data.text.training_set import TrainingSet
from vqaflow.pipeline.inference.uncertainty.conformal import assign_folds
from vqaflow.pipeline.inference.uncertainty.question_hashing import HashedQuestions, hash_integers
from vqaflow.pipeline.settings.schema import TrainingSettings

MIN_VALIDATION_GROUPS = 4
# The validation set is limited to about this many questions, unless they are too few groups.
MAX_VALIDATION_QUESTIONS = 4096
SUFFICIENT_VALIDATION_GROUPS = 400
# A set with fewer questions is small: it is calibrated out of fold, and refitted on all questions.
SMALL_SET_QUESTION_LIMIT = 20_000
FOLD_COUNT = 3
SUFFICIENT_CALIBRATION_GROUPS = 200  # no further fold is trained once the folds have this many
MIN_QUESTIONS_PER_GROUP = 2  # with fewer on average, a held-out question has a new image anyway


class Holdout(NamedTuple):
    """The indices of questions to train on, and of questions from other groups to predict."""

    training: np.ndarray
    held_out: np.ndarray


class QuestionSplit(NamedTuple):
    """Indices into the training set's questions. Without a validation set, `calibration` is []."""

    usable: np.ndarray  # the questions whose image has features
    validation: Holdout  # chooses the epoch; `held_out` may be empty
    # A small set has a network for each fold. A large set has one entry, for the first network.
    calibration: list[Holdout]
    is_small: bool


def get_image_groups(data: TrainingSet, image_hashes: np.ndarray) -> np.ndarray:
    """Return the [Q] group keys of `data`, or if it has none, its [Q] `image_hashes`."""
    return image_hashes if data.groups is None else data.groups


def make_question_groups(image_groups: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """Return [Q] keys that are equal for the same words about one of the [Q] `image_groups`."""
    hashed = HashedQuestions.from_texts(texts)
    return hash_integers(image_groups.astype(np.uint64)) + hashed.prefixes[hashed.ends]


def can_hold_out_questions(image_groups: np.ndarray, texts: Sequence[str]) -> bool:
    """Return whether Q questions are a small set that has several different ones per group."""
    if len(texts) >= SMALL_SET_QUESTION_LIMIT:
        return False
    question_count = len(np.unique(make_question_groups(image_groups, texts)))
    return question_count >= MIN_QUESTIONS_PER_GROUP * len(np.unique(image_groups))


def split_questions(
    groups: np.ndarray,
    is_usable: np.ndarray,
    is_replayed: np.ndarray,
    is_known_to_base: np.ndarray,
    settings: TrainingSettings,
) -> QuestionSplit:
    """Split Q questions. Those that calibrate never choose the epoch.

    Args:
        groups: [Q] group keys.
        is_usable: [Q] false where the image has no features.
        is_replayed: [Q] true for rows that a base model labeled, which are only trained on.
        is_known_to_base: [Q] true where a base model was trained on the image. Such groups are
            held out only if the others are too few.
        settings: Provides the seed, and the fraction of the groups to validate on (`held_out`).
    """
    is_labeled = is_usable & ~is_replayed
    is_small = bool(is_labeled.sum() < SMALL_SET_QUESTION_LIMIT)

    def make_holdout(keys: np.ndarray) -> Holdout:
        mask = np.isin(groups, keys)
        return Holdout(np.flatnonzero(is_usable & ~mask), np.flatnonzero(is_labeled & mask))

    labeled_groups = groups[is_labeled]
    candidates = np.setdiff1d(labeled_groups, groups[is_known_to_base])
    if not _count_validation_groups(labeled_groups, len(candidates), settings):
        candidates = np.unique(labeled_groups)
    count = _count_validation_groups(labeled_groups, len(candidates), settings)
    selected, others = np.split(
        np.random.default_rng(settings.seed).permutation(candidates), [count]
    )

    validation = make_holdout(selected)
    calibration = []
    if count and is_small:
        calibration = [make_holdout(keys) for keys in _select_folds(others, settings.seed)]
    elif count:
        calibration = [validation._replace(held_out=make_holdout(selected[1::2]).held_out)]
        validation = validation._replace(held_out=make_holdout(selected[::2]).held_out)
    return QuestionSplit(np.flatnonzero(is_usable), validation, calibration, is_small)


def _count_validation_groups(
    groups: np.ndarray, candidate_count: int, settings: TrainingSettings
) -> int:
    """Return how many candidates validate, given the [Q] keys of all questions; 0 if too few."""
    max_count = MAX_VALIDATION_QUESTIONS * len(np.unique(groups)) // len(groups) + 1
    max_count = max(max_count, SUFFICIENT_VALIDATION_GROUPS)
    count = min(round(settings.held_out * candidate_count), max_count)
    return count if count >= MIN_VALIDATION_GROUPS else 0


def _select_folds(keys: np.ndarray, seed: int) -> list[np.ndarray]:
    """Return the group keys of as few folds as have `SUFFICIENT_CALIBRATION_GROUPS`, or of all."""
    fold_indices = assign_folds(keys, FOLD_COUNT, seed)
    folds: list[np.ndarray] = []
    for index in np.unique(fold_indices):
        if sum(map(len, folds)) < SUFFICIENT_CALIBRATION_GROUPS:
            folds.append(keys[fold_indices == index])
    return folds
