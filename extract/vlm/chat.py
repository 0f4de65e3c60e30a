"""A chat model of transformers' image-text-to-text type, such as SmolVLM, as a VLM."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModelForImageTextToText

from vqaflow.extract.config.vlm import SUPPORTED_MODELS_HINT, hash_vlm_weights
from vqaflow.extract.errors import CheckpointError, UnreadableImageError, get_first_line
from vqaflow.extract.hub import load_pretrained
from vqaflow.extract.vlm.base import Decoding, VisionLanguageModel
from vqaflow.extract.vlm.tokenization import ChatTokenizer, make_conversation

MAX_IMAGE_SIDE = 2048  # bounds the token count of a model that keeps an image's resolution
SAMPLE_QUESTION = "What is this?"
VERIFIED_MODEL_TYPES = ("idefics3", "smolvlm")  # any other is checked when it is loaded
# The largest total variation distance between two results that rounding in bf16 explains.
MAX_ROUNDING_DISTANCE = 0.15


class ChatImageState(NamedTuple):
    """A prompt up to the end of its image."""

    embedding: Tensor  # [C], the mean of the image's tokens as the language model receives them
    cache: Any  # a transformers `Cache`
    rope_deltas: Tensor | None  # the position offset that Qwen-VL keeps outside the cache


class ChatVlm(VisionLanguageModel):
    """Continues a copy of the image's KV cache with each question.

    `VlmOutputs.hidden_states` is the last layer's hidden state at the prompt's last position.
    """

    tokenizer: ChatTokenizer
    batch_size = 1  # models differ in how they handle padding after a cached prefix

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self.tokenizer = ChatTokenizer(name)
        self.network = load_pretrained(
            AutoModelForImageTextToText, name, dtype=dtype, use_safetensors=True
        ).to(device)
        generation_ids = self.network.generation_config.eos_token_id
        if not isinstance(generation_ids, list):
            generation_ids = [generation_ids]
        end_ids = [*generation_ids, self.tokenizer.end_token_id]
        self.end_token_ids = {id_ for id_ in end_ids if id_ is not None}
        super().__init__(hash_vlm_weights(name), device, dtype)
        if self.network.config.model_type not in VERIFIED_MODEL_TYPES:
            self._check_prefix_reuse(name)

    @property
    def closing_token_ids(self) -> list[int]:
        return sorted({*self.end_token_ids, self.tokenizer.period_token_id})

    def prepare_image(self, image: Image.Image) -> Any:
        inputs = self._make_prompt_inputs(image)
        prompt_shape = inputs["input_ids"].shape
        prefix_length = prompt_shape[1] - len(self.tokenizer.tokenize_question(SAMPLE_QUESTION))
        for key, value in inputs.items():
            if isinstance(value, Tensor) and value.shape == prompt_shape:
                inputs[key] = value[:, :prefix_length]
        return inputs

    @torch.inference_mode()
    def encode_prepared(self, prepared: Any) -> ChatImageState:
        outputs = self._read_prompt(prepared)
        is_image = prepared["input_ids"][0] == self.network.config.image_token_id
        embedding = outputs.hidden_states[0][0, is_image].float().mean(0)
        rope_deltas = getattr(self.network.base_model, "rope_deltas", None)
        return ChatImageState(embedding, outputs.past_key_values, rope_deltas)

    def start_decoding(self, state: ChatImageState, questions: Sequence[str]) -> Decoding:
        [question] = questions
        cache = deepcopy(state.cache)

        def read_tokens(token_ids: Tensor) -> Any:
            self.network.base_model.rope_deltas = state.rope_deltas
            return self._run_network(input_ids=token_ids, past_key_values=cache)

        def advance(rows: Tensor, token_ids: Tensor) -> Tensor:
            cache.reorder_cache(rows)
            return read_tokens(token_ids[:, None]).logits[:, -1]

        token_ids = self.tokenizer.tokenize_question(question)
        outputs = read_tokens(torch.tensor([token_ids], device=self.device))
        hidden_states = outputs.hidden_states[-1][:, -1]
        return Decoding(hidden_states, state.embedding, outputs.logits[:, -1], advance)

    def _make_prompt_inputs(self, image: Image.Image) -> Any:
        """Return the processor's tensors for the whole prompt of `SAMPLE_QUESTION`."""
        if max(image.size) > MAX_IMAGE_SIDE:
            image = image.copy()
            image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
        try:
            return self.tokenizer.processor.apply_chat_template(
                make_conversation(SAMPLE_QUESTION, image),
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )
        except ValueError as error:  # such as an extreme aspect ratio
            raise UnreadableImageError(f"the VLM rejects it: {get_first_line(error)}") from error

    def _read_prompt(self, inputs: Any) -> Any:
        self.network.base_model.rope_deltas = None
        return self._run_network(**inputs.to(self.device, self.dtype))

    def _run_network(self, **inputs: Any) -> Any:
        return self.network(**inputs, use_cache=True, output_hidden_states=True, logits_to_keep=1)

    @torch.inference_mode()
    def _check_prefix_reuse(self, name: str) -> None:
        """Raise `CheckpointError` unless a cached image gives the result of the whole prompt."""
        image = Image.radial_gradient("L").convert("RGB")
        message = f"{name} is not a supported VLM: it cannot continue from an image's KV cache"
        try:
            expected = self._read_prompt(self._make_prompt_inputs(image)).logits[:, -1]
            actual = self.start_decoding(self.encode_image(image), [SAMPLE_QUESTION]).logits
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = get_first_line(error)
            raise CheckpointError(f"{message} ({cause}). {SUPPORTED_MODELS_HINT}") from error
        difference = actual.float().softmax(-1) - expected.float().softmax(-1)
        if difference.abs().sum() / 2 > MAX_ROUNDING_DISTANCE:
            raise CheckpointError(f"{message}. {SUPPORTED_MODELS_HINT}")
