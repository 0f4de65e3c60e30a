"""Resolves a component's name to its class, its settings class and its code hash.

A name is either built in, or has the form `FILE.py:Class` or `module:Class`.
"""

import copyreg
import os
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from vqaflow.pipeline.cache.class_hash import hash_class
from vqaflow.pipeline.cache.module_hash import hash_module, require_unedited
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.custom_code import import_custom_class, source_snapshots
from vqaflow.pipeline.settings.flags import format_flag

CUSTOM_NAME_PATTERN = re.compile(r"(?P<location>.+):(?P<class_name>[^\W\d][\w.]*)")

# Classes passed through the Python API, by name. Those of a notebook cannot be imported.
_provided_classes: dict[str, type] = {}
_custom_code_hashes: dict[str, str] = {}  # by name


def get_component_label(name: str) -> str:
    """Return the label for results and file names: the built-in name, or the custom class name."""
    return name.rpartition(":")[2]


def is_same_class(first_name: str, second_name: str) -> bool:
    """Return whether two component names have the same label, whatever their files' paths."""
    return get_component_label(first_name).casefold() == get_component_label(second_name).casefold()


def get_component_name(component: str | type) -> str:
    """Return a name that resolves to `component` from any working directory.

    A class is remembered under the returned name, for `ComponentRegistry.load`.
    """
    if isinstance(component, type):
        name = f"{component.__module__}:{component.__qualname__.rpartition('<locals>.')[2]}"
        _provided_classes[name] = component
        return name
    match = CUSTOM_NAME_PATTERN.fullmatch(component)
    if match and match["location"].endswith(".py"):
        path = os.path.abspath(os.path.expanduser(match["location"]))
        return f"{path}:{match['class_name']}"
    return component


def clear_component_cache() -> None:
    """Discard the sources and hashes of custom components. Call it at the start of a command."""
    source_snapshots.clear()
    _custom_code_hashes.clear()


@dataclass(frozen=True, eq=False)
class ComponentRegistry:
    """The built-in components of one type, and the loader of custom ones.

    Attributes:
        setting: The setting that selects a component, such as `model`.
        base_class: The class that every component extends, as `module:Class`.
        package: The package of the built-in classes.
        settings_package: The package of their settings classes, which must not import torch. The
            settings of `name:Class` or `name.submodule:Class` are `name:ClassSettings` in it.
        built_in: Each built-in component's `module:Class` relative to `package`, by name.
        settings_only: The settings class, as `module:Class`, of each built-in name without a class.
    """

    setting: str
    base_class: str
    package: str
    settings_package: str
    built_in: Mapping[str, str]
    settings_only: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The values of the setting that need no custom code."""
        return [*self.built_in, *self.settings_only]

    @property
    def flag(self) -> str:
        """The flag that selects a component, such as `--model`."""
        return format_flag(self.setting)

    def load(self, name: str) -> Any:
        """Import and return the class of the component `name`. This runs a custom one's code.

        Raises:
            PipelineError: If `name` does not resolve to a subclass of `base_class`.
        """
        if name not in self.built_in:
            return self._load_custom(name)
        require_unedited(self._get_built_in_module(name))
        return pkgutil.resolve_name(f"{self.package}.{self.built_in[name]}")

    def get_settings_class(self, name: str) -> Any:
        """Return the component's settings class. For a built-in one, this imports no torch."""
        if name in self.settings_only:
            return pkgutil.resolve_name(self.settings_only[name])
        if name in self.built_in:
            module, _, class_name = self.built_in[name].partition(":")
            settings_module = f"{self.settings_package}.{module.partition('.')[0]}"
            return pkgutil.resolve_name(f"{settings_module}:{class_name}Settings")
        settings_class = self._load_custom(name).Settings
        # Another process may be unable to import a custom class by its module name.
        copyreg.pickle(settings_class, self._reduce_settings)
        return settings_class

    def hash_code(self, name: str) -> str:
        """Return a hash of the component's code that ignores comments and file locations."""
        if name in self.built_in:
            return hash_module(self._get_built_in_module(name))
        if name not in _custom_code_hashes:
            _custom_code_hashes[name] = hash_class(self._load_custom(name))
        return _custom_code_hashes[name]

    def hash_base_code(self) -> str:
        """Return a hash of the code of `base_class`, which a custom class's hash omits."""
        return hash_module(self.base_class.partition(":")[0])

    def _get_built_in_module(self, name: str) -> str:
        return f"{self.package}.{self.built_in[name].partition(':')[0]}"

    def _load_custom(self, name: str) -> Any:
        match = CUSTOM_NAME_PATTERN.fullmatch(name)
        if not match:
            raise PipelineError(
                f"{self.flag} {name}: choose from {', '.join(self.names)}, or name your own "
                "as FILE.py:Class or module:Class."
            )
        component: Any = _provided_classes.get(name)
        if component is None:
            component = import_custom_class(match["location"], match["class_name"], self.flag)
        base = pkgutil.resolve_name(self.base_class)
        public_name = f"vqaflow.{base.__name__}"
        if not (isinstance(component, type) and issubclass(component, base)):
            raise PipelineError(f"{self.flag} {name} must be a subclass of {public_name}.")
        if not issubclass(component.Settings, base.Settings):  # type: ignore[attr-defined]
            raise PipelineError(
                f"{self.flag} {name}: its Settings must be a subclass of {public_name}.Settings."
            )
        return component

    def _reduce_settings(self, settings: BaseModel) -> tuple[Any, ...]:
        """Pickle `settings` as its values and the source snapshots, instead of by its class."""
        state = (vars(settings), settings.model_fields_set, source_snapshots)
        return self._restore_settings, state

    def _restore_settings(
        self, values: dict[str, Any], fields_set: set[str], snapshots: dict[str, bytes]
    ) -> BaseModel:
        source_snapshots.update(snapshots)
        return self.get_settings_class(values[self.setting]).model_construct(fields_set, **values)
