"""Converts a `BlipNetwork` in place for inference."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.extract.layers import FeedForward
from vqaflow.extract.optimized.conversion import (
    LINEAR_TYPES,
    convert_tower,
    pack_linear_layers,
    replace_modules,
)
from vqaflow.extract.vlm.blip_network import BlipNetwork, BlipTextLayer, MaskedAttention


class CastLinear(nn.Module):
    """A linear layer on the CPU with fp32 inputs and outputs, whose matmul runs in `dtype`."""

    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.layer = layer
        self.matmul_dtype = dtype
        pack_linear_layers(self, torch.device("cpu"), dtype)

    def forward(self, rows: Tensor) -> Tensor:
        """Map [..., inputs] to [..., outputs]."""
        return self.layer(rows.to(self.matmul_dtype)).float()


class Fp64Attention(nn.Module):
    """`MaskedAttention` in fp64, so that the amount of padding does not change its rounding."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        inputs = queries.double(), keys.double(), values.double()
        return F.scaled_dot_product_attention(*inputs, mask).to(queries.dtype)


@torch.no_grad()
def convert_blip(network: BlipNetwork, device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """Convert `network` as `convert_tower` does, and return the dtype for an image's state.

    With `torch.int8`, the layers whose inputs have large outliers run in bf16, or in fp32 on a CPU
    without it. These are the last layer of each MLP, and all of the decoder's.
    """
    float_dtype = dtype
    if dtype == torch.int8:
        float_dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32

        def cast_layer(layer: nn.Module) -> nn.Module:
            return CastLinear(layer, float_dtype)

        replace_modules(network.decoder, LINEAR_TYPES, cast_layer)
        for module in [*network.image_tower.modules(), *network.encoder.modules()]:
            if isinstance(module, FeedForward):
                module.add_module("fc2", cast_layer(module.fc2))
            elif isinstance(module, BlipTextLayer):
                replace_modules(module.output, LINEAR_TYPES, cast_layer)
    convert_tower(network, device, dtype)
    if device.type == "cpu":
        # Quantization would amplify a rounding difference between batches to a visible one.
        replace_modules(network, (MaskedAttention,), lambda _: Fp64Attention())
    return float_dtype
