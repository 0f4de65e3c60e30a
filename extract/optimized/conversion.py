"""In-place conversions that replace a network's submodules with faster, inference-only ones."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vqaflow.extract.layers import (
    DotProductAttention,
    GridPositionEmbedding,
    PatchEmbedding,
    ProbeLogitWeights,
    QkvProjection,
)
from vqaflow.extract.optimized.packed_linear import Int8Linear, PackedLinear, supports_packing

ModuleTypes = tuple[type[nn.Module], ...]
LINEAR_TYPES = (nn.Linear, QkvProjection)


class Constant(nn.Module):
    """Returns the precomputed output of a module that has no input."""

    value: Tensor

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.register_buffer("value", value)

    def forward(self) -> Tensor:
        return self.value


class CpuEmbedding(nn.Module):
    """Looks up CPU indices in a CPU table, and moves only those rows to `device` and `dtype`.

    A memory-mapped table therefore stays on disk, except for the rows that are used.
    """

    weight: Tensor

    def __init__(self, weight: Tensor, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.output_device = device
        self.output_dtype = dtype

    def forward(self, indices: Tensor) -> Tensor:
        return F.embedding(indices, self.weight).to(self.output_device, self.output_dtype)


class Bf16Attention(nn.Module):
    """Attention as two bf16 matmuls, which on a CPU take half the time of torch's fused kernel."""

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        scaled_queries = (queries * queries.shape[-1] ** -0.5).bfloat16()
        return (scaled_queries @ keys.bfloat16().mT).softmax(-1) @ values.bfloat16()


@torch.no_grad()
def convert_tower(tower: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Convert a SigLIP tower on the CPU for inference on `device`.

    Afterward the tower cannot be trained, exported or moved, and a text tower takes its token IDs
    on the CPU.

    Args:
        tower: An image or text tower.
        device: The device to run on.
        dtype: The precision. With `torch.int8`, activations and the patch embedding stay in fp32.
    """
    activation_dtype = torch.float32 if dtype == torch.int8 else dtype
    # The pooling logits stay in fp32, so they are folded before any parameter is cast.
    replace_modules(tower, (ProbeLogitWeights,), lambda module: Constant(module().to(device)))
    replace_modules(
        tower,
        (nn.Embedding,),
        lambda module: CpuEmbedding(module.get_parameter("weight").data, device, activation_dtype),
    )
    _copy_other_parameters(tower, device, activation_dtype)
    replace_modules(tower, (GridPositionEmbedding,), lambda module: Constant(module()))

    if dtype == torch.int8:
        convert_to_int8(tower, exclude=(PatchEmbedding,))
    pack_linear_layers(tower, device, activation_dtype)

    if device.type == "cpu" and dtype != torch.float32:
        # The erf form is five times as fast as the tanh form on a CPU, and the difference between
        # them is smaller than the rounding error of `dtype`.
        replace_modules(tower, (nn.GELU,), lambda _: nn.GELU(approximate="none"))
    has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    if has_bf16 and dtype in (torch.int8, torch.bfloat16):
        replace_modules(tower, (DotProductAttention,), lambda _: Bf16Attention())
    tower.eval().requires_grad_(False)


def convert_to_int8(network: nn.Module, exclude: ModuleTypes = ()) -> None:
    """Replace the linear layers of `network` with `Int8Linear`, which needs an x86 CPU.

    Layers inside a module of one of the `exclude` types are kept.
    """

    def quantize_layer(layer: nn.Module) -> nn.Module:
        return Int8Linear(*copy_linear_weights(layer, torch.device("cpu"), torch.float32))

    replace_modules(network, LINEAR_TYPES, quantize_layer, exclude)


def pack_linear_layers(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Move the linear layers of `network` to `device` and `dtype`, packed if possible."""

    def pack_layer(layer: nn.Module) -> nn.Module:
        weight, bias = copy_linear_weights(layer, device, dtype)
        if supports_packing(device, dtype):
            return PackedLinear(weight, bias)
        linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        linear.weight = nn.Parameter(weight, requires_grad=False)
        if bias is not None:
            linear.bias = nn.Parameter(bias, requires_grad=False)
        return linear

    replace_modules(network, LINEAR_TYPES, pack_layer)


def replace_modules(
    network: nn.Module,
    types: ModuleTypes,
    convert: Callable[[nn.Module], nn.Module],
    exclude: ModuleTypes = (),
) -> None:
    """Replace each submodule of one of `types` with `convert(submodule)`.

    The search does not descend into a replaced module or into one of the `exclude` types.
    """
    for name, child in network.named_children():
        if isinstance(child, types):
            setattr(network, name, convert(child))
        elif not isinstance(child, exclude):
            replace_modules(child, types, convert, exclude)


def copy_linear_weights(
    layer: nn.Module, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    """Return copies of a layer's weight and bias. A `QkvProjection` is fused into one matmul."""
    parts = [module for module in layer.modules() if isinstance(module, nn.Linear)]
    weight = torch.cat([part.weight.detach() for part in parts]).to(device, dtype)
    if parts[0].bias is None:
        return weight, None
    return weight, torch.cat([part.bias.detach() for part in parts]).to(device, dtype)


def _copy_other_parameters(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Copy the parameters outside linear layers from the memory map to `device` and `dtype`."""
    for module in network.modules():
        if isinstance(module, nn.Linear):
            continue
        for name, parameter in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(parameter.to(device, dtype, copy=True)))
