"""BLIP-VQA (Li et al. 2022): an image tower, a question encoder and an answer decoder.

Shapes use B for the number of questions, L for their padded token count, N for the number of
image tokens, C for the hidden size, H for the head count and D for the size of a head.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.extract.config.siglip import SiglipTowerConfig
from vqaflow.extract.config.vlm import BlipConfig, BlipTextConfig
from vqaflow.extract.layers import (
    DotProductAttention,
    PatchEmbedding,
    QkvProjection,
    TransformerLayer,
    make_embedding_parameter,
    make_layer_norm,
)


class KeyValues(NamedTuple):
    """The keys and values of one attention layer."""

    keys: Tensor  # [B, H, length, D]
    values: Tensor  # [B, H, length, D]

    def select_rows(self, rows: Tensor) -> "KeyValues":
        """Return the sequences at the indices `rows`."""
        return KeyValues(self.keys[rows], self.values[rows])


class BlipImageTower(nn.Module):
    """A vision Transformer with a class token."""

    def __init__(self, config: SiglipTowerConfig) -> None:
        super().__init__()
        token_count = (config.image_size // config.patch_size) ** 2 + 1
        self.patch_embedding = PatchEmbedding(config)
        self.class_embedding = make_embedding_parameter(1, 1, config.hidden_size)
        self.position_embedding = make_embedding_parameter(1, token_count, config.hidden_size)
        self.layers = nn.ModuleList(
            TransformerLayer(config, "none") for _ in range(config.num_hidden_layers)
        )
        self.norm = make_layer_norm(config)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map [B, 3, S, S] normalized pixels to [B, N, C] hidden states."""
        patches = self.patch_embedding(pixels.to(self.class_embedding.dtype))
        class_tokens = self.class_embedding.expand(len(pixels), -1, -1)
        hidden_states = torch.cat([class_tokens, patches], dim=1) + self.position_embedding
        for layer in self.layers:
            hidden_states = layer(hidden_states)
        return self.norm(hidden_states)


class MaskedAttention(nn.Module):
    """Scaled dot-product attention over the few tokens of a question or of an answer."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """Map [B, H, L, D] queries to [B, H, L, D], ignoring the keys where `mask` is false."""
        return F.scaled_dot_product_attention(queries, keys, values, mask)


class PostNormOutput(nn.Module):
    """A projection, a residual connection and a layer norm, which end each of BERT's blocks."""

    def __init__(self, input_width: int, config: BlipTextConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(input_width, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, inputs: Tensor, residual: Tensor) -> Tensor:
        """Map [..., input_width] inputs and a [..., C] residual to [..., C]."""
        return self.norm(self.dense(inputs).add_(residual))


class SelfAttention(nn.Module):
    """Self-attention over the new tokens and, in the decoder, the cached earlier ones."""

    def __init__(self, config: BlipTextConfig) -> None:
        super().__init__()
        self.head_count = config.num_attention_heads
        self.qkv = QkvProjection(config.hidden_size)
        self.attention = MaskedAttention()
        self.output = PostNormOutput(config.hidden_size, config)

    def forward(
        self, hidden_states: Tensor, mask: Tensor | None, cache: KeyValues | None
    ) -> tuple[Tensor, KeyValues]:
        """Map [B, L, C] to [B, L, C], and return the extended `cache`."""
        qkv = self.qkv(hidden_states).unflatten(-1, (3, self.head_count, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
        if cache is not None:
            keys, values = torch.cat([cache.keys, keys], 2), torch.cat([cache.values, values], 2)
        attended = self.attention(queries, keys, values, mask)
        outputs = self.output(attended.transpose(1, 2).flatten(2), hidden_states)
        return outputs, KeyValues(keys, values)


class CrossAttention(nn.Module):
    """Attention to a context, whose keys and values are computed once by `project_context`."""

    def __init__(self, config: BlipTextConfig, context_width: int) -> None:
        super().__init__()
        self.head_count = config.num_attention_heads
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key = nn.Linear(context_width, config.hidden_size)
        self.value = nn.Linear(context_width, config.hidden_size)
        self.attention = DotProductAttention()
        self.masked_attention = MaskedAttention()
        self.output = PostNormOutput(config.hidden_size, config)

    def project_context(self, context: Tensor) -> KeyValues:
        """Return the keys and values of a [B, length, context_width] context."""
        keys, values = self._split_heads(self.key(context)), self._split_heads(self.value(context))
        return KeyValues(keys.contiguous(), values.contiguous())

    def forward(self, hidden_states: Tensor, context: KeyValues, mask: Tensor | None) -> Tensor:
        """Map [B, L, C] to [B, L, C]. A single context serves all B sequences in one query."""
        queries = self.query(hidden_states).view(len(context.keys), -1, hidden_states.shape[-1])
        inputs = self._split_heads(queries), *context
        attended = self.attention(*inputs) if mask is None else self.masked_attention(*inputs, mask)
        attended = attended.transpose(1, 2).reshape_as(hidden_states).to(hidden_states.dtype)
        return self.output(attended, hidden_states)

    def _split_heads(self, hidden_states: Tensor) -> Tensor:
        return hidden_states.unflatten(-1, (self.head_count, -1)).transpose(1, 2)


class BlipTextLayer(nn.Module):
    """A post-norm Transformer layer with cross-attention."""

    def __init__(self, config: BlipTextConfig, context_width: int) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config)
        self.cross_attention = CrossAttention(config, context_width)
        self.intermediate = nn.Linear(config.hidden_size, config.intermediate_size)
        self.output = PostNormOutput(config.intermediate_size, config)

    def forward(
        self,
        hidden_states: Tensor,
        mask: Tensor | None,
        cache: KeyValues | None,
        context: KeyValues,
        context_mask: Tensor | None,
    ) -> tuple[Tensor, KeyValues]:
        """Map [B, L, C] to [B, L, C], and return the extended self-attention `cache`."""
        hidden_states, cache = self.self_attention(hidden_states, mask, cache)
        hidden_states = self.cross_attention(hidden_states, context, context_mask)
        return self.output(F.gelu(self.intermediate(hidden_states)), hidden_states), cache


class BlipTextModel(nn.Module):
    """A BERT that attends to a context: the image for the encoder, the question for the decoder."""

    def __init__(self, config: BlipTextConfig, context_width: int) -> None:
        super().__init__()
        width = config.hidden_size
        token_table = make_embedding_parameter(config.vocab_size, width)
        self.token_embedding = nn.Embedding.from_pretrained(token_table, freeze=False)
        self.position_embedding = make_embedding_parameter(config.max_position_embeddings, width)
        self.norm = nn.LayerNorm(width, eps=config.layer_norm_eps)
        self.layers = nn.ModuleList(
            BlipTextLayer(config, context_width) for _ in range(config.num_hidden_layers)
        )

    def project_context(self, context: Tensor) -> list[KeyValues]:
        """Return each layer's keys and values for a [B or 1, length, context_width] context."""
        attentions = (module for module in self.modules() if isinstance(module, CrossAttention))
        return [attention.project_context(context) for attention in attentions]

    def forward(
        self,
        token_ids: Tensor,
        contexts: list[KeyValues],
        *,
        mask: Tensor | None = None,
        context_mask: Tensor | None = None,
        caches: list[KeyValues] | None = None,
    ) -> tuple[Tensor, list[KeyValues]]:
        """Read new tokens. There is no causal mask, so a decoder passes one token at a time.

        Args:
            token_ids: [B, L] tokens.
            contexts: The result of `project_context`.
            mask: [B, 1, 1, L], false for padding.
            context_mask: [B or 1, 1, 1, length], false for the context's padding.
            caches: The second result of the call that read the preceding tokens.

        Returns:
            [B, L, C] hidden states, and each layer's self-attention keys and values.
        """
        start = caches[0].keys.shape[2] if caches else 0
        positions = self.position_embedding[start : start + token_ids.shape[1]]
        hidden_states = self.norm(self.token_embedding(token_ids) + positions)
        new_caches = []
        for index, layer in enumerate(self.layers):
            cache = caches[index] if caches else None
            hidden_states, cache = layer(hidden_states, mask, cache, contexts[index], context_mask)
            new_caches.append(cache)
        return hidden_states, new_caches


class BlipTokenHead(nn.Module):
    """Predicts the next token of an answer."""

    def __init__(self, config: BlipTextConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.logits = nn.Linear(config.hidden_size, config.vocab_size)

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Map [..., C] to [..., vocab_size] logits."""
        return self.logits(self.norm(F.gelu(self.dense(hidden_states))))


class BlipNetwork(nn.Module):
    """The modules of a BLIP-VQA, which `Blip` runs."""

    def __init__(self, config: BlipConfig) -> None:
        super().__init__()
        self.image_tower = BlipImageTower(config.vision)
        self.encoder = BlipTextModel(config.text, config.vision.hidden_size)
        self.decoder = BlipTextModel(config.text, config.text.hidden_size)
        self.head = BlipTokenHead(config.text)
