"""BLIP-VQA as a `VisionLanguageModel`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vqaflow.extract.config.vlm import hash_vlm_weights, load_blip_config
from vqaflow.extract.vlm.base import Decoding, VisionLanguageModel
from vqaflow.extract.vlm.blip_checkpoint import load_blip_network
from vqaflow.extract.vlm.blip_conversion import convert_blip
from vqaflow.extract.vlm.blip_network import BlipNetwork, KeyValues
from vqaflow.extract.vlm.tokenization import MAX_QUESTION_TOKENS, BlipTokenizer


class BlipImageState(NamedTuple):
    """An encoded image."""

    embedding: Tensor  # [C], the mean of the image tower's hidden states
    contexts: list[KeyValues]  # of each of the question encoder's cross-attentions


class Blip(VisionLanguageModel):
    """BLIP-VQA, converted for inference.

    `VlmOutputs.hidden_states` is the decoder's first hidden state, followed by the mean of the
    question encoder's hidden states.
    """

    tokenizer: BlipTokenizer
    batch_size = 32

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self.config = load_blip_config(name)
        self.tokenizer = BlipTokenizer(name)
        self.network = load_blip_network(name, self.config)
        self._state_dtype = convert_blip(self.network, device, dtype)
        self.end_token_ids = {self.config.text.sep_token_id}
        super().__init__(hash_vlm_weights(name), device, dtype)

    def prepare_image(self, image: Image.Image) -> Tensor:
        side = self.config.vision.image_size
        pixels = torch.from_numpy(np.array(image.resize((side, side), Image.Resampling.BICUBIC)))
        mean, std = torch.tensor([self.config.image_mean, self.config.image_std])
        return ((pixels / 255 - mean) / std).permute(2, 0, 1)

    @torch.inference_mode()
    def encode_prepared(self, prepared: Tensor) -> BlipImageState:
        image_states = self.network.image_tower(prepared[None].to(self.device))
        contexts = [
            KeyValues(keys.to(self._state_dtype), values.to(self._state_dtype))
            for keys, values in self.network.encoder.project_context(image_states)
        ]
        return BlipImageState(image_states[0].float().mean(0), contexts)

    def start_decoding(self, state: BlipImageState, questions: Sequence[str]) -> Decoding:
        max_tokens = min(MAX_QUESTION_TOKENS, self.config.text.max_position_embeddings)
        token_ids, is_token = map(
            torch.from_numpy, self.tokenizer.tokenize_questions(questions, max_tokens)
        )
        is_token = is_token.to(self.device)
        mask = is_token[:, None, None]
        question_states, _ = self.network.encoder(token_ids, state.contexts, mask=mask)
        weights = is_token[..., None].double()
        mean_states = (question_states * weights).sum(1) / weights.sum(1)

        decoder = _AnswerDecoder(self.network, question_states, mask)
        start_ids = torch.full([len(questions)], self.config.text.bos_token_id)
        first_states = decoder.read_tokens(start_ids)
        hidden_states = torch.cat([first_states.float(), mean_states.float()], dim=1)
        logits = self.network.head(first_states)
        return Decoding(hidden_states, state.embedding, logits, decoder.advance)


class _AnswerDecoder:
    """The decoder's KV caches for a batch of answers."""

    def __init__(self, network: BlipNetwork, question_states: Tensor, mask: Tensor) -> None:
        self._network = network
        self._contexts = network.decoder.project_context(question_states)
        self._context_mask = mask
        self._caches: list[KeyValues] = []

    def read_tokens(self, token_ids: Tensor) -> Tensor:
        """Append one of the [B] `token_ids` to each answer, and return [B, C] hidden states."""
        hidden_states, self._caches = self._network.decoder(
            token_ids[:, None].cpu(),
            self._contexts,
            context_mask=self._context_mask,
            caches=self._caches,
        )
        return hidden_states[:, 0]

    def advance(self, rows: Tensor, token_ids: Tensor) -> Tensor:
        """See `Decoding.advance`."""
        self._caches = [cache.select_rows(rows) for cache in self._caches]
        if len(self._context_mask) > 1:  # a single question is shared by all its answers
            self._contexts = [context.select_rows(rows) for context in self._contexts]
            self._context_mask = self._context_mask[rows]
        return self._network.head(self.read_tokens(token_ids))
