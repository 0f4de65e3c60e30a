"""Settings of the `transformer` question encoder."""

from pydantic import Field

from vqaflow.models.config.base import QuestionSettings

HEAD_COUNT = 8


class TransformerQuestionsSettings(QuestionSettings, frozen=True):
    """`word_width` is also the Transformer's width, so `HEAD_COUNT` must divide it."""

    question_encoder: str = "transformer"
    word_width: int = Field(
        ge=HEAD_COUNT,
        le=8192,
        multiple_of=HEAD_COUNT,
        description="width of the learned word embeddings",
    )
