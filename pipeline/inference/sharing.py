"""The methods of a loaded model that export it and upload it."""

from pathlib import Path
from typing import Any

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.inference.model_file import ComponentOverrides
from vqaflow.pipeline.io.files import StrPath


class ShareableModel:
    """Remembers where a model was loaded from. The packages above this layer do the work.

    Attributes:
        source_path: The model.h5 or the exported directory, or None if there is no such file.
        overrides: The custom classes and the locations of weights that it was loaded with.
    """

    source_path: Path | None = None
    overrides: ComponentOverrides = {}

    def export(self, out: StrPath, **options: Any) -> Path:
        """Write the model as ONNX to the new directory `out`; see `vqaflow.export_model`."""
        from vqaflow.pipeline.export.model_export import export_model

        return export_model(self._get_source_path(), out, **{**self.overrides, **options})

    def push_to_hub(self, repository: str, **options: Any) -> str:
        """Upload the model as OWNER/NAME, and return its hf:// name; see `vqaflow.push`."""
        from vqaflow.pipeline.hub.pushing import push

        return push(self._get_source_path(), repository, **options)

    def _get_source_path(self) -> Path:
        if self.source_path is None:
            raise PipelineError(
                "This model has no model file, as is the case for zero-shot. Train one with "
                "--distill or with --vlm none, and open its model.h5 with vqaflow.load."
            )
        return self.source_path
