"""BUTD, MFH, BAN, DFAF and MCAN against their papers' equations, written as loops."""

import pytest
import torch

from tests.models.reference_math import (
    apply_attention_layer,
    apply_feed_forward,
    apply_linear,
    apply_mlp,
    apply_norm,
    attend,
    list_valid_items,
    mean,
    softmax,
    sum_weighted,
)
from tests.support.networks import build_tiny_model, make_encoded_inputs
from vqaflow.models.mfh import compute_signed_sqrt
from vqaflow.pipeline.errors import PipelineError

MFH_FLAGS = {"factors": 3, "pooled_width": 5}
DFAF_FLAGS = {"head_width": 4}  # DFAF uses width / heads, and the reference uses `head_width`


def compute_butd_logits(model, regions, words):
    is_gated = model.settings.nonlinearity == "gated-tanh"

    def apply_f(layer, x):
        if not is_gated:
            return apply_linear(layer, x).relu()
        w, w_gate = layer.weight.chunk(2)
        b, b_gate = layer.bias.chunk(2)
        return (w @ x + b).tanh() * (w_gate @ x + b_gate).sigmoid()

    q = words[-1]
    top_down, head = model.top_down, model.head
    if is_gated:
        regions = [v / v.norm() for v in regions]
    joints = [apply_f(top_down.joint, torch.cat([v, q])) for v in regions]
    weights = softmax([top_down.score.weight[0] @ joint for joint in joints])
    h = apply_f(head.question, q) * apply_f(head.picture, sum_weighted(weights, regions))
    return apply_linear(head.classifier, apply_f(head.hidden, h))


def compute_mfh_logits(model, regions, words):
    settings, co_attention = model.settings, model.co_attention

    def pool_glimpses(module, items, keys):
        scores = [apply_mlp(module.score, key) for key in keys]
        maps = [softmax([score[g] for score in scores]) for g in range(settings.glimpses)]
        return torch.cat([sum_weighted(weights, items) for weights in maps])

    def expand_factors(block, x, y):
        products = [apply_linear(f.picture, x) * apply_linear(f.question, y) for f in block.factors]
        return torch.cat(products)

    def pool_factors(expanded):
        o = settings.pooled_width
        z = [sum(expanded[d * o + i] for d in range(settings.factors)) for i in range(o)]
        return torch.stack([value.sign() * value.abs().sqrt() for value in z])

    q = pool_glimpses(co_attention.word_glimpses, words, words)
    fused = [pool_factors(expand_factors(co_attention.mfb, region, q)) for region in regions]
    total_norm = torch.cat(fused).norm()
    v = pool_glimpses(co_attention.region_glimpses, regions, [z / total_norm for z in fused])
    block_outputs = []
    expanded = 1
    for block in model.head.blocks:
        expanded = expanded * expand_factors(block, v, q)
        pooled = pool_factors(expanded)
        block_outputs.append(pooled / pooled.norm())
    return apply_linear(model.head.classifier, torch.cat(block_outputs))


def compute_ban_logits(model, regions, words):
    def normalize_weight(layer):
        return layer.length * layer.weight / (layer.weight**2).sum().sqrt()

    def apply_weight_norm(layer, x):
        return normalize_weight(layer) @ x + layer.bias

    def compute_pairs(module, xs):
        return [
            apply_weight_norm(module.words, x).relu() * apply_weight_norm(module.regions, y).relu()
            for x in xs
            for y in regions
        ]

    scorer = model.bilinear_attention
    hidden_states = words
    for p, glimpse in zip(normalize_weight(scorer.pooling), model.glimpses, strict=True):
        weights = softmax([p @ pair for pair in compute_pairs(scorer, words)])
        pooled = sum_weighted(weights, compute_pairs(glimpse, hidden_states))
        joint = apply_weight_norm(glimpse.output, pooled)
        hidden_states = [state + joint for state in hidden_states]
    hidden = apply_weight_norm(model.hidden, sum(hidden_states)).relu()
    return apply_linear(model.classifier, hidden)


def compute_dfaf_logits(model, regions, words):
    def apply_inter_flow(flow, targets, sources):
        keys_values = [apply_linear(flow.key_value, source) for source in sources]
        outputs = []
        for target in targets:
            update = attend(model.settings, apply_linear(flow.query, target), keys_values)
            outputs.append(apply_linear(flow.output, torch.cat([target, update])))
        return outputs

    def apply_intra_flow(flow, items, context):
        gate = 1 + apply_linear(flow.gate, mean(context)).sigmoid()
        halves = [apply_linear(flow.key_value, item).chunk(2) for item in items]
        keys_values = [torch.cat([gate * key, value]) for key, value in halves]
        outputs = []
        for item in items:
            update = attend(model.settings, gate * apply_linear(flow.query, item), keys_values)
            outputs.append(apply_linear(flow.output, item + update))
        return outputs

    for block in model.blocks:
        r = apply_inter_flow(block.to_regions, regions, words)
        e = apply_inter_flow(block.to_words, words, regions)
        regions = apply_intra_flow(block.among_regions, r, e)
        words = apply_intra_flow(block.among_words, e, r)
    hidden = apply_linear(model.hidden, mean(regions) * mean(words)).relu()
    return apply_linear(model.classifier, hidden)


def compute_mcan_logits(model, regions, words):
    def pool_items(pool, items):
        weights = softmax([apply_mlp(pool.score, item)[0] for item in items])
        return apply_linear(pool.output, sum_weighted(weights, items))

    for layer in model.word_layers:
        words = apply_attention_layer(layer.attention, model.settings, words, words)
        words = [apply_feed_forward(layer.feed_forward, word) for word in words]
    for layer in model.region_layers:
        regions = apply_attention_layer(layer.attention, model.settings, regions, regions)
        regions = apply_attention_layer(layer.guided_attention, model.settings, regions, words)
        regions = [apply_feed_forward(layer.feed_forward, region) for region in regions]
    head = model.head
    joint = pool_items(head.pool_regions, regions) + pool_items(head.pool_words, words)
    return apply_linear(head.classifier, apply_norm(head.norm, joint))


@pytest.mark.parametrize(
    ("name", "compute_logits", "overrides"),
    [
        ("butd", compute_butd_logits, {"nonlinearity": "gated-tanh"}),
        ("butd", compute_butd_logits, {"nonlinearity": "relu"}),
        ("mfh", compute_mfh_logits, MFH_FLAGS),
        ("mfh", compute_mfh_logits, MFH_FLAGS | {"blocks": 1, "glimpses": 3}),
        ("mfh", compute_mfh_logits, MFH_FLAGS | {"blocks": 3}),
        ("ban", compute_ban_logits, {"factors": 3}),
        ("ban", compute_ban_logits, {"blocks": 3}),
        ("dfaf", compute_dfaf_logits, DFAF_FLAGS),
        ("mcan", compute_mcan_logits, {}),
    ],
)
def test_answer_matches_paper_equations(name, compute_logits, overrides):
    model = build_tiny_model(name, **overrides)
    regions, words = make_encoded_inputs()
    expected = compute_logits(model, list_valid_items(regions), list_valid_items(words))
    torch.testing.assert_close(model.answer(regions, words)[0], expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_signed_sqrt_has_finite_gradient_at_zero(dtype):
    values = torch.tensor([0, -4, 9], dtype=dtype, requires_grad=True)
    roots = compute_signed_sqrt(values * torch.tensor([0, 1, 1], dtype=dtype))
    roots.sum().backward()
    assert roots.tolist() == pytest.approx([0, -2, 3])
    assert values.grad.tolist() == pytest.approx([0, 1 / 4, 1 / 6], abs=1e-3)


def test_dfaf_rejects_head_count_that_does_not_divide_width():
    with pytest.raises(PipelineError, match="--width 8 must be a multiple of --heads 3"):
        build_tiny_model("dfaf", heads=3)
