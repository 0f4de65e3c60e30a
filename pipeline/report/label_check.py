"""Searches the labeled splits of a run, the training rows included, for label errors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vqaflow.pipeline.data.answers.normalization import fold_case
from vqaflow.pipeline.data.records import Annotations, Questions
from vqaflow.pipeline.features.rows import read_feature_row
from vqaflow.pipeline.io.hdf5 import open_hdf5, read_strings
from vqaflow.pipeline.selection.label_errors import find_label_errors
from vqaflow.pipeline.selection.rows import LabeledRows

MAX_CHECKED_ROWS = 100_000


class LabeledSplit(NamedTuple):
    """The artifacts of a split that has answers."""

    name: str
    questions: Questions
    annotations: Annotations
    features_path: Path


class LabeledData(NamedTuple):
    """R rows about N images, from one or more splits."""

    embeddings: np.ndarray  # [N, C] mean region features
    rows: LabeledRows
    groups: np.ndarray  # [R]
    sources: list[tuple[LabeledSplit, int]]  # [R] each row's split, and its index there


class LabelErrorCandidate(NamedTuple):
    """A row whose label is probably wrong. The fields are the columns of label_errors.csv."""

    split: str
    question_id: int | str
    image: str
    question: str
    label: str
    suggestion: str
    probability: float  # that the suggestion is right


class LabelCheck(NamedTuple):
    """The result of a search."""

    splits: list[str]
    row_count: int
    candidates: list[LabelErrorCandidate] | None  # by descending probability; None if skipped

    def to_columns(self) -> dict[str, list[Any]]:
        """Return the columns of label_errors.csv."""
        return {
            name: [getattr(candidate, name) for candidate in self.candidates or ()]
            for name in LabelErrorCandidate._fields
        }


def check_labels(splits: Sequence[LabeledSplit]) -> LabelCheck:
    """Search `splits` together, unless they have more than `MAX_CHECKED_ROWS` rows."""
    names = [split.name for split in splits]
    row_count = sum(len(split.questions.questions) for split in splits)
    if row_count > MAX_CHECKED_ROWS:
        return LabelCheck(names, row_count, None)

    data = load_labeled_data(splits)
    candidates = []
    for error in find_label_errors(data.embeddings, data.rows, data.groups):
        split, row = data.sources[error.row]
        if _is_valid_correction(split, row, error.answer):
            candidate = LabelErrorCandidate(
                split=split.name,
                question_id=split.questions.question_ids[row].item(),
                image=split.questions.image_names[row],
                question=data.rows.questions[error.row],
                label=data.rows.answers[error.row],
                suggestion=error.answer,
                probability=round(error.probability, 4),
            )
            candidates.append(candidate)
    return LabelCheck(names, len(data.sources), candidates)


def load_labeled_data(splits: Sequence[LabeledSplit]) -> LabeledData:
    """Concatenate the rows of `splits` whose images have features, with their majority answers."""
    embeddings: list[np.ndarray] = []
    sources, image_indices, groups = [], [], []
    for split in splits:
        index_by_name = _append_embeddings(split, embeddings)
        for row, key in enumerate(split.questions.group_keys.tolist()):
            if (index := index_by_name.get(split.questions.image_names[row])) is not None:
                sources.append((split, row))
                image_indices.append(index)
                groups.append(str(key))
    rows = LabeledRows(
        np.array(image_indices, int),
        [split.questions.questions[row] for split, row in sources],
        [split.annotations.texts[split.annotations.majority[row]] for split, row in sources],
    )
    group_indices = np.unique(groups, return_inverse=True)[1]
    return LabeledData(np.array(embeddings), rows, group_indices, sources)


def _append_embeddings(split: LabeledSplit, embeddings: list[np.ndarray]) -> dict[str, int]:
    """Append the [C] mean region features of each image. Return the indices by image name.

    Skipped images, which have no regions, are left out.
    """
    needed_names = set(split.questions.image_names)
    index_by_name = {}
    with open_hdf5(split.features_path) as file:
        keys = {"features", "scales", "quantized_features", "quantized_grids"}.intersection(file)
        datasets = {key: file[key] for key in keys}
        counts = file["counts"][:]
        for row, name in enumerate(read_strings(file, "names")):
            if counts[row] and name in needed_names:
                regions = read_feature_row(datasets, row, grids=False)["features"][: counts[row]]
                index_by_name[name] = len(embeddings)
                embeddings.append(regions.mean(0, dtype=np.float32).astype(np.float16))
    return index_by_name


def _is_valid_correction(split: LabeledSplit, row: int, answer: str) -> bool:
    """Return whether `answer` is among the row's options, and no annotator of the row gave it."""
    annotations = split.annotations
    given = [annotations.texts[index] for index in annotations.answers[row] if index >= 0]
    options = split.questions.get_choices(row) or [answer]
    key = fold_case(answer)
    return key in map(fold_case, options) and key not in map(fold_case, given)
