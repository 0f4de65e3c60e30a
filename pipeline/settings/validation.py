"""Validates merged values into settings objects, and reports errors by flag."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from vqaflow.extract.config.base import EncoderSettings
from vqaflow.models.config.base import ModelSettings
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.urls import redact_url
from vqaflow.pipeline.settings.components import (
    DATASETS,
    IMAGE_ENCODERS,
    NETWORKS,
    QUESTION_ENCODERS,
)
from vqaflow.pipeline.settings.flags import format_flag, get_flag_fields
from vqaflow.pipeline.settings.presets import merge_layers
from vqaflow.pipeline.settings.registry import ComponentRegistry
from vqaflow.pipeline.settings.resample import apply_default_resample
from vqaflow.pipeline.settings.schema import CORE_FIELDS, CORE_SECTIONS, Settings
from vqaflow.pipeline.settings.tables import SettingsTable, filter_provided

SettingsT = TypeVar("SettingsT", bound=BaseModel)

TASK_FLAGS = ("config", "force", "help", "module", "workers")
ABLATION_FLAGS = ("table", "rows", "seeds", "ensemble")
RESERVED_NAMES = {*CORE_FIELDS, *TASK_FLAGS, *ABLATION_FLAGS}  # no component may declare these


def build_settings(values: SettingsTable, replaced_flags: tuple[str, ...] = ()) -> Settings:
    """Validate one run's `values`, ignoring those of components that the run does not use.

    Args:
        values: The result of `merge_layers`.
        replaced_flags: The flags of a question encoder that the one in `values` replaced.

    Raises:
        PipelineError: If a value is invalid or settings conflict.
    """
    sections: dict[str, Any] = {
        name: _build_section(section_class, values) for name, section_class in CORE_SECTIONS.items()
    }
    sections["data"] = _build_component_settings(DATASETS, values)
    sections["detector"] = _build_component_settings(IMAGE_ENCODERS, values)
    sections["model"] = build_network_settings(values, replaced_flags)
    return validate_settings(Settings, {"preset": values["preset"], **sections})


def build_network_settings(
    values: SettingsTable, replaced_flags: tuple[str, ...] = ()
) -> ModelSettings:
    """Validate the settings of a network and its question encoder, as `build_settings` does."""
    questions = _build_component_settings(QUESTION_ENCODERS, values)
    questions = questions.model_copy(update={"replaced_flags": replaced_flags})
    return _build_component_settings(NETWORKS, values).model_copy(update={"questions": questions})


def resolve_detector(flags: SettingsTable, feature_paths: Iterable[Path] = ()) -> EncoderSettings:
    """Return an image encoder's settings: `flags` over its defaults, with no --preset applied.

    `feature_paths` are earlier features files, whose resizing filter is kept.
    """
    return apply_default_resample(restore_detector(flags), feature_paths)


def restore_detector(flags: SettingsTable) -> EncoderSettings:
    """Return an image encoder's settings from the values that a file stores."""
    values = merge_layers([filter_provided(flags)], ["detector"])
    return _build_component_settings(IMAGE_ENCODERS, values)


def validate_settings(settings_class: type[SettingsT], values: SettingsTable) -> SettingsT:
    """Validate `values`. Raise `PipelineError` with one line per invalid flag."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        lines = [
            _format_error(details)
            for details in error.errors()
            if details["type"] != "default_factory_not_called"  # only follows from another error
        ]
        raise PipelineError("\n".join(dict.fromkeys(lines))) from None


def _build_component_settings(registry: ComponentRegistry, values: SettingsTable) -> Any:
    component = values[registry.setting]
    settings_class = registry.get_settings_class(component)
    conflicts = RESERVED_NAMES.intersection(get_flag_fields(settings_class))
    if conflicts:
        raise PipelineError(
            f"{registry.flag} {component} declares the setting {min(conflicts)}, which vqaflow "
            "reserves. Rename the field, or, to change the default of vqaflow's setting, add it to "
            "`presets` in the Settings class."
        )
    return _build_section(settings_class, values)


def _build_section(settings_class: type[SettingsT], values: SettingsTable) -> SettingsT:
    """Validate the entries of `values` that are flags of `settings_class`."""
    fields = get_flag_fields(settings_class)
    return validate_settings(
        settings_class, {name: values[name] for name in fields if name in values}
    )


def _format_error(details: Mapping[str, Any]) -> str:
    """Format one of pydantic's errors as a line that starts with the flag and its value."""
    message: str = details["msg"].removeprefix("Value error, ")
    if not details["loc"]:  # a model validator's message names its flags itself
        return message
    flag = format_flag(details["loc"][0])
    if details["type"] == "missing":
        return f"{flag} is required"
    return f"{flag} {redact_url(str(details['input']))}: {message}"
