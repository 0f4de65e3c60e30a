"""Serializes a component's settings for files and cache keys, without the user's directories."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from vqaflow.extract.config.siglip import SiglipSettings
from vqaflow.models.config.base import ModelSettings
from vqaflow.pipeline.io.fingerprints import ContentHasher
from vqaflow.pipeline.settings.components import NETWORKS, QUESTION_ENCODERS
from vqaflow.pipeline.settings.registry import ComponentRegistry, get_component_label
from vqaflow.pipeline.settings.schema import dump_section


def serialize_settings(registry: ComponentRegistry, settings: BaseModel) -> dict[str, Any]:
    """Return `settings` as JSON values, with a custom component's path cut to its file name."""
    values = dump_section(settings)
    values[registry.setting] = os.path.basename(values[registry.setting])
    return values


def make_settings_key(
    registry: ComponentRegistry, settings: BaseModel, hasher: ContentHasher
) -> dict[str, Any]:
    """Return `settings` for a cache key, with each existing path replaced by its content hash."""
    values = dump_section(settings)
    for name, value in settings:
        if isinstance(value, Path) and value.exists():
            values[name] = hasher.hash_path(value)
    if isinstance(settings, SiglipSettings) and settings.resample == "bicubic":
        del values["resample"]  # the key of features that were extracted without this setting
    values[registry.setting] = get_component_label(values[registry.setting])
    return values


def hash_network_code(settings: ModelSettings) -> dict[str, str]:
    """Return the code hashes of the network and its question encoder, by setting.

    A custom network also gets the entry `base`, the hash of `VqaModel`'s code. A change to the base
    class thus invalidates cached models, but is not reported as an edit of the custom class.
    """
    hashes = {
        NETWORKS.setting: NETWORKS.hash_code(settings.model),
        QUESTION_ENCODERS.setting: QUESTION_ENCODERS.hash_code(settings.questions.question_encoder),
    }
    if settings.model not in NETWORKS.built_in:
        hashes["base"] = NETWORKS.hash_base_code()
    return hashes
