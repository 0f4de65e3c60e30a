"""Settings and presets of BUTD."""

from typing import Literal

from pydantic import Field

from vqaflow.models.config.base import ModelSettings


class ButdSettings(ModelSettings, frozen=True):
    """The `paper` preset has the paper's sizes and OpenVQA's training recipe."""

    presets = {
        "question_encoder": "gru",
        "paper": {
            "dropout": 0.2,
            "batch_size": 512,
            "optimizer": "adamax",
            "learning_rate": 0.002,
            "beta2": 0.999,
            "clip_norm": 0.25,
        },
        "small": {"nonlinearity": "relu", "classifier_dropout": 0.3},
    }

    model: str = "butd"
    nonlinearity: Literal["gated-tanh", "relu"] = Field(
        default="gated-tanh", description="activation of the hidden layers"
    )
    classifier_dropout: float = Field(
        default=0.5, ge=0, lt=1, description="dropout probability before the last layer"
    )
