"""Frozen text encoders, which return an embedding of each token and of the whole text."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from vqaflow.extract.errors import CheckpointError, get_first_line
from vqaflow.extract.hashing import hash_parameters
from vqaflow.extract.hub import load_hub_config, load_hub_tokenizer, load_pretrained
from vqaflow.extract.optimized.conversion import convert_tower
from vqaflow.extract.optimized.precision import make_autocast
from vqaflow.extract.siglip_checkpoint import hash_siglip_weights
from vqaflow.extract.text.chunking import TextChunker, TextPreprocessing
from vqaflow.extract.text.siglip_tower import load_text_tower


class TextModel:
    """Tokenizes, batches and encodes texts. A long text is split into chunks.

    Attributes:
        name: The hub name or directory.
        network: The pretrained module.
        chunker: The tokenizer and the input format.
        width: The channel count C of the embeddings.
        weights_id: A hash of the loaded weights.
    """

    network: nn.Module
    chunker: TextChunker
    width: int
    weights_id: str

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self.name = name
        self.device = device
        self.dtype = dtype

    def count_rows(self, texts: Sequence[str], max_tokens: int) -> list[int]:
        """Return the row count of each text's encoding, without running the network."""
        return self.chunker.count_rows(texts, max_tokens)

    def find_truncated_suffix(self, text: str, max_tokens: int) -> str:
        """Return the part of `text` after its first `max_tokens` tokens, or "" if there is none."""
        return self.chunker.find_truncated_suffix(text, max_tokens)

    @torch.inference_mode()
    def read(self, texts: Sequence[str], max_tokens: int) -> list[Tensor]:
        """Encode each text as an fp16 [T + 1, C] tensor on the CPU; see `embed_texts`."""

        def encode_arrays(token_ids: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
            token_outputs, pooled_outputs = self.encode_batch(torch.from_numpy(token_ids), length)
            return token_outputs.half().numpy(force=True), pooled_outputs.half().numpy(force=True)

        embeddings = self.chunker.embed_texts(texts, max_tokens, encode_arrays, self.device.type)
        return list(map(torch.from_numpy, embeddings))

    def encode_batch(self, token_ids: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Map [B, P] token IDs to [B, length, C] token embeddings and [B, C] chunk embeddings."""
        raise NotImplementedError


class SiglipTextEncoder(TextModel):
    """SigLIP's text tower, whose embeddings are in the same space as the image tower's."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(name, device, dtype)
        tower = load_text_tower(name)
        convert_tower(tower, device, dtype)
        self.network = tower
        self.weights_id = hash_siglip_weights(name)
        self.width = tower.config.hidden_size
        tokenizer = load_hub_tokenizer(name)
        pad_token = load_hub_config(name, "tokenizer_config.json")["pad_token"]
        preprocessing = TextPreprocessing(
            positions=tower.config.max_position_embeddings,
            lowercase=True,  # as in pretraining
            pad_token_id=tokenizer.token_to_id(pad_token),
        )
        self.chunker = TextChunker(tokenizer, preprocessing)

    def encode_batch(self, token_ids: Tensor, length: int) -> tuple[Tensor, Tensor]:
        return self.network(token_ids, length)


class HubTextEncoder(TextModel):
    """Any text model of transformers. A chunk's embedding is the mean of its hidden states."""

    def __init__(self, name: str, device: torch.device, dtype: torch.dtype) -> None:
        from transformers import AutoModel

        super().__init__(name, device, dtype)
        tokenizer = load_hub_tokenizer(name)
        model = load_pretrained(AutoModel, name, dtype=torch.float32)
        self.weights_id = hash_parameters(model)
        if model.config.is_encoder_decoder:
            model = model.get_encoder()
        model = getattr(model, "text_model", model)
        self.network = model.to(device)
        # Some architectures reserve their first two positions.
        positions = getattr(model.config, "max_position_embeddings", 512) - 2
        self.chunker = TextChunker(tokenizer, TextPreprocessing(positions))
        try:
            self.width = self.read(["a"], 8)[0].shape[1]
        except Exception as error:  # the exception class depends on the architecture
            raise CheckpointError(
                f"{name} is not a text model: {get_first_line(error)}\n"
                "Pass a text encoder as --text-model."
            ) from error

    def encode_batch(self, token_ids: Tensor, length: int) -> tuple[Tensor, Tensor]:
        with make_autocast(self.device, self.dtype):
            hidden_states = self.network(input_ids=token_ids.to(self.device)).last_hidden_state
        return hidden_states, hidden_states.float().mean(1)


def is_siglip(name: str) -> bool:
    """Return whether a hub model or a directory is a SigLIP, whose towers support int8."""
    return load_hub_config(name).get("model_type") == "siglip"


def load_text_model(name: str, device: torch.device, dtype: torch.dtype) -> TextModel:
    """Load the text encoder of a hub model or a directory for inference."""
    encoder_class = SiglipTextEncoder if is_siglip(name) else HubTextEncoder
    return encoder_class(name, device, dtype)
