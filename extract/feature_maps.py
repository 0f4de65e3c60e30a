"""Any image model of transformers or timm, as a module that returns its last feature map."""

from math import isqrt

import torch
from torch import Tensor, nn

from vqaflow.extract.errors import CheckpointError, get_first_line
from vqaflow.extract.hub import load_pretrained

# By model name and image size. Every load adds its entry, which spares a second load.
_channel_counts: dict[tuple[str, int], int] = {}


class FeatureMapNetwork(nn.Module):
    """Converts the output of a vision Transformer or a convolutional `model` to one layout."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        """Map [B, 3, S, S] pixels to [B, H, W, C] feature maps."""
        hidden_states = self.model(pixel_values=pixels).last_hidden_state
        if hidden_states.dim() == 3:  # the patches follow any class and register tokens
            side = isqrt(hidden_states.shape[1])
            return hidden_states[:, -(side**2) :].unflatten(1, (side, side))
        is_channels_first = hidden_states.shape[2] == hidden_states.shape[3]
        return hidden_states.permute(0, 2, 3, 1) if is_channels_first else hidden_states


@torch.no_grad()
def load_feature_map_network(name: str, image_size: int) -> tuple[FeatureMapNetwork, torch.Size]:
    """Load a model in fp32, and return it with the height and width of its feature map.

    Raises:
        CheckpointError: The model cannot be loaded, or fails on a square image of `image_size`.
    """
    from transformers import AutoModel

    model = load_pretrained(AutoModel, name, dtype=torch.float32)
    network = FeatureMapNetwork(getattr(model, "vision_model", model)).eval()
    try:
        shape = network(torch.zeros(1, 3, image_size, image_size)).shape
    except Exception as error:  # the exception class depends on the architecture
        raise CheckpointError(
            f"{name} returns no feature map for an image of {image_size} pixels: "
            f"{get_first_line(error)}\n"
            "Pass an image model as --detector-weights, and its input size as --image-size."
        ) from error
    _channel_counts[name, image_size] = shape[-1]
    return network, shape[1:3]


def measure_channel_count(name: str, image_size: int) -> int:
    """Return the channel count of a model's last feature map, loading the model if necessary."""
    if (name, image_size) not in _channel_counts:
        load_feature_map_network(name, image_size)
    return _channel_counts[name, image_size]
