"""The model.h5 of --model zero-shot, which names a VLM and holds its calibration."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.model_file.metadata import (
    TRAINING_IMAGES_KEY,
    ZERO_SHOT_KEY,
    make_invalid_model_error,
)
from vqaflow.pipeline.inference.model_file.storage import read_uncertainty, write_uncertainty
from vqaflow.pipeline.inference.uncertainty.abstention import UncertaintyEstimator
from vqaflow.pipeline.io.hdf5 import (
    HDF5_READ_ERRORS,
    open_hdf5,
    read_fields,
    write_fields,
    write_hdf5,
)

# A question either is open, or has its own choices. Each format has its own calibration.
OPEN_FORMAT = "open"
CHOICE_FORMAT = "multiple_choice"


@dataclass(frozen=True)
class ZeroShotModel:
    """A VLM, with what labeled rows have shown about its answers."""

    vlm_name: str  # a hub name or a directory
    weights_id: str | None = None  # of the weights that were calibrated
    answer_list: list[str] = field(default_factory=list)  # for open questions; [] means free text
    estimators: Mapping[str, UncertaintyEstimator] = field(default_factory=dict)  # by format
    prior: dict[str, str] = field(default_factory=dict)  # the best answer by question type

    def check_weights(self, weights_id: str | None) -> None:
        """Raise `PipelineError` if the model was made with another VLM than `weights_id`."""
        if self.weights_id not in (None, weights_id):
            raise PipelineError(
                "The VLM has other weights than this zero-shot model was calibrated with. Pass the "
                "original weights with --vlm, or use the model zero-shot, which is not calibrated."
            )

    def replace_answer_list(self, answer_list: list[str]) -> Self:
        """Return a copy with `answer_list`. Open questions are not calibrated for a new one."""
        estimators = dict(self.estimators)
        if answer_list != self.answer_list:
            estimators.pop(OPEN_FORMAT, None)
        return replace(self, answer_list=answer_list, estimators=estimators)

    def save(self, path: Path) -> None:
        """Write a new model file."""
        fields = {
            "vlm": json.dumps({"name": self.vlm_name, "weights_id": self.weights_id}),
            "answer_list": self.answer_list,
            "prior": json.dumps(self.prior),
        }
        with write_hdf5(path) as file:
            file[TRAINING_IMAGES_KEY] = np.zeros(0, np.uint64)
            group = file.create_group(ZERO_SHOT_KEY)
            write_fields(group, fields)
            for question_format, estimator in self.estimators.items():
                write_uncertainty(group.create_group(question_format), estimator)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file for which `is_zero_shot_file` is true.

        Raises:
            PipelineError: The file is corrupt.
        """
        try:
            with open_hdf5(path) as file:
                group = file[ZERO_SHOT_KEY]
                fields = read_fields(group)
                estimators = {
                    name: estimator
                    for name in (OPEN_FORMAT, CHOICE_FORMAT)
                    if name in group and (estimator := read_uncertainty(group[name]))
                }
            vlm = json.loads(fields["vlm"])
            prior = json.loads(fields["prior"])
            return cls(
                str(vlm["name"]), vlm["weights_id"], fields["answer_list"], estimators, prior
            )
        except (*HDF5_READ_ERRORS, TypeError) as error:
            raise make_invalid_model_error(path, error) from error


def is_zero_shot_file(path: Path) -> bool:
    """Return whether `path` is a readable model file that `ZeroShotModel.save` wrote."""
    try:
        with open_hdf5(path) as file:
            return ZERO_SHOT_KEY in file
    except HDF5_READ_ERRORS:
        return False
