"""Loads BLIP-VQA's weights from the hub's model.safetensors, without importing transformers."""

import torch
from torch import Tensor

from vqaflow.extract.checkpoint import assign_tensors, read_tensors
from vqaflow.extract.config.vlm import BlipConfig
from vqaflow.extract.vlm.blip_network import BlipNetwork

# Substring replacements, in order, that turn a checkpoint key into a state dict key.
KEY_REPLACEMENTS = {
    "vision_model.": "image_tower.",
    "embeddings.patch_embedding.": "patch_embedding.projection.",
    "encoder.layers.": "layers.",
    "layer_norm1.": "norm.",
    "self_attn.qkv.": "qkv.",
    "self_attn.projection.": "output.",
    "layer_norm2.": "feed_forward.norm.",
    "mlp.": "feed_forward.",
    "post_layernorm.": "norm.",
    ".encoder.layer.": ".layers.",
    "text_encoder.": "encoder.",
    "text_decoder.bert.": "decoder.",
    "word_embeddings.": "token_embedding.",
    "position_embeddings.weight": "position_embedding",
    ".embeddings.": ".",
    ".crossattention.self.": ".cross_attention.",
    ".crossattention.": ".cross_attention.",
    ".attention.self.": ".self_attention.qkv.",
    ".attention.": ".self_attention.",
    "intermediate.dense.": "intermediate.",
    "LayerNorm.": "norm.",
    "text_decoder.cls.predictions.transform.": "head.",
    "text_decoder.cls.predictions.decoder.": "head.logits.",
    "text_decoder.cls.predictions.": "head.logits.",
}
TIED_KEYS = ("head.logits.weight", "decoder.token_embedding.weight")  # a file may store only one


def load_blip_network(name: str, config: BlipConfig) -> BlipNetwork:
    """Load the network of a hub model or a directory, memory-mapped on the CPU.

    Raises:
        CheckpointError: The file is corrupt, or a tensor is missing or has the wrong shape.
    """
    with torch.device("meta"):
        network = BlipNetwork(config)
    tensors = read_tensors(name, _convert_tensor)
    for key, other_key in (TIED_KEYS, TIED_KEYS[::-1]):
        if other_key in tensors:
            tensors.setdefault(key, tensors[other_key])
    assign_tensors(network, tensors, name, "BLIP-VQA", "network")
    return network.eval()


def _convert_tensor(key: str, tensor: Tensor) -> dict[str, Tensor]:
    """Return the state dict entries for one checkpoint tensor, as views of it."""
    for old, new in KEY_REPLACEMENTS.items():
        key = key.replace(old, new)
    module_name, _, parameter_name = key.rpartition(".")
    if module_name.endswith(".qkv"):  # the image tower's three projections are stored as one
        parts = zip(("query", "key", "value"), tensor.chunk(3), strict=True)
        return {f"{module_name}.{name}.{parameter_name}": part for name, part in parts}
    if key.endswith("patch_embedding.projection.weight"):  # stored as a convolution's kernel
        return {key: tensor.flatten(1)}
    return {key: tensor}
