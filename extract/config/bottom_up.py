"""Settings of the `bottom-up` image encoder."""

from importlib.util import find_spec
from pathlib import Path

from pydantic import Field

from vqaflow.extract.config import published
from vqaflow.extract.config.base import EncoderSettings
from vqaflow.extract.errors import CheckpointError, ExtractionError


class BottomUpSettings(EncoderSettings, frozen=True):
    """The Visual Genome Faster R-CNN. Its weights are vg-36, vg-10-100, a file or a URL."""

    version = 1
    has_grids = True
    presets = {"detector_weights": published.DEFAULT_WEIGHTS, "image_size": 600}
    published_weights = published.WEIGHTS
    checksums = published.CHECKSUMS

    proposals: int = Field(default=300, ge=1, le=1000, description="proposals classified per image")

    def check_installed(self) -> None:
        if find_spec("detectron2") is None:
            raise ExtractionError(
                "The bottom-up detector needs detectron2, which is not on PyPI. Install it with "
                "`conda install -c conda-forge detectron2` or with `make env` in a checkout, "
                "or choose --detector detr."
            )

    def check_weights(self) -> None:
        if not (self.weights_urls or Path(self.detector_weights).is_file()):
            raise CheckpointError(
                f"--detector-weights {self.detector_weights} is not a file, a URL, "
                f"{' or '.join(self.published_weights)}. Check the path."
            )
