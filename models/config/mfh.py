"""Settings and presets of MFH."""

from pydantic import Field

from vqaflow.models.config.base import ModelSettings


class MfhSettings(ModelSettings, frozen=True):
    """`blocks` is the pooling order, where 1 is MFB. The `paper` preset has OpenVQA's recipe."""

    presets = {
        "paper": {
            "blocks": 2,
            "width": 1024,
            "loss": "cross-entropy",
            "learning_rate": 7e-4,
            "beta2": 0.99,
            "rate_schedule": [0.25, 0.5, 0.75, 1, 1, 1, 1, 1, 1, 1, 0.25, 0.25, 0.0625],
        },
        "small": {
            "blocks": 2,
            "factors": 2,
            "pooled_width": 128,
            "dropout": 0.1,
            "learning_rate": 0.003,
        },
    }

    model: str = "mfh"
    glimpses: int = Field(default=2, ge=1, le=64, description="attention maps per modality")
    factors: int = Field(
        default=5, ge=1, le=64, description="bilinear pooling factors per output channel"
    )
    pooled_width: int = Field(
        default=1000, ge=1, le=8192, description="output width of an MFB block"
    )
