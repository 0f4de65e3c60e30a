"""Folded attention against attention with separate query and output maps."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from tests.support.networks import make_model_settings
from vqaflow.models.folded_attention import attend_folded, is_folding_cheaper
from vqaflow.models.layers import attend
from vqaflow.models.mlin import KeyQueryGathering


@pytest.mark.parametrize("seed", range(8))
def test_attend_folded_matches_unfolded_outputs_and_gradients(seed):
    torch.manual_seed(seed)
    batch_size, item_count, key_count, width, heads, head_width = torch.randint(1, 7, [6]).tolist()
    query = nn.Linear(width, heads * head_width).double()
    output = nn.Linear(heads * head_width, width).double()
    items = torch.randn(batch_size, item_count, width).double().requires_grad_()
    keys_values = torch.randn(batch_size, key_count, 2 * heads * head_width).double()
    inputs = [items, keys_values.requires_grad_(), *query.parameters(), *output.parameters()]

    expected = output(attend(query(items), keys_values, heads, mask=None, dropout=0))
    actual = attend_folded(items, keys_values, query, output, heads)

    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), inputs),
        torch.autograd.grad(expected.square().sum(), inputs),
    )


@pytest.mark.parametrize(("item_count", "expected"), [(100, True), (36, False), (14, False)])
def test_is_folding_cheaper_at_paper_size_only_for_many_items(item_count, expected):
    assert is_folding_cheaper(item_count, key_count=36, width=512, head_width=128) == expected


def test_gathering_at_paper_size_saves_a_quarter_of_the_multiplications():
    gathering = KeyQueryGathering(make_model_settings("mlin", width=512, heads=12, head_width=128))
    regions, words, latents = torch.randn(1, 150, 512).split([100, 14, 36], dim=1)
    with FlopCounterMode(display=False) as counter:
        gathering(regions, words, latents)
    unfolded_count = 2 * 1536 * (114 * 512 + 36 * 512 + 114 * 36)
    assert counter.get_total_flops() / 2 < 0.75 * unfolded_count
