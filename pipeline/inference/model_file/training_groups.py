"""Saves and loads the optional record of a model's training groups."""

from pathlib import Path

import numpy as np

from vqaflow.pipeline.data.grouping.signatures import SIGNATURE_BYTES
from vqaflow.pipeline.data.grouping.training_groups import TrainingGroups
from vqaflow.pipeline.inference.model_file.metadata import make_invalid_model_error
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5, write_fields, write_hdf5

TRAINING_GROUPS_KEY = "training_groups"


def record_training_groups(path: Path, record: TrainingGroups) -> None:
    """Store `record`, unless it is empty, in a model file that is not yet committed."""
    if not len(record.signatures) and not len(record.labels):
        return
    with write_hdf5(path, update=True) as file:
        file.pop(TRAINING_GROUPS_KEY, None)
        write_fields(file.create_group(TRAINING_GROUPS_KEY), vars(record))


def read_training_groups(path: Path) -> TrainingGroups:
    """Return a model file's record, which is empty if the file has none.

    Raises:
        PipelineError: The record is corrupt.
    """
    try:
        with open_hdf5(path) as file:
            if TRAINING_GROUPS_KEY not in file:
                return TrainingGroups()
            stored = file[TRAINING_GROUPS_KEY]
            originals = np.asarray(stored["originals"], np.uint64).ravel()
            signatures = np.asarray(stored["signatures"], np.uint8)
            return TrainingGroups(
                signatures.reshape(len(originals), SIGNATURE_BYTES),
                originals,
                np.asarray(stored["labels"], np.uint64).ravel(),
            )
    except HDF5_READ_ERRORS as error:
        raise make_invalid_model_error(path, error) from error
