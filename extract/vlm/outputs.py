"""The outputs of a VLM, as NumPy arrays. Imports no torch."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

TOP_TOKEN_COUNT = 256
MAX_ANSWER_BYTES = 256  # in UTF-8; a longer free-text answer is truncated
MAX_SCORED_OPTIONS = 32  # per question; a longer list is first ranked by each option's first token


class VlmOutputs(NamedTuple):
    """A VLM's outputs for Q questions. They depend on no label and on no answer vocabulary."""

    hidden_states: np.ndarray  # [Q, H] fp16
    token_ids: np.ndarray  # [Q, K] int32: the K most probable first answer tokens, best first
    token_log_probabilities: np.ndarray  # [Q, K] fp32, normalized over the whole vocabulary
    answers: np.ndarray  # [Q] `str` objects from greedy decoding
    answer_log_probabilities: np.ndarray  # [Q] fp32, of all tokens including the end of the answer
    image_embeddings: np.ndarray  # [Q, C] fp16: the mean of the tokens of each question's image

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all `parts`, of which there must be at least one."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_rows(self, rows: np.ndarray | Sequence[int] | slice) -> Self:
        """Return the outputs of the questions that an index array, a mask or a slice selects."""
        return type(self)(*(array[rows] for array in self))


class OptionScores(NamedTuple):
    """The M most probable options of one question, or of each of Q questions, best first."""

    indices: np.ndarray  # [M] or [Q, M] int32 indices into the question's options; -1 is padding
    log_probabilities: np.ndarray  # [M] or [Q, M] fp32, of the whole answer; -inf is padding


def truncate_answer(answer: str) -> str:
    """Return `answer` without NUL characters, in at most `MAX_ANSWER_BYTES` bytes of UTF-8."""
    return answer.replace("\0", "").encode()[:MAX_ANSWER_BYTES].decode(errors="ignore")
