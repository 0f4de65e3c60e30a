"""A custom network that declares an additional setting.

luigi --module tasks FullPipeline --model examples/gated_network.py:Gated --gate-layers 2
"""

import torch
from pydantic import Field
from torch import Tensor, nn

import vqaflow


class Gated(vqaflow.VqaModel):
    """Gates each channel of the mean region by an MLP of the question."""

    class Settings(vqaflow.ModelSettings, frozen=True):
        gate_layers: int = Field(default=1, ge=0, description="hidden layers before the gate")

    def __init__(self, settings: Settings, sizes: vqaflow.DataSizes) -> None:
        super().__init__(settings, sizes)
        width, self.gate = settings.width, nn.Sequential()
        for _ in range(settings.gate_layers):
            self.gate.extend([nn.Linear(width, width), nn.ReLU()])
        self.gate.append(nn.Linear(width, width))
        self.classifier = nn.Linear(2 * width, sizes.answers)

    def answer(self, regions: vqaflow.Padded, words: vqaflow.Padded) -> Tensor:
        """Map [B, K, D] regions and [B, T, D] words to [B, sizes.answers] outputs."""
        question = words.last()
        seen = regions.mean() * self.gate(question).tanh()
        return self.classifier(torch.cat([seen, question], dim=-1))
