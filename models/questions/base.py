"""The base classes of question encoders."""

from typing import Any, ClassVar, Self

from torch import nn

from vqaflow.models.config.base import DataSizes, ModelSettings, QuestionSettings
from vqaflow.models.layers import Padded


class QuestionEncoder(nn.Module):
    """The base class of a question encoder. It finds its settings in `settings.questions`.

    To support --glove, define an `embedding` with `sizes.word_vector_width` channels. The pipeline
    initializes it with the word vectors.
    """

    Settings: ClassVar[type[QuestionSettings]] = QuestionSettings
    compilable: ClassVar[bool] = False  # whether `torch.compile` traces it without graph breaks

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__()

    def forward(self, tokens: Padded) -> Padded:
        """Encode [B, T] token ids to [B, T, settings.width] hidden states."""
        raise NotImplementedError


class PretrainedQuestions(QuestionEncoder):
    """The transformers model named by `settings.questions.pretrained`, and a linear layer."""

    architecture: ClassVar[str] = "AutoModel"  # the transformers class that loads the weights
    options: ClassVar[dict[str, Any]] = {}  # keyword arguments for that class
    output: nn.Linear  # from the model's hidden size to `settings.width`

    @property
    def pretrained(self) -> nn.Module:
        """The transformers model, which a subclass builds from `sizes.pretrained_config`."""
        raise NotImplementedError

    def forward(self, tokens: Padded) -> Padded:
        """Encode [B, T] token ids to [B, T, D]."""
        # transformers would inspect the values of a 2D mask, which synchronizes with the device.
        mask = tokens.mask[:, None, None]
        outputs = self.pretrained(input_ids=tokens.values, attention_mask=mask)
        return tokens.with_values(self.output(outputs.last_hidden_state))

    def train(self, mode: bool = True) -> Self:
        """Set the training mode. A frozen pretrained model stays in evaluation mode."""
        super().train(mode)
        self.pretrained.train(mode and next(self.pretrained.parameters()).requires_grad)
        return self
