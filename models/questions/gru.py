"""The GRU question encoder of BUTD, BAN and DFAF."""

import torch
from torch import nn

from vqaflow.models.config.base import DataSizes, ModelSettings
from vqaflow.models.config.gru import GruQuestionsSettings
from vqaflow.models.layers import Padded
from vqaflow.models.questions.base import QuestionEncoder


class GruQuestions(QuestionEncoder):
    """Word embeddings and one GRU layer. Padding comes last, so it affects no valid token."""

    Settings = GruQuestionsSettings

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        word_width = sizes.word_vector_width or settings.questions.word_width
        gru_width = settings.questions.gru_width or settings.width
        self.embedding = nn.Embedding(sizes.tokens, word_width)
        self.gru = nn.GRU(word_width, gru_width, batch_first=True)
        needs_projection = gru_width != settings.width
        self.output = nn.Linear(gru_width, settings.width) if needs_projection else nn.Identity()

    def forward(self, tokens: Padded) -> Padded:
        """Encode [B, T] token ids to [B, T, D]."""
        # bf16 autocast may run cuDNN's GRU in fp16, which is unsafe without loss scaling.
        with torch.autocast("cuda" if tokens.mask.is_cuda else "cpu", enabled=False):
            hidden_states, _ = self.gru(self.embedding(tokens.values))
        return tokens.with_values(self.output(hidden_states))
