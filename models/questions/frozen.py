"""An adapter for a frozen text model, which runs outside the network, once per question."""

from torch import nn

from vqaflow.models.config.base import DataSizes, ModelSettings
from vqaflow.models.config.frozen import FrozenQuestionsSettings
from vqaflow.models.layers import Dropout, Padded, Standardize
from vqaflow.models.questions.base import QuestionEncoder


class FrozenQuestions(QuestionEncoder):
    """Standardizes the text model's hidden states and projects them to the network's width."""

    Settings = FrozenQuestionsSettings
    compilable = True

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        if not sizes.state_width:
            raise ValueError(
                "The frozen question encoder needs DataSizes.state_width, the text model's hidden "
                f"size, but it is {sizes.state_width}."
            )
        self.standardise = Standardize(sizes.state_width)
        self.dropout = Dropout(settings.input_dropout)
        self.output = nn.Linear(sizes.state_width, settings.width)

    def forward(self, tokens: Padded) -> Padded:
        """Project [B, T, C] hidden states to [B, T, D]. The last is the question's embedding."""
        return tokens.with_values(self.output(self.dropout(self.standardise(tokens.values))))
