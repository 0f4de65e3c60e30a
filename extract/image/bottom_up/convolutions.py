"""The ResNet forward pass, with optional cuDNN fusion, and invariant to a batch's padding."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def make_padding_mask(sizes: Tensor, maps: Tensor) -> Tensor:
    """Return a [B, 1, H, W] mask of [B, C, H, W] `maps` that is true outside the [B, 2] `sizes`."""
    rows = torch.arange(maps.shape[2], device=maps.device)
    columns = torch.arange(maps.shape[3], device=maps.device)
    heights, widths = sizes.view(-1, 2, 1, 1, 1).unbind(1)
    return (rows[:, None] >= heights) | (columns >= widths)


class ConvolutionRunner:
    """Runs one batch through convolutions whose batch norms are folded, and detects overflow.

    If `fused`, one cuDNN kernel computes each convolution with its bias, residual and ReLU.
    """

    def __init__(self, fused: bool) -> None:
        self.fused = fused
        self._activation_maxima: list[Tensor] = []
        self._zeros_by_shape: dict[tuple[int, ...], Tensor] = {}

    def apply_conv_relu(
        self, conv: nn.Conv2d, maps: Tensor, residual: Tensor | None = None
    ) -> Tensor:
        """Return ReLU(conv(maps) + residual)."""
        if not self.fused:
            maps = conv(maps)
            if residual is not None:
                maps.add_(residual)
            return maps.relu_()
        # Without a residual, torch passes cuDNN uninitialized memory times 0, and NaN * 0 is NaN.
        addend = self._get_zero_residual(conv, maps) if residual is None else residual
        maps = torch.ops.aten.cudnn_convolution_add_relu(
            maps,
            conv.weight,
            addend,
            1,
            conv.bias,
            conv.stride,
            conv.padding,
            conv.dilation,
            conv.groups,
        )
        if residual is None:
            self._record_maximum(maps)
        return maps

    def _get_zero_residual(self, conv: nn.Conv2d, maps: Tensor) -> Tensor:
        """Return cached channels-last zeros with the shape of `conv(maps)`."""
        height = -(-maps.shape[2] // conv.stride[0])
        width = -(-maps.shape[3] // conv.stride[1])
        shape = (len(maps), height, width, conv.out_channels)
        if shape not in self._zeros_by_shape:
            self._zeros_by_shape[shape] = maps.new_zeros(shape).permute(0, 3, 1, 2)
        return self._zeros_by_shape[shape]

    def _record_maximum(self, maps: Tensor) -> None:
        """Record an overflow before the next layer, whose fused ReLU may turn NaN into 0."""
        if self.fused:
            self._activation_maxima.append(maps.amax())

    def run_stage(self, blocks: Any, maps: Tensor, sizes: Tensor | None = None) -> Tensor:
        """Apply a sequence of bottleneck blocks to [B, C, H, W] maps.

        `sizes` [B, 2] are the unpadded heights and widths after the stage's stride. Only the 3x3
        convolution reads neighboring cells, so zeroing the padding before it gives each image the
        result that it has without padding.
        """
        padding_mask = None
        for block in blocks:
            hidden = self.apply_conv_relu(block.conv1, maps)
            if sizes is not None:
                if padding_mask is None:
                    padding_mask = make_padding_mask(sizes, hidden)
                hidden.masked_fill_(padding_mask, 0)
            hidden = self.apply_conv_relu(block.conv2, hidden)
            shortcut = block.shortcut(maps) if block.shortcut else maps
            maps = self.apply_conv_relu(block.conv3, hidden, shortcut)
        self._record_maximum(maps)  # the shortcuts propagate any Inf to the last block
        return maps

    def run_backbone(self, backbone: Any, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Return res4's feature maps and their padding mask.

        `pixels` [B, 3, H, W] must be zero outside their [B, 2] `sizes`.
        """
        stem, *stages = backbone.children()
        maps = stem.conv1(pixels).relu_()
        sizes = (sizes + 1) // 2
        maps.masked_fill_(make_padding_mask(sizes, maps), 0)
        # Caffe's pooling has no padding and rounds the output size up.
        maps = F.max_pool2d(maps, 3, stride=2, ceil_mode=True)
        sizes = sizes // 2
        for blocks in stages:
            sizes = -(-sizes // blocks[0].stride)
            maps = self.run_stage(blocks, maps, sizes)
        padding_mask = make_padding_mask(sizes, maps)
        return maps.masked_fill_(padding_mask, 0), padding_mask

    def are_finite(self, *outputs: Tensor) -> bool:
        """Return whether `outputs` and all recorded activations are free of NaN and Inf."""
        tensors = list(outputs)
        if self._activation_maxima:
            tensors.insert(0, torch.stack(self._activation_maxima))
        return all(tensor.isfinite().all() for tensor in tensors)
