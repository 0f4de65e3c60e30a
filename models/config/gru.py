"""Settings of the `gru` question encoder."""

from pydantic import Field

from vqaflow.models.config.base import QuestionSettings


class GruQuestionsSettings(QuestionSettings, frozen=True):
    """If `gru_width` differs from the network's width, a linear layer follows the GRU."""

    question_encoder: str = "gru"
    word_width: int = Field(ge=8, le=8192, description="width of the learned word embeddings")
    gru_width: int | None = Field(
        default=None, ge=1, le=8192, description="hidden size of the GRU; defaults to --width"
    )
