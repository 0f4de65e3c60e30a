"""A split's questions as network inputs: token ids, or the embeddings of a frozen text model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from vqaflow.pipeline.data.loading.stores import TokenEmbeddingStore
from vqaflow.pipeline.data.text.tokenizer import TokenizedQuestions


class QuestionInputs(NamedTuple):
    """Q questions, each of which refers to one of U texts."""

    text_indices: np.ndarray  # [Q] indices among the U texts
    lengths: np.ndarray  # [U] token counts
    read: Callable[[np.ndarray], np.ndarray]  # text indices -> concatenated ids or embeddings

    @classmethod
    def from_tokens(cls, tokens: TokenizedQuestions) -> Self:
        """Build inputs of token ids, with one text per question."""

        def read_token_ids(text_indices: np.ndarray) -> np.ndarray:
            padded = tokens.select_rows(text_indices)
            return padded.ids[padded.mask].astype(np.int64)

        return cls(np.arange(len(tokens.lengths)), tokens.lengths, read_token_ids)

    @classmethod
    def from_embeddings(cls, store: TokenEmbeddingStore, questions: Sequence[str]) -> Self:
        """Build inputs of embeddings. `store` must contain every one of `questions`."""
        return cls(store.find_rows(questions), np.diff(store.starts), store.read)

    @property
    def max_length(self) -> int:
        """The token count of the longest question."""
        return int(self.lengths[self.text_indices].max())
