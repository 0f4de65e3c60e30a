"""Export-only modules that emit ONNX operators directly. Outside an export they return zeros."""

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic

from vqaflow.extract.optimized.packed_linear import (
    UINT8_ZERO_POINT,
    compute_row_absmax,
    get_max_weight_level,
)

MAX_LEVEL = 127
CHUNK_ROWS = 16_384
# The positions of ONNX's gates among torch's: i, o, f, c among i, f, c, o; z, r, h among r, z, h.
GATE_ORDERS = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


class OnnxInt8Linear(nn.Module):
    """`Int8Linear` as standard operators around MatMulInteger, with one input scale per token.

    ONNX Runtime's `quantize_dynamic` takes one scale per tensor, which SigLIP's outlier tokens
    inflate until the embedding is wrong. The weights are rounded as `Int8Linear` rounds them on
    this CPU, so that the export and the original have the same weight error.
    """

    weight: Tensor  # [inputs, outputs]
    weight_scales: Tensor  # [outputs]
    bias: Tensor | None
    zero_point: Tensor
    unit_scale: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        levels, scales = _quantize_rows(weight, get_max_weight_level())
        self.register_buffer("weight", levels.T.contiguous())
        self.register_buffer("weight_scales", scales[:, 0])
        self.register_buffer("bias", bias)
        self.register_buffer("zero_point", torch.tensor(UINT8_ZERO_POINT, dtype=torch.uint8))
        self.register_buffer("unit_scale", torch.tensor(1.0))

    def forward(self, rows: Tensor) -> Tensor:
        """Map [..., inputs] to [..., outputs]."""
        row_scales = compute_row_absmax(rows) / MAX_LEVEL
        inputs = rows / row_scales, self.unit_scale, self.zero_point
        quantized = symbolic("QuantizeLinear", inputs, dtype=torch.uint8, shape=rows.shape)
        sums = symbolic(
            "MatMulInteger",
            (quantized, self.weight, self.zero_point),
            dtype=torch.int32,
            shape=(*rows.shape[:-1], self.weight.shape[1]),
        )
        outputs = sums.float() * self.weight_scales * row_scales
        return outputs if self.bias is None else outputs + self.bias


class Int8Embedding(nn.Module):
    """An embedding table in int8, with one scale per row."""

    weight: Tensor  # [V, C]
    scales: Tensor  # [V, 1]

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        levels, scales = _quantize_rows(weight, MAX_LEVEL)
        self.register_buffer("weight", levels)
        self.register_buffer("scales", scales)

    def forward(self, indices: Tensor) -> Tensor:
        """Map [...] indices to [..., C] fp32 embeddings."""
        levels = nn.functional.embedding(indices, self.weight)
        return levels.float() * nn.functional.embedding(indices, self.scales)


class OnnxRecurrentLayer(nn.Module):
    """One batch-first LSTM or GRU layer. `torch.export` fixes the length for torch's own layers."""

    input_weight: Tensor
    hidden_weight: Tensor
    biases: Tensor

    def __init__(self, layer: nn.LSTM | nn.GRU) -> None:
        super().__init__()
        self.operator = layer.mode
        self.hidden_size = layer.hidden_size
        order = GATE_ORDERS[self.operator]
        input_weight, hidden_weight, input_bias, hidden_bias = (
            parameter.detach().unflatten(0, (len(order), -1))[order].flatten(0, 1)[None]
            for parameter in layer.parameters()
        )
        self.register_buffer("input_weight", input_weight)
        self.register_buffer("hidden_weight", hidden_weight)
        self.register_buffer("biases", torch.cat([input_bias, hidden_bias], dim=1))

    def forward(self, inputs: Tensor) -> tuple[Tensor, None]:
        """Map [B, T, C] inputs to [B, T, hidden_size] outputs, without the final state."""
        batch_size, length, _ = inputs.shape
        attributes = {"hidden_size": self.hidden_size}
        if self.operator == "GRU":
            attributes["linear_before_reset"] = 1
        outputs = symbolic(
            self.operator,
            (inputs.transpose(0, 1), self.input_weight, self.hidden_weight, self.biases),
            attributes,  # type: ignore[arg-type]
            dtype=inputs.dtype,
            shape=(length, 1, batch_size, self.hidden_size),
        )
        return outputs.squeeze(1).transpose(0, 1), None


def _quantize_rows(matrix: Tensor, max_level: int) -> tuple[Tensor, Tensor]:
    """Return the int8 levels and the [N, 1] scales of an [N, C] `matrix`, in bounded memory."""
    levels, scales = [], []
    for chunk in matrix.detach().split(CHUNK_ROWS):
        scales.append(compute_row_absmax(chunk.float()) / max_level)
        levels.append((chunk / scales[-1]).round_().to(torch.int8))
    return torch.cat(levels), torch.cat(scales)
