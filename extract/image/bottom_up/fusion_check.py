"""Compares the output and speed of cuDNN's fused convolutions with the unfused ones."""

import time

import torch
from torch import Tensor, nn

from vqaflow.extract.image.bottom_up.convolutions import ConvolutionRunner
from vqaflow.extract.image.bottom_up.network import POOLED_SIDE, FasterRcnn

MAX_RELATIVE_ERROR = 0.02
TIMED_PASSES = 3


@torch.inference_mode()
def measure_fused_speedup(
    device: torch.device, dtype: torch.dtype, shape: tuple[int, int, int], box_count: int
) -> float:
    """Return the unfused time divided by the fused time, for a network with random weights.

    Args:
        device: The device to measure on.
        dtype: The precision to measure in.
        shape: The batch size, height and width of the input.
        box_count: The proposal count per pass through res5.

    Raises:
        ArithmeticError: The outputs differ by more than `MAX_RELATIVE_ERROR`.
    """
    network = _build_seeded_network()
    network.convert_for_inference(device, dtype)
    batch_size, height, width = shape
    sizes = torch.tensor([[height, width]] * batch_size, device=device)
    pixels = _make_random_input((batch_size, height, width, 3), network.backbone)
    pooled = _make_random_input((box_count, POOLED_SIDE, POOLED_SIDE, 1024), network.res5)

    def compute_outputs(fused: bool) -> list[Tensor]:
        runner = ConvolutionRunner(fused)
        maps, _ = runner.run_backbone(network.backbone, pixels, sizes)
        grids = [network.compute_grids(runner, pooled) for _ in range(batch_size)]
        return [maps.float(), *network.score_anchors(runner, maps), torch.cat(grids)]

    def measure_seconds(fused: bool) -> float:
        start_time = time.perf_counter()
        for _ in range(TIMED_PASSES):
            compute_outputs(fused)[-1].sum().item()  # synchronizes with the device
        return time.perf_counter() - start_time

    unfused_outputs = compute_outputs(fused=False)
    _fill_freed_memory_with_nan(device)
    for expected, actual in zip(unfused_outputs, compute_outputs(fused=True), strict=True):
        relative_error = float((actual - expected).norm() / expected.norm())
        if not relative_error <= MAX_RELATIVE_ERROR:  # also true for NaN
            raise ArithmeticError(
                f"the fused output is off by {relative_error:.0%} of the unfused output's norm"
            )
    return measure_seconds(fused=False) / measure_seconds(fused=True)


def _build_seeded_network() -> FasterRcnn:
    torch.manual_seed(0)
    network = FasterRcnn().eval().requires_grad_(False)
    for name, buffer in network.named_buffers():
        if name.endswith("norm.bias"):
            buffer.normal_(0, 0.1)
        elif name.endswith("conv3.norm.weight"):  # at 1, a hundred layers would overflow
            buffer.fill_(0.2)
    return network


def _make_random_input(shape: tuple[int, int, int, int], module: nn.Module) -> Tensor:
    """Return channels-last noise for a (B, H, W, C) `shape`, with `module`'s device and dtype."""
    parameter = next(module.parameters())
    return torch.rand(shape, dtype=parameter.dtype, device=parameter.device).permute(0, 3, 1, 2)


def _fill_freed_memory_with_nan(device: torch.device) -> None:
    """Fill the allocator's cache with NaN, to expose a kernel that reads uninitialized memory."""
    if device.type == "cuda":
        byte_count = torch.cuda.max_memory_allocated(device) - torch.cuda.memory_allocated(device)
        torch.cuda.empty_cache()
        torch.full((byte_count,), 0xFF, dtype=torch.uint8, device=device)
