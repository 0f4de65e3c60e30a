"""Quantization of an image's features to int8, with one scale per channel.

Channels differ in magnitude, and networks may standardize each of them. A scale that all channels
share would round the small ones to zero.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from vqaflow.pipeline.features.writer import FeatureRow

MAX_INTEGER = 127
MIN_SCALE = 2.0**-24  # the smallest positive fp16 value
MAX_SCALE = 515.5  # the largest fp16 value whose product with MAX_INTEGER is finite in fp16
VALUE_NAMES = ("features", "grids")


def quantize_values(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return int8 integers and [C] fp16 scales whose product approximates [..., C] fp16 `values`.

    The error of a value is at most half of its channel's scale. Zero stays exactly zero.
    """
    values = values.float()
    maxima = values.abs().flatten(end_dim=-2).amax(0)
    # The factor and the term make the cast round up, also for subnormals, so nothing is clipped.
    scales = maxima * ((1 + 2.0**-11) / MAX_INTEGER) + MIN_SCALE / 2
    scales = scales.clamp(MIN_SCALE, MAX_SCALE).half()
    return (values / scales.float()).round_().to(torch.int8), scales


def quantize_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replace an image's `features` and any `grids` with an int8 file's datasets, on their device.

    If there are grids, the features are dropped, because they are the grids' mean.
    """
    name = "grids" if "grids" in tensors else "features"
    integers, scales = quantize_values(tensors[name])
    others = {key: tensor for key, tensor in tensors.items() if key not in VALUE_NAMES}
    return others | {f"quantized_{name}": integers, "scales": scales}


def quantize_row(row: FeatureRow, *, grids: bool) -> FeatureRow:
    """Convert an fp16 file's row to an int8 file's, which holds its grids if `grids` is true."""
    name = "grids" if grids else "features"
    tensors = quantize_tensors({name: torch.tensor(row[name])})
    others = {key: value for key, value in row.items() if key not in VALUE_NAMES}
    return others | {key: tensor.numpy() for key, tensor in tensors.items()}
