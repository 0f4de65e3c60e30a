"""Writes the network's graph."""

from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn

from vqaflow.extract.optimized.conversion import replace_modules
from vqaflow.models.base import VqaModel
from vqaflow.models.layers import Padded
from vqaflow.models.questions.gru import GruQuestions
from vqaflow.models.questions.lstm import LstmQuestions
from vqaflow.pipeline.export.examples import InputLimits, make_example_batch
from vqaflow.pipeline.export.operators import OnnxRecurrentLayer
from vqaflow.pipeline.export.tracing import write_graph
from vqaflow.pipeline.inference.backends.network_batch import NetworkBatch
from vqaflow.pipeline.inference.backends.onnx.graphs import NetworkOutputs
from vqaflow.pipeline.inference.backends.torch_network import pool_image_features
from vqaflow.pipeline.settings.registry import get_component_label


class NetworkGraph(nn.Module):
    """Maps the fields of a `NetworkBatch` to those of `NetworkOutputs`."""

    def __init__(self, network: VqaModel) -> None:
        super().__init__()
        self.network = network

    def compute_outputs(self, batch: NetworkBatch) -> NetworkOutputs:
        """Run the network in torch on an fp32 `batch`."""
        with torch.no_grad():
            *outputs, attention = self._run_network(*map(torch.from_numpy, batch))
        logits, probabilities, embeddings = (output.numpy() for output in outputs)
        maps = {name: weights.numpy() for name, weights in attention.items()}
        return NetworkOutputs(logits, probabilities, embeddings, maps)

    def forward(
        self,
        regions: Tensor,
        region_mask: Tensor,
        tokens: Tensor,
        token_mask: Tensor,
        boxes: Tensor,
    ) -> tuple[Tensor, ...]:
        """Return the outputs as a flat tuple."""
        *outputs, attention = self._run_network(regions, region_mask, tokens, token_mask, boxes)
        return *outputs, *attention.values()

    def _run_network(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
        regions, tokens, boxes = Padded(*inputs[:2]), Padded(*inputs[2:4]), inputs[4]
        logits, attention = self.network.attention(regions, tokens, boxes)
        return logits, logits.softmax(-1), pool_image_features(regions), attention


def write_network(
    network: VqaModel, limits: InputLimits, path: Path, *, fixed_lengths: bool
) -> list[str]:
    """Export `network`, and return the names of its attention maps.

    With `fixed_lengths`, the graph takes only inputs that are padded to the maximum `limits`.
    """
    example = make_example_batch(network, [limits.max_regions] * 3, [limits.max_tokens] * 3)
    region_axes, token_axes = {0: "batch"}, {0: "batch"}
    if not fixed_lengths:
        token_axes[1] = "tokens"
        if limits.min_regions < limits.max_regions:
            region_axes[1] = "regions"
    attention_names = list(NetworkGraph(network).compute_outputs(example).attention)
    map_outputs = [f"attention_{index}" for index in range(len(attention_names))]
    write_graph(
        NetworkGraph(_copy_for_tracing(network)),
        path,
        inputs={name: torch.from_numpy(array) for name, array in example._asdict().items()},
        variable_axes={
            "regions": region_axes,
            "region_mask": region_axes,
            "tokens": token_axes,
            "token_mask": token_axes,
            "boxes": region_axes,
        },
        output_names=["logits", "probabilities", "image_embeddings", *map_outputs],
        description=f"the network {get_component_label(network.settings.model)}",
    )
    return attention_names


def _copy_for_tracing(original: VqaModel) -> VqaModel:
    network = deepcopy(original)
    if type(network.question_encoder) in (LstmQuestions, GruQuestions):
        replace_modules(network.question_encoder, (nn.LSTM, nn.GRU), OnnxRecurrentLayer)  # type: ignore[arg-type]
    # If any module has two names, the tracer wraps every module in a proxy, by which
    # `region_maps` cannot look up the recorded weights.
    unique_names = dict(network.named_modules())
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if name not in unique_names:
            network.set_submodule(name, deepcopy(module))
    return network
