"""The interface of a vision-language model, and the decoding logic that all of them share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vqaflow.extract.errors import NonFiniteOutputError
from vqaflow.extract.vlm.outputs import (
    MAX_SCORED_OPTIONS,
    TOP_TOKEN_COUNT,
    OptionScores,
    VlmOutputs,
    truncate_answer,
)
from vqaflow.extract.vlm.tokenization import VlmTokenizer

MAX_ANSWER_TOKENS = 20  # of a free-text answer
MAX_OPTION_TOKENS = 64  # a longer option is scored by this many tokens


class Decoding(NamedTuple):
    """A decoder that has read B questions, and predicts from a vocabulary of V tokens.

    Attributes:
        hidden_states: [B, H] features of the questions.
        image_embedding: [C] features of their image.
        logits: [B, V] logits of the first answer token.
        advance: Takes the [A] indices of the sequences to keep, which may repeat, and the [A] next
            token of each. Returns their [A, V] next logits. Later indices refer to those A.
    """

    hidden_states: Tensor
    image_embedding: Tensor
    logits: Tensor
    advance: Callable[[Tensor, Tensor], Tensor]


class VisionLanguageModel(ABC):
    """Answers questions about an image that is encoded once.

    Attributes:
        weights_id: A hash of the weights and of the files that configure them.
        tokenizer: Converts between answers and tokens.
        end_token_ids: The tokens that end an answer.
        batch_size: The maximum number of questions in one forward pass.
    """

    tokenizer: VlmTokenizer
    end_token_ids: Collection[int]
    batch_size: int

    def __init__(self, weights_id: str, device: torch.device, dtype: torch.dtype) -> None:
        self.weights_id = weights_id
        self.device = device
        self.dtype = dtype
        # An answer list is the same for every question.
        self._tokenize_options = lru_cache(maxsize=4)(self.tokenizer.tokenize_spellings)

    @abstractmethod
    def prepare_image(self, image: Image.Image) -> Any:
        """Resize and normalize an RGB image on the CPU. Threads may call this concurrently."""

    @abstractmethod
    def encode_prepared(self, prepared: Any) -> Any:
        """Return `encode_image`'s state for a result of `prepare_image`."""

    @abstractmethod
    def start_decoding(self, state: Any, questions: Sequence[str]) -> Decoding:
        """Read at most `batch_size` questions about the image of `state`."""

    @property
    def closing_token_ids(self) -> list[int]:
        """The tokens that show an option to be the whole answer when they follow it."""
        return sorted(self.end_token_ids)

    def tokenize_answers(self, answers: Sequence[str]) -> list[list[int]]:
        """Return the tokens with which the model would spell each answer, without an end token."""
        return self.tokenizer.tokenize_answers(answers)

    def encode_image(self, image: Image.Image) -> Any:
        """Return an RGB image's state, which serves any number of questions and never changes."""
        return self.encode_prepared(self.prepare_image(image))

    @torch.inference_mode()
    def generate_answers(self, state: Any, questions: Sequence[str]) -> VlmOutputs:
        """Answer one or more questions about the image of `state`, by greedy decoding.

        Raises:
            NonFiniteOutputError: The model's output contains NaN or Inf.
        """
        starts = range(0, len(questions), self.batch_size)
        batches = (questions[start : start + self.batch_size] for start in starts)
        return VlmOutputs.concatenate([self._compute_outputs(state, batch) for batch in batches])

    @torch.inference_mode()
    def score_options(self, state: Any, question: str, options: Sequence[str]) -> np.ndarray:
        """Return the [N] fp32 log-likelihood of each option as the whole answer to `question`."""
        spellings = self.tokenizer.tokenize_spellings(options)
        scores = np.empty(len(options), np.float32)
        for start in range(0, len(options), MAX_SCORED_OPTIONS):
            batch = slice(start, start + MAX_SCORED_OPTIONS)
            decoding = self.start_decoding(state, [question])
            scores[batch] = self._score_spellings(decoding, spellings[batch])
        return scores

    @torch.inference_mode()
    def rank_options(self, state: Any, question: str, options: Sequence[str]) -> OptionScores:
        """Return the best `MAX_SCORED_OPTIONS` of one or more options, with their log-likelihoods.

        Of a longer list, only those with the most probable first tokens are scored in full.
        """
        spellings = self._tokenize_options(tuple(options))
        decoding = self.start_decoding(state, [question])
        logits = decoding.logits[0].float().numpy(force=True)
        first_logits = [
            max((logits[ids[0]] for ids in sequences if ids), default=-np.inf)
            for sequences in spellings
        ]
        # Among options with the same first token, shorter ones are preferred.
        lengths = [len(sequences[0]) for sequences in spellings]
        order = np.lexsort((np.array(lengths), np.negative(first_logits)))
        indices = np.sort(order[:MAX_SCORED_OPTIONS]).astype(np.int32)
        scores = self._score_spellings(decoding, [spellings[index] for index in indices])
        ranking = np.argsort(-scores, kind="stable")
        return OptionScores(indices[ranking], scores[ranking])

    def _compute_outputs(self, state: Any, questions: Sequence[str]) -> VlmOutputs:
        decoding = self.start_decoding(state, questions)
        log_probabilities = decoding.logits.float().log_softmax(-1)
        top = log_probabilities.topk(min(TOP_TOKEN_COUNT, log_probabilities.shape[1]))
        sequences, scores = self._decode_greedily(decoding, log_probabilities)
        hidden_states = decoding.hidden_states.half().numpy(force=True)
        image_embedding = decoding.image_embedding.half().numpy(force=True)
        self._check_finite(hidden_states, image_embedding, scores)
        # A vocabulary of fewer than `TOP_TOKEN_COUNT` tokens is padded.
        padding = (0, TOP_TOKEN_COUNT - top.indices.shape[1])
        return VlmOutputs(
            hidden_states,
            F.pad(top.indices.int(), padding, value=-1).numpy(force=True),
            F.pad(top.values, padding, value=-torch.inf).numpy(force=True),
            np.array(
                [truncate_answer(self.tokenizer.decode_answer(ids)) for ids in sequences], object
            ),
            scores,
            np.tile(image_embedding, (len(questions), 1)),
        )

    def _decode_greedily(
        self, decoding: Decoding, log_probabilities: Tensor
    ) -> tuple[list[list[int]], np.ndarray]:
        """Return each sequence's tokens and its [B] log-likelihood. Finished ones are dropped."""
        sequences: list[list[int]] = [[] for _ in log_probabilities]
        scores = np.zeros(len(sequences), np.float32)
        active_rows = np.arange(len(sequences))
        for length in range(1, MAX_ANSWER_TOKENS + 1):
            best = log_probabilities.max(-1)
            scores[active_rows] += best.values.numpy(force=True)
            token_ids = best.indices.tolist()
            kept = [index for index, id_ in enumerate(token_ids) if id_ not in self.end_token_ids]
            for index in kept:
                sequences[active_rows[index]].append(token_ids[index])
            if not kept or length == MAX_ANSWER_TOKENS:
                break
            active_rows = active_rows[kept]
            log_probabilities = self._advance(decoding, kept, [token_ids[index] for index in kept])
        return sequences, scores

    def _score_spellings(
        self, decoding: Decoding, spellings: Sequence[list[list[int]]]
    ) -> np.ndarray:
        """Return the [N] log-likelihoods of N answers, each summed over its spellings."""
        scores = self._score_sequences(decoding, list(chain.from_iterable(spellings)))
        return np.logaddexp.reduceat(scores, np.cumsum([0, *map(len, spellings[:-1])]))

    def _score_sequences(self, decoding: Decoding, sequences: Sequence[list[int]]) -> np.ndarray:
        """Return the [N] log-likelihoods of N answers, each with a closing token, to one question.

        Answers with a common prefix share the decoder steps for it.
        """
        sequences = [sequence[:MAX_OPTION_TOKENS] for sequence in sequences]
        scores = np.zeros(len(sequences), np.float32)
        log_probabilities = decoding.logits.float().log_softmax(-1)
        prefix_rows = dict.fromkeys(range(len(sequences)), 0)  # by unfinished sequence
        for position in range(MAX_OPTION_TOKENS + 1):
            values = log_probabilities.numpy(force=True)
            next_rows: dict[tuple[int, int], int] = {}  # by the prefix's row and the next token
            for index, row in list(prefix_rows.items()):
                if position == len(sequences[index]):
                    scores[index] += np.logaddexp.reduce(values[row, self.closing_token_ids])
                    del prefix_rows[index]
                else:
                    token_id = sequences[index][position]
                    scores[index] += values[row, token_id]
                    prefix_rows[index] = next_rows.setdefault((row, token_id), len(next_rows))
            if not next_rows:
                break
            log_probabilities = self._advance(decoding, *zip(*next_rows, strict=True))
        self._check_finite(scores)
        return scores

    def _advance(self, decoding: Decoding, rows: Sequence[int], token_ids: Sequence[int]) -> Tensor:
        """Return the [A, V] log-probabilities after appending `token_ids` to sequences `rows`."""
        indices, tokens = torch.tensor([rows, token_ids], device=self.device)
        return decoding.advance(indices, tokens).float().log_softmax(-1)

    def _check_finite(self, *arrays: np.ndarray) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise NonFiniteOutputError(
                f"The VLM's output overflowed to NaN or Inf in {self.dtype}, and was not stored. "
                "Pass --precision fp32, and check that --vlm names a valid checkpoint."
            )
