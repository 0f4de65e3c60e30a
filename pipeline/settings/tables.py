"""Settings tables: mappings of setting names to values, from flags or TOML files.

A table may contain nested tables, each named for the preset or component that it applies to.
"""

import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.components import REGISTRIES
from vqaflow.pipeline.settings.registry import ComponentRegistry, get_component_name

SettingsTable = Mapping[str, Any]


class TableEntry(NamedTuple):
    """A setting's value, and the nesting depth of the table that holds it."""

    depth: int
    name: str
    value: Any


def read_toml(path: Path) -> SettingsTable:
    """Read a config file or an ablation table. Raise `PipelineError` if it is not valid TOML."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise PipelineError(f"{path} is not valid TOML: {error}") from error


def filter_provided(flags: SettingsTable) -> dict[str, Any]:
    """Return the flags that are not None, with component classes replaced by their names."""
    provided = {}
    for name, value in flags.items():
        if name in REGISTRIES and isinstance(value, type):
            provided[name] = get_component_name(value)
        elif value is not None:
            provided[name] = value
    return provided


def iter_entries(
    table: SettingsTable, active_tables: Collection[str], depth: int = 0
) -> Iterator[TableEntry]:
    """Yield the entries of `table` and of its nested tables whose names are in `active_tables`."""
    for name, value in table.items():
        if not isinstance(value, dict):
            yield TableEntry(depth, name, value)
        elif name in active_tables:
            yield from iter_entries(value, active_tables, depth + 1)


def flatten_tables(
    tables: Sequence[SettingsTable], active_tables: Collection[str] = ()
) -> dict[str, Any]:
    """Merge `tables` and their nested `active_tables` into one dict. Later values override."""
    return {
        entry.name: entry.value for table in tables for entry in iter_entries(table, active_tables)
    }


def check_names(
    table: SettingsTable, source: str, setting_names: Collection[str], table_names: Collection[str]
) -> None:
    """Raise `PipelineError` if `table` has an unknown setting or nested table, at any depth.

    Args:
        table: The table to check.
        source: Where the table came from, for the error message.
        setting_names: The valid names of settings.
        table_names: The valid names of nested tables.
    """
    for name, value in table.items():
        is_table = isinstance(value, dict)
        valid_names = table_names if is_table else setting_names
        if name not in valid_names:
            matches = get_close_matches(name, valid_names, n=1)
            hint = f" Did you mean {matches[0]}?" if matches else ""
            raise PipelineError(
                f"Unknown {'table' if is_table else 'setting'} {name} in {source}.{hint} "
                f"Choose from {', '.join(sorted(valid_names))}."
            )
        if is_table:
            check_names(value, source, setting_names, table_names)


def find_named_components(table: SettingsTable) -> Iterator[tuple[ComponentRegistry, str]]:
    """Yield the registry and name of each component in `table`, its nested tables and lists."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from find_named_components(value)
        elif name in REGISTRIES:
            components = value if isinstance(value, list) else str(value).split(",")
            for component in components:
                yield REGISTRIES[name], get_component_name(str(component).strip())
