"""Settings and presets of BAN."""

from pydantic import Field

from vqaflow.models.config.base import ModelSettings


class BanSettings(ModelSettings, frozen=True):
    """`blocks` is the glimpse count. The `paper` preset is BAN-8 with OpenVQA's recipe."""

    presets = {
        "question_encoder": "gru",
        "paper": {
            "blocks": 8,
            "width": 1024,
            "dropout": 0.2,
            "batch_size": 512,
            "optimizer": "adamax",
            "learning_rate": 0.002,
            "beta2": 0.999,
            "rate_schedule": [0.25, 0.5, 0.75, 1, 1, 1, 1, 1, 1, 1, 0.25, 0.25, 0.0625],
            "clip_norm": 0.25,
        },
        "small": {"blocks": 2, "factors": 1, "classifier_dropout": 0.3},
    }

    model: str = "ban"
    factors: int = Field(
        default=3, ge=1, le=64, description="bilinear pooling factors per output channel"
    )
    classifier_dropout: float = Field(
        default=0.5, ge=0, lt=1, description="dropout probability before the last layer"
    )
