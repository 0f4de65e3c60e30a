from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import vqaflow
from tests.support.exporting import long_export_test
from tests.support.networks import SIZES, build_tiny_model, make_model_settings
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.export.directory import export_network
from vqaflow.pipeline.export.examples import InputLimits, make_example_batch
from vqaflow.pipeline.export.network_graph import NetworkGraph
from vqaflow.pipeline.inference.backends.onnx.graphs import OnnxNetwork
from vqaflow.pipeline.settings.components import NETWORKS

MAX_REGIONS = 6
DEFAULT_NETWORKS = ("butd", "mfh")  # with a GRU and an LSTM


class FlatteningNetwork(vqaflow.VqaModel):
    """Its classifier fixes the number of tokens."""

    def __init__(self, settings, sizes):
        super().__init__(settings, sizes)
        self.classifier = nn.Linear(sizes.positions * settings.width, sizes.answers)

    def answer(self, regions, words):
        products = words.values * words.mask[..., None] * regions.mean()[:, None]
        padding = self.sizes.positions - int(products.shape[1])
        return self.classifier(nn.functional.pad(products, (0, 0, 0, padding)).flatten(1))


class BranchingNetwork(FlatteningNetwork):
    def answer(self, regions, words):
        logits = super().answer(regions, words)
        return logits if logits.sum() > 0 else -logits


def export_and_open(network, min_regions=MAX_REGIONS):
    limits = InputLimits(min_regions, MAX_REGIONS, SIZES.positions)
    attention_names, _ = export_network(network, limits, Path())
    return OnnxNetwork(Path(), attention_names)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in DEFAULT_NETWORKS else long_export_test)
        for name in NETWORKS.built_in
    ],
)
def test_export_network_matches_torch_at_other_sizes(name):
    network = build_tiny_model(name, blocks=1).float()
    exported = export_and_open(network)
    for region_counts, token_counts in [([1], [1]), ([4, 2], [3, 8]), ([6, 5, 1, 2], [9, 1, 2, 5])]:
        batch = make_example_batch(network, region_counts, token_counts)
        expected = NetworkGraph(network).compute_outputs(batch)
        actual = exported.run_batch(batch)
        np.testing.assert_allclose(actual.logits, expected.logits, atol=1e-3)
        np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-3)
        assert list(actual.attention) == list(expected.attention)
        for map_name, weights in expected.attention.items():
            np.testing.assert_allclose(actual.attention[map_name], weights, atol=1e-3)


def test_export_network_pads_inputs_of_network_with_fixed_length():
    torch.manual_seed(0)
    network = FlatteningNetwork(make_model_settings("butd"), SIZES).eval()
    batch = make_example_batch(network, [4], [3])
    actual = export_and_open(network, min_regions=2).run_batch(batch)
    expected = NetworkGraph(network).compute_outputs(batch)
    np.testing.assert_allclose(actual.logits, expected.logits, atol=1e-4)


def test_export_network_reports_data_dependent_branch(capfd):
    network = BranchingNetwork(make_model_settings("butd"), SIZES).eval()
    with pytest.raises(PipelineError, match=r"(?s)Cannot export the network.*data-dependent"):
        export_and_open(network)
    assert capfd.readouterr() == ("", "")
