"""Properties that every built-in network has, under each ablation."""

from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.networks import MAX_REGIONS, SIZES, build_tiny_model, make_random_inputs
from vqaflow.models.layers import Padded
from vqaflow.pipeline.settings.components import NETWORKS

ABLATIONS = [
    ("mlin", "blocks", 1),
    ("mlin", "width", 12),
    ("mlin", "heads", 3),
    ("mlin", "region_summaries", 3),
    ("mlin", "word_summaries", 12),
    ("mlin", "interaction", "concat"),
    ("mlin", "interaction", "addition"),
    ("mlin", "interaction", "mutan"),
    ("mlin", "propagation", "self-attention"),
    ("mlin", "propagation", "dual-attention"),
    ("mlin", "gathering", "transpose"),
    ("mlin", "layer_norm", False),
    ("qbn", "blocks", 1),
    ("qbn", "heads", 3),
    ("qbn", "region_scaling", "channel"),
    ("qbn", "region_scaling", "none"),
    ("qbn", "content_learning", False),
    ("qbn", "relationship_learning", False),
    ("qbn", "renormalise_gate", True),
]
VARIANTS = [(model,) for model in NETWORKS.built_in] + ABLATIONS
# A batch, as the region count and the word count of each row.
BATCH_COUNTS = st.lists(
    st.tuples(st.integers(1, MAX_REGIONS), st.integers(1, SIZES.positions)), min_size=2, max_size=4
)


@cache
def get_network(model, setting=None, value=None):
    overrides = {setting: value} if setting else {}
    return build_tiny_model(model, **overrides)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@settings(max_examples=6)
@given(batch_counts=BATCH_COUNTS, seed=st.integers(0, 99))
def test_logits_ignore_padding_and_other_rows(variant, batch_counts, seed):
    network = get_network(*variant)
    inputs = make_random_inputs(network, *zip(*batch_counts, strict=True), seed)
    batch_logits = network(*inputs)
    for row, counts in enumerate(batch_counts):
        unpadded_inputs = [
            Padded(items.values[row, None, :count], items.mask[row, None, :count])
            for items, count in zip(inputs, counts, strict=True)
        ]
        torch.testing.assert_close(network(*unpadded_inputs)[0], batch_logits[row])


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@settings(max_examples=4)
@given(order=st.permutations(range(MAX_REGIONS)))
def test_logits_ignore_region_order(variant, order):
    network = get_network(*variant)
    regions, tokens = make_random_inputs(network, regions=[6, 3], words=[9, 4])
    shuffled = Padded(regions.values[:, order], regions.mask[:, order])
    torch.testing.assert_close(network(shuffled, tokens), network(regions, tokens))


@pytest.mark.parametrize("model", NETWORKS.built_in)
def test_logits_depend_on_features_and_word_order(model):
    network = get_network(model)
    regions, tokens = make_random_inputs(network, regions=[6], words=[9])
    logits = network(regions, tokens)
    assert (network(regions.with_values(-regions.values), tokens) - logits).abs().max() > 1e-8
    assert (network(regions, tokens.with_values(tokens.values.flip(1))) - logits).abs().max() > 1e-8


@pytest.mark.parametrize(("model", "setting", "value"), ABLATIONS)
def test_logits_depend_on_ablation(model, setting, value):
    default = get_network(model)
    ablated = build_tiny_model(model, **{setting: value})
    # With all same-shaped weights copied, only the ablation can cause a difference.
    weights = ablated.state_dict()
    for name, tensor in default.state_dict().items():
        if name in weights and tensor.shape == weights[name].shape:
            weights[name] = tensor
    ablated.load_state_dict(weights)
    regions, tokens = make_random_inputs(default, regions=[5], words=[7])
    ablated_regions = regions if ablated.settings.needs_grids else regions.pool_cells()
    assert (ablated(ablated_regions, tokens) - default(regions, tokens)).abs().max() > 1e-8
