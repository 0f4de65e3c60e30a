"""The directory to label, and the settings that encoding, suggestions and training share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from vqaflow.pipeline.data.labels.table import DEFAULT_FILE_NAME
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.io.fingerprints import compute_fingerprint
from vqaflow.pipeline.labeling import UNSUPPORTED_SETTINGS
from vqaflow.pipeline.settings.flags import format_flag
from vqaflow.pipeline.settings.schema import Settings
from vqaflow.pipeline.settings.tables import filter_provided


@dataclass(frozen=True)
class LabelingOptions:
    """Picklable arguments from which a subprocess resolves the same settings."""

    directory: Path  # absolute
    flags: dict[str, Any]  # with `dataset` and `data_dir`
    config: Path | None

    @classmethod
    def create(cls, directory: Path, flags: dict[str, Any], config: Path | None = None) -> Self:
        """Return the options for `directory`, with the training settings `flags` and `config`."""
        if not directory.expanduser().is_dir():
            raise PipelineError(f"{directory} is not a directory. Pass the directory of images.")
        flags = dict(filter_provided(flags))
        for name in UNSUPPORTED_SETTINGS:
            if name in flags:
                raise PipelineError(f"{format_flag(name)} does not apply to labeling. Omit it.")
        directory = directory.expanduser().resolve()
        return cls(directory, flags | {"dataset": "custom", "data_dir": directory}, config)

    @property
    def table_path(self) -> Path:
        return self.directory / DEFAULT_FILE_NAME

    def resolve_settings(self) -> Settings:
        """Return the validated settings of a training run."""
        settings, *others = resolve_settings(self.flags, self.config)
        if others:
            raise PipelineError(f"{self.config} names several models. Labeling trains only one.")
        return settings

    def get_state_directory(self, settings: Settings) -> Path:
        """Return the subdirectory of the work directory for the saved state and the logs."""
        return settings.runtime.work_dir / "labeling" / compute_fingerprint(str(self.directory))
