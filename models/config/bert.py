"""Settings of the `bert` question encoder."""

from typing import Any

from pydantic import Field

from vqaflow.models.config.base import QuestionSettings


class BertQuestionsSettings(QuestionSettings, frozen=True):
    """The pretrained BERT model and its learning rate."""

    recipe = {"bert", "bert_rate"}

    question_encoder: str = "bert"
    bert: str = Field(
        default="google-bert/bert-base-uncased",
        description="pretrained BERT model: a hub name or a directory",
    )
    bert_rate: float = Field(
        default=0.1,
        ge=0,
        description="BERT's learning rate as a fraction of --learning-rate; 0 freezes it",
    )

    def get_replacement(self) -> dict[str, Any]:
        """Select the `frozen` encoder if BERT is not trained, so that its outputs are cached."""
        return {} if self.bert_rate else {"question_encoder": "frozen", "text_model": self.bert}

    @property
    def pretrained(self) -> str:
        return self.bert

    @property
    def pretrained_rate(self) -> float:
        return self.bert_rate
