"""Finds and distinguishes finished runs by their settings.json, without importing custom code."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqaflow.pipeline.errors import PipelineError, format_items
from vqaflow.pipeline.settings.changes import TRAINING_ONLY_SETTINGS, find_changed_settings
from vqaflow.pipeline.settings.components import REGISTRIES
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.settings.registry import get_component_label
from vqaflow.pipeline.settings.schema import SECTIONS, Settings
from vqaflow.pipeline.settings.validation import build_settings

RESULT_INDEPENDENT_SETTINGS = ("work_dir", "run_name", "checkpoint_seconds")
HASH_DESCRIPTIONS = {"code": "the components' code", "training_data": "the training data"}


class RunRecord:
    """A run's settings.json. The record is empty if that file is missing or corrupt."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.values: dict[str, Any] = {}  # every setting, by name
        self._content: dict[str, Any] = {}
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            content = json.loads((directory / "settings.json").read_bytes())
            values = {
                name: value for key in SECTIONS for name, value in content.get(key, {}).items()
            }
            self.values = values | {"preset": content["preset"]}
            self._content = content

    def to_settings(self, **overrides: Any) -> Settings | None:
        """Return the run's settings, or None if they name custom components or are invalid."""
        if all(self.values.get(name) in registry.names for name, registry in REGISTRIES.items()):
            with suppress(PipelineError):
                return build_settings(self.values | overrides)
        return None

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        if "changed" in self._content:
            return self._content["changed"]
        settings = self.to_settings()
        return find_changed_settings(settings) if settings else {}

    def find_differences(self, other: "RunRecord") -> dict[str, list[Any]]:
        """Return [this run's value, the other's] for each setting or hash that differs."""
        values, other_values = self._get_comparable_values(), other._get_comparable_values()
        if values.get("model") != other_values.get("model"):
            values.pop("code", None)  # different networks always have different code
        return {
            name: [value, other_values[name]]
            for name, value in values.items()
            if other_values.get(name, value) != value
        }

    def _get_comparable_values(self) -> dict[str, Any]:
        hashes = {name: self._content[name] for name in HASH_DESCRIPTIONS if name in self._content}
        ignored = set(RESULT_INDEPENDENT_SETTINGS)
        if self.values.get("use_model"):
            ignored.update(TRAINING_ONLY_SETTINGS, ["training_data"])
        return {
            name: get_component_label(value) if name in REGISTRIES else value
            for name, value in (self.values | hashes).items()
            if name not in ignored
        }


def format_flags(values: dict[str, Any]) -> str:
    """Return settings as command-line flags."""
    flags = (f"{format_flag(name)} {_format_value(name, value)}" for name, value in values.items())
    return " ".join(flags)


def describe_differences(differences: dict[str, list[Any]]) -> str:
    """Return a line of text for each entry of `RunRecord.find_differences`."""
    if not differences:
        return "No recorded setting differs."
    lines = ["They differ in:"]
    for name, values in differences.items():
        first, second = (_format_value(name, value) for value in values)
        lines.append(HASH_DESCRIPTIONS.get(name, f"{format_flag(name)}: {first}, then {second}"))
    return "\n  ".join(lines)


def find_run(name: str, work_dir: Path) -> Path:
    """Return the scored run that `name` means: a path, a directory in `runs/`, or a --run-name."""
    for path in (Path(name), work_dir / "runs" / name):
        if (path / "scores.h5").is_file() or path.is_file():
            return path
    records = map(RunRecord, sorted(work_dir.glob("runs/*-*/")))
    matches = [record.directory for record in records if record.values.get("run_name") == name]
    if len(matches) > 1:
        raise PipelineError(
            f"The runs {format_items(matches)} are all called {name}. Pass one of those paths."
        )
    if not matches:
        raise PipelineError(
            f"{name} is not a scored run, such as work/runs/latest, a predictions file, or the "
            f"name of a run in {work_dir}. `vqaflow status` lists the runs."
        )
    return matches[0]


def _format_value(name: str, value: Any) -> str:
    if isinstance(value, list):
        separator = "+" if name == "train_splits" else ","
        return separator.join(map(str, value))
    if value is None:
        return "not given"
    return value if isinstance(value, str) else json.dumps(value)
