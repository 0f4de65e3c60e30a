"""Networks can be traced by `torch.export`, which takes seconds for each."""

import pytest
import torch

from tests.support.networks import build_tiny_model, make_random_inputs
from vqaflow.models.layers import Padded


@pytest.mark.parametrize("model", ["mlin", "qbn", "mcan"])
@pytest.mark.filterwarnings("ignore:The tensor attributes")  # raised for nn.LSTM
def test_torch_export_supports_dynamic_batch_size(model):
    network = build_tiny_model(model, blocks=1)
    dynamic_batch = Padded({0: torch.export.Dim.DYNAMIC}, {0: torch.export.Dim.DYNAMIC})
    inputs = make_random_inputs(network, regions=[6, 3], words=[9, 4])
    program = torch.export.export(network, inputs, dynamic_shapes=(dynamic_batch, dynamic_batch))
    larger_inputs = make_random_inputs(network, regions=[1, 2, 3, 4, 5], words=[5, 4, 3, 2, 1])
    torch.testing.assert_close(program.module()(*larger_inputs), network(*larger_inputs))
