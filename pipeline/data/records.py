"""The common representation of a split's questions and annotations, for every data set."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.io.hdf5 import load_fields, save_fields

T = TypeVar("T")
MAX_CHARACTERS = 100_000  # per question, answer or table row
MAX_ANSWERS = 100  # per question
MAX_ID_CHARACTERS = 200
INTEGER_ID_PATTERN = re.compile(
    r"0|[1-9][0-9]{0,17}"
)  # an id that converts to int64 and back unchanged


class Record:
    """Base class for dataclasses that are stored as HDF5 files. Field names are the HDF5 keys."""

    def save(self, path: Path) -> None:
        """Write one HDF5 dataset per field, omitting fields that are None."""
        save_fields(path, vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a record that `save` wrote."""
        fields = load_fields(path)
        if "question_ids" in fields:  # string ids are read as a list
            fields["question_ids"] = np.asarray(fields["question_ids"])
        return cls(**fields)


@dataclass(frozen=True)
class Questions(Record):
    """The Q questions of a split, each with the name of its image."""

    question_ids: np.ndarray  # [Q] integers or strings
    questions: list[str]  # [Q]
    image_names: list[str]  # [Q]; a name identifies one image within a data set
    image_hashes: np.ndarray | None = None  # [Q] content hashes, if known before extraction
    groups: np.ndarray | None = None  # [Q] uint64 keys; None if each key is the image's hash
    choices: list[str] | None = None  # [Q] JSON arrays of options; None if no question has any

    @property
    def image_keys(self) -> np.ndarray:
        """[Q] keys that are equal for questions on the same image: hashes, or else names."""
        return np.array(self.image_names) if self.image_hashes is None else self.image_hashes

    @property
    def group_keys(self) -> np.ndarray:
        """[Q] keys that are equal within a group, and comparable between a data set's splits.

        A group is a set of images that are linked as copies, as near-duplicates or by a label.
        """
        return self.image_keys if self.groups is None else self.groups

    def get_choices(self, row: int) -> list[str]:
        """Return the options of the question at index `row`, or [] if it is an open question."""
        return [] if self.choices is None else json.loads(self.choices[row])

    def filter_by_images(self, names: Sequence[str]) -> "Questions":
        """Return the questions whose image name is in `names`."""
        selected_names = set(names)
        return self.filter_by_mask([name in selected_names for name in self.image_names])

    def filter_by_mask(self, mask: list[bool]) -> "Questions":
        """Return the questions for which the [Q] `mask` is true."""
        return Questions(
            self.question_ids[mask],
            list(compress(self.questions, mask)),
            list(compress(self.image_names, mask)),
            None if self.image_hashes is None else self.image_hashes[mask],
            None if self.groups is None else self.groups[mask],
            None if self.choices is None else list(compress(self.choices, mask)),
        )


@dataclass(frozen=True)
class Annotations(Record):
    """The ground-truth answers and types of Q questions.

    Every array except `question_ids` holds indices into `texts`, because a split has millions of
    strings and few distinct ones.
    """

    question_ids: np.ndarray  # [Q]
    answers: np.ndarray  # [Q, A], one column per annotator, padded with -1
    majority: np.ndarray  # [Q], the most frequent answer
    answer_types: np.ndarray  # [Q]
    question_types: np.ndarray  # [Q]
    texts: list[str]
    rule: str | None = None  # the scoring rule, if the answer count does not determine it
    semantic_types: np.ndarray | None = None  # [Q], GQA's second question classification

    @classmethod
    def from_texts(
        cls,
        question_ids: Sequence[int | str],
        answers: Sequence[Sequence[str]],
        majority: Sequence[str],
        answer_types: Sequence[str],
        question_types: Sequence[str],
        semantic_types: Sequence[str] = (),
    ) -> Self:
        """Build annotations from columns of strings with one entry per question."""
        flat_answers = list(chain.from_iterable(answers))
        all_texts = chain(flat_answers, majority, answer_types, question_types, semantic_types)
        index_by_text = {text: index for index, text in enumerate(dict.fromkeys(all_texts))}

        def encode_column(column: Sequence[str]) -> np.ndarray:
            return np.fromiter(map(index_by_text.get, column), np.int32, len(column))

        answer_counts = np.fromiter(map(len, answers), int, len(answers))
        is_answer = np.arange(answer_counts.max()) < answer_counts[:, None]
        padded_answers = np.full(is_answer.shape, -1, np.int32)
        padded_answers[is_answer] = encode_column(flat_answers)
        return cls(
            question_ids=make_id_array(question_ids),
            answers=padded_answers,
            majority=encode_column(majority),
            answer_types=encode_column(answer_types),
            question_types=encode_column(question_types),
            texts=list(index_by_text),
            semantic_types=encode_column(semantic_types) if semantic_types else None,
        )

    def to_columns(self, accuracy: np.ndarray) -> dict[str, list[Any]]:
        """Return the `answer` (majority answer) and `correct` columns of a predictions table.

        `accuracy` holds the [Q] per-question scores, from 0 to 1.
        """
        return {
            "answer": [self.texts[index] for index in self.majority.tolist()],
            "correct": [round(score, 4) for score in accuracy.tolist()],
        }

    def select_questions(self, question_ids: np.ndarray, file_name: str) -> "Annotations":
        """Return the annotations of `question_ids`, in that order.

        Raises:
            PipelineError: An id has no annotation. The message names `file_name`.
        """
        missing_ids = np.setdiff1d(question_ids, self.question_ids).tolist()
        if missing_ids:
            raise PipelineError(
                f"{file_name} has no annotations for the question ids {format_items(missing_ids)}. "
                "Check that the question and annotation files belong to the same split."
            )
        rows = find_indices(question_ids, self.question_ids)
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)


def encode_choices(choices: Sequence[Sequence[str]]) -> list[str] | None:
    """Return the value of `Questions.choices` for the options of each of Q questions."""
    return [json.dumps(list(options)) for options in choices] if any(choices) else None


def make_id_array(ids: Sequence[int | str]) -> np.ndarray:
    """Return `ids` as an int64 array, or as a string array if any id is a string."""
    return np.array(ids, str if any(isinstance(id_, str) for id_ in ids) else np.int64)


def find_indices(query_ids: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the index in `ids` of each of `query_ids`, all of which must be present."""
    order = np.argsort(ids)
    return order[np.searchsorted(ids, query_ids, sorter=order)]


def find_duplicates(values: Sequence[T]) -> list[T]:
    """Return the values that occur more than once."""
    return [value for value, count in Counter(values).items() if count > 1]
