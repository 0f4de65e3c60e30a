"""Multi-head attention to few keys, with the query and output maps folded into keys and values.

With Q = X Wq^T, a head's logits Q K^T equal X (K Wq)^T, and its output (A V) Wo^T equals
A (V Wo^T). The two linear maps then apply to the L keys instead of the M items.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# The folded keys and values are large tensors, so a small saving in multiplications would be lost.
MAX_MULTIPLICATION_RATIO = 0.7


def is_folding_cheaper(item_count: int, key_count: int, width: int, head_width: int) -> bool:
    """Return whether `attend_folded` needs far fewer multiplications than unfolded attention."""
    unfolded_count = item_count * head_width * (width + key_count)
    folded_count = key_count * width * (head_width + item_count)
    return folded_count < MAX_MULTIPLICATION_RATIO * unfolded_count


def attend_folded(
    items: Tensor, keys_values: Tensor, query: nn.Linear, output: nn.Linear, head_count: int
) -> Tensor:
    """Return `output(attend(query(items), keys_values))`, without a mask or dropout.

    Args:
        items: [B, M, D].
        keys_values: [B, L, 2 * H * d], the keys followed by the values.
        query: The linear map from D to H * d channels.
        output: The linear map from H * d to D channels.
        head_count: H.

    Returns:
        [B, M, D].
    """
    head_width = query.out_features // head_count
    scale = head_width**-0.5
    heads = [head.contiguous() for head in keys_values.split(head_width, -1)]
    keys, values = heads[:head_count], heads[head_count:]
    folded_keys = _project_heads(keys, (scale * query.weight).split(head_width))
    key_biases = _project_heads(keys, (scale * query.bias[:, None]).split(head_width))
    folded_values = _project_heads(values, output.weight.T.split(head_width))

    # With the keys as rows, only the gradient of `items` is transposed. The backward pass of this
    # reshape makes it contiguous, which speeds up every later operation on it.
    items = items.flatten(0, 1).view_as(items)
    logits = folded_keys @ items.mT + key_biases  # [B, H * L, M]
    weights = logits.unflatten(1, (head_count, -1)).softmax(2).flatten(1, 2)
    return output.bias.baddbmm(weights.mT, folded_values)


def _project_heads(heads: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    """Multiply each of H [B, L, d] `heads` by its [d, C] weight, giving [B, H * L, C]."""
    return torch.cat([head @ weight for head, weight in zip(heads, weights, strict=True)], dim=1)
