"""Settings of the `lstm` question encoder."""

from pydantic import Field

from vqaflow.models.config.base import QuestionSettings


class LstmQuestionsSettings(QuestionSettings, frozen=True):
    """The LSTM's hidden size is the network's width."""

    question_encoder: str = "lstm"
    word_width: int = Field(ge=8, le=8192, description="width of the learned word embeddings")
