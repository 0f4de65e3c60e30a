"""Resolves flags, a config file and any stored model into validated settings."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from vqaflow.pipeline.console import log
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.features.default_weights import choose_default_weights
from vqaflow.pipeline.features.provenance import read_provenance
from vqaflow.pipeline.inference.model_file import ModelMetadata
from vqaflow.pipeline.inference.model_file.zero_shot import ZeroShotModel, is_zero_shot_file
from vqaflow.pipeline.io.hub_models import download_stored_models
from vqaflow.pipeline.settings.components import DATASETS, IMAGE_ENCODERS, REGISTRIES
from vqaflow.pipeline.settings.fields import FIELD_COMPONENTS, FIELDS
from vqaflow.pipeline.settings.flags import format_flag, get_flag_fields
from vqaflow.pipeline.settings.presets import PRESET_NAMES, get_active_table_names, merge_layers
from vqaflow.pipeline.settings.registry import (
    clear_component_cache,
    get_component_label,
    is_same_class,
)
from vqaflow.pipeline.settings.resample import apply_default_resample, list_feature_paths
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.settings.tables import (
    SettingsTable,
    check_names,
    filter_provided,
    find_named_components,
    flatten_tables,
    read_toml,
)
from vqaflow.pipeline.settings.validation import build_settings
from vqaflow.pipeline.settings.zero_shot import ZERO_SHOT, choose_zero_shot_vlm

ADJUSTABLE_IN_FINE_TUNING = {"dropout", "masked_words"}
SHARED_SELECTORS = ("dataset", "preset")
SOURCE_SETTINGS = ("from_model", "use_model", "features")  # files that other settings come from


class Inheritance(NamedTuple):
    """What a run takes from its stored model and its imported features."""

    overrides: SettingsTable  # the user's settings that it was derived from
    base: ModelMetadata | None  # None for a zero-shot model, which has no network
    inherited: SettingsTable  # the stored model's settings
    defaults: list[SettingsTable]  # `inherited`, then the other implied settings


def resolve_settings(flags: SettingsTable, config: str | Path | None = None) -> list[Settings]:
    """Return validated settings for each model in the comma-separated setting `model`.

    Args:
        flags: Settings by name. They override `config`; a value of None is ignored.
        config: The path of a TOML file of settings.
    """
    clear_component_cache()
    runs = resolve_variant(flags, config)
    check_unused_flags(flags, runs)
    return runs


def resolve_variant(
    flags: SettingsTable, config: str | Path | None, other_variants: SettingsTable | None = None
) -> list[Settings]:
    """Resolve one of several variants, as `resolve_settings` does.

    Settings of the components that `other_variants` names are accepted, and ignored.
    """
    config_table = read_toml(Path(config)) if config else {}
    tables = [download_stored_models(table) for table in (config_table, filter_provided(flags))]
    _check_setting_names(tables, (str(config), "the settings given"), other_variants or {})

    # Only the tables of the data set and the preset apply to every model.
    selection = merge_layers(tables, SHARED_SELECTORS)
    shared_tables = get_active_table_names({name: selection[name] for name in SHARED_SELECTORS})
    overrides = flatten_tables(tables, shared_tables)
    inheritance = _load_inheritance(overrides)
    values = merge_layers([*inheritance.defaults, *tables], SHARED_SELECTORS)
    model_names = dict.fromkeys(name.strip() for name in str(values["model"]).split(","))
    if "model" not in overrides and len(model_names) == 1:
        return [_resolve_run(values["model"], tables, inheritance)]
    return [_resolve_run(name, [*tables, {"model": name}], inheritance) for name in model_names]


def check_unused_flags(flags: SettingsTable, runs: Iterable[Settings]) -> None:
    """Warn about flags of components that no run has. Raise for those of another data set."""
    used_names = {
        name for run in runs for name in (*run.to_flat_dict(), *run.model.questions.replaced_flags)
    }
    for name in filter_provided(flags).keys() - used_names:
        components = FIELD_COMPONENTS.get(name, [])
        datasets = [component for registry, component in components if registry is DATASETS]
        if datasets:
            raise PipelineError(
                f"{format_flag(name)} does not apply to this data set. Add --dataset {datasets[0]}."
            )
        log.warning(
            "%s is ignored: it is a setting of %s",
            format_flag(name),
            " and ".join(component for _, component in components) or "another component",
        )


def _check_setting_names(
    tables: Sequence[SettingsTable], sources: Sequence[str], other_variants: SettingsTable
) -> None:
    setting_names = set(FIELDS)
    table_names = {name for registry in REGISTRIES.values() for name in registry.names}
    table_names.update(PRESET_NAMES)
    for table in (*tables, other_variants):
        for registry, component in find_named_components(table):
            setting_names.update(get_flag_fields(registry.get_settings_class(component)))
            table_names.add(get_component_label(component))
    for table, source in zip(tables, sources, strict=True):
        check_names(table, source, setting_names, table_names)


def _load_inheritance(overrides: SettingsTable) -> Inheritance:
    """Read the stored model and the features that the user's flattened `overrides` name."""
    if overrides.get("use_model") and overrides.get("from_model"):
        raise PipelineError(
            "--use-model predicts with a model unchanged, and --from-model fine-tunes it. "
            "Choose one."
        )
    base_name = overrides.get("use_model") or overrides.get("from_model")
    base_path = Path(os.path.expanduser(base_name or ""))
    if overrides.get("use_model") and is_zero_shot_file(base_path):
        values = {"model": ZERO_SHOT, "vlm": ZeroShotModel.load(base_path).vlm_name}
        return Inheritance(overrides, None, values, [values])
    base = ModelMetadata.load(base_path) if base_name else None
    inherited = _get_inherited_settings(base, overrides) if base else {}

    defaults: list[SettingsTable] = [inherited]
    if not base and overrides.get("text_model"):
        defaults.append({"question_encoder": "frozen"})
    if overrides.get("features") and not overrides.get("detector") and "detector" not in inherited:
        defaults.append(_read_encoder_settings(Path(os.path.expanduser(overrides["features"]))))
    return Inheritance(overrides, base, inherited, defaults)


def _resolve_run(
    default_model: str, tables: Sequence[SettingsTable], inheritance: Inheritance
) -> Settings:
    """Resolve one model's settings.

    A nested table may name another base model. That replaces the shared `inheritance`, and also
    `default_model` unless `tables` name a model.
    """

    def list_layers(defaults: Sequence[SettingsTable]) -> list[SettingsTable]:
        return [{"model": default_model}, *defaults, *tables]

    def flatten_active_tables(defaults: Sequence[SettingsTable]) -> SettingsTable:
        return flatten_tables(tables, get_active_table_names(merge_layers(list_layers(defaults))))

    overrides = flatten_active_tables(inheritance.defaults)
    if _find_differences(overrides, inheritance.overrides, (*SOURCE_SETTINGS, "text_model")):
        inheritance = _load_inheritance(overrides)
        final_overrides = flatten_active_tables(inheritance.defaults)
        if names := _find_differences(overrides, final_overrides, SOURCE_SETTINGS):
            raise PipelineError(
                f"The config file sets {names[0]} in the table of one component, but that file was "
                f"made with another. Move {names[0]} to the top level, or choose another file."
            )
    settings = _build_run_settings(
        list_layers(inheritance.defaults), inheritance.base, inheritance.inherited
    )
    if settings.data.features or "detector" in inheritance.inherited:
        return settings  # the stored file determines the resizing filter
    feature_paths = list_feature_paths(settings.runtime.work_dir)
    detector = apply_default_resample(settings.detector, feature_paths)
    return settings.model_copy(update={"detector": detector})


def _find_differences(
    first: SettingsTable, second: SettingsTable, names: Iterable[str]
) -> list[str]:
    return [name for name in names if first.get(name) != second.get(name)]


def _get_inherited_settings(base: ModelMetadata, overrides: SettingsTable) -> SettingsTable:
    """Return the settings that a run takes from a stored model."""
    values = base.get_network_values(overrides) | {"glove": "none"}
    values["vlm"] = base.vlm.get("name", "none")
    if not base.has_imported_features:
        values |= base.get_encoder_values(overrides)
    if values.get("detector") == "siglip":
        values.setdefault("resample", "bicubic")
    if overrides.get("use_model"):
        values["max_words"] = base.sizes.positions
        values["precision"] = base.precision
        values["regions"] = base.detector["regions"]
    return values


def _read_encoder_settings(features: Path) -> SettingsTable:
    """Return the encoder whose defaults apply to imported features: DETR, if it is unknown."""
    stored = json.loads((read_provenance(features) or {}).get("detector_settings", "{}"))
    if stored.get("detector") in IMAGE_ENCODERS.built_in:
        names = ("detector", "detector_weights", "resample")
        return {name: stored[name] for name in names if name in stored}
    return {"detector": "detr"}


def _build_run_settings(
    tables: Sequence[SettingsTable], base: ModelMetadata | None, inherited: SettingsTable
) -> Settings:
    values = merge_layers(tables)
    provided = flatten_tables(tables, get_active_table_names(values))
    if values["detector"] == "bottom-up" and not {"detector_weights", "features"} & provided.keys():
        work_directory = Path(os.path.expanduser(str(values.get("work_dir", "work"))))
        values["detector_weights"] = choose_default_weights(work_directory / "features")
    values["vlm"] = _choose_vlm(values, inherited)
    if values["model"] == ZERO_SHOT:
        values["distill"] = False  # it applies to the other models of the command
    elif inherited.get("model") == ZERO_SHOT:
        raise PipelineError(
            f"--model {values['model']}: --use-model needs {ZERO_SHOT}, the type of that model. "
            "Omit the flag."
        )
    if base is None:
        settings = build_settings(values)
        questions = settings.model.questions
        if replacement := questions.get_replacement():
            replaced_flags = tuple(get_flag_fields(type(questions)))
            return build_settings(values | replacement, replaced_flags=replaced_flags)
        return settings

    if "max_words" not in provided:
        values["max_words"] = max(base.sizes.positions, values.get("max_words", 0))
    is_unchanged = bool(values.get("use_model"))
    # Compare the components first: the base's other settings may be invalid for another one.
    _check_compatible({name: values[name] for name in REGISTRIES}, base, inherited, is_unchanged)
    settings = build_settings(values)
    _check_compatible(settings.to_flat_dict(), base, inherited, is_unchanged)
    return settings


def _choose_vlm(values: SettingsTable, inherited: SettingsTable) -> str:
    """Return --vlm, in which `auto` means a stored model's own VLM, or the one of zero-shot.

    Another name than the stored one may be a new location. Its weights are compared later.
    """
    vlm, stored_vlm = str(values.get("vlm", "none")), inherited.get("vlm")
    if values["model"] == ZERO_SHOT:
        return stored_vlm if stored_vlm and vlm in ("auto", "none") else choose_zero_shot_vlm(vlm)
    if vlm == "auto":
        return stored_vlm or vlm
    if stored_vlm and (vlm == "none") != (stored_vlm == "none"):
        flag = "--use-model" if values.get("use_model") else "--from-model"
        raise PipelineError(
            f"--vlm {vlm}: {flag} needs {stored_vlm}, with which that model was trained. "
            "Omit the flag."
        )
    return vlm


def _check_compatible(
    values: SettingsTable, base: ModelMetadata, inherited: SettingsTable, is_unchanged: bool
) -> None:
    """Raise if `values` differ from a setting that the stored model `base` fixes."""
    if is_unchanged:
        flag = "--use-model"
        fixed_names = inherited.keys() - {"detector_weights", "precision", "vlm"}
    else:
        flag = "--from-model"
        fixed_names = {*base.network, "glove", "detector"} - ADJUSTABLE_IN_FINE_TUNING
    fixed_names.discard("text_model")  # its path may change; its weights are compared later
    for name in sorted(fixed_names & inherited.keys() & values.keys()):
        value, stored = values[name], inherited[name]
        is_equal = is_same_class(value, stored) if name in REGISTRIES else value == stored
        if not is_equal:
            raise PipelineError(
                f"{format_flag(name)} {value}: {flag} needs {stored}, with which that model was "
                "trained. Omit the flag."
            )
