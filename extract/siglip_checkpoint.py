"""Loads the weights of a SigLIP tower from the hub's model.safetensors.

Reading the file directly avoids importing transformers, so a tower loads in about a second.
"""

from torch import Tensor, nn

from vqaflow.extract.checkpoint import assign_tensors, read_tensors
from vqaflow.extract.config.siglip import TowerName
from vqaflow.extract.hub import WEIGHTS_FILENAME, fetch_hub_file
from vqaflow.extract.weights_hash import hash_weights_file

# Substring replacements that turn a checkpoint key into a tower's state dict key.
KEY_REPLACEMENTS = {
    "embeddings.patch_embedding.": "patch_embedding.projection.",
    "embeddings.": "",
    "encoder.layers.": "layers.",
    "layer_norm1.": "norm.",
    "self_attn.q_proj.": "qkv.query.",
    "self_attn.k_proj.": "qkv.key.",
    "self_attn.v_proj.": "qkv.value.",
    "self_attn.out_proj.": "output.",
    "layer_norm2.": "feed_forward.norm.",
    "mlp.": "feed_forward.",
    "post_layernorm.": "norm.",
    "final_layer_norm.": "norm.",
    "head.layernorm.": "head.feed_forward.norm.",
    "head.attention.out_proj.": "head.output.",
}


def hash_siglip_weights(name: str) -> str:
    """Return the SHA-256 of the weights file, which is the `weights_id` of both towers."""
    return hash_weights_file(fetch_hub_file(name, WEIGHTS_FILENAME))


def load_tower_weights(tower: nn.Module, name: str, tower_name: TowerName) -> None:
    """Replace the parameters of `tower` with memory-mapped tensors in the file's dtype.

    Args:
        tower: An image or text tower, which may be on the meta device.
        name: A hub model or a directory.
        tower_name: Which of the checkpoint's towers to load.

    Raises:
        CheckpointError: The file is corrupt, or a tensor is missing or has the wrong shape.
    """
    tensors = read_tensors(name, _convert_tensor, prefix=f"{tower_name}_model.")
    assign_tensors(tower, tensors, name, "SigLIP", f"{tower_name} tower")


def _convert_tensor(key: str, tensor: Tensor) -> dict[str, Tensor]:
    """Return the state dict entries for one checkpoint tensor, as views of it."""
    for old, new in KEY_REPLACEMENTS.items():
        key = key.replace(old, new)
    if key == "patch_embedding.projection.weight":  # stored as a convolution's kernel
        return {key: tensor.flatten(1)}
    if key == "head.probe":
        return {"head.logit_weights.probe": tensor.flatten()}
    if key.startswith("head.attention.in_proj_"):
        parameter_name = key.removeprefix("head.attention.in_proj_")
        query_part, key_part, value_part = tensor.chunk(3)
        return {
            f"head.logit_weights.query.{parameter_name}": query_part,
            f"head.logit_weights.key.{parameter_name}": key_part,
            f"head.value.{parameter_name}": value_part,
        }
    return {key: tensor}
