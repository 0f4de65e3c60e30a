"""Saves and loads the parts of a model file as NumPy arrays."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqaflow.pipeline.features.provenance import read_image_hashes
from vqaflow.pipeline.inference.blending.blend import Blend
from vqaflow.pipeline.inference.model_file.blend import read_blend
from vqaflow.pipeline.inference.model_file.metadata import (
    TRAINING_IMAGES_KEY,
    ModelMetadata,
    make_invalid_model_error,
)
from vqaflow.pipeline.inference.uncertainty.abstention import UncertaintyEstimator
from vqaflow.pipeline.inference.uncertainty.calibration import Calibration
from vqaflow.pipeline.inference.uncertainty.ood import ImageOodDetector, QuestionOodDetector
from vqaflow.pipeline.inference.uncertainty.pair_novelty import PairNoveltyDetector
from vqaflow.pipeline.inference.uncertainty.question_novelty import QuestionNoveltyDetector
from vqaflow.pipeline.inference.uncertainty.selective_risk import CalibrationRecord
from vqaflow.pipeline.io.hdf5 import (
    HDF5_READ_ERRORS,
    open_hdf5,
    read_fields,
    write_fields,
    write_hdf5,
)

RECORDED_LIBRARIES = (
    "vqaflow",
    "torch",
    "torchvision",
    "transformers",
    "tokenizers",
    "numpy",
    "pillow",
)
UNCERTAINTY_KEY = "doubt"
# For each field of `UncertaintyEstimator`: its subgroup, its class, and its fields' dataset names.
# The stored names are part of the file format, and stay as they are when a field is renamed.
UNCERTAINTY_LAYOUT: dict[str, tuple[str, type, dict[str, str]]] = {
    "calibration": ("calibration", Calibration, {"weights": "weights", "answer_types": "kinds"}),
    "image_detector": (
        "pictures",
        ImageOodDetector,
        {
            "mean": "mean",
            "scale": "scale",
            "prototypes": "prototypes",
            "max_distance": "farthest",
            "accepts_blank": "knows_blank",
            "accepts_new": "accepts_new",
        },
    ),
    "question_detector": (
        "wording",
        QuestionOodDetector,
        {"tokens": "tokens", "bigrams": "pairs", "max_unseen_fractions": "most_new"},
    ),
    "novelty_detector": (
        "questions",
        QuestionNoveltyDetector,
        {
            "prefixes": "prefixes",
            "bigrams": "bigrams",
            "closed_prefixes": "closed_prefixes",
            "non_final_words": "non_final_words",
            "non_final_prefixes": "non_final_prefixes",
            "max_score": "max_score",
            "is_fine_tuned": "is_fine_tuned",
        },
    ),
    "pair_detector": (
        "pairs",
        PairNoveltyDetector,
        {"keys": "keys", "weights": "weights", "min_scores": "min_scores"},
    ),
    "record": (
        "record",
        CalibrationRecord,
        {
            "probabilities": "probabilities",
            "scores": "scores",
            "groups": "groups",
            "is_repeated": "is_repeated",
        },
    ),
}


@dataclass(frozen=True)
class StoredModel:
    """The parts of a model file that inference needs."""

    path: Path
    metadata: ModelMetadata
    weights: dict[str, np.ndarray]  # by `state_dict` key
    uncertainty: UncertaintyEstimator | None  # None if it was trained without a validation set
    blend: Blend | None = None


def save_model(
    path: Path,
    metadata: ModelMetadata,
    *,
    weights: Mapping[str, np.ndarray],
    parameter_count: int,
    curves: Mapping[str, np.ndarray],
    attributes: Mapping[str, Any],
    uncertainty: UncertaintyEstimator | None = None,
) -> None:
    """Write a model file, adding the installed library versions to its attributes.

    Args:
        path: The file to create.
        metadata: The model's settings and vocabularies.
        weights: The network's parameters and buffers, by `state_dict` key.
        parameter_count: The number of scalar parameters, without buffers.
        curves: Learning curves by name, with one value for each step or each epoch.
        attributes: Scalars that describe the training, such as `chosen_epoch`.
        uncertainty: The estimator of a model that has a validation set.
    """
    versions = ", ".join(f"{name} {version(name)}" for name in RECORDED_LIBRARIES)
    with write_hdf5(path) as file:
        file.attrs["parameters"] = parameter_count
        file.attrs.update(attributes, versions=versions)
        metadata.write(file)
        if uncertainty is not None:
            write_uncertainty(file, uncertainty)
        write_fields(file.create_group("weights"), weights)
        write_fields(file.create_group("curves"), curves)


def load_model(path: Path) -> StoredModel:
    """Read and validate the metadata, weights and uncertainty estimator of a model file.

    Raises:
        PipelineError: The file is missing, corrupt, or has a newer format version.
    """
    # Imported here because scheduling imports this module and needs no tokenizer.
    from tokenizers import Tokenizer

    from vqaflow.pipeline.data.text.tokenizer import get_vocabulary

    metadata = ModelMetadata.load(path)
    try:
        with open_hdf5(path) as file:
            weights = read_fields(file["weights"])
            uncertainty = read_uncertainty(file)
            blend = read_blend(file, metadata.answers)
        vocabulary = get_vocabulary(Tokenizer.from_str(metadata.tokenizer))
    except Exception as error:  # `tokenizers` raises no narrower type
        raise make_invalid_model_error(path, error) from error
    if vocabulary != metadata.words:
        raise make_invalid_model_error(path, "its tokenizer does not match its vocabulary")
    return StoredModel(path, metadata, weights, uncertainty, blend)


def load_curves(path: Path) -> dict[str, np.ndarray]:
    """Return a model file's learning curves by name."""
    with open_hdf5(path) as file:
        return read_fields(file["curves"])


def load_attributes(path: Path) -> dict[str, Any]:
    """Return a model file's attributes: its artifact header and those passed to `save_model`."""
    with open_hdf5(path) as file:
        return dict(file.attrs)


def record_training_images(path: Path, hash_arrays: Iterable[np.ndarray]) -> None:
    """Store the distinct image hashes of `hash_arrays` in a model file that is not yet committed.

    The hash 0, which stands for an unknown image, is dropped.
    """
    hashes = np.unique(np.concatenate(list(hash_arrays)))
    with write_hdf5(path, update=True) as file:
        file.pop(TRAINING_IMAGES_KEY, None)
        file[TRAINING_IMAGES_KEY] = hashes[hashes > 0]


def read_training_images(path: Path, work_dir: Path) -> np.ndarray | None:
    """Return the [N] content hashes of a model's training images, or None if they are unknown.

    If the file does not store them, they are read from the features files that its header names.
    Those are searched for in `work_dir` and in the work directory that contains `path`.
    """
    with open_hdf5(path) as file:
        if TRAINING_IMAGES_KEY in file:
            return file[TRAINING_IMAGES_KEY][:]
        inputs = json.loads(file.attrs.get("inputs", "{}"))
    fingerprints = [value for name, value in inputs.items() if name.endswith("features")]
    for directory in (work_dir, *path.parents[1:3]):
        feature_paths: list[Path] = []
        for fingerprint in fingerprints:
            feature_paths += directory.glob(f"features/*-{fingerprint}.h5")
        if feature_paths and len(feature_paths) == len(fingerprints):
            with suppress(*HDF5_READ_ERRORS):
                hashes = np.concatenate(list(map(read_image_hashes, feature_paths)))
                return hashes[hashes > 0]
    return None


def write_uncertainty(file: h5py.Group, uncertainty: UncertaintyEstimator) -> None:
    """Write an estimator into a new subgroup of `file`."""
    for part_name, (group_name, _, keys) in UNCERTAINTY_LAYOUT.items():
        part = getattr(uncertainty, part_name)
        if part is None:
            continue
        datasets = {key: getattr(part, field) for field, key in keys.items()}
        write_fields(file.create_group(f"{UNCERTAINTY_KEY}/{group_name}"), datasets)


def read_uncertainty(file: h5py.Group) -> UncertaintyEstimator | None:
    """Return the estimator that `write_uncertainty` wrote into `file`, if there is one."""
    if UNCERTAINTY_KEY not in file:
        return None
    parts = {}
    for part_name, (group_name, part_class, keys) in UNCERTAINTY_LAYOUT.items():
        if group_name not in file[UNCERTAINTY_KEY]:  # older files lack the optional parts
            continue
        datasets = read_fields(file[f"{UNCERTAINTY_KEY}/{group_name}"])
        # Older files lack the datasets of fields that have a default.
        fields = {field: datasets[key] for field, key in keys.items() if key in datasets}
        parts[part_name] = part_class(**fields)
    return UncertaintyEstimator(**parts)
