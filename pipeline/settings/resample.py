"""Chooses SigLIP's resizing filter when neither --resample nor a stored model sets it."""

import json
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.extract.config.siglip import SiglipSettings, read_resample
from vqaflow.extract.hub import parse_model_name
from vqaflow.pipeline.cache.artifact import PARTIAL_FILE_NAME
from vqaflow.pipeline.console import log
from vqaflow.pipeline.io.hdf5 import HDF5_READ_ERRORS, open_hdf5
from vqaflow.pipeline.settings.registry import is_same_class


def list_feature_paths(work_dir: Path) -> list[Path]:
    """Return the finished and partial features files of a work directory."""
    directory = work_dir / "features"
    return [*directory.glob("*.h5"), *directory.glob(f"*.partial/{PARTIAL_FILE_NAME}")]


def apply_default_resample(
    settings: EncoderSettings, feature_paths: Iterable[Path]
) -> EncoderSettings:
    """Return `settings` with the filter of the weights' preprocessor config, if none is set.

    The filter stays bicubic if any of `feature_paths` has bicubic features of the same encoder,
    because a change would extract every image again.
    """
    if not isinstance(settings, SiglipSettings) or "resample" in settings.model_fields_set:
        return settings
    resample = read_resample(settings.detector_weights)
    if resample == "bicubic":
        return settings
    for path in feature_paths:
        if _has_bicubic_features(path, settings):
            _log_kept_filter(path.parent, resample)
            return settings
    return settings.model_copy(update={"resample": resample})


def _has_bicubic_features(path: Path, settings: SiglipSettings) -> bool:
    try:
        with open_hdf5(path) as file:
            stored: dict[str, Any] = json.loads(file.attrs["detector_settings"])
    except HDF5_READ_ERRORS:
        return False
    return (
        stored.get("resample", "bicubic") == "bicubic"
        and is_same_class(stored.get("detector", ""), settings.detector)
        and _is_same_model(stored.get("detector_weights", ""), settings.detector_weights)
    )


def _is_same_model(first: str, second: str) -> bool:
    if os.path.isabs(first) and os.path.isabs(second):  # a directory may have been moved
        return Path(first).name == Path(second).name
    return parse_model_name(first) == parse_model_name(second)


@cache  # a command resolves its settings once for each model
def _log_kept_filter(directory: Path, resample: str) -> None:
    log.info(
        "Keeping --resample bicubic, with which the features in %s were extracted. The weights' "
        "own filter is --resample %s, which extracts them again.",
        directory,
        resample,
    )
