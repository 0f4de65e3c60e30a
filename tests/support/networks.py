"""Tiny float64 networks with random weights, and random inputs for them."""

import torch

from vqaflow.models.config.base import DataSizes
from vqaflow.models.layers import Padded
from vqaflow.pipeline.graph.resolve import resolve_settings
from vqaflow.pipeline.settings.networks import build_network

TINY_FLAGS = {"width": 8, "heads": 2, "head_width": 3, "word_width": 8, "blocks": 2}
TINY_BERT_CONFIG = (
    '{"vocab_size": 20, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2,'
    ' "intermediate_size": 8}'
)
SIZES = DataSizes(
    tokens=20, positions=9, answers=7, feature_width=10, pretrained_config=TINY_BERT_CONFIG
)
MAX_REGIONS = 6


def make_model_settings(model, **overrides):
    flags = {"model": model} | TINY_FLAGS
    if model.endswith("-bert"):
        flags["bert_rate"] = 0.1  # a frozen BERT would run outside the network
    return resolve_settings(flags | overrides)[0].model


def set_random_weights(module):
    """Set random float64 weights, because initial zeros and ones could hide a missing term."""
    generator = torch.Generator().manual_seed(0)
    for parameter in module.double().requires_grad_(False).parameters():
        parameter.copy_(0.4 * torch.randn(parameter.shape, generator=generator))
    return module.eval()


def build_tiny_model(model, **overrides):
    return set_random_weights(build_network(make_model_settings(model, **overrides), SIZES))


def make_padded(values, counts):
    """Return [B, N, ...] `values` with the first `counts[row]` items of each row valid."""
    return Padded(values, torch.arange(values.shape[1]) < torch.tensor(counts)[:, None])


def make_random_inputs(network, regions, words, seed=0):
    """Return features and tokens with the given valid counts per row. Padding is random too."""
    torch.manual_seed(seed)
    grid_shape = (2, 2) if network.settings.needs_grids else ()
    shape = (len(regions), MAX_REGIONS, *grid_shape, SIZES.feature_width)
    features = torch.randn(shape, dtype=torch.double)
    tokens = torch.randint(SIZES.tokens, (len(words), SIZES.positions))
    return make_padded(features, regions), make_padded(tokens, words)


def make_encoded_inputs():
    """Return one example's encoded regions (5 valid of 7) and words (3 of 4), at the tiny width."""
    torch.manual_seed(1)
    regions = torch.randn(1, 7, TINY_FLAGS["width"]).double()
    words = torch.randn(1, 4, TINY_FLAGS["width"]).double()
    return make_padded(regions, [5]), make_padded(words, [3])
