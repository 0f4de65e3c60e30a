"""Keeps the bottom-up weights of existing features, which take hours to extract again."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from glob import glob
from pathlib import Path

import numpy as np

from vqaflow.extract.config import published
from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME
from vqaflow.pipeline.console import format_path, log
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5


def choose_default_weights(directory: Path, pattern: str = "*.h5") -> str:
    """Return the bottom-up weights to use when --detector-weights is not set.

    These are the published weights that extracted the most images in the finished and partial
    features files that match `pattern` in `directory`. The oldest file breaks a tie. Without such
    files, they are `published.DEFAULT_WEIGHTS`.
    """
    names = glob(pattern, root_dir=directory)
    names += glob(f"{pattern}.*.partial/{PARTIAL_FILE_NAME}", root_dir=directory)
    image_counts = _count_images_by_weights(directory / name for name in names)
    weights = max(image_counts, key=image_counts.__getitem__, default=published.DEFAULT_WEIGHTS)
    if weights != published.DEFAULT_WEIGHTS:
        log.info(
            "Keeping --detector-weights %s, which extracted the features in %s. Pass "
            "--detector-weights %s to extract them again with the default weights",
            weights,
            format_path(directory),
            published.DEFAULT_WEIGHTS,
        )
    return weights


def _count_images_by_weights(paths: Iterable[Path]) -> Counter[str]:
    """Count the extracted images by published weights, in the order of the files' age."""
    files = []
    for path in paths:
        with suppress(*HDF5_READ_ERRORS), open_hdf5(path) as file:
            weights = json.loads(file.attrs["detector_settings"])["detector_weights"]
            if weights in published.WEIGHTS and (count := np.count_nonzero(file["counts"][:])):
                files.append((path.stat().st_mtime_ns, weights, int(count)))
    image_counts = Counter[str]()
    for _, weights, image_count in sorted(files):
        image_counts[weights] += image_count
    return image_counts
