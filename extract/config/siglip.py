"""Settings of the `siglip` image encoder, and the architecture of SigLIP's towers."""

from dataclasses import dataclass, fields
from typing import Literal

from pydantic import Field

from vqaflow.extract.config.base import HubEncoderSettings
from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.hub import REVISIONS, find_hub_config, load_hub_config, parse_model_name

TowerName = Literal["vision", "text"]
Resample = Literal["bilinear", "bicubic"]

PILLOW_BILINEAR = 2  # the value of `resample` in a preprocessor_config.json
# What the preprocessor configs of the pinned revisions say, so that planning needs no network.
PINNED_RESAMPLE: dict[str, Resample] = {
    "google/siglip-base-patch16-224": "bicubic",
    "google/siglip2-base-patch16-224": "bilinear",
}


@dataclass(frozen=True)
class SiglipTowerConfig:
    """The sizes of one tower. Names and defaults are those of the hub's config.json."""

    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    layer_norm_eps: float = 1e-6

    # Image tower only
    image_size: int = 224  # the pretraining resolution
    patch_size: int = 16

    # Text tower only
    vocab_size: int = 32_000
    max_position_embeddings: int = 64
    projection_size: int | None = None  # defaults to `hidden_size`


def load_siglip_config(name: str, tower_name: TowerName) -> SiglipTowerConfig:
    """Read a tower's sizes from the config.json of a hub model or a directory.

    Raises:
        CheckpointError: The model is not a fixed-resolution SigLIP.
    """
    config = load_hub_config(name)
    if config.get("model_type") != "siglip":
        raise CheckpointError(
            f"{name} is not a fixed-resolution SigLIP: its model_type is "
            f"{config.get('model_type')!r}. For any other image model, use --detector backbone."
        )
    values = config.get(f"{tower_name}_config", {})
    field_names = {field.name for field in fields(SiglipTowerConfig)}
    return SiglipTowerConfig(**{key: values[key] for key in values if key in field_names})


def read_resample(name: str) -> Resample:
    """Return the resizing filter of a model's preprocessor config, or bicubic if it has none."""
    repository, revision = parse_model_name(name)
    if repository in PINNED_RESAMPLE and revision == REVISIONS[repository]:
        return PINNED_RESAMPLE[repository]
    config = find_hub_config(name, "preprocessor_config.json")
    return "bilinear" if config.get("resample") == PILLOW_BILINEAR else "bicubic"


class SiglipSettings(HubEncoderSettings, frozen=True):
    """Any fixed-resolution SigLIP or SigLIP 2: a hub name or a directory."""

    version = 1
    has_grids = True
    supports_int8 = True
    presets = {
        "detector_weights": "google/siglip2-base-patch16-224",
        "regions": 14,
        "small": {
            "regions": 14,
            "standardise": True,
            "input_dropout": 0.3,
            "question_encoder": "frozen",
            "answers_as_text": True,
            "match_answers": True,
            "match_question": True,
            "min_answer_count": 1,
            "max_answers": 4096,
        },
    }

    detail_layer: int = Field(
        default=4,
        ge=0,
        description="append this layer's hidden states, which keep low-level detail; 0 for none",
    )
    # Files that lack this setting were written with its default. A new run's is `read_resample`.
    resample: Resample = Field(
        default="bicubic",
        description="resizing filter (defaults to that of the weights' preprocessor config)",
    )

    @property
    def text_tower(self) -> str:
        return self.detector_weights

    @property
    def feature_width(self) -> int:  # type: ignore[override]
        width = load_siglip_config(self.detector_weights, "vision").hidden_size
        return 2 * width if self.detail_layer else width
