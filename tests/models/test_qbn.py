"""QBN against its paper's equations, written as loops."""

import pytest
import torch

from tests.models.reference_math import (
    apply_attention_layer,
    apply_feed_forward,
    apply_linear,
    apply_norm,
    assert_items_close,
    compute_scaled_dot,
    list_head_slices,
    list_valid_items,
    mean,
    softmax,
    sum_weighted,
)
from tests.support.networks import (
    build_tiny_model,
    make_encoded_inputs,
    make_model_settings,
    make_random_inputs,
    set_random_weights,
)
from vqaflow.models.qbn import QuaternionBlock

LAYERS = "rijk"
# Eq. 17-20 as printed. A term is its sign, the region layer and the word layer.
HAMILTON_TERMS = {
    "r": "+rr -ii -jj -kk",
    "i": "+ir +ri -kj +jk",
    "j": "+jr +ki +rj -ik",
    "k": "+kr -ji +ij +rk",
}


def build_layers(module, settings, items):
    """Apply eq. 6-7, and return the items by layer."""
    layers = [items]
    for attention in module.attentions:
        layers.append(apply_attention_layer(attention, settings, layers[-1], layers[-1]))
    return dict(zip(LAYERS, layers, strict=True))


def compute_multi_q(rnn, w):
    """Apply eq. 8-9."""
    state = torch.zeros(rnn.hidden_size).double()
    for x in LAYERS:
        input_term = rnn.weight_ih @ mean(w[x]) + rnn.bias_ih
        state = torch.tanh(input_term + rnn.weight_hh @ state + rnn.bias_hh)
    return state


def compute_hamilton_score(x, queries, keys, word_index):
    """Apply eq. 17-20 for layer `x`."""
    score = 0
    for sign, region_layer, word_layer in HAMILTON_TERMS[x].split():
        term = compute_scaled_dot(queries[region_layer], keys[word_layer][word_index])
        score += term if sign == "+" else -term
    return score


def compute_gated_weights(settings, x, queries, keys):
    """Apply eq. 12 and 21 for layer `x` of one region and head. The dicts are by layer."""
    weights = softmax([compute_scaled_dot(queries[x], key) for key in keys[x]])
    if not settings.relationship_learning:
        return weights
    gate = softmax([compute_hamilton_score(x, queries, keys, t) for t in range(len(weights))])
    gated = [weight * factor for weight, factor in zip(weights, gate, strict=True)]
    return [weight / sum(gated) for weight in gated] if settings.renormalise_gate else gated


def apply_layerwise_linear(module, x, vector):
    index = LAYERS.index(x)
    return module.weight[index] @ vector + module.bias[index]


def update_region(module, settings, region, w):
    """Apply eq. 10-13 to the four layers of one region."""
    queries, keys, values = {}, {}, {}
    for x in LAYERS:
        queries[x] = apply_layerwise_linear(module.query, x, region[x])
        halves = [apply_layerwise_linear(module.key_value, x, word).chunk(2) for word in w[x]]
        keys[x], values[x] = zip(*halves, strict=True)
    updated = []
    for x in LAYERS:
        heads = []
        for head in list_head_slices(settings):
            head_queries = {layer: queries[layer][head] for layer in LAYERS}
            head_keys = {layer: [key[head] for key in keys[layer]] for layer in LAYERS}
            weights = compute_gated_weights(settings, x, head_queries, head_keys)
            heads.append(sum_weighted(weights, [value[head] for value in values[x]]))
        update = apply_layerwise_linear(module.output, x, torch.cat(heads))
        updated.append(apply_norm(module.norm, region[x] + update))
    return updated


def merge_layers(module, layers):
    return apply_feed_forward(module.feed_forward, apply_linear(module.merge, torch.cat(layers)))


@pytest.mark.parametrize(
    "overrides",
    [{}, {"renormalise_gate": True}, {"relationship_learning": False}, {"content_learning": False}],
    ids=str,
)
def test_block_matches_equations_6_to_21(overrides):
    settings = make_model_settings("qbn", **overrides)
    block = set_random_weights(QuaternionBlock(settings))
    regions, words = make_encoded_inputs()
    v = build_layers(block.region_layers, settings, list_valid_items(regions))
    w = build_layers(block.word_layers, settings, list_valid_items(words))
    multi_q = compute_multi_q(block.rnn, w) if settings.content_learning else 0
    guide = {x: [word + multi_q for word in w[x]] for x in LAYERS}
    expected_regions = []
    for index in range(len(v["r"])):
        layers = update_region(block.attention, settings, {x: v[x][index] for x in LAYERS}, guide)
        expected_regions.append(merge_layers(block.merge_regions, layers))
    expected_words = [
        merge_layers(block.merge_words, layers) for layers in zip(*w.values(), strict=True)
    ]

    actual_regions, actual_words = block(regions, words)

    assert_items_close(actual_regions, expected_regions)
    assert_items_close(actual_words, expected_words)


def test_region_encoder_matches_equations_3_to_5_per_cell():
    model = build_tiny_model("qbn")
    grids, tokens = make_random_inputs(model, regions=[4], words=[3])
    words = model.question_encoder(tokens)
    encoder = model.region_encoder
    gamma, beta = apply_linear(encoder.scaling, words.values[0, 2]).view(2, 2, 2, -1)
    cells = [(y, x) for y in (0, 1) for x in (0, 1)]
    expected = [
        apply_linear(encoder.output, mean([(1 + gamma[c]) * grid[c] + beta[c] for c in cells]))
        for grid in list_valid_items(grids)
    ]
    assert_items_close(encoder(grids, words), expected)


def test_logits_depend_on_cell_order():
    model = build_tiny_model("qbn")
    grids, tokens = make_random_inputs(model, regions=[4], words=[3])
    flipped = grids.with_values(grids.values.flip(3))
    assert (model(grids, tokens) - model(flipped, tokens)).abs().max() > 1e-6
