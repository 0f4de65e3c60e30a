import pytest

from tests.support.networks import build_tiny_model, make_random_inputs


@pytest.mark.parametrize(("model", "map_count"), [("mlin", 6), ("qbn", 3), ("mcan", 1)])
def test_attention_covers_unpadded_regions_and_leaves_logits_unchanged(model, map_count):
    network = build_tiny_model(model)
    regions, tokens = make_random_inputs(network, regions=[4, 6], words=[3, 2])
    logits, attention = network.attention(regions, tokens)
    assert logits.equal(network(regions, tokens))
    assert len(attention) == map_count
    for weights in attention.values():
        assert weights.sum(1).tolist() == pytest.approx([1, 1])
        assert (weights > 0).equal(regions.mask)
