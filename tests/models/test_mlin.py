"""MLIN against its paper's equations, written as loops."""

import pytest
import torch

from tests.models.reference_math import (
    apply_linear,
    apply_norm,
    assert_items_close,
    attend,
    list_valid_items,
    mean,
    softmax,
    sum_weighted,
)
from tests.support.networks import (
    build_tiny_model,
    make_encoded_inputs,
    make_model_settings,
    set_random_weights,
)
from vqaflow.models.mlin import MliBlock


def summarize_items(layer, items):
    """Apply eq. 2-5."""
    return [
        sum_weighted(softmax([row @ item + bias for item in items]), items)
        for row, bias in zip(layer.weight, layer.bias, strict=True)
    ]


def apply_block(block, settings, regions, words):
    """Apply eq. 2-15."""
    r = [apply_norm(block.region_norm, region) for region in regions]
    e = [apply_norm(block.word_norm, word) for word in words]
    pairs = [  # eq. 6
        apply_linear(block.interaction.output, r_bar * e_bar)
        for r_bar in summarize_items(block.region_summariser, r)
        for e_bar in summarize_items(block.word_summariser, e)
    ]
    mixer = block.propagation.across_latents
    latents = []
    for index, pair in enumerate(pairs):
        a_c = apply_linear(block.propagation.across_channels, pair)  # eq. 7
        a_p = sum_weighted(mixer.weight[index], pairs) + mixer.bias[index]  # eq. 8
        latents.append(apply_norm(block.latent_norm, a_c + a_p))  # eq. 9
    gathering = block.gathering
    keys_values = [apply_linear(gathering.key_value, latent) for latent in latents]  # eq. 11

    def update_items(items, normalized_items, query, output, update_norm):  # eq. 10, 12-15
        updated = []
        for item, normalized in zip(items, normalized_items, strict=True):
            attended = attend(settings, apply_linear(query, normalized), keys_values)
            updated.append(item + apply_norm(update_norm, apply_linear(output, attended)))
        return updated

    regions = update_items(
        regions, r, gathering.region_query, gathering.region_output, block.region_update_norm
    )
    words = update_items(
        words, e, gathering.word_query, gathering.word_output, block.word_update_norm
    )
    return regions, words


@pytest.mark.parametrize("folded", [True, False])
@pytest.mark.parametrize("layer_norm", [True, False])
def test_block_matches_equations_2_to_15(layer_norm, folded, monkeypatch):
    monkeypatch.setattr("vqaflow.models.mlin.is_folding_cheaper", lambda *_: folded)
    settings = make_model_settings(
        "mlin", region_summaries=3, word_summaries=2, layer_norm=layer_norm
    )
    block = set_random_weights(MliBlock(settings))
    inputs = make_encoded_inputs()
    expected_regions, expected_words = apply_block(block, settings, *map(list_valid_items, inputs))
    regions, words = block(*inputs)
    assert_items_close(regions, expected_regions)
    assert_items_close(words, expected_words)


def test_answer_matches_equations_16_to_18():
    model = build_tiny_model("mlin")
    inputs = make_encoded_inputs()
    regions, words = map(list_valid_items, inputs)
    for block in model.blocks:
        regions, words = apply_block(block, model.settings, regions, words)
    fused = apply_norm(model.region_norm, mean(regions)) * apply_norm(model.word_norm, mean(words))
    torch.testing.assert_close(model.answer(*inputs)[0], apply_linear(model.classifier, fused))
