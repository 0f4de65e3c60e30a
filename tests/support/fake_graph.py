"""A fake CUDA graph for the CPU, which replays recorded operators without the Python code."""

from contextlib import nullcontext
from importlib import import_module

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# A real capture forbids reading a value, a data-dependent shape, and a copy from the host.
FORBIDDEN_OPERATORS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh")


class FakeGraph(TorchDispatchMode):
    """Records the operators that run in its `with` block."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.replay_count = 0

    def __torch_dispatch__(self, operator, _, arguments=(), options=None):
        assert operator.overloadpacket.__name__ not in FORBIDDEN_OPERATORS, operator
        options = options or {}
        result = operator(*arguments, **options)
        if operator.namespace == "aten" and not operator.is_view:
            self.calls.append((operator, arguments, options, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replay_count += 1
        if self.replay_count == 1:  # unlike a real capture, recording already executed the step
            return
        for operator, arguments, options, recorded_result in self.calls:
            result = operator(*arguments, **options)
            outputs = zip(tree_leaves(recorded_result), tree_leaves(result), strict=True)
            for buffer, value in outputs:
                if buffer is not None and buffer is not value:
                    buffer.data.copy_(value)


def use_fake_graph(monkeypatch):
    """Make training on a CPU use `FakeGraph`. Return a list that collects the graphs it creates."""
    graphs = []

    def create_graph():
        graphs.append(FakeGraph())
        return graphs[-1]

    fakes = {
        "Stream": lambda: None,
        "stream": nullcontext,
        "synchronize": lambda: None,
        "CUDAGraph": create_graph,
        "graph": lambda graph, **_: graph,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr("vqaflow.pipeline.training.step_modes.supports_cuda_graph", lambda *_: True)
    adamax = import_module("torch.optim.adamax")
    monkeypatch.setattr(adamax, "_get_capturable_supported_devices", lambda **_: ["cpu"])
    return graphs
