"""A Luigi parameter for each setting."""

import argparse
from collections.abc import Mapping
from typing import Any

import luigi
from pydantic.fields import FieldInfo

from vqaflow.pipeline.graph.flags import is_switch
from vqaflow.pipeline.io.urls import redact_url
from vqaflow.pipeline.settings.fields import format_help
from vqaflow.pipeline.settings.registry import get_component_name


class HiddenStoreAction(argparse.Action):
    """Stores a value, and is omitted from --help."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.help = argparse.SUPPRESS

    def __call__(self, _parser: Any, namespace: Any, value: Any, _option: Any = None) -> None:
        setattr(namespace, self.dest, value)


class SettingParameter(luigi.OptionalParameter):
    """A setting as a string. Its type is validated when the settings are resolved."""

    def __init__(self, description: str | None) -> None:
        super().__init__(default=None, description=description)

    def serialize(self, value: str | None) -> str:
        """Return `value` for Luigi's log and luigid's page, without credentials."""
        return redact_url(value or "")

    def normalize(self, value: Any) -> str | None:
        """Return `value` as a string. A component class becomes its name."""
        if value is None:
            return None
        return get_component_name(value) if isinstance(value, type) else str(value)

    @classmethod
    def _parser_kwargs(cls, name: str, task_name: str | None = None) -> dict[str, Any]:
        """Keep --help from listing each flag a second time as --FullPipeline-flag."""
        options = super()._parser_kwargs(name, task_name) | {"metavar": "X"}
        return options | {"action": HiddenStoreAction} if task_name else options


class SwitchParameter(SettingParameter):
    """A boolean setting, whose flag alone means true."""

    @classmethod
    def _parser_kwargs(cls, name: str, task_name: str | None = None) -> dict[str, Any]:
        options = super()._parser_kwargs(name, task_name)
        return options | {"nargs": "?", "const": "true", "metavar": "true|false"}


def add_setting_parameters(task_class: type, fields: Mapping[str, FieldInfo]) -> None:
    """Give `task_class` and its subclasses a parameter for each of `fields`."""
    for name, field in fields.items():
        parameter_class = SwitchParameter if is_switch(field) else SettingParameter
        parameter = parameter_class(format_help(name, field))
        parameter.__set_name__(task_class, name)  # as a class body would
        setattr(task_class, name, parameter)
