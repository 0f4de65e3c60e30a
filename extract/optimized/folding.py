"""Folds frozen batch normalization into the preceding convolution."""

from typing import Any

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

BATCH_NORM_EPS = 1e-5


def fold_batch_norm(conv: nn.Conv2d, norm: Any) -> None:
    """Update `conv` in place to compute `norm(conv(x))`. The caller must then remove `norm`."""
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight,
        conv.bias,
        norm.running_mean,
        norm.running_var,
        BATCH_NORM_EPS,
        norm.weight,
        norm.bias,
    )
