"""Finds the flags of the custom components that a command line names."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pydantic.fields import FieldInfo

from vqaflow.pipeline.settings.components import REGISTRIES
from vqaflow.pipeline.settings.fields import FIELDS
from vqaflow.pipeline.settings.flags import format_flag, get_flag_fields
from vqaflow.pipeline.settings.tables import filter_provided, find_named_components, read_toml
from vqaflow.pipeline.settings.validation import RESERVED_NAMES

FILE_FLAGS = ("config", "table")  # TOML files, which may name components too


def find_custom_fields(arguments: Sequence[str]) -> dict[str, FieldInfo]:
    """Return the settings that only the components named in `arguments` have.

    The full parser needs them before it can parse `arguments`. This imports the components' code.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in (*REGISTRIES, *FILE_FLAGS):
        parser.add_argument(format_flag(name), nargs="?")
    flags = filter_provided(vars(parser.parse_known_args(arguments)[0]))
    paths = [Path(flags[name]) for name in FILE_FLAGS if name in flags]
    fields: dict[str, FieldInfo] = {}
    for table in (flags, *(read_toml(path) for path in paths if path.is_file())):
        for registry, component in find_named_components(table):
            fields |= get_flag_fields(registry.get_settings_class(component))
    return {
        name: field
        for name, field in fields.items()
        if name not in FIELDS and name not in RESERVED_NAMES
    }


def is_switch(field: FieldInfo) -> bool:
    """Return whether a setting is a boolean, whose flag alone means true."""
    return field.annotation in (bool, bool | None)
