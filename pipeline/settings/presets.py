"""Merges the presets, the components' defaults and the user's tables into one run's values.

From the lowest precedence to the highest, the layers are:

1. presets.toml and the `presets` of built-in settings classes, where deeper nesting overrides;
2. the field defaults and `presets` of custom settings classes;
3. the user's tables, in order.
"""

import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.components import (
    DATASETS,
    IMAGE_ENCODERS,
    NETWORKS,
    QUESTION_ENCODERS,
)
from vqaflow.pipeline.settings.registry import get_component_label, get_component_name
from vqaflow.pipeline.settings.tables import (
    SettingsTable,
    TableEntry,
    flatten_tables,
    iter_entries,
)

PRESETS = tomllib.loads(files(__package__).joinpath("presets.toml").read_text("utf-8"))
PRESET_NAMES = [name for name, value in PRESETS.items() if isinstance(value, dict)]
# With --features, this overrides the presets, so that they drop none of the imported regions.
IMPORTED_FEATURES_DEFAULTS = {"regions": 100}
# The recipes, each as the tables that select it, whose default learning rate is proportional to
# the batch size. MLIN's rate is set for 512 questions, and stalls training on much smaller batches.
BATCH_SCALED_RECIPES = ({"paper", "mlin"},)
# The settings that select presets, in the order of resolution: each may set a later one's default.
SELECTORS = ("dataset", "model", "detector", "preset", "question_encoder")
# At equal nesting depth, the presets of a later registry's component override an earlier one's.
REGISTRIES_BY_PRECEDENCE = (IMAGE_ENCODERS, QUESTION_ENCODERS, NETWORKS, DATASETS)


def merge_layers(
    tables: Sequence[SettingsTable], selectors: Sequence[str] = SELECTORS
) -> dict[str, Any]:
    """Return one run's unvalidated values: the user's `tables` over the presets they select.

    Args:
        tables: The user's tables. A later one overrides an earlier one.
        selectors: The selectors to resolve, in order. The others select no presets.

    Raises:
        PipelineError: If a selector names an unknown preset or component.
    """
    selection: dict[str, str] = {}
    for selector in selectors:
        name = get_component_name(str(_merge_values(tables, selection)[selector]))
        if selector == "preset" and name not in PRESET_NAMES:
            raise PipelineError(f"--preset {name}: choose from {', '.join(PRESET_NAMES)}")
        selection[selector] = name
    return _merge_values(tables, selection) | selection


def get_active_table_names(selection: SettingsTable) -> set[str]:
    """Return the names of the nested tables that apply to a run. `mlin-bert` includes `mlin`."""
    names = {get_component_label(selection[name]) for name in SELECTORS if name in selection}
    model_family = get_component_label(selection.get("model", "")).partition("-")[0]
    return names | {model_family}


def _merge_values(tables: Sequence[SettingsTable], selection: SettingsTable) -> dict[str, Any]:
    """Return `tables` merged over the defaults of a partial or complete `selection`."""
    active_tables = get_active_table_names(selection)
    values = _collect_defaults(selection, active_tables)
    overrides = flatten_tables(tables, active_tables)
    if overrides.get("features"):
        values |= IMPORTED_FEATURES_DEFAULTS
    if any(names <= active_tables for names in BATCH_SCALED_RECIPES):
        values["learning_rate"] = _scale_learning_rate(values, overrides.get("batch_size"))
    return values | overrides


def _scale_learning_rate(defaults: SettingsTable, batch_size: Any) -> float:
    """Return the default learning rate, in proportion to the user's unvalidated `batch_size`."""
    learning_rate: float = defaults["learning_rate"]
    with suppress(TypeError, ValueError, OverflowError):  # it is not set, or validation rejects it
        return learning_rate * (max(1, int(float(batch_size))) / int(defaults["batch_size"]))
    return learning_rate


def _collect_defaults(selection: SettingsTable, active_tables: Collection[str]) -> dict[str, Any]:
    """Return the values of presets.toml and of the selected components' settings classes."""
    built_in_entries = list(iter_entries(PRESETS, active_tables))
    custom_entries: list[TableEntry] = []
    for registry in REGISTRIES_BY_PRECEDENCE:
        if registry.setting not in selection:
            continue
        component = selection[registry.setting]
        for cls in reversed(registry.get_settings_class(component).__mro__):
            entries = iter_entries(vars(cls).get("presets", {}), active_tables, depth=1)
            if component in registry.built_in or cls.__module__.startswith("vqaflow."):
                built_in_entries.extend(entries)
            else:
                custom_entries.extend(_iter_field_defaults(cls))
                custom_entries.extend(_sort_by_depth(entries))
    all_entries = _sort_by_depth(built_in_entries) + custom_entries
    return {entry.name: entry.value for entry in all_entries}


def _sort_by_depth(entries: Iterable[TableEntry]) -> list[TableEntry]:
    return sorted(entries, key=lambda entry: entry.depth)


def _iter_field_defaults(cls: Any) -> Iterator[TableEntry]:
    """Yield the defaults of the fields that `cls` declares, excluding inherited ones."""
    for name, field in getattr(cls, "model_fields", {}).items():
        if name in cls.__annotations__ and not field.is_required():
            yield TableEntry(0, name, field.get_default(call_default_factory=True))
