"""A model's predictions, as an HDF5 record and in the VQA challenge's JSON format."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from vqaflow.pipeline.data.formats.vqa_json import VqaPrediction
from vqaflow.pipeline.data.records import Questions, Record


@dataclass(frozen=True)
class Predictions(Record):
    """A model's answers to Q questions. The field names are HDF5 keys."""

    question_ids: np.ndarray  # [Q]
    answers: list[str]
    probabilities: np.ndarray | None = None  # [Q]
    shuffled_answers: list[str] | None = None  # the answers with the images permuted, as a control
    shuffled_question_answers: list[str] | None = None  # the same, with the questions permuted
    skipped: np.ndarray | None = None  # [Q] true where the image could not be read
    seen: np.ndarray | None = None  # [Q] true where the image is in the training set
    image_hashes: np.ndarray | None = None  # [Q] content hashes; 0 where unknown
    sure: np.ndarray | None = None  # [Q] true where no abstention reason applies
    doubts: str | None = None  # JSON: the number of questions for each abstention reason

    @property
    def is_sure(self) -> np.ndarray:
        """The [Q] `sure` flags, or all false if the model stored none."""
        return np.zeros(len(self.answers), bool) if self.sure is None else self.sure

    def summarize_skipped(self, image_names: Sequence[str]) -> dict[str, Any]:
        """Return the number of skipped questions and their images, given [Q] image names."""
        names = [] if self.skipped is None else list(compress(image_names, self.skipped))
        return {"questions": len(names), "images": sorted(set(names))}

    def to_columns(self, questions: Questions) -> dict[str, list[Any]]:
        """Return the columns of predictions.csv. `questions` must be in the same order."""
        assert self.probabilities is not None
        return {
            "question_id": questions.question_ids.tolist(),
            "image": questions.image_names,
            "question": questions.questions,
            "prediction": self.answers,
            "probability": [round(value, 4) for value in self.probabilities.tolist()],
            "sure": self.is_sure.tolist(),
        }

    def to_json(self, row_type: type[VqaPrediction] = VqaPrediction) -> bytes:
        """Encode a results file, with the keys that `row_type` defines."""
        rows = list(map(row_type, self.question_ids.tolist(), self.answers))
        return msgspec.json.encode(rows)
