"""Bottom-Up and Top-Down attention (Anderson et al. 2018).

The question's last hidden state attends to the K regions of width D, and is multiplied by their
weighted mean.
"""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.models.base import VqaModel
from vqaflow.models.config.base import DataSizes
from vqaflow.models.config.butd import ButdSettings
from vqaflow.models.layers import Classifier, Dropout, Padded, Watched


class NonlinearLayer(nn.Linear):
    """The paper's f: tanh(W x + b) * sigmoid(W' x + b'), or a linear layer with ReLU."""

    def __init__(self, settings: ButdSettings, input_width: int) -> None:
        is_gated = settings.nonlinearity == "gated-tanh"
        super().__init__(input_width, 2 * settings.width if is_gated else settings.width)
        self.is_gated = is_gated

    def forward(self, input: Tensor) -> Tensor:
        """Map [..., input_width] to [..., D]."""
        return self.apply_activation(super().forward(input))

    def apply_activation(self, preactivations: Tensor) -> Tensor:
        """Apply the nonlinearity to the linear layer's output, giving [..., D]."""
        if not self.is_gated:
            return preactivations.relu()
        values, gates = preactivations.chunk(2, -1)
        return values.tanh() * gates.sigmoid()


class TopDownAttention(nn.Module):
    """Scores each region concatenated with the question, and returns the weighted mean."""

    def __init__(self, settings: ButdSettings) -> None:
        super().__init__()
        self.joint = NonlinearLayer(settings, 2 * settings.width)
        self.score = nn.Linear(settings.width, 1, bias=False)
        self.weights = Watched()

    def forward(self, regions: Padded, question: Tensor) -> Tensor:
        """Pool [B, K, D] regions to [B, D], guided by the [B, D] question."""
        # The question's term is the same for every region, so it is computed once.
        region_weight, question_weight = self.joint.weight.chunk(2, 1)
        question_term = F.linear(question, question_weight, self.joint.bias)[:, None]
        joint = self.joint.apply_activation(F.linear(regions.values, region_weight) + question_term)
        weights = self.weights(regions.softmax(self.score(joint).mT))
        return (weights @ regions.values).squeeze(1)


class ProductHead(nn.Module):
    """An MLP classifier on the element-wise product of the image and question vectors."""

    def __init__(self, settings: ButdSettings, output_count: int) -> None:
        super().__init__()
        self.picture = NonlinearLayer(settings, settings.width)  # the name is a checkpoint key
        self.question = NonlinearLayer(settings, settings.width)
        self.hidden = NonlinearLayer(settings, settings.width)
        self.dropout = Dropout(settings.classifier_dropout)
        self.classifier = Classifier(settings.width, output_count)

    def forward(self, image: Tensor, question: Tensor) -> Tensor:
        """Map the [B, D] image and [B, D] question vectors to [B, output_count]."""
        joint = self.picture(image) * self.question(question)
        return self.classifier(self.dropout(self.hidden(joint)))


class Butd(VqaModel):
    """Top-down attention over the regions, and a classifier on its product with the question."""

    Settings = ButdSettings

    def __init__(self, settings: ButdSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        self.top_down = TopDownAttention(settings)
        self.head = ProductHead(settings, self.output_count)

    def answer(self, regions: Padded, words: Padded) -> Tensor:
        question = words.last()
        if self.top_down.joint.is_gated:  # vectors with a large norm would saturate tanh
            regions = regions.with_values(F.normalize(regions.values, dim=-1))
        return self.head(self.top_down(regions, question), question)

    def region_maps(self, recorded: Mapping[nn.Module, Tensor]) -> dict[str, Tensor]:
        """Return the top-down attention weights."""
        return {"answer": recorded[self.top_down.weights][:, 0]}

    def get_compilable_blocks(self) -> list[nn.Module]:
        return [*super().get_compilable_blocks(), self.top_down, self.head]
