"""The public data sets on which known VLMs were trained. Imports no torch."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from vqaflow.extract.hub import WEIGHTS_FILENAME
from vqaflow.extract.weights_hash import hash_weights_file

COCO_IMAGE_PATTERN = re.compile(r"COCO_(train|val)2014_\d{12}")
# The built-in data sets whose images come from COCO or from Visual Genome.
COCO_DATASETS = ("vqa2", "vqa-cp2", "tdiuc", "okvqa", "gqa")


class TrainingData(NamedTuple):
    """What the authors of a family of VLMs report about its training data."""

    name_pattern: str  # matches the family's hub names, ignoring case
    weights_hashes: tuple[str, ...]  # SHA-256 of model.safetensors, to recognize a local copy
    description: str
    includes_many_sets: bool  # a custom table may hold any of them


KNOWN_MODELS = (
    TrainingData(
        "blip[-_]vqa",
        ("33786eed34def0c95fa948128cb4386be9b9219aa2c2e25f1c9c744692121bb7",),
        "VQA v2's train and val splits and Visual Genome",
        includes_many_sets=False,
    ),
    TrainingData(
        "smolvlm|idefics[23]",
        ("74dea5904032e5ae99a2e0eef5179e6ac0f1dedc3ab0c7c2a5d4d387c843203e",),
        "many public VQA data sets, including VQA v2, OK-VQA and VQA-RAD",
        includes_many_sets=True,
    ),
)


def find_training_data(name: str) -> TrainingData | None:
    """Return the training data of the VLM with this hub name or directory, if it is known."""
    weights_path = Path(name, WEIGHTS_FILENAME)
    weights_hash = hash_weights_file(weights_path) if weights_path.is_file() else None
    for model in KNOWN_MODELS:
        has_known_name = re.search(model.name_pattern, Path(name).name, re.IGNORECASE)
        if has_known_name or weights_hash in model.weights_hashes:
            return model
    return None


def describe_training_overlap(
    name: str, dataset: str, image_names: Iterable[str] = ()
) -> str | None:
    """Return a caveat to print with a score, or None if no overlap with the data is known.

    Args:
        name: The VLM's hub name or directory.
        dataset: The value of --dataset.
        image_names: The scored images, by which COCO is recognized in a custom table.
    """
    training_data = find_training_data(name)
    if training_data is None:
        return None
    subject = f"{name} was trained on {training_data.description}"
    if dataset in COCO_DATASETS or any(map(COCO_IMAGE_PATTERN.search, image_names)):
        return f"{subject}, which overlap this data, so the score overstates accuracy on new data."
    if training_data.includes_many_sets:
        return f"{subject}. If this data is public, the score may overstate accuracy on new data."
    return None
