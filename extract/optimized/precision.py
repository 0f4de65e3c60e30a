"""Mixed precision."""

import torch
from torch import nn


def make_autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Return an autocast context for `dtype`, which is disabled for fp32."""
    # A CUDA graph would capture a cached cast as a constant.
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)


def cast_matmul_weights(network: nn.Module, dtype: torch.dtype) -> None:
    """Cast convolutions and linear layers to `dtype`, so that autocast need not for each batch."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.to(dtype)
