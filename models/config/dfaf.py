"""Settings and presets of DFAF."""

from typing import Self

from pydantic import model_validator

from vqaflow.models.config.base import ModelSettings


class DfafSettings(ModelSettings, frozen=True):
    """The `paper` preset is DFAF-8. The heads divide `width`, so `head_width` is unused."""

    presets = {
        "question_encoder": "gru",
        "paper": {
            "blocks": 8,
            "gru_width": 1280,
            "loss": "cross-entropy",
            "batch_size": 512,
            "optimizer": "adamax",
            "learning_rate": 0.002,
            "beta2": 0.999,
            "epsilon": 1e-8,
            "warmup_steps": 1000,
            "rate_schedule": [0.5, 0.5, 1, 1, 1, 1, 1, 1, 1, 1, 0.25],
            "clip_norm": 0.25,
        },
        "small": {"dropout": 0.1},
    }

    model: str = "dfaf"

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"--width {self.width} must be a multiple of --heads {self.heads}")
        return self


class DfafBertSettings(DfafSettings, frozen=True):
    """DFAF's settings with BERT as the default question encoder."""

    presets = {
        "question_encoder": "bert",
        "max_words": 20,  # word pieces, including [CLS] and [SEP]
        "paper": {"glove": "none"},
        # A frozen BERT encodes each question only once.
        "small": {"question_encoder": "bert", "bert_rate": 0},
    }

    model: str = "dfaf-bert"
