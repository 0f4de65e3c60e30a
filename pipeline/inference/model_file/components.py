"""Decides which component classes a model file may load. The file itself is untrusted input."""

from collections.abc import Mapping
from typing import Any

from vqaflow.pipeline.console import log
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.components import IMAGE_ENCODERS
from vqaflow.pipeline.settings.encoder_code import require_same_encoder_code
from vqaflow.pipeline.settings.registry import (
    ComponentRegistry,
    get_component_label,
    get_component_name,
    is_same_class,
)

# By setting name: the user's custom classes, and `detector_weights` or `text_model` if they moved.
ComponentOverrides = Mapping[str, Any]


def select_component_settings(
    registry: ComponentRegistry,
    stored_settings: Mapping[str, Any],
    code_hash: str | None,
    overrides: ComponentOverrides,
) -> dict[str, Any]:
    """Return the stored settings that belong to the component of `registry`.

    All other entries are dropped, because they could name code to import, such as a dataset class.

    Args:
        registry: The type of component.
        stored_settings: Settings from a model file, including the component's name.
        code_hash: The hash of a custom component's code at training time, if it was stored.
        overrides: The classes that the user provided.

    Raises:
        PipelineError: The file names a custom class that `overrides` does not provide.
    """
    name = _resolve_component(registry, stored_settings[registry.setting], code_hash, overrides)
    fields = registry.get_settings_class(name).model_fields
    selected = {field: value for field, value in stored_settings.items() if field in fields}
    return selected | {registry.setting: name}


def _resolve_component(
    registry: ComponentRegistry,
    stored_name: str,
    code_hash: str | None,
    overrides: ComponentOverrides,
) -> str:
    """Return the name to import: a built-in one, or the user's name for the same custom class."""
    if stored_name in registry.built_in:
        return stored_name
    name = get_component_name(overrides.get(registry.setting) or "")
    if name in registry.built_in or not is_same_class(name, stored_name):
        raise PipelineError(
            f"This model needs the class {get_component_label(stored_name)}, and a model file "
            f"never imports code. Pass it with {registry.flag} FILE.py:Class; it was trained with "
            f"{registry.flag} {stored_name}."
        )
    if registry is IMAGE_ENCODERS:
        require_same_encoder_code(name, code_hash)
    elif code_hash not in (None, registry.hash_code(name)):
        log.warning(
            "The code of %s has changed since this model was trained", get_component_label(name)
        )
    return name
