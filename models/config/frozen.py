"""Settings of the `frozen` question encoder."""

import os

from pydantic import Field, field_validator

from vqaflow.models.config.base import QuestionSettings


class FrozenQuestionsSettings(QuestionSettings, frozen=True):
    """The frozen text model. Its weights are not stored in the model file."""

    presets = {"max_words": 256, "paper": {"glove": "none", "masked_words": 0}}

    question_encoder: str = "frozen"
    text_model: str = Field(
        default="",
        description="hub name or directory of the text model; defaults to the detector's tower",
    )

    @property
    def frozen_model(self) -> str:
        return self.text_model

    @field_validator("text_model")
    @classmethod
    def _make_path_absolute(cls, name: str) -> str:
        path = os.path.expanduser(name)
        return os.path.abspath(path) if os.path.isdir(path) else name
