"""Inference-only linear layers whose weights are packed for oneDNN's x86 kernels."""

import torch
from torch import Tensor, nn

TYPICAL_ROW_COUNT = 196  # a hint for the weight layout: the patch count of one image
UINT8_ZERO_POINT = 128
# Adding this in fp32 rounds to the nearest integer and leaves it in the lowest mantissa bits.
ROUNDING_OFFSET = 2.0**23


def has_onednn(device: torch.device) -> bool:
    """Return whether `device` is an x86 CPU, for which oneDNN has fp32 and int8 kernels."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def supports_packing(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether `PackedLinear` runs on `device` in `dtype`."""
    if not has_onednn(device):
        return False
    if dtype == torch.bfloat16:
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32


def get_max_weight_level() -> int:
    """Return the largest magnitude of a quantized weight for which this CPU's kernels are exact."""
    # On x86 without VNNI, the sum of two 8-bit products must fit in 16 bits.
    needs_7_bits = has_onednn(torch.device("cpu")) and not torch.cpu._is_vnni_supported()
    return 63 if needs_7_bits else 127


class PackedLinear(nn.Module):
    """An fp32 or bf16 linear layer whose [outputs, inputs] `weight` is reordered once."""

    packed_weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        packed_weight = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROW_COUNT)
        self.register_buffer("packed_weight", packed_weight, persistent=False)
        self.register_buffer("bias", bias, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """Map [..., inputs] to [..., outputs]."""
        return torch.ops.mkldnn._linear_pointwise(
            rows, self.packed_weight, self.bias, "none", [], ""
        )


class Int8Linear(nn.Module):
    """A linear layer with fp32 inputs and outputs, whose matmul runs in int8.

    The fp32 [outputs, inputs] `weight` is quantized per output channel, and the input per row. A
    row's result is therefore independent of the other rows, and an outlier activation degrades
    only its own token.
    """

    packed_weight: Tensor
    weight_scales: Tensor
    weight_zero_points: Tensor
    bias: Tensor
    input_offset: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        output_count, input_count = weight.shape
        scales = compute_row_absmax(weight) / get_max_weight_level()
        quantized = (weight / scales).round_().to(torch.int8)
        packed = torch.ops.onednn.qlinear_prepack(quantized, [TYPICAL_ROW_COUNT, input_count])
        buffers = {
            "packed_weight": packed,
            "weight_scales": scales[:, 0],
            "weight_zero_points": torch.zeros(output_count, dtype=torch.long),
            "bias": torch.zeros(output_count) if bias is None else bias,
            "input_offset": torch.full([input_count], ROUNDING_OFFSET + UINT8_ZERO_POINT),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        """Map [..., inputs] to [..., outputs]."""
        row_scales = compute_row_absmax(rows).div_(127)
        shifted = torch.addcmul(self.input_offset, rows, row_scales.reciprocal())
        quantized = shifted.view(torch.int32).to(torch.uint8)
        # The kernel takes one scale per input, so the row scales and the bias are applied after it.
        inputs = quantized, 1.0, UINT8_ZERO_POINT
        weights = self.packed_weight, self.weight_scales, self.weight_zero_points
        sums = torch.ops.onednn.qlinear_pointwise(
            *inputs, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, sums, row_scales, out=sums)


def compute_row_absmax(rows: Tensor) -> Tensor:
    """Return the [..., 1] largest magnitude of each row, clamped to be a safe divisor."""
    return rows.abs().amax(-1, keepdim=True).clamp_(min=1e-12)
