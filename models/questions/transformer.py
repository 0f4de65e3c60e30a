"""The Transformer question encoder of MLIN (eq. 1)."""

import torch
from torch import nn

from vqaflow.models.config.base import DataSizes, ModelSettings
from vqaflow.models.config.transformer import HEAD_COUNT, TransformerQuestionsSettings
from vqaflow.models.layers import Dropout, Padded
from vqaflow.models.questions.base import QuestionEncoder


class TransformerQuestions(QuestionEncoder):
    """Word embeddings, learned position embeddings and one Transformer encoder layer."""

    Settings = TransformerQuestionsSettings
    compilable = True

    def __init__(self, settings: ModelSettings, sizes: DataSizes) -> None:
        super().__init__(settings, sizes)
        width = settings.questions.word_width
        self.embedding = nn.Embedding(sizes.tokens, sizes.word_vector_width or width)
        self.widen = nn.Linear(sizes.word_vector_width, width) if sizes.word_vector_width else None
        self.positions = nn.Parameter(torch.randn(sizes.positions, width))
        self.layer = nn.TransformerEncoderLayer(
            width, HEAD_COUNT, 4 * width, settings.dropout, batch_first=True
        )
        self.layer.dropout = self.layer.dropout1 = self.layer.dropout2 = Dropout(settings.dropout)
        self.output = nn.Linear(width, settings.width)

    def forward(self, tokens: Padded) -> Padded:
        """Encode [B, T] token ids to [B, T, D]."""
        words = self.embedding(tokens.values)
        if self.widen:
            words = self.widen(words)
        words = words + self.positions[: words.shape[1]]
        hidden_states = self.layer(words, src_key_padding_mask=~tokens.mask)
        return tokens.with_values(self.output(hidden_states))
