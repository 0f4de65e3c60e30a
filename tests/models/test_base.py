import pytest
import torch

from tests.support.networks import (
    SIZES,
    build_tiny_model,
    make_model_settings,
    make_padded,
    make_random_inputs,
)
from vqaflow.pipeline.settings.components import NETWORKS

MASK_TOKEN = 0


@pytest.mark.parametrize(("name", "map_count"), [("butd", 1), ("mfh", 2), ("ban", 2), ("dfaf", 2)])
def test_attention_maps_ignore_padding_and_sum_to_one(name, map_count):
    model = build_tiny_model(name)
    regions, tokens = make_random_inputs(model, regions=[4], words=[3])
    _, maps = model.attention(regions, tokens)
    _, unpadded_maps = model.attention(regions, make_padded(tokens.values[:, :3], [3]))
    assert len(maps) == map_count
    torch.testing.assert_close(maps, unpadded_maps)
    for weights in maps.values():
        assert float(weights[0, :4].sum()) == pytest.approx(1)


def test_masked_word_loss_covers_expected_fraction_of_valid_tokens():
    model = build_tiny_model("mlin", masked_words=0.25)
    lengths = [1, 4, 9] * 600
    torch.manual_seed(0)
    tokens = make_padded(torch.randint(1, SIZES.tokens, (len(lengths), 9)), lengths)
    calls = []
    model.question_encoder.register_forward_hook(
        lambda _, inputs, output: calls.append((inputs[0], output))
    )

    losses = model.compute_masked_word_losses(tokens, MASK_TOKEN)

    [(masked_tokens, words)] = calls
    is_masked = masked_tokens.values == MASK_TOKEN
    assert not (is_masked & ~tokens.mask).any()
    assert is_masked.view(600, 3, 9).sum((0, 2)) / 600 == pytest.approx([0.25, 1, 2.25], abs=0.06)
    token_losses = model.word_classifier(words.values, tokens.values)
    expected = (token_losses * is_masked).sum(1) / (0.25 * tokens.mask.sum(1))
    torch.testing.assert_close(losses, expected)


@pytest.mark.parametrize("name", [name for name in NETWORKS.built_in if not name.endswith("-bert")])
def test_box_positions_affect_logits_except_in_paper_preset(name):
    model = build_tiny_model(name, width=16)  # at 8, all four of MFH's scoring units may be dead
    inputs = make_random_inputs(model, regions=[6], words=[9])
    boxes = torch.rand(1, 6, 4).double()
    assert (model(*inputs, boxes) - model(*inputs, boxes.flip(1))).abs().max() > 1e-8
    assert not make_model_settings(name, preset="paper").box_positions
