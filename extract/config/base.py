"""Base classes of the image encoders' settings."""

import os
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from vqaflow.extract.errors import CheckpointError

# Increment when a text encoder's output changes, to invalidate cached text embeddings.
TEXT_EMBEDDINGS_VERSION = 1
IMAGE_SUFFIXES = set(
    ".avif .bmp .gif .heic .heif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()
)


class EncoderSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Settings of an image encoder. Each field is a flag and part of the features' cache key.

    Attributes:
        presets: Defaults for any setting, structured like a config file.
        version: If set, the cache key contains this number instead of a hash of the encoder's
            code, so only a new version invalidates the features.
        feature_width: The channel count of a region's feature vector.
        has_grids: Whether the encoder returns a 2x2 grid for each region.
        supports_int8: Whether the encoder accepts the dtype `torch.int8` on an x86 CPU.
        caveat: A clause that the report appends to the encoder's name.
        published_weights: The mirror URLs of each name that --detector-weights accepts.
        checksums: The expected SHA-256 of each URL that has one.
    """

    presets: ClassVar[dict[str, Any]] = {}
    version: ClassVar[int | None] = None
    feature_width: ClassVar[int] = 2048
    has_grids: ClassVar[bool] = False
    supports_int8: ClassVar[bool] = False
    caveat: ClassVar[str] = ""
    published_weights: ClassVar[dict[str, tuple[str, ...]]] = {}
    checksums: ClassVar[dict[str, str]] = {}

    detector: str = Field(description="the image encoder")
    detector_weights: str = Field(
        default="",
        description="bottom-up: vg-36, vg-10-100, a file or a URL; others: a hub name or directory",
    )
    regions: int = Field(
        default=100, ge=1, le=300, description="regions kept per image, or adaptive: 10 to 100"
    )
    min_regions: int | None = Field(
        default=None, ge=1, description="keep only confident regions, but at least this many"
    )
    image_size: int = Field(
        default=224,
        ge=32,
        le=2048,
        description="a square's side in pixels, or the short side (the long is at most 5/3 of it)",
    )

    @property
    def weights_urls(self) -> tuple[str, ...]:
        """The mirror URLs of the weights. Empty for a local path or a hub name."""
        if self.detector_weights.startswith(("http://", "https://")):
            return (self.detector_weights,)
        return self.published_weights.get(self.detector_weights, ())

    @property
    def text_tower(self) -> str | None:
        """The text model whose embedding space contains the features' first channels, if any."""
        return None

    def check_installed(self) -> None:
        """Raise `ExtractionError` if a library that the encoder needs is not installed."""

    def check_weights(self) -> None:
        """Raise `ExtractionError` if the encoder does not accept this `detector_weights`."""

    @field_validator("detector_weights")
    @classmethod
    def _make_path_absolute(cls, weights: str) -> str:
        """Make an existing path absolute, so that a saved model works from any directory."""
        path = os.path.expanduser(weights)
        return os.path.abspath(path) if os.path.exists(path) else weights

    @model_validator(mode="before")
    @classmethod
    def _expand_adaptive_regions(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("regions") == "adaptive":
            return {"min_regions": 10} | values | {"regions": 100}
        return values

    @model_validator(mode="after")
    def _check_region_bounds(self) -> Self:
        if self.min_regions is not None and self.min_regions > self.regions:
            raise ValueError(
                f"--min-regions {self.min_regions} cannot be more than --regions {self.regions}"
            )
        return self


class HubEncoderSettings(EncoderSettings, frozen=True):
    """Settings of an encoder whose weights are a Hugging Face hub name or a directory."""

    caveat = "which are not the papers' features"

    def check_weights(self) -> None:
        weights = self.detector_weights
        if self.weights_urls or Path(weights).is_file() or weights.startswith("vg-"):
            raise CheckpointError(
                f"--detector {self.detector} takes a hub name or a directory as "
                "--detector-weights, not a URL or a checkpoint file. "
                "For a Faster R-CNN checkpoint, add --detector bottom-up."
            )
