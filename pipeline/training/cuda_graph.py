"""Captures a whole training step as a CUDA graph, which is then launched in one call."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from vqaflow.pipeline.data.loading.loader import Batch

WARM_UP_STEPS = 3  # uncaptured steps that compile the blocks and create the optimizer's state


class StepGraph:
    """A training step that is captured after `WARM_UP_STEPS` calls and replayed from then on.

    The step must have static shapes, must not synchronize with the device, and must read every
    value that changes between calls from a tensor.
    """

    static_inputs: Batch
    static_output: Tensor

    def __init__(self) -> None:
        self.call_count = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def run(self, step: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Run `step` on `batch`. The next call overwrites the returned tensor.

        `step` is not stored, because a reference cycle with its `TrainStep` would keep the
        graph's memory allocated.
        """
        if self.call_count == 0:
            self.static_inputs = Batch.from_tensors(tensor.clone() for tensor in batch.tensors)
        for buffer, tensor in zip(self.static_inputs.tensors, batch.tensors, strict=True):
            buffer.copy_(tensor)
        self.call_count += 1
        if self.call_count <= WARM_UP_STEPS:
            self._warm_up(step)
            return self.static_output
        if self.call_count == WARM_UP_STEPS + 1:
            # "thread_local" lets the loader's thread keep copying to the device during capture.
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.static_output = step(self.static_inputs)
        self.graph.replay()
        return self.static_output

    def _warm_up(self, step: Callable[[Batch], Tensor]) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            self.static_output = step(self.static_inputs)
        torch.cuda.synchronize()
