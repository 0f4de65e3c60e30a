"""The fields of all built-in settings, by name. Each is a flag and a key of the config file."""

from collections.abc import Iterator
from typing import get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from vqaflow.pipeline.settings.components import REGISTRIES
from vqaflow.pipeline.settings.flags import get_flag_fields
from vqaflow.pipeline.settings.registry import ComponentRegistry
from vqaflow.pipeline.settings.schema import CORE_FIELDS


def _iter_built_in_settings() -> Iterator[tuple[ComponentRegistry, str, type[BaseModel]]]:
    """Yield the registry, name and settings class of each built-in component."""
    for registry in REGISTRIES.values():
        for component in registry.built_in:
            yield registry, component, registry.get_settings_class(component)


def _collect_fields() -> dict[str, FieldInfo]:
    fields = dict(CORE_FIELDS)
    for _, _, settings_class in _iter_built_in_settings():
        # Base classes come first: a subclass that overrides a default does not repeat the help.
        for cls in reversed(settings_class.__mro__):
            if issubclass(cls, BaseModel) and cls is not BaseModel:
                for name, field in get_flag_fields(cls).items():
                    fields.setdefault(name, field)
    return fields


def _collect_field_components() -> dict[str, list[tuple[ComponentRegistry, str]]]:
    components: dict[str, list[tuple[ComponentRegistry, str]]] = {}
    for registry, component, settings_class in _iter_built_in_settings():
        for name in get_flag_fields(settings_class):
            components.setdefault(name, []).append((registry, component))
    return components


FIELDS = _collect_fields()
FIELD_COMPONENTS = _collect_field_components()  # the built-in components that have each setting


def get_choices(field: FieldInfo) -> list[str]:
    """Return the strings that a `Literal` field allows, or [] for another type."""
    return [choice for choice in get_args(field.annotation) if isinstance(choice, str)]


def format_help(name: str, field: FieldInfo) -> str:
    """Return the argparse help of a setting, with its choices and the components that have it."""
    text = field.description or ""
    if name in FIELD_COMPONENTS:
        registry, _ = FIELD_COMPONENTS[name][0]
        components = [component for _, component in FIELD_COMPONENTS[name]]
        if len(components) < len(registry.built_in):
            text = f"{', '.join(components)}: {text}"
    if name in REGISTRIES:
        choices = [*REGISTRIES[name].names, "FILE.py:Class"]
    else:
        choices = get_choices(field)
    if choices:
        text = f"{text}: {', '.join(choices)}"
    return text.replace("%", "%%")
