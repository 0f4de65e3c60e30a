"""Estimates how many questions fit in memory in one forward pass."""

import gc
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from vqaflow.pipeline.data.loading.loader import Batch

CPU_ACTIVATION_BYTES = 2 << 30
BACKWARD_MEMORY_FACTOR = 1.5  # allows for the gradients of activations, and for fragmentation
BYTES_PER_PARAMETER = 20  # a gradient, two moments and the optimizer's temporaries


def find_micro_batch_size(
    objective: nn.Module, make_batch: Callable[[int], Batch], batch_size: int, reserved_bytes: int
) -> int:
    """Halve `batch_size` until the activations of that many questions fit in memory.

    Call this before the loader starts, so that its windows are counted only in `reserved_bytes`.

    Args:
        objective: The module whose forward pass is measured.
        make_batch: Returns a batch of the given size on the training device.
        batch_size: The number of questions per step in this process.
        reserved_bytes: The GPU memory to leave free for the loader.
    """
    bytes_for_two = _measure_saved_bytes(objective, make_batch(2))
    bytes_for_four = _measure_saved_bytes(objective, make_batch(4))
    bytes_per_question = (bytes_for_four - bytes_for_two) / 2
    regions = make_batch(1).regions.values
    if regions.is_cuda:
        trainable_count = sum(
            parameter.numel() for parameter in objective.parameters() if parameter.requires_grad
        )
        input_bytes = 3 * batch_size * regions.nbytes
        fixed_bytes = BYTES_PER_PARAMETER * trainable_count + input_bytes + reserved_bytes
        gc.collect()  # frees the tensors of any earlier training in this process
        torch.cuda.empty_cache()
        free_bytes, _ = torch.cuda.mem_get_info(regions.device)
        available_bytes = (free_bytes - fixed_bytes) / BACKWARD_MEMORY_FACTOR
    else:
        available_bytes = CPU_ACTIVATION_BYTES
    size = batch_size
    while size > 1 and size * bytes_per_question > available_bytes:
        size = math.ceil(size / 2)
    return size


def _measure_saved_bytes(objective: nn.Module, batch: Batch) -> int:
    """Return the bytes of the distinct storages that autograd saves in a forward pass."""
    tensors_by_address: dict[int, Tensor] = {}

    def record_tensor(tensor: Tensor) -> None:
        tensors_by_address[tensor.untyped_storage().data_ptr()] = tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda _: torch.empty(0)):
        objective(batch)
    byte_count = sum(tensor.untyped_storage().nbytes() for tensor in tensors_by_address.values())
    tensors_by_address.clear()
    return byte_count
