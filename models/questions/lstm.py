"""The LSTM question encoder of QBN (eq. 1), MCAN and MFH."""

import torch
from torch import nn

from vqaflow.models.config.base import DataSizes, ModelSettings
from vqaflow.models.config.lstm import LstmQuestionsSettings
from vqaflow.models.layers import Padded
from vqaflow.models.questions.base import QuestionEncoder


class LstmQuestions(QuestionEncoder):
    """Word embeddings and one LSTM layer. Padding comes last, so it affects no valid token."""

    Settings = LstmQuestionsSettings

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        word_width = sizes.word_vector_width or settings.questions.word_width
        self.embedding = nn.Embedding(sizes.tokens, word_width)
        self.lstm = nn.LSTM(word_width, settings.width, batch_first=True)

    def forward(self, tokens: Padded) -> Padded:
        """Encode [B, T] token ids to [B, T, D]."""
        # bf16 autocast may run cuDNN's LSTM in fp16, which is unsafe without loss scaling.
        with torch.autocast("cuda" if tokens.mask.is_cuda else "cpu", enabled=False):
            hidden_states, _ = self.lstm(self.embedding(tokens.values))
        return tokens.with_values(hidden_states)
