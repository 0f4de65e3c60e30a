"""Finds the settings of a run that differ from their defaults."""

from typing import Any

from pydantic_core import to_jsonable_python

from vqaflow.extract.config.siglip import PINNED_RESAMPLE
from vqaflow.pipeline.settings.flags import get_flag_fields
from vqaflow.pipeline.settings.presets import SELECTORS, merge_layers
from vqaflow.pipeline.settings.registry import get_component_label
from vqaflow.pipeline.settings.schema import Settings, TextSettings, TrainingSettings

RUN_IDENTIFYING_SETTINGS = ("dataset", "data_dir", "model")  # listings show these separately
# With --use-model, these do not describe the model.
TRAINING_ONLY_SETTINGS = ("preset", *TextSettings.model_fields, *TrainingSettings.model_fields)


def find_changed_settings(settings: Settings) -> dict[str, Any]:
    """Return the non-default settings as JSON values, except for the data set and the model."""
    excluded = set(RUN_IDENTIFYING_SETTINGS)
    if settings.data.use_model:  # the model file determines these
        excluded.update(settings.detector.model_dump())
        excluded.update(settings.to_nested_dict()["model"])
        excluded.update(TRAINING_ONLY_SETTINGS)
    values = settings.to_flat_dict(runtime=False)
    defaults = _compute_defaults(settings, values)
    changed = {}
    for name, value in values.items():
        if name not in excluded and value != to_jsonable_python(defaults.get(name)):
            changed[name] = get_component_label(value) if name in SELECTORS else value
    return changed


def _compute_defaults(settings: Settings, values: dict[str, Any]) -> dict[str, Any]:
    """Return the value that each setting would have if its flag were omitted."""
    defaults: dict[str, Any] = {"eval_split": "val"}
    defaults |= merge_layers([{name: values[name] for name in (*SELECTORS, "features")}])
    defaults["features"] = None
    batch_values = {name: values[name] for name in (*SELECTORS, "batch_size")}
    defaults["learning_rate"] = merge_layers([batch_values])["learning_rate"]
    if "resample" in values:
        defaults["resample"] = PINNED_RESAMPLE.get(values["detector_weights"], values["resample"])
    # A selector's default follows from the data set and the model alone.
    selector_defaults = merge_layers([{name: values[name] for name in ("dataset", "model")}])
    defaults |= {name: selector_defaults[name] for name in SELECTORS}
    for section in settings.list_sections():
        for name, field in get_flag_fields(type(section)).items():
            if not (field.is_required() or field.default_factory):
                defaults.setdefault(name, field.default)
    return defaults
