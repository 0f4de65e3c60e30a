"""Operations on single vectors, for writing the papers' equations as loops."""

import math

import torch


def apply_linear(layer, vector):
    return layer.weight @ vector + layer.bias


def apply_mlp(layers, vector):
    return apply_linear(layers[-1], apply_linear(layers[0], vector).relu())


def apply_norm(layer, vector):
    if isinstance(layer, torch.nn.Identity):
        return vector
    centered = vector - vector.mean()
    return layer.weight * centered / ((centered**2).mean() + layer.eps).sqrt() + layer.bias


def softmax(logits):
    exponentials = [math.exp(logit) for logit in logits]
    return [value / sum(exponentials) for value in exponentials]


def sum_weighted(weights, vectors):
    return sum(weight * vector for weight, vector in zip(weights, vectors, strict=True))


def mean(vectors):
    return sum(vectors) / len(vectors)


def list_head_slices(settings):
    width = settings.head_width
    return [slice(head * width, (head + 1) * width) for head in range(settings.heads)]


def compute_scaled_dot(query, key):
    return float(query @ key) / math.sqrt(len(query))


def attend(settings, query, keys_values):
    """Return multi-head attention of one `query` over vectors that each hold a key and a value."""
    keys, values = zip(*(vector.chunk(2) for vector in keys_values), strict=True)
    heads = []
    for head in list_head_slices(settings):
        weights = softmax([compute_scaled_dot(query[head], key[head]) for key in keys])
        heads.append(sum_weighted(weights, [value[head] for value in values]))
    return torch.cat(heads)


def apply_attention_layer(layer, settings, targets, sources):
    keys_values = [apply_linear(layer.key_value, source) for source in sources]
    outputs = []
    for target in targets:
        attended = attend(settings, apply_linear(layer.query, target), keys_values)
        outputs.append(apply_norm(layer.norm, target + apply_linear(layer.output, attended)))
    return outputs


def apply_feed_forward(layer, vector):
    return apply_norm(layer.norm, vector + apply_mlp(layer.mlp, vector))


def list_valid_items(padded):
    """Return the valid vectors of a padded batch of one."""
    return list(padded.values[padded.mask])


def assert_items_close(actual, expected):
    """Compare the valid items of a padded batch of one with a list of vectors."""
    torch.testing.assert_close(actual.values[actual.mask], torch.stack(expected))
